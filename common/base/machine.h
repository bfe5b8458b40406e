#pragma once

#include <cstdint>

namespace seedfeed {

// These return the cores and the bytes that this process may use, given its CPU affinity and its
// control groups.
uint32_t UsableCores();
uint64_t UsableMemory();

}  // namespace seedfeed
