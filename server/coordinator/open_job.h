#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "common/stream/plan.h"
#include "server/coordinator/batch_cache.h"
#include "server/coordinator/report.h"
#include "server/coordinator/worker_pool.h"
#include "server/sources/batch_filler.h"

namespace seedfeed {

// What the jobs of one daemon have in common.
struct DaemonResources {
  EventLoop& loop;
  BatchCaches batch_caches = {};
  uint64_t prefetch_bytes = 0;
};

// One client's open job: its rings and slots, and the batches that it has asked for.
// All that comes from the client is untrusted.
class OpenJob : public WorkerPool::JobDelegate {
 public:
  // Must not destroy the job before it returns.
  using OnFault = std::function<void(const std::string&)>;

  // The most samples that a native job lists for a task: its own, and those to read ahead.
  static constexpr uint32_t kMaxTaskSamples = 3 * Scheduler::kMaxTaskRows;

  // It adds what it does to `job_stats`. Throws if the job is refused.
  OpenJob(DaemonResources& resources, WorkerPool& pool, const proto::Open& open, Fds segments,
          JobStats& job_stats, OnFault on_fault);
  OpenJob(const OpenJob&) = delete;
  ~OpenJob() override;

  // The answer to the Open, and its descriptors. Once only.
  Fds Announce(proto::Opened& opened);

  const TrainerStatus& trainer() const { return duplex_->trainer(); }

  Fds AttachJob(proto::AddJob& message) const override;
  std::shared_ptr<void> Describe(BatchId batch, TaskRecord& record,
                                 std::vector<Sample>& samples) override;
  std::string Name(BatchId batch, uint32_t row) const override;
  void Complete(BatchId batch, bool whole) override;
  void Deliver(BatchId batch, const Scheduler::Result& result) override;
  void AddStats(const TaskStats& stats) override;
  void Abort(const std::string& fault) override;

 private:
  struct Batch {
    RequestRecord request;
    std::vector<Sample> samples;
    Sharing sharing = Sharing::kAlone;
    std::shared_ptr<BatchCache::Entry> cached = {};
    std::shared_ptr<BatchCache::Waiter> waiter = {};
  };

  // So many tasks must pass with no read from storage before reading ahead stops.
  static constexpr int kColdTasks = 256;

  void SizeSlots();
  // Decides whether the batch is made, awaited from another job, or copied.
  void Place(BatchId id);
  void ReadRequests();
  void Accept(const Record& record);

  DaemonResources& resources_;
  WorkerPool& pool_;
  JobStats& job_stats_;
  proto::Open open_;
  Fds segments_;
  OnFault on_fault_;
  Plan plan_;
  std::optional<BatchFiller> native_;  // Unset for a Python job.
  proto::Opened opened_;
  uint64_t memory_ = 0;
  SharedFd slots_;
  Fds client_fds_;
  std::optional<Duplex> duplex_;
  std::map<BatchId, Batch> batches_;
  std::vector<bool> slot_taken_;
  std::shared_ptr<BatchCache> batch_cache_;
  std::deque<Sample> to_read_ahead_;
  int cold_tasks_left_ = kColdTasks;
  EventLoop::Subscription listening_;
  JobId id_ = 0;
};

}  // namespace seedfeed
