#include "client/cpp/open_request.h"

#include "common/base/fail.h"
#include "common/base/hash.h"

namespace seedfeed {
namespace {

// Returns the lengths of a Mix's sources. The result is empty if the job has a subset or a weighted
// sampler, because those treat a Mix as one plain dataset.
std::vector<uint64_t> MixSizes(const proto::Job& job, const ScanResult& scan) {
  std::vector<uint64_t> sizes;
  if (!job.subset().empty() || job.sampler().has_weighted()) return sizes;
  for (const proto::Catalog& part : scan.catalog.parts()) sizes.push_back(part.samples());
  return sizes;
}

}  // namespace

uint64_t CountSamples(const proto::Job& job, const ScanResult& scan) {
  return job.subset().empty() ? scan.catalog.samples() : job.subset().size();
}

OpenRequest MakeOpenRequest(const proto::Job& job, uint64_t samples) {
  proto::Open open;
  *open.mutable_job() = job;
  open.mutable_job()->clear_subset();
  if (job.sampler().has_weighted()) open.mutable_job()->clear_sampler();
  open.set_samples(samples);
  return {std::move(open), {}};
}

OpenRequest MakeOpenRequest(const proto::Job& job, const ScanResult& scan) {
  OpenRequest request = MakeOpenRequest(job, CountSamples(job, scan));
  *request.open.mutable_catalog() = scan.catalog;
  for (const uint64_t size : MixSizes(job, scan)) request.open.add_mix_sizes(size);
  request.fds = {scan.index};
  if (job.subset().empty()) return request;
  for (const uint64_t item : job.subset()) {
    if (item >= scan.catalog.samples()) {
      Fail("the subset has index {}, but the source has {} samples", item, scan.catalog.samples());
    }
  }
  const auto items = std::as_bytes(std::span(job.subset().data(), job.subset().size()));
  request.open.set_subset_hash(Hash().Bytes(items.data(), items.size()).value());
  request.fds.push_back(MakeConstantSegment("seedfeed-subset", std::span(&items, 1)));
  return request;
}

Plan MakePlan(const proto::Job& job, const ScanResult& scan) {
  return {job, CountSamples(job, scan), MixSizes(job, scan)};
}

}  // namespace seedfeed
