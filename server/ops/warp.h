#pragma once

#include <array>

#include "server/image/image.h"
#include "server/ops/taps.h"

namespace seedfeed {

// The point (x, y) of the output shows the input's (m[0] x + m[1] y + m[2], m[3] x + m[4] y +
// m[5]).
using Affine = std::array<double, 6>;

// For up to three channels. `fill` has four levels, and is for points outside the input. Every
// target gives the same bytes.
Image Warp(const Image& in, const Affine& map, Filter::Kernel kernel, const uint8_t* fill,
           Arena& arena);

}  // namespace seedfeed
