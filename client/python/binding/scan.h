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
  // Builds the scan of the Mix or the Concat that `job` has from those of its sources.
  static KeptScan Join(const proto::Job& job, const std::vector<const KeptScan*>& parts);

  // Returns the scan of the slice that `job` has. It shares this scan's index.
  KeptScan Sliced(const proto::Job& job) const;
  KeptScan Subset(std::span<const uint64_t> subset) const;

  const proto::Catalog& catalog() const { return catalog_; }
  const Mapping& index() const { return index_; }
  ScanResult Whole() const;

 private:
  proto::Catalog catalog_;
  Mapping index_;
  SharedFd large_index_;
};

// Does what MixSizes does. `scan` is null for a Python dataset.
std::vector<uint64_t> MixSizesOf(const proto::Job& job, const KeptScan* scan);

}  // namespace seedfeed
