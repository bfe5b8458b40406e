#pragma once

#include <chrono>
#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/ipc/duplex.h"
#include "common/ipc/wire.h"
#include "common/stream/order.h"

namespace seedfeed {

// A worker starts with its socket, its Duplex's descriptors, and a file for its stack.
inline constexpr size_t kWorkerFds = 1 + Duplex::kFds + 1;
// Asks a worker to write its stack to that file. By default it is ignored.
inline constexpr int kStackSignal = SIGURG;

// A worker's end of the coordinator, in C++ and in Python alike.
class WorkerLink {
 public:
  struct Job {
    std::string open;  // A serialised proto::Open, for a native job.
    Fds segments;
    std::shared_ptr<void> context;  // The worker's own; it goes when the job does.

    SharedFd slots;
    uint64_t slot_bytes = 0;
    std::vector<Mapping> mapped;
  };

  struct Task {
    TaskRecord record;
    std::span<const Sample> samples;
    Job* job;

    Key KeyOf(const Sample& sample) const {
      return {record.seed, record.epoch, sample.index, sample.visit};
    }
  };

  explicit WorkerLink(const Fds& fds);

  Wire& wire() { return wire_; }

  // These block, and throw Disconnected when the coordinator has gone.
  Job& FirstJob();
  const Task& Next();

  // The rest concern the task that Next returned.

  void Working(uint32_t row);
  // At least the first `bytes` of the slot, backed by memory. Earlier mappings stay valid.
  const Mapping& Slot(uint64_t bytes);
  // Records in the slot which sample a row of the task holds.
  void Label(uint32_t row, uint64_t index);
  void Succeed(uint64_t bytes) { Finish(Outcome::kOk, bytes, {}); }
  void Fail(std::string_view error) { Finish(Outcome::kFailed, 0, error); }

 private:
  void ReadSocket();
  void Finish(Outcome outcome, uint64_t bytes, std::string_view error);

  Wire wire_;
  Duplex duplex_;
  std::map<uint64_t, Job> jobs_;
  Task task_{};
  std::chrono::steady_clock::time_point started_;
};

}  // namespace seedfeed
