#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace seedfeed::jpeg {

enum class Sampling { kGrey, k444, k422, k420 };

// The levels that one row of pixels is made from. Each pointer is at the row's first pixel, which
// must be an even one if chroma is halved. Halved chroma is also read one sample to each side.
struct PlaneRows {
  const uint8_t* luma;
  std::array<const uint8_t*, 2> chroma;  // Blue, then red.
  // For 4:2:0, these are the chroma rows that are next nearest to the pixels.
  std::array<const uint8_t*, 2> farther;
};

// ConvertRow works on whole groups of this many pixels, so it reads and writes past a row's end.
inline constexpr size_t kPixelGroup = 32;

// Writes `pixels` RGB pixels, as libjpeg-turbo's fancy upsampling and colour conversion would.
void ConvertRow(Sampling sampling, const PlaneRows& in, size_t pixels, uint8_t* out);

}  // namespace seedfeed::jpeg
