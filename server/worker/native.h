// The processes that the coordinator starts for native work. Each returns when the coordinator has
// no more use for it.
#pragma once

namespace seedfeed {

void RunNativeWorker();

// Scans one source, so that the coordinator never waits for a file system.
void RunScanner();

}  // namespace seedfeed
