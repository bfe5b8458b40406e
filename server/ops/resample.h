#pragma once

#include "server/image/image.h"
#include "server/ops/taps.h"

namespace seedfeed {

// Filters the rows, rounds to 8 bits, then filters the columns. All arithmetic is in integers, so
// every CPU gives the same bytes. `in` holds just the inputs that the taps need.
Image Resample(const Image& in, const Taps& across, const Taps& down, Arena& arena);

}  // namespace seedfeed
