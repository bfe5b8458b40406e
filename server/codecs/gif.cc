#include <gif_lib.h>

#include <algorithm>
#include <array>

#include "common/base/fail.h"
#include "server/codecs/codec.h"

namespace seedfeed {
namespace {

// Gives the first frame. As in Pillow, transparency is ignored, and what the frame does not cover
// has the transparent index, or else index 0.
class GifCodec : public Codec {
 public:
  Header Open(Bytes file, Arena& arena) override {
    unread_ = file;
    arena_ = &arena;
    int error = 0;
    gif_.reset(DGifOpen(&unread_, ReadBytes, &error));
    if (!gif_) FailWith(error);
    background_ = 0;
    for (GifRecordType type{}; type != IMAGE_DESC_RECORD_TYPE;) {
      Check(DGifGetRecordType(gif_.get(), &type));
      if (type == TERMINATE_RECORD_TYPE) Fail<BadSample>("the GIF has no frame");
      if (type == EXTENSION_RECORD_TYPE) ReadExtension();
    }
    Check(DGifGetImageDesc(gif_.get()));
    const GifImageDesc& frame = gif_->Image;
    size_ = {std::max(gif_->SHeight, frame.Top + frame.Height),
             std::max(gif_->SWidth, frame.Left + frame.Width)};
    return {size_, {}};
  }

  std::optional<Image> DecodeValues() override {
    const Image indices = Image::Make(size_, 1, *arena_);
    std::fill(indices.data, indices.Row(indices.height), background_);
    const GifImageDesc& frame = gif_->Image;
    const auto read_rows = [&](int first, int step) {
      for (int y = first; y < frame.Height && frame.Width > 0; y += step) {
        Check(DGifGetLine(gif_.get(), indices.At(frame.Top + y, frame.Left), frame.Width));
      }
    };
    read_rows(0, frame.Interlace ? 8 : 1);
    for (int first = 4; frame.Interlace && first > 0; first /= 2) read_rows(first, 2 * first);
    return indices;
  }

  Image Decode(const Box& box) override {
    const Image indices = DecodeValues()->Crop(box);
    const ColorMapObject* map = gif_->Image.ColorMap ? gif_->Image.ColorMap : gif_->SColorMap;
    std::array<GifColorType, 256> palette{};
    for (int i = 0; i < (map != nullptr ? std::min(map->ColorCount, 256) : 256); ++i) {
      const auto grey = static_cast<GifByteType>(i);
      palette[i] = map != nullptr ? map->Colors[i] : GifColorType{grey, grey, grey};
    }
    const Image image = Image::Make(box.size(), 3, *arena_);
    for (int y = 0; y < box.height; ++y) {
      for (int x = 0; x < box.width; ++x)
        std::memcpy(image.At(y, x), &palette[indices.Row(y)[x]], 3);
    }
    return image;
  }

 private:
  struct Closer {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  static int ReadBytes(GifFileType* gif, GifByteType* out, int wanted) {
    Bytes& unread = *static_cast<Bytes*>(gif->UserData);
    const size_t count = std::min<size_t>(wanted, unread.size());
    std::copy_n(unread.begin(), count, out);
    unread = unread.subspan(count);
    return static_cast<int>(count);
  }

  [[noreturn]] void FailWith(int error) const {
    if (unread_.empty()) Fail<BadSample>("the GIF is truncated");
    const char* text = GifErrorString(error);
    Fail<BadSample>("cannot decode the GIF: {}", text != nullptr ? text : "it is damaged");
  }

  void Check(int result) const {
    if (result == GIF_ERROR) FailWith(gif_->Error);
  }

  void ReadExtension() {
    int code = 0;
    GifByteType* block = nullptr;
    Check(DGifGetExtension(gif_.get(), &code, &block));
    GraphicsControlBlock control{};
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      background_ = static_cast<uint8_t>(std::max(control.TransparentColor, 0));
    }
    while (block != nullptr) Check(DGifGetExtensionNext(gif_.get(), &block));
  }

  Bytes unread_;
  Arena* arena_ = nullptr;
  std::unique_ptr<GifFileType, Closer> gif_;
  Size size_;
  uint8_t background_ = 0;
};

}  // namespace

std::unique_ptr<Codec> MakeGifCodec() { return std::make_unique<GifCodec>(); }

}  // namespace seedfeed
