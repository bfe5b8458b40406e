#include "server/codecs/decoder.h"

#include <array>
#include <string_view>

#include "common/base/fail.h"
#include "server/codecs/jpeg/crop.h"
#include "server/codecs/jpeg/survey.h"

namespace seedfeed {
namespace {

using std::string_view_literals::operator""sv;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view format;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\xFF\xD8\xFF", "JPEG"},
    {0, "\x89PNG", "PNG"},
    {8, "WEBP", "WebP"},
    {0, "BM", "BMP"},
    {0, "GIF8", "GIF"},
    {0, "II*\0"sv, "TIFF"},
    {0, "MM\0*"sv, "TIFF"},
    {0, "II+\0"sv, "TIFF"},
    {0, "MM\0+"sv, "TIFF"},
    {0, "P2", "PPM"},
    {0, "P5", "PPM"},
    {0, "P3", "PPM"},
    {0, "P6", "PPM"},
    {4, "ftypavi", "AVIF"},
    {4, "ftyphei", "HEIC"},
    {4, "ftypmif1", "HEIF"},
    {4, "jP  ", "JPEG 2000"},
    {4, "JXL ", "JPEG XL"},
    {0, "\xFF\x0A", "JPEG XL"},
});

std::string_view FormatOf(Bytes file) {
  if (file.empty()) Fail<BadSample>("the file is empty");
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  for (const auto& [offset, bytes, format] : kSignatures) {
    if (offset <= text.size() && text.substr(offset).starts_with(bytes)) return format;
  }
  Fail<BadSample>("the file is not an image");
}

}  // namespace

Codec& Decoder::CodecFor(Bytes file) {
  const std::string_view format = FormatOf(file);
  if (format == "JPEG") return *jpeg_;
  if (format == "PNG") return *png_;
  if (format == "WebP") return *webp_;
  if (format == "BMP") return *bmp_;
  if (format == "GIF") return *gif_;
  if (format == "TIFF") return *tiff_;
  if (format == "PPM") return *pnm_;
  Fail<BadSample>(
      "the file is in {} format, which Seedfeed cannot decode; convert it to JPEG or PNG", format);
}

void Decoder::Start(Size stored, uint8_t orientation, bool use_exif, Arena& arena) {
  CheckSize(stored.height, stored.width);
  arena_ = &arena;
  stored_ = stored;
  orientation_ = use_exif ? Orientation(orientation) : Orientation();
}

void Decoder::Open(Bytes file, bool use_exif, Arena& arena) {
  codec_ = &CodecFor(file);
  file_ = file;
  table_.reset();
  irregular_ = false;
  header_ = codec_->Open(file, arena);
  Start(header_.size, Orientation::TagIn(header_.exif), use_exif || header_.always_upright, arena);
}

void Decoder::Open(const jpeg::SeekTable& table, RangeReader& file, bool use_exif, Arena& arena) {
  codec_ = nullptr;
  ranges_ = &file;
  table_ = table;
  irregular_ = false;
  Start(table.frame().size(), table.frame().orientation, use_exif, arena);
}

Image Decoder::DecodeFromRange(const Box& box) {
  const Bytes data = ranges_->Read(table_->RangeFor(box));
  const std::optional<Image> image = jpeg::DecodeCrop(*table_, box, data, *arena_);
  if (!image) throw SeekTableMismatch();
  return *image;
}

std::optional<Image> Decoder::SurveyAndDecode(const Box& box) {
  jpeg::Frame frame = *header_.frame;
  frame.orientation = Orientation::TagIn(header_.exif);
  table_ = jpeg::Survey(frame, file_, header_.scan_start, *arena_);
  if (!table_) return std::nullopt;
  const auto [offset, bytes] = table_->RangeFor(box);
  return jpeg::DecodeCrop(*table_, box, file_.subspan(offset, bytes), *arena_);
}

Image Decoder::Decode(const Box& box) {
  if (codec_ == nullptr) return DecodeFromRange(box);
  if (header_.frame != nullptr) {
    if (const std::optional<Image> image = SurveyAndDecode(box)) return *image;
    table_.reset();
    irregular_ = true;
  }
  return codec_->Decode(box);
}

Image Decoder::ReadValues() {
  if (const std::optional<Image> values = codec_->DecodeValues()) {
    return orientation_.Turn(*values, *arena_);
  }
  // Many programs save a grey mask as RGB.
  const Image rgb = Read(Box::Whole(size()));
  const Image grey = Image::Make(rgb.size(), 1, *arena_);
  for (int y = 0; y < rgb.height; ++y) {
    for (int x = 0; x < rgb.width; ++x) {
      const uint8_t* pixel = rgb.At(y, x);
      if (pixel[0] != pixel[1] || pixel[0] != pixel[2]) {
        Fail<BadSample>(
            "it has the colour ({}, {}, {}), which is no class's number; save masks as grey or "
            "palette images",
            pixel[0], pixel[1], pixel[2]);
      }
      grey.Row(y)[x] = pixel[0];
    }
  }
  return grey;
}

Image Decoder::Read(const Box& box) {
  return orientation_.Turn(Decode(orientation_.Stored(box, stored_)), *arena_);
}

}  // namespace seedfeed
