#pragma once

#include <spdlog/common.h>

namespace seedfeed {

// Sends spdlog's output to stderr from a thread of its own, so that a full pipe or a hung file
// never blocks the coordinator. If too many lines wait, the oldest are dropped, and the log says
// how many.
void StartLog(spdlog::level::level_enum level);

// Writes the waiting lines. If stderr does not take them soon, it ends the process at once,
// since an orderly exit would wait for ever.
void FinishLog();

}  // namespace seedfeed
