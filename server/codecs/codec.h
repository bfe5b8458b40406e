#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "server/image/image.h"

namespace seedfeed {

using Bytes = std::span<const uint8_t>;

// Decodes one format to RGB, a file at a time. Nothing of one file may affect the next.
// Both methods throw BadSample on a damaged file.
class Codec {
 public:
  struct Header {
    Size size;   // As stored.
    Bytes exif;  // From the TIFF header on; empty if there is none.
  };

  virtual ~Codec() = default;
  // `file` and `arena` must last until Decode has returned.
  virtual Header Open(Bytes file, Arena& arena) = 0;
  virtual Image Decode(const Box& box) = 0;
  // False if the decode has had to get over a fault, so that another crop might not agree with it.
  virtual bool clean() const { return true; }
};

std::unique_ptr<Codec> MakeJpegCodec();
std::unique_ptr<Codec> MakePngCodec();
std::unique_ptr<Codec> MakeWebpCodec();
std::unique_ptr<Codec> MakeBmpCodec();

}  // namespace seedfeed
