#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/stream/order.h"
#include "proto/worker.pb.h"
#include "server/coordinator/launcher.h"
#include "server/coordinator/scheduler.h"
#include "server/coordinator/worker_process.h"

namespace seedfeed {

// Keeps a fixed number of workers alive, and sends them the tasks that its Scheduler assigns.
class WorkerPool {
 public:
  // The pool calls these methods on each of its jobs. None of them may throw or call Dispatch.
  class JobDelegate {
   public:
    virtual ~JobDelegate() = default;
    // Fills in the message that a worker gets before its first task of this job, and returns the
    // descriptors for it.
    virtual Fds AttachJob(proto::AddJob& message) const = 0;
    // Fills in the rest of a task's record, whose rows are already set, and lists the samples that
    // follow it. The pool keeps the returned object until the task ends or its worker is reaped,
    // even if the job is removed first.
    virtual std::shared_ptr<void> FillTask(BatchId batch, TaskRecord& record,
                                           std::vector<Sample>& samples) = 0;
    // Names a row's sample for a message. If `row` is out of range, it names the batch.
    virtual std::string Name(BatchId batch, uint32_t row) const = 0;
    // Called as soon as a batch's last task has ended.
    virtual void Complete(BatchId batch, bool succeeded) = 0;
    // Called when a finished batch's turn has come.
    virtual void Deliver(BatchId batch, const Scheduler::Result& result) = 0;
    virtual void AddStats(const TaskStats& stats) = 0;
    virtual void Abort(const std::string& fault) = 0;
  };

  // No task will list more than `max_task_samples`.
  WorkerPool(EventLoop& loop, Children& children, Launcher& launcher, uint32_t size,
             uint32_t max_task_samples);
  WorkerPool(const WorkerPool&) = delete;
  ~WorkerPool();

  JobId Add(JobDelegate& delegate, Scheduler::JobOptions options);
  void Remove(JobId job);

  // Dispatch carries out the scheduler's decisions. Call it after submitting or cancelling a batch.
  Scheduler& scheduler() { return scheduler_; }
  void Dispatch();

  uint32_t size() const { return static_cast<uint32_t>(workers_.size()); }
  uint32_t max_task_samples() const { return max_task_samples_; }
  std::vector<pid_t> pids() const;
  uint32_t restarts() const { return restarts_; }

 private:
  using Clock = std::chrono::steady_clock;
  using Process = WorkerProcess;

  struct Worker {
    std::unique_ptr<Process> process;
    int early_deaths = 0;  // Consecutive deaths soon after starting.
    int failed_launches = 0;
    EventLoop::Subscription relaunch;
  };

  void Launch(WorkerId id);
  void ReadHello(WorkerId id, Wire& wire);
  // Adds a worker to the scheduler, once its pid is known. A worker that has no `tripwires` must be
  // the coordinator's child.
  void Register(WorkerId id, pid_t pid, Fds tripwires = {});
  void LaunchFailed(WorkerId id, const std::string& fault);
  void Relaunch(WorkerId id);
  void Send(const Scheduler::Task& task);
  void AttachJob(Process& process, JobId job);
  // Reads a worker's answers to its tasks.
  void Collect(WorkerId id);
  void Kill(WorkerId id, const std::string& kill_reason);
  void OnWorkerExit(WorkerId id, int wait_status);
  void Tick();
  // Returns text such as " on sample 7 (cat/7.jpg)", followed by the worker's stack if it wrote
  // one.
  std::string DescribeActivity(WorkerId id) const;

  EventLoop& loop_;
  Children& children_;
  Launcher& launcher_;
  uint32_t max_task_samples_;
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
