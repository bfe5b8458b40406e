#pragma once

#include <memory>

#include "server/codecs/codec.h"
#include "server/codecs/orientation.h"

namespace seedfeed {

// Presents an image file as upright RGB pixels. It detects the format from the file's content. One
// decoder is reused for many files.
class Decoder : public LazyImage {
 public:
  // Reads the header. Throws BadSample if the file is not an image in a supported format.
  void Open(Bytes file, bool use_exif, Arena& arena);

  Size size() const override { return orientation_.Upright(stored_); }
  Image Read(const Box& box) override;
  bool clean() const { return codec_->clean(); }

 private:
  Codec& CodecFor(Bytes file);

  std::unique_ptr<Codec> jpeg_ = MakeJpegCodec();
  std::unique_ptr<Codec> png_ = MakePngCodec();
  std::unique_ptr<Codec> webp_ = MakeWebpCodec();
  std::unique_ptr<Codec> bmp_ = MakeBmpCodec();
  Codec* codec_ = nullptr;
  Arena* arena_ = nullptr;
  Size stored_;
  Orientation orientation_;
};

}  // namespace seedfeed
