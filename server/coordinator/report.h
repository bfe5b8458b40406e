// Builds the status of one job.
#pragma once

#include <sys/types.h>

#include <string>

#include "common/ipc/layout.h"
#include "proto/control.pb.h"
#include "server/storage/remote/range_buffer.h"

namespace seedfeed {

// The work that has been done for one connection. It adds up over all the jobs that the connection
// has opened.
struct SessionStats {
  pid_t trainer_pid = 0;
  std::string source;    // Empty for a Python dataset.
  bool python = false;   // Whether the workers are Python's, as they may be for a source too.
  uint32_t workers = 0;  // The size of the latest pool that had any.
  bool iterable = false;
  bool could_be_native = false;
  TaskStats tasks;
  uint64_t seek_decodes = 0;
  uint64_t failed_batches = 0;
  uint64_t shared_batches = 0;
  uint64_t prefetch_bytes = 0;
  std::optional<RangeBuffer> ranges;  // It is set once a job has been distant.
};

// Fills in the counts, the rates and the verdict.
void Report(const SessionStats& session_stats, const TrainerStatus& trainer, uint32_t cores,
            proto::JobStatus& status);

}  // namespace seedfeed
