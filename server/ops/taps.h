#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "server/image/arena.h"

namespace seedfeed {

struct Filter {
  enum Kernel { kNearest, kBilinear, kBicubic };

  // Throws on an interpolation that is not one of these.
  static Filter Parse(std::string_view interpolation, bool antialias);

  Kernel kernel = kNearest;
  bool antialias = true;
};

inline constexpr int kWeightBits = 14;

// One axis of a resize: output i is the weighted sum of `count` inputs from start[i] on.
struct Taps {
  // Outputs [first, first + outputs) of a resize from `in` to `out`, in reverse if `flip`.
  static Taps Make(int in, int out, int first, int outputs, bool flip, Filter filter, Arena& arena);
  // An odd kernel, less than twice as long as the axis, which is reflected at its ends.
  static Taps Convolution(int length, std::span<const double> kernel, Arena& arena);

  // The inputs that are needed at all. `start` counts from `first_input`.
  int first_input = 0;
  int inputs = 0;

  int outputs = 0;
  int count = 0;  // Even. Taps past the last input weigh nothing.
  // Both are padded to a multiple of four outputs.
  std::span<int32_t> start;
  std::span<int16_t> weights;  // `count` for each output, which sum to 1 << kWeightBits.
  bool identity = false;
};

}  // namespace seedfeed
