#pragma once

#include <cstdint>

namespace seedfeed {

// What this process may use, given its affinity and its control groups.
uint32_t UsableCores();
uint64_t UsableMemory();

}  // namespace seedfeed
