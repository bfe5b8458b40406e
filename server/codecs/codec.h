#pragma once

#include <memory>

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
  };

  virtual ~Codec() = default;
  // Reads the header. `file` and `arena` must last until Decode has returned.
  virtual Header Open(Bytes file, Arena& arena) = 0;
  virtual Image Decode(const Box& box) = 0;
  // Returns false if the last decode had to recover from damage. Decoding another crop might then
  // give different pixels.
  virtual bool clean() const { return true; }
};

std::unique_ptr<Codec> MakeJpegCodec();
std::unique_ptr<Codec> MakePngCodec();
std::unique_ptr<Codec> MakeWebpCodec();
std::unique_ptr<Codec> MakeBmpCodec();

}  // namespace seedfeed
