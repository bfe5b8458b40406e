#include <png.h>

#include "common/base/fail.h"
#include "server/codecs/codec.h"

namespace seedfeed {
namespace {

// libpng's state is allocated in the arena and needs no cleanup, so our callbacks may throw through
// it.
class PngCodec : public Codec {
 public:
  Header Open(Bytes file, Arena& arena) override {
    unread_ = file;
    arena_ = &arena;
    png_ = png_create_read_struct_2(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp, const char* text) { Fail<BadSample>("cannot decode the PNG: {}", text); },
        [](png_structp, const char*) {}, &arena,
        [](png_structp png, png_alloc_size_t bytes) {
          return static_cast<Arena*>(png_get_mem_ptr(png))->Allocate(bytes);
        },
        [](png_structp, void*) {});
    info_ = png_create_info_struct(png_);
    png_set_read_fn(png_, &unread_, ReadBytes);
    png_set_user_limits(png_, kMaxSide, kMaxSide);
    // Only the pixels and the eXIf chunk are read. Compressed text and profiles could expand
    // without limit.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);

    size_ = {static_cast<int>(png_get_image_height(png_, info_)),
             static_cast<int>(png_get_image_width(png_, info_))};
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return {size_, {exif, exif_bytes}};
  }

  Image Decode(const Box& box) override {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    return ReadRows(box, 3);
  }

  std::optional<Image> DecodeValues() override {
    const int type = png_get_color_type(png_, info_);
    if (type == PNG_COLOR_TYPE_RGB || type == PNG_COLOR_TYPE_RGBA) return std::nullopt;
    png_set_packing(png_);
    png_set_strip_alpha(png_);
    png_set_swap(png_);
    return ReadRows(Box::Whole(size_), png_get_bit_depth(png_, info_) == 16 ? 2 : 1);
  }

 private:
  // All rows are read, so that a damaged file fails whichever part of it the crop needs.
  Image ReadRows(const Box& box, int pixel_bytes) {
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const Image image = Image::Make({box.height, size_.width}, pixel_bytes, *arena_);
    if (png_get_rowbytes(png_, info_) != image.row_bytes()) {
      Fail<BadSample>("cannot decode the PNG: its pixels do not convert");
    }
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = -box.top; y < size_.height - box.top; ++y) {
        png_read_row(png_, y >= 0 && y < box.height ? image.Row(y) : nullptr, nullptr);
      }
    }
    return image.Crop({0, box.left, box.height, box.width});
  }

  static void ReadBytes(png_structp png, png_bytep out, size_t bytes) {
    Bytes& unread = *static_cast<Bytes*>(png_get_io_ptr(png));
    if (bytes > unread.size()) Fail<BadSample>("the PNG is truncated");
    std::memcpy(out, unread.data(), bytes);
    unread = unread.subspan(bytes);
  }

  Bytes unread_;
  Arena* arena_ = nullptr;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  Size size_;
};

}  // namespace

std::unique_ptr<Codec> MakePngCodec() { return std::make_unique<PngCodec>(); }

}  // namespace seedfeed
