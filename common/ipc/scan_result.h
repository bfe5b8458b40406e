#pragma once

#include "common/ipc/fd.h"
#include "proto/control.pb.h"

namespace seedfeed {

// What the scan of a source found. The client keeps it, so a restarted daemon can serve the same
// samples without scanning again.
struct ScanResult {
  proto::Catalog catalog;
  SharedFd index;  // A sealed segment, laid out as server/sources/index.h describes.
};

}  // namespace seedfeed
