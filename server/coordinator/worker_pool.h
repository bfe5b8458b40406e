#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/ipc/duplex.h"
#include "common/stream/order.h"
#include "proto/worker.pb.h"
#include "server/coordinator/launcher.h"
#include "server/coordinator/scheduler.h"

namespace seedfeed {

// Keeps a number of workers alive, and carries out a Scheduler's decisions on them.
class WorkerPool {
 public:
  // A job, as the pool sees it. No method may throw, or call Dispatch.
  class JobDelegate {
   public:
    virtual ~JobDelegate() = default;
    // What a worker needs before its first task.
    virtual Fds AttachJob(proto::AddJob& message) const = 0;
    // Completes a record that has its rows, and lists the samples that follow it. What it returns
    // is held until the task has ended or its worker is reaped, even if the job goes first.
    virtual std::shared_ptr<void> Describe(BatchId batch, TaskRecord& record,
                                           std::vector<Sample>& samples) = 0;
    // For messages. `row` may be any number.
    virtual std::string Name(BatchId batch, uint32_t row) const = 0;
    virtual void Complete(BatchId batch, bool succeeded) = 0;
    virtual void Deliver(BatchId batch, const Scheduler::Result& result) = 0;
    virtual void AddStats(const TaskStats& stats) = 0;
    virtual void Abort(const std::string& fault) = 0;
  };

  // No task will list more than `max_task_samples`.
  WorkerPool(EventLoop& loop, Children& children, Launcher& launcher, uint32_t size,
             uint32_t max_task_samples);
  WorkerPool(const WorkerPool&) = delete;

  JobId Add(JobDelegate& delegate, Scheduler::JobOptions options);
  void Remove(JobId job);

  // Call Dispatch after submitting or cancelling.
  Scheduler& scheduler() { return scheduler_; }
  void Dispatch();

  uint32_t size() const { return static_cast<uint32_t>(workers_.size()); }
  std::vector<pid_t> pids() const;
  uint32_t restarts() const { return restarts_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Process {
    Duplex duplex;
    SharedFd stack;
    std::optional<Peer> peer = {};
    std::unique_ptr<Children::Child> child = {};  // Null until its pid is known.
    EventLoop::Subscription listening = {};
    std::set<JobId> jobs = {};
    std::deque<std::shared_ptr<void>> held = {};  // For each of its tasks.
    std::string verdict = {};                     // Why we killed it, if we did.
    Duration awaited = {};
    Clock::time_point born = Clock::now();
    bool served = false;
  };
  struct Worker {
    std::unique_ptr<Process> process;
    int early_deaths = 0;  // In a row.
    int failed_launches = 0;
    EventLoop::Subscription relaunch;
  };

  void Launch(WorkerId id);
  void Register(WorkerId id, pid_t pid);
  void LaunchFailed(WorkerId id, const std::string& fault);
  void Relaunch(WorkerId id);
  void Send(const Scheduler::Task& task);
  void AttachJob(Process& process, JobId job);
  void Collect(WorkerId id);
  void Kill(WorkerId id, const std::string& verdict);
  void OnWorkerExit(WorkerId id, int wait_status);
  void Tick();
  // Where the worker stands in its current task, or kNoRow.
  uint32_t RowOf(WorkerId id) const;
  // " on sample 7 (cat/7.jpg)", and the worker's stack on the lines after, if it wrote one.
  std::string DescribeActivity(WorkerId id) const;

  EventLoop& loop_;
  Children& children_;
  Launcher& launcher_;
  uint64_t ring_bytes_;
  Scheduler scheduler_;
  std::map<JobId, JobDelegate*> delegates_;
  JobId next_job_ = 1;
  Duration launch_timeout_{};
  std::vector<Worker> workers_;
  uint32_t restarts_ = 0;
  std::vector<Sample> task_samples_;
  EventLoop::Subscription tick_;
};

}  // namespace seedfeed
