// What a daemon says of a client's job.
#pragma once

#include <string>

#include "common/ipc/layout.h"
#include "proto/control.pb.h"

namespace seedfeed {

// The work done for one connection, over all its jobs.
struct JobStats {
  std::string source;  // Empty for a Python dataset.
  TaskStats tasks;
  uint64_t failed_batches = 0;
  uint64_t shared_batches = 0;
  uint64_t prefetch_bytes = 0;
};

// Completes a status that already has its workers, verdict included.
void Report(const JobStats& job_stats, const TrainerStatus& trainer, uint32_t cores,
            proto::JobStatus& status);

}  // namespace seedfeed
