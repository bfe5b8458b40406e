#pragma once

#include "server/codecs/jpeg/entropy.h"

namespace seedfeed::jpeg {

// A component's quantisation steps, in the order of the file.
using Steps = std::array<int16_t, kBlockValues>;

// Turns a row of `count` blocks, a multiple of kBlockGroup, into 8 rows of levels that are `stride`
// bytes apart. The levels equal those of libjpeg-turbo's accurate integer IDCT.
//
// Returns false if a block's coefficients are too large for any 8-bit image. libjpeg-turbo's
// arithmetic may overflow on such a block.
bool InverseDct(const int16_t* blocks, size_t count, const Steps& steps, uint8_t* out,
                size_t stride);

}  // namespace seedfeed::jpeg
