#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "seedfeed/dtype.h"
#include "server/image/image.h"

namespace seedfeed {

inline constexpr int kMaxChannels = 4;
using PerChannel = std::array<float, kMaxChannels>;

// x * scale + bias, rounded after each step.
struct Rescale {
  PerChannel scale{1, 1, 1, 1};
  PerChannel bias{};
};

// What a pipeline delivers.
struct Output {
  Size size;
  int channels = 3;
  DType dtype = DType::kUint8;
  bool channels_last = false;
  Rescale from_levels = {};
  double levels_per_unit = 255;
  std::optional<Rescale> normalize = {};
  // The length of a soft label, if rows are mixed. Until an op sets it, the source's classes.
  uint64_t classes = 0;
  bool blended = false;

  bool floating() const { return dtype != DType::kUint8; }
  size_t values() const { return size_t{1} * channels * size.height * size.width; }
  // Which of the values is that of a pixel's channel.
  size_t Place(int channel, int y, int x) const {
    const size_t pixel = size_t{1} * y * size.width + x;
    return channels_last ? pixel * channels + channel
                         : size_t{1} * channel * size.height * size.width + pixel;
  }
};

// None of these writes a byte more than it is asked for: the next row is another worker's.

// As uint8, or as float32 for any floating output.
void WriteOutput(const Image& image, const Output& output, std::byte* out);

// To float32, float16 or bfloat16, rounding to the nearest and halves to even.
void ConvertFloats(const float* in, size_t count, DType dtype, std::byte* out);

// out = other * (1 - share) + own * share. `out` may be either.
void BlendFloats(const float* own, const float* other, float share, size_t count, float* out);

}  // namespace seedfeed
