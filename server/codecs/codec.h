#pragma once

#include <memory>
#include <optional>

#include "server/codecs/jpeg/frame.h"
#include "server/image/image.h"

namespace seedfeed {

// Decodes one image format to RGB. A codec is reused for many files, and no file may affect how the
// next is decoded. Open and Decode throw BadSample if the file is damaged.
class Codec {
 public:
  struct Header {
    Size size;   // The size as stored, before any EXIF rotation.
    Bytes exif;  // The EXIF data, starting at its TIFF header. It is empty if there is none.
    // These two are set for a JPEG that Seedfeed's own decoder supports. The scan starts at that
    // byte of the file.
    const jpeg::Frame* frame = nullptr;
    size_t scan_start = 0;
    bool always_upright = false;  // The format's own orientation applies even with exif=false.
  };

  virtual ~Codec() = default;
  // Reads the header. `file` and `arena` must last until Decode has returned.
  virtual Header Open(Bytes file, Arena& arena) = 0;
  virtual Image Decode(const Box& box) = 0;
  // May be called in place of Decode. If the file has one value for each pixel, which is a palette
  // index or a grey level, this returns those values as they are stored. The result's channels are
  // the bytes of a value, in this machine's order. Otherwise Decode may still be called.
  virtual std::optional<Image> DecodeValues() { return std::nullopt; }
  // Returns false if the last decode had to recover from damage. Decoding another crop might then
  // give different pixels.
  virtual bool clean() const { return true; }
};

std::unique_ptr<Codec> MakeJpegCodec();
std::unique_ptr<Codec> MakePngCodec();
std::unique_ptr<Codec> MakeWebpCodec();
std::unique_ptr<Codec> MakeBmpCodec();
std::unique_ptr<Codec> MakeGifCodec();
std::unique_ptr<Codec> MakeTiffCodec();
std::unique_ptr<Codec> MakePnmCodec();

}  // namespace seedfeed
