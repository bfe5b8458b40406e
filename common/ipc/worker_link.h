#pragma once

#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/ipc/duplex.h"
#include "common/ipc/wire.h"
#include "common/stream/order.h"
#include "proto/control.pb.h"

namespace seedfeed {

// A worker starts with its socket, its Duplex's descriptors, and a file for its stack.
inline constexpr size_t kWorkerFds = 1 + Duplex::kFds + 1;
// Asks a worker to write its stack to that file. By default it is ignored.
inline constexpr int kStackSignal = SIGURG;

// A worker's end of the coordinator, in C++ and in Python alike.
class WorkerLink {
 public:
  struct AttachedJob {
    proto::Open open;  // Empty for a Python job.
    Fds segments;
    std::shared_ptr<void> context;  // The worker's own; it goes when the job does.

    struct Slots {
      SharedFd segment;
      std::vector<Mapping> mapped;
    } slots, batch_cache;
    uint64_t slot_bytes = 0;
  };

  struct Task {
    TaskRecord record;
    std::span<const Sample> samples;
    std::span<const Sample> to_read_ahead;
    AttachedJob* job;
  };

  explicit WorkerLink(const Fds& fds);

  Wire& wire() { return wire_; }

  // These block, and throw Disconnected when the coordinator has gone.
  AttachedJob& FirstJob();
  const Task& Next();

  // The rest concern the task that Next returned.

  void Working(uint32_t row);
  // At least the first `bytes` of the slot, backed by memory. Earlier mappings stay valid.
  const Mapping& Slot(uint64_t bytes);
  const Mapping& BatchCacheSlot(uint64_t bytes);
  // Records in `slot` which sample a row of the task holds.
  void RecordRow(std::byte* slot, uint32_t row, uint64_t index);
  Trace& trace() { return trace_; }
  void Succeed(uint64_t bytes) { Finish(Outcome::kOk, bytes, {}); }
  void Fail(std::string_view error) { Finish(Outcome::kFailed, 0, error); }

 private:
  void ReadSocket();
  const Mapping& Map(AttachedJob::Slots& slots, uint64_t slot, uint64_t bytes) const;
  void Finish(Outcome outcome, uint64_t bytes, std::string_view error);

  Wire wire_;
  Duplex duplex_;
  std::map<uint64_t, AttachedJob> jobs_;
  Task task_{};
  Trace trace_;
};

}  // namespace seedfeed
