#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "server/codecs/codec.h"

namespace seedfeed {
namespace {

// Gives the first page. Alpha is ignored.
class TiffCodec : public Codec {
 public:
  Header Open(Bytes file, Arena& arena) override {
    tiff_.reset();
    file_ = file;
    at_ = 0;
    arena_ = &arena;
    error_[0] = '\0';
    ended_early_ = false;
    // Handlers are set for this file alone, since Pillow may use libtiff in the same process.
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), NoteError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), NoteWarning, this);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), static_cast<tmsize_t>(MostBlockBytes()));
    tiff_.reset(TIFFClientOpenExt(
        "the file", "r", this, ReadBytes, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; },
        Seek, [](thandle_t) { return 0; },
        [](thandle_t self) { return toff_t{static_cast<TiffCodec*>(self)->file_.size()}; }, nullptr,
        nullptr, options.get()));
    Check(tiff_ != nullptr);
    CheckSize(Tag<uint32_t>(TIFFTAG_IMAGELENGTH), Tag<uint32_t>(TIFFTAG_IMAGEWIDTH));
    size_ = {static_cast<int>(Tag<uint32_t>(TIFFTAG_IMAGELENGTH)),
             static_cast<int>(Tag<uint32_t>(TIFFTAG_IMAGEWIDTH))};
    // EXIF data has the structure of a TIFF, so the file serves as its own.
    return {.size = size_, .exif = file, .always_upright = true};
  }

  Image Decode(const Box& box) override {
    // libtiff would multiply the colours by an alpha that is marked as separate.
    uint16_t extras = 0;
    uint16_t* kinds = nullptr;
    TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    if (uint16_t associated = EXTRASAMPLE_ASSOCALPHA; extras == 1) {
      TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, 1, &associated);
    }
    const std::span<uint32_t> pixels =
        arena_->Make<uint32_t>(size_t{1} * size_.height * size_.width);
    const uint16_t as_stored = Tag<uint16_t>(TIFFTAG_ORIENTATION);
    Check(TIFFReadRGBAImageOriented(tiff_.get(), size_.width, size_.height, pixels.data(),
                                    as_stored,
                                    /*stop_on_error=*/1) != 0);
    const Image image = Image::Make(box.size(), 3, *arena_);
    for (int y = 0; y < box.height; ++y) {
      const uint32_t* row = &pixels[size_t{1} * (box.top + y) * size_.width + box.left];
      for (int x = 0; x < box.width; ++x) std::memcpy(image.At(y, x), row + x, 3);
    }
    return image;
  }

  std::optional<Image> DecodeValues() override {
    const int bits = Tag<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const uint16_t format = Tag<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (Tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL) != 1) return std::nullopt;
    if (!std::has_single_bit(unsigned{1} * bits) || bits > 32 ||
        (format != SAMPLEFORMAT_UINT && (format != SAMPLEFORMAT_INT || bits != 32))) {
      Fail<BadSample>("a TIFF mask must hold unsigned integers of up to 32 bits, or int32");
    }
    const bool tiled = TIFFIsTiled(tiff_.get()) != 0;
    const int64_t high = tiled
                             ? Tag<uint32_t>(TIFFTAG_TILELENGTH)
                             : std::min<int64_t>(Tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), size_.height);
    const int64_t wide = tiled ? Tag<uint32_t>(TIFFTAG_TILEWIDTH) : size_.width;
    CheckSize(high, wide);
    const int64_t stride = (wide * bits + 7) / 8;
    const std::span<uint8_t> block = arena_->Make<uint8_t>(stride * high);
    const Image values = Image::Make(size_, std::max(bits / 8, 1), *arena_);
    const auto read = tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    uint32_t number = 0;
    for (int64_t top = 0; top < size_.height; top += high) {
      for (int64_t left = 0; left < size_.width; left += wide) {
        const Box part{static_cast<int>(top), static_cast<int>(left),
                       static_cast<int>(std::min(high, size_.height - top)),
                       static_cast<int>(std::min(wide, size_.width - left))};
        // libtiff reports a fax strip that ends early as read in full, and leaves the rest alone.
        std::ranges::fill(block, 0);
        Check(read(tiff_.get(), number++, block.data(), std::ssize(block)) >= stride * part.height);
        Unpack(block.data(), stride, bits, values.Crop(part));
      }
    }
    return values;
  }

 private:
  // A strip or a tile may hold a whole image, at up to eight bytes for each pixel.
  static uint64_t MostBlockBytes() {
    return std::min(Limits::Get().pixels.value(), uint64_t{1} << 40) * 8 + (1 << 20);
  }

  static void Unpack(const uint8_t* block, int64_t stride, int bits, const Image& out) {
    for (int y = 0; y < out.height; ++y, block += stride) {
      if (bits >= 8) std::memcpy(out.Row(y), block, out.row_bytes());
      for (int x = 0; bits < 8 && x < out.width; ++x) {
        out.Row(y)[x] = block[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
      }
    }
  }

  static tmsize_t ReadBytes(thandle_t handle, void* out, tmsize_t wanted) {
    TiffCodec& self = *static_cast<TiffCodec*>(handle);
    const Bytes rest = self.file_.subspan(std::min<uint64_t>(self.at_, self.file_.size()));
    const size_t count = std::min<size_t>(wanted, rest.size());
    std::copy_n(rest.begin(), count, static_cast<uint8_t*>(out));
    self.at_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t Seek(thandle_t handle, toff_t offset, int from) {
    TiffCodec& self = *static_cast<TiffCodec*>(handle);
    return self.at_ = offset + (from == SEEK_SET   ? 0
                                : from == SEEK_CUR ? self.at_
                                                   : self.file_.size());
  }

  static int NoteError(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                       va_list arguments) {
    auto& error = static_cast<TiffCodec*>(handle)->error_;
    std::vsnprintf(error.data(), error.size(), format, arguments);
    return 1;
  }

  static int NoteWarning(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                         va_list /*arguments*/) {
    if (std::string_view(format).starts_with("Premature EOF")) {
      static_cast<TiffCodec*>(handle)->ended_early_ = true;
    }
    return 1;
  }

  void Check(bool succeeded) const {
    if (ended_early_) Fail<BadSample>("the TIFF is truncated");
    if (succeeded) return;
    Fail<BadSample>("cannot decode the TIFF: {}",
                    error_[0] != '\0' ? error_.data() : "it is damaged");
  }

  template <typename T>
  T Tag(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  Bytes file_;
  uint64_t at_ = 0;
  Arena* arena_ = nullptr;
  std::array<char, 256> error_{};
  bool ended_early_ = false;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
  Size size_;
};

}  // namespace

std::unique_ptr<Codec> MakeTiffCodec() { return std::make_unique<TiffCodec>(); }

}  // namespace seedfeed
