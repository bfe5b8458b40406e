// The entry points of the processes that the coordinator starts for native work.
#pragma once

namespace seedfeed {

// Carries out tasks until the coordinator goes. The worker's own descriptors are followed by the
// seek cache's and, with `with_cache`, by the image cache's.
void RunNativeWorker(bool with_cache);

// Scans each source that it is sent. It runs as a process of its own so that the coordinator never
// waits for a file system.
void RunScanner();

}  // namespace seedfeed
