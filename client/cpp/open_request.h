// Builds the request that opens a job on a daemon.
#pragma once

#include "common/ipc/scan_result.h"
#include "common/stream/plan.h"

namespace seedfeed {

struct OpenRequest {
  proto::Open open;
  Fds fds;
};

// Builds the request that opens a Python job. The caller adds the command and the dataset.
OpenRequest MakeOpenRequest(const proto::Job& job, uint64_t samples,
                            std::span<const uint64_t> mix_sizes = {});

// Returns the lengths of a Mix's sources. The result is empty for any other source, and if the job
// has a subset or a weighted sampler, because those treat a Mix as one plain dataset. Throws
// if they would do so to a Mix of named sources.
std::vector<uint64_t> MixSizes(const proto::Job& job, const proto::Catalog& catalog);

// Builds the request that opens a native job. Throws if its subset names a sample that is not
// there.
OpenRequest MakeOpenRequest(const proto::Job& job, const ScanResult& scan);

// Returns a native job's number of samples: its subset's if it has one, and otherwise its source's.
uint64_t CountSamples(const proto::Job& job, const ScanResult& scan);

// Builds the client's Plan for a native job.
Plan MakePlan(const proto::Job& job, const ScanResult& scan);

}  // namespace seedfeed
