#include <webp/decode.h>
#include <webp/demux.h>

#include "common/base/fail.h"
#include "server/codecs/codec.h"

namespace seedfeed {
namespace {

// For an animation, this codec gives the first frame on a black background.
class WebpCodec : public Codec {
 public:
  Header Open(Bytes file, Arena& arena) override {
    arena_ = &arena;
    const WebPData data{file.data(), file.size()};
    const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> parts(WebPDemux(&data),
                                                                     WebPDemuxDelete);
    WebPIterator frame;
    if (!parts || WebPDemuxGetFrame(parts.get(), 1, &frame) == 0) {
      Fail<BadSample>("the WebP is truncated or damaged");
    }
    frame_ = {frame.fragment.bytes, frame.fragment.size};
    place_ = {frame.y_offset, frame.x_offset, frame.height, frame.width};
    size_ = {static_cast<int>(WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_HEIGHT)),
             static_cast<int>(WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_WIDTH))};
    Bytes exif;
    if (WebPChunkIterator chunk; WebPDemuxGetChunk(parts.get(), "EXIF", 1, &chunk) != 0) {
      exif = {chunk.chunk.bytes, chunk.chunk.size};
      if (exif.size() > 6 && std::memcmp(exif.data(), "Exif\0", 6) == 0) exif = exif.subspan(6);
    }
    return {size_, exif};
  }

  // The whole image is decoded, because libwebp's own cropping changes the chroma at the edges.
  Image Decode(const Box& box) override {
    const Image image = Image::Make(size_, 3, *arena_);
    if (place_.size() != size_) std::memset(image.data, 0, image.stride * image.height);
    uint8_t* start = image.At(place_.top, place_.left);
    if (WebPDecodeRGBInto(frame_.data(), frame_.size(), start, image.Row(image.height) - start,
                          static_cast<int>(image.stride)) == nullptr) {
      Fail<BadSample>("cannot decode the WebP: its compressed data is damaged");
    }
    return image.Crop(box);
  }

 private:
  Arena* arena_ = nullptr;
  Bytes frame_;
  Box place_;
  Size size_;
};

}  // namespace

std::unique_ptr<Codec> MakeWebpCodec() { return std::make_unique<WebpCodec>(); }

}  // namespace seedfeed
