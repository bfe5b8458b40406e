#pragma once

#include <array>

#include "server/image/image.h"
#include "server/ops/taps.h"

namespace seedfeed {

// An affine map from output to input. The output's point (x, y) shows the input's point
// (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]).
using Affine = std::array<double, 6>;

// Warps an image of up to three channels. Points outside the input get the colour `fill`, which
// must have four levels. Every Highway target gives the same bytes.
Image Warp(const Image& in, const Affine& map, Filter::Kernel kernel, const uint8_t* fill,
           Arena& arena);

}  // namespace seedfeed
