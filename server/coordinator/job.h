#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "common/stream/plan.h"
#include "server/coordinator/worker_pool.h"
#include "server/sources/dataset.h"

namespace seedfeed {

// One client's open job: its rings and slots, and the batches that it has asked for.
// All that comes from the client is untrusted.
class Job : public WorkerPool::Customer {
 public:
  // Must not destroy the job before it returns.
  using OnFault = std::function<void(const std::string&)>;

  // `memory_in_use` is what the daemon's other jobs may prefetch. Throws if the job is refused.
  Job(EventLoop& loop, WorkerPool& pool, const proto::Open& open, Fds segments,
      uint64_t memory_in_use, OnFault on_fault);
  Job(const Job&) = delete;
  ~Job() override;

  // The answer to the Open, and its descriptors. Once only.
  Fds Announce(proto::Opened& opened);

  uint64_t memory() const { return memory_; }
  Duration busy() const { return busy_; }

  Fds Introduce(proto::AddJob& message) const override;
  std::span<const Sample> Describe(BatchId batch, TaskRecord& record) const override;
  std::string Name(BatchId batch, uint32_t row) const override;
  void Deliver(BatchId batch, const Scheduler::Result& result) override;
  void Charge(Duration busy) override { busy_ += std::min<Duration>(busy, std::chrono::hours(24)); }
  void Abort(const std::string& fault) override;

 private:
  struct Batch {
    RequestRecord request;
    std::vector<Sample> samples;
  };

  void SizeSlots(uint64_t memory_in_use);
  void ReadRequests();
  void Accept(const Record& record);

  WorkerPool& pool_;
  proto::Open open_;
  Fds segments_;
  OnFault on_fault_;
  Plan plan_;
  std::optional<Dataset> dataset_;  // Unset for a Python job.
  proto::Opened opened_;
  uint64_t memory_ = 0;
  SharedFd slots_;
  Fds client_fds_;
  std::optional<Duplex> duplex_;
  std::map<BatchId, Batch> batches_;
  std::vector<bool> slot_taken_;
  Duration busy_{};
  EventLoop::Subscription listening_;
  JobId id_ = 0;
};

}  // namespace seedfeed
