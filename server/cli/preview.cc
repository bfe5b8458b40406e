#include <png.h>

#include <algorithm>
#include <cmath>

#include "common/base/fail.h"
#include "common/base/text.h"
#include "server/cli/files.h"
#include "server/cli/replay.h"
#include "server/ops/pipeline.h"

namespace seedfeed {
namespace {

constexpr int kGap = 4;
constexpr int kDot = 2;
constexpr int kCaption = 7 * kDot;

// Changes the transform so that its output is an image that DrawSample can read. No random draw
// changes.
void MakeViewable(proto::Source& source) {
  if (source.has_mix())
    std::ranges::for_each(*source.mutable_mix()->mutable_sources(), MakeViewable);
  if (source.has_arrays() && source.transform().empty())
    source.add_transform()->mutable_channels_last();
  for (proto::Op& op : *source.mutable_transform()) {
    if (op.to_dtype().dtype().ends_with("float16")) op.mutable_to_dtype()->set_dtype("float32");
  }
}

// Draws a number in a font of 3×5 dots. Each octal digit in kDigits is one line of dots.
void DrawNumber(size_t number, const Image& strip) {
  constexpr std::array kDigits{075557, 026227, 071747, 071717, 055711,
                               074717, 074757, 071111, 075757, 075717};
  const std::string text = std::to_string(number);
  for (int y = 0; y < 5 * kDot; ++y) {
    for (int x = 0; x < std::min<int>(strip.width, 4 * kDot * std::ssize(text)); ++x) {
      const int column = x / kDot % 4;
      const int bit = 3 * (4 - y / kDot) + 2 - column;
      if (column < 3 && (kDigits[text[x / kDot / 4] - '0'] >> bit & 1) != 0) {
        std::fill_n(strip.At(y + kDot, x), 3, 0);
      }
    }
  }
}

void DrawSample(const std::byte* values, const Output& output, const Image& tile) {
  for (int y = 0; y < tile.height; ++y) {
    for (int i = 0; i < 3 * tile.width; ++i) {
      const int channel = output.channels < 3 ? 0 : i % 3;
      const size_t place = output.Place(channel, y, i / 3);
      auto level = static_cast<float>(values[place]);
      if (output.floating()) {
        level = (reinterpret_cast<const float*>(values)[place] - output.from_levels.bias[channel]) /
                output.from_levels.scale[channel];
      }
      tile.Row(y)[i] = static_cast<uint8_t>(std::lround(std::clamp(level, 0.0F, 255.0F)));
    }
  }
}

void WritePng(const Image& image, const std::string& path) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = image.width;
  png.height = image.height;
  png.format = PNG_FORMAT_RGB;
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string encoded(bytes, '\0');
  if (png_image_write_to_memory(&png, encoded.data(), &bytes, 0, image.data, 0, nullptr) == 0) {
    Fail("cannot write {}: {}", path, png.message);
  }
  WriteAtomically(path, std::string_view(encoded).substr(0, bytes));
}

}  // namespace

void Preview(const ReplayFlags& flags, const std::string& output_path) {
  proto::Job job = ReadJob(flags.job_file);
  MakeViewable(*job.mutable_source());
  const Replay replay(std::move(job), flags);
  const Pipeline* pipeline = replay.dataset().source().pipeline();
  const Fields& fields = replay.dataset().fields();
  const auto image = std::ranges::find(fields, "image", &proto::Field::name);
  if (pipeline == nullptr || image == fields.end()) Fail("the job has no images to show");

  const Size tile = pipeline->output().size;
  const int64_t rows = std::ssize(replay.rows());
  const auto across = static_cast<int64_t>(std::ceil(std::sqrt(rows)));
  const Size cell{tile.height + kCaption + kGap, std::max(tile.width, 12 * kDot) + kGap};
  const int64_t height = (rows + across - 1) / across * cell.height + kGap;
  const int64_t width = across * cell.width + kGap;
  CheckSize(height, width);
  Arena arena;
  const Image sheet = Image::Make({static_cast<int>(height), static_cast<int>(width)}, 3, arena);
  std::fill(sheet.data, sheet.Row(sheet.height), 255);
  for (int row = 0; row < rows; ++row) {
    const auto top = static_cast<int>(row / across * cell.height + kGap);
    const auto left = static_cast<int>(row % across * cell.width + kGap);
    DrawNumber(row, sheet.Crop({top, left, kCaption, cell.width - kGap}));
    if (replay.rows()[row].made) {
      DrawSample(replay.Value(image - fields.begin(), row), pipeline->output(),
                 sheet.Crop({top + kCaption, left, tile.height, tile.width}));
    } else {
      fmt::print(stderr, "row {} is blank: {}\n", row, OneLine(replay.rows()[row].remark));
    }
  }
  WritePng(sheet, output_path);
  fmt::print("{}: {}\n", OneLine(output_path), replay.title());
}

}  // namespace seedfeed
