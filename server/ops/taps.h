#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "server/image/arena.h"

namespace seedfeed {

struct Filter {
  enum Kernel { kNearest, kBilinear, kBicubic };

  // Throws if `interpolation` does not name one of these kernels.
  static Filter Parse(std::string_view interpolation, bool antialias);

  Kernel kernel = kNearest;
  bool antialias = true;
  bool centred = false;  // Whether masks take each pixel's centre, as with "nearest-exact".
};

inline constexpr int kWeightBits = 14;

// The weights for one axis of a resize. Output i is the weighted sum of the `count` inputs from
// start[i] on.
struct Taps {
  // Makes the taps for outputs [first, first + outputs) of a resize from length `in` to length
  // `out`. With `flip`, the outputs are reversed.
  static Taps Make(int in, int out, int first, int outputs, bool flip, Filter filter, Arena& arena);
  // Makes the taps of a convolution that reflects the axis at its ends. The kernel's length must be
  // odd and less than twice `length`.
  static Taps Convolution(int length, std::span<const double> kernel, Arena& arena);

  // The range of inputs that any output uses. `start` counts from `first_input`.
  int first_input = 0;
  int inputs = 0;

  int outputs = 0;
  int count = 0;  // Always even. At most one tap lies past the last input, and its weight is zero.
  // `start` and `weights` are padded to a multiple of four outputs.
  std::span<int32_t> start;
  std::span<int16_t> weights;  // Each output has `count` weights, which sum to 1 << kWeightBits.
  bool identity = false;
};

}  // namespace seedfeed
