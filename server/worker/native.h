// The processes that the coordinator starts for native work. Each returns when the coordinator has
// no more use for it.
#pragma once

namespace seedfeed {

// The cache's descriptor comes after the worker's own.
void RunNativeWorker(bool with_cache);

// Scans one source, so that the coordinator never waits for a file system.
void RunScanner();

}  // namespace seedfeed
