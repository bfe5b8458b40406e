#pragma once

#include <vector>

#include "common/ipc/scan_result.h"
#include "common/ipc/segment.h"

namespace seedfeed {

// A ScanResult that a Python source keeps. A trainer may have thousands of sources, so a small
// index is kept as a mapping, which needs no descriptor.
class KeptScan {
 public:
  explicit KeptScan(ScanResult scan);
  // Builds the scan of the Mix that `job` has from those of its sources.
  static KeptScan Join(const proto::Job& job, const std::vector<const KeptScan*>& parts);

  const proto::Catalog& catalog() const { return catalog_; }
  ScanResult Whole() const;

 private:
  proto::Catalog catalog_;
  Mapping index_;
  SharedFd large_index_;
};

}  // namespace seedfeed
