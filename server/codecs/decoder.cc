#include "server/codecs/decoder.h"

#include <array>
#include <string_view>

#include "common/base/fail.h"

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
    {0, "P2", "PGM"},
    {0, "P5", "PGM"},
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
  Fail<BadSample>(
      "the file is in {} format, which Seedfeed cannot decode; convert it to JPEG or PNG", format);
}

void Decoder::Open(Bytes file, bool use_exif, Arena& arena) {
  codec_ = &CodecFor(file);
  arena_ = &arena;
  const Codec::Header header = codec_->Open(file, arena);
  CheckSize(header.size.height, header.size.width);
  stored_ = header.size;
  orientation_ = use_exif ? Orientation(header.exif) : Orientation();
}

Image Decoder::Read(const Box& box) {
  return orientation_.Turn(codec_->Decode(orientation_.Stored(box, stored_)), *arena_);
}

}  // namespace seedfeed
