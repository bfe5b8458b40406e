#pragma once

#include "server/image/image.h"
#include "server/ops/taps.h"

namespace seedfeed {

// Filters along the rows, rounds to 8 bits, and then filters along the columns. All arithmetic is
// in integers, so every CPU gives the same bytes. `in` holds only the pixels that the taps need.
Image Resample(const Image& in, const Taps& across, const Taps& down, Arena& arena);

}  // namespace seedfeed
