#include "client/python/binding/scan.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/python/binding/binding.h"
#include "common/stream/mix_catalog.h"

namespace seedfeed {

KeptScan::KeptScan(ScanResult scan)
    : catalog_(std::move(scan.catalog)), index_(*scan.index, Mapping::kRead) {
  // Whole would have to copy the index for each job.
  if (index_.size() > (16 << 20)) large_index_ = std::move(scan.index);
}

KeptScan KeptScan::Join(const proto::Job& job, const std::vector<const KeptScan*>& parts) {
  CheckMix(job.source());
  proto::Catalog catalog;
  ConstantSegmentWriter index("seedfeed-index");
  for (const KeptScan* part : parts) {
    AddToMix(part->catalog_, catalog);
    index.Append({part->index_.data(), part->index_.size()});
  }
  FinishMix(job.source().mix(), catalog);
  catalog.clear_warnings();  // Each source gave its own when it was made.
  return KeptScan({std::move(catalog), index.Finish()});
}

ScanResult KeptScan::Whole() const {
  if (large_index_) return {catalog_, large_index_};
  const std::span<const std::byte> bytes(index_.data(), index_.size());
  return {catalog_, MakeConstantSegment("seedfeed-index", {&bytes, 1})};
}

void BindScan(nanobind::module_& module) {
  nanobind::class_<KeptScan>(module, "ScanResult")
      .def_static("join", KeptScan::Join)
      .def_prop_ro("samples", [](const KeptScan& scan) { return scan.catalog().samples(); })
      .def_prop_ro("fingerprint", [](const KeptScan& scan) { return scan.catalog().fingerprint(); })
      .def_prop_ro("warnings",
                   [](const KeptScan& scan) {
                     const auto& warnings = scan.catalog().warnings();
                     return std::vector<std::string>(warnings.begin(), warnings.end());
                   })
      .def_prop_ro("classes", [](const KeptScan& scan) {
        nanobind::list classes;
        for (const std::string& name : scan.catalog().classes()) {
          classes.append(nanobind::bytes(name.data(), name.size()));
        }
        return classes;
      });
}

}  // namespace seedfeed
