#pragma once

#include "server/ops/geometry.h"
#include "server/ops/taps.h"

namespace seedfeed {

// Warps an image of up to three channels to one of `size`. Points outside the input get the colour
// `fill`, which must have four levels. Every Highway target gives the same bytes.
Image Warp(const Image& in, const Projection& map, Size size, Filter::Kernel kernel,
           const uint8_t* fill, Arena& arena);

}  // namespace seedfeed
