#pragma once

#include <cstdint>
#include <span>

#include "server/image/arena.h"

namespace seedfeed {

// Throws BadSample if the file is gone, is no file or is too large, and Error for a fault that may
// pass.
std::span<const uint8_t> ReadFile(const char* path, Arena& arena);

}  // namespace seedfeed
