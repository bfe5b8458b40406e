#pragma once

#include <array>
#include <cstddef>

#include "seedfeed/dtype.h"
#include "server/image/image.h"

namespace seedfeed {

inline constexpr int kMaxChannels = 4;

// What a pipeline delivers.
struct Output {
  Size size;
  int channels = 3;
  DType dtype = DType::kUint8;
  // A float is level * scale + bias, rounded after each step.
  std::array<float, kMaxChannels> scale{};
  std::array<float, kMaxChannels> bias{};
};

// Writes the image as channels × height × width, and not a byte more: the next row is another
// worker's.
void WriteOutput(const Image& image, const Output& output, std::byte* out);

}  // namespace seedfeed
