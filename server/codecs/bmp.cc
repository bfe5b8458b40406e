#include <algorithm>
#include <array>
#include <bit>

#include "common/base/fail.h"
#include "server/codecs/codec.h"

namespace seedfeed {
namespace {

// Decodes Windows and OS/2 bitmaps, with palettes, bit fields or run lengths. Alpha is ignored.
class BmpCodec : public Codec {
 public:
  Header Open(Bytes file, Arena& arena) override {
    file_ = file;
    arena_ = &arena;
    const uint64_t header = Number(14, 4);
    const bool core = header == 12;
    if (!core && (header < 40 || header > 124)) Fail<BadSample>("the file is not an image");
    const int64_t width = core ? Number(18, 2) : int64_t{static_cast<int32_t>(Number(18, 4))};
    const int64_t height = core ? Number(20, 2) : int64_t{static_cast<int32_t>(Number(22, 4))};
    CheckSize(std::abs(height), width);
    size_ = {static_cast<int>(std::abs(height)), static_cast<int>(width)};
    top_down_ = height < 0;
    bits_ = Number(core ? 24 : 28, 2);
    const uint32_t method = core ? 0 : Number(30, 4);
    runs_ = (method == 1 && bits_ == 8) || (method == 2 && bits_ == 4);
    const bool fields = (method == 3 || method == 6) && bits_ >= 16;
    if ((method != 0 && !runs_ && !fields) || bits_ > 32 ||
        (!std::has_single_bit(bits_) && bits_ != 24)) {
      Fail<BadSample>("cannot decode a BMP of {} bits with compression {}", bits_, method);
    }
    masks_ = bits_ == 16 ? Masks{0x7C00, 0x3E0, 0x1F} : Masks{0xFF0000, 0xFF00, 0xFF};
    if (fields) masks_ = {Number(54, 4), Number(58, 4), Number(62, 4)};
    start_ = Number(10, 4);
    if (bits_ <= 8) ReadPalette(14 + header, core ? 0 : Number(46, 4), core ? 3 : 4);
    return {size_, {}};
  }

  Image Decode(const Box& box) override {
    uint64_t stride = (uint64_t{bits_} * size_.width + 31) / 32 * 4;
    // The last row's padding may be missing.
    const Bytes rows =
        runs_ ? ExpandRuns()
              : Part(start_, stride * (size_.height - 1) + (uint64_t{bits_} * size_.width + 7) / 8);
    if (runs_) stride = size_.width;
    const Image image = Image::Make(box.size(), 3, *arena_);
    for (int y = 0; y < box.height; ++y) {
      const int row = top_down_ ? box.top + y : size_.height - 1 - box.top - y;
      ConvertRow(&rows[row * stride], runs_ ? 8 : bits_, box.left, box.width, image.Row(y));
    }
    return image;
  }

  // This makes the palette grey, so that Decode gives each pixel's index in all three channels.
  std::optional<Image> DecodeValues() override {
    for (size_t i = 0; i < palette_.size(); ++i) palette_[i].fill(i);
    return std::nullopt;
  }

 private:
  using Masks = std::array<uint32_t, 3>;

  Bytes Part(uint64_t offset, uint64_t bytes) const {
    if (offset + bytes > file_.size()) Fail<BadSample>("the BMP is truncated");
    return file_.subspan(offset, bytes);
  }

  uint32_t Number(uint64_t offset, size_t bytes) const {
    uint32_t value = 0;
    std::memcpy(&value, Part(offset, bytes).data(), bytes);
    return value;
  }

  void ReadPalette(uint64_t offset, uint32_t colours, uint64_t entry_bytes) {
    if (colours == 0 || colours > 256) colours = 1U << bits_;
    palette_ = {};
    for (uint32_t i = 0; i < colours; ++i) {
      std::ranges::reverse_copy(Part(offset + i * entry_bytes, 3), palette_[i].begin());
    }
    // Some programs write a pixel offset that points at the palette, so the palette is skipped.
    if (start_ == offset) start_ += colours * entry_bytes;
  }

  void ConvertRow(const uint8_t* in, uint64_t bits, uint64_t left, int width, uint8_t* out) const {
    const bool plain = bits > 16 && masks_ == Masks{0xFF0000, 0xFF00, 0xFF};
    for (uint64_t bit = left * bits; bit < (left + width) * bits; bit += bits, out += 3) {
      const uint8_t* pixel = in + bit / 8;
      if (plain) {
        std::reverse_copy(pixel, pixel + 3, out);
      } else if (bits <= 8) {
        std::ranges::copy(palette_[*pixel >> (8 - bits - bit % 8) & ((1U << bits) - 1)], out);
      } else {
        uint64_t value = 0;
        std::memcpy(&value, pixel, bits / 8);
        for (size_t c = 0; c < 3; ++c) {
          out[c] = static_cast<uint8_t>((value & masks_[c]) * 255 / std::max(masks_[c], 1U));
        }
      }
    }
  }

  // Expands run-length data to one palette index per byte. Pixels that the runs skip get index 0.
  Bytes ExpandRuns() const {
    const std::span<uint8_t> indices =
        arena_->Make<uint8_t>(size_t{1} * size_.height * size_.width);
    std::ranges::fill(indices, 0);
    int64_t x = 0;
    int64_t y = 0;
    const auto put = [&](uint32_t byte, uint32_t place) {
      const uint32_t index = bits_ == 8 ? byte : place % 2 == 0 ? byte >> 4 : byte & 15;
      if (x < size_.width) indices[y * size_.width + x++] = static_cast<uint8_t>(index);
    };
    for (uint64_t at = start_; y < size_.height && (y + 1 < size_.height || x < size_.width);) {
      const uint32_t count = Number(at++, 1);
      const uint32_t code = Number(at++, 1);
      if (count > 0) {
        for (uint32_t i = 0; i < count; ++i) put(code, i);
      } else if (code == 0) {
        x = 0;
        ++y;
      } else if (code == 1) {
        break;
      } else if (code == 2) {
        x += Number(at++, 1);
        y += Number(at++, 1);
      } else {
        for (uint32_t i = 0; i < code; ++i) put(Number(at + i * bits_ / 8, 1), i);
        at += (code * bits_ + 15) / 16 * 2;
      }
    }
    return indices;
  }

  Bytes file_;
  Arena* arena_ = nullptr;
  Size size_;
  bool top_down_ = false;
  bool runs_ = false;
  uint32_t bits_ = 0;
  uint64_t start_ = 0;
  Masks masks_{};
  std::array<std::array<uint8_t, 3>, 256> palette_{};
};

}  // namespace

std::unique_ptr<Codec> MakeBmpCodec() { return std::make_unique<BmpCodec>(); }

}  // namespace seedfeed
