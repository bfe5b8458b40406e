#pragma once

#include <cstdio>  // jpeglib.h needs FILE.

// clang-format off
#include <jpeglib.h>
// clang-format on

#include "server/image/arena.h"

namespace seedfeed {

// Makes `decoder` take all further memory from the Arena that its client_data points to. Without
// this, libjpeg calls malloc about a dozen times for each image.
void AllocateFromArena(jpeg_decompress_struct& decoder);

}  // namespace seedfeed
