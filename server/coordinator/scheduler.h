#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "common/ipc/layout.h"

namespace seedfeed {

using JobId = uint64_t;
using BatchId = uint64_t;
using WorkerId = uint32_t;
using Duration = std::chrono::nanoseconds;

// Decides which worker makes which rows, and when a batch is handed over. It does no I/O and reads
// no clock: its owner reports events, then calls Complete, Assign and Deliver until they return
// nothing.
//
// - Every batch is delivered once, unless its job is removed.
// - A job's batches are delivered in the order submitted, urgent ones first. A cancelled one leaves
//   the order.
// - A batch is never delivered while a worker that has not been lost holds a task in it.
// - A worker holds tasks of one job at a time, so that one job's stall never holds up another's
//   task.
// - A free worker goes to the job that holds the fewest, and among those to the one that has had
//   the least time. So a job on slow storage gets no more than its share.
class Scheduler {
 public:
  static constexpr int kMaxDeaths = 3;
  static constexpr size_t kMaxTasksPerWorker = 8;
  // The most rows in a task, for a job whose batches can be split.
  static constexpr uint32_t kMaxTaskRows = 256;

  struct JobOptions {
    bool splittable = true;   // Whether several workers may fill one batch.
    Duration timeout{};       // Zero means that a stalled worker is never killed.
    uint32_t least_rows = 1;  // The fewest rows that are worth a task.
  };
  enum class Work {
    // The batch is loaded from the source.
    kMake,
    kHold,  // Another job is making the batch, so none of its rows are assigned yet.
    kCopy,  // The batch is copied from the batch cache. Its time does not count as row cost.
  };
  struct Task {
    uint64_t id;
    WorkerId worker;
    JobId job;
    BatchId batch;
    uint32_t first_row;
    uint32_t rows;
  };
  struct Result {
    Outcome outcome = Outcome::kOk;
    uint64_t bytes = 0;  // In a failure, this is one more than a bad sample's index, or 0.
    std::string error = {};
    bool raised = false;        // The batch is a Python exception.
    bool workers_died = false;  // The batch failed because the workers that tried it died.
  };
  struct FinishedBatch {
    JobId job;
    BatchId batch;
    Result result;
  };
  struct Completion {
    JobId job;
    BatchId batch;
    bool succeeded;
  };
  struct Stall {
    // kSuspect comes one tick before kKill or kReport, so that the worker has time to write its
    // stack.
    enum Verdict { kSuspect, kKill, kReport };
    WorkerId worker;
    Verdict verdict;
    Duration length;
  };

  // A stall in a job with no timeout is reported once, after `report_after`. No job holds more
  // than `workers_per_job` at a time.
  explicit Scheduler(Duration report_after, uint32_t workers_per_job = UINT32_MAX)
      : report_after_(report_after), workers_per_job_(workers_per_job) {}

  void AddJob(JobId job, JobOptions options);
  void RemoveJob(JobId job);
  // A batch that is bound to a worker goes only to that one, or to its replacement, and after the
  // earlier batches that are bound to it.
  void Submit(JobId job, BatchId batch, uint32_t rows, bool urgent,
              std::optional<WorkerId> bound_to = {});
  void Cancel(JobId job, BatchId batch);
  // Call this only while none of the batch's rows have been assigned.
  void SetWork(JobId job, BatchId batch, Work work);
  // Returns whether the job has rows that wait for a worker.
  bool WantsWorker(JobId job) const;
  // Fails every batch of the job that has such rows.
  void FailWaiting(JobId job, const std::string& error);

  void AddWorker(WorkerId worker);
  // Returns the worker's oldest task, which is the one that it is working on, or null.
  const Task* Current(WorkerId worker) const;
  // Returns how long the worker has made no progress on that task.
  Duration StalledFor(WorkerId worker) const;
  // Reports that the worker has ended its current task. It must have one.
  void Finish(WorkerId worker, Result result, Duration busy);
  // Reports that a worker has died or can never run again. `row` is the row that it was making, or
  // kNoRow. Its tasks are assigned again, unless `tries` workers have now died at that row. In that
  // case the batch fails with `error`. A death with 0 tries counts against nothing.
  //
  // One burst of kills can meet the same rows in worker after worker. So rows that have had two
  // deaths wait for the next worker that is added, which that burst cannot reach.
  void Lose(WorkerId worker, uint32_t row, const std::string& error, int tries = kMaxDeaths);
  // Lets any worker have the rows that wait for a new one. Call it when a worker is not replaced.
  void StopAwaitingWorkers();

  // Advances time, and returns the workers that have stalled. `status` reads a worker's
  // WorkerStatus, and any change in that counts as progress.
  std::vector<Stall> Tick(Duration elapsed, const std::function<uint64_t(WorkerId)>& status);

  // Returns a batch whose last task has ended. Unlike Deliver, this does not wait for earlier
  // batches.
  std::optional<Completion> Complete();
  std::optional<Task> Assign();
  std::optional<FinishedBatch> Deliver();

  bool busy() const { return running_ > 0; }

 private:
  struct Rows {
    uint32_t first;
    uint32_t count;
  };
  struct Batch {
    BatchId id;
    std::vector<Rows> waiting;  // The rows that are not yet assigned. They are taken from the back.
    uint32_t running = 0;
    Result result = {};
    // The failure in the lowest row is the one reported, so that the error does not depend on
    // timing.
    uint32_t failed_row = kNoRow;
    std::map<std::pair<uint64_t, int>, int> deaths = {};  // The key is the place and its tries.
    std::vector<Rows> suspects = {};                      // These rows wait for a new worker.
    Work work = Work::kMake;
    bool completed = false;
    std::optional<WorkerId> bound_to = {};

    bool assignable() const { return !waiting.empty() && work != Work::kHold; }
    bool done() const { return waiting.empty() && suspects.empty() && running == 0; }
  };
  struct JobQueue {
    JobOptions options;
    std::list<Batch> batches;
    Duration row_cost{};   // A running mean of the time for one row. It is zero until measured.
    Duration service{};    // The time that workers have given it.
    uint32_t workers = 0;  // The number of workers that hold its tasks.
  };
  struct Worker {
    std::deque<Task> tasks;
    uint64_t status = 0;
    Duration stalled{};
    int stall_notices = 0;
  };

  // Returns the job's batch, or null if either is gone.
  Batch* Find(JobId job, BatchId batch);
  static void Record(Batch& batch, uint32_t first_row, Result result);
  static uint32_t TaskRows(const JobQueue& job, const Batch& batch);
  std::optional<WorkerId> ChooseWorker(JobId job, const Batch& batch, bool may_be_idle) const;
  Task Give(WorkerId worker, JobId job, Batch& batch, Rows rows);
  std::optional<Task> AssignSuspects();
  // Queues the deliveries that are now due.
  void Settle(JobId job);

  Duration report_after_;
  uint32_t workers_per_job_;
  std::map<JobId, JobQueue> jobs_;
  std::map<WorkerId, Worker> workers_;
  std::deque<WorkerId> newcomers_;  // The workers that have been added since the last Assign.
  std::deque<Completion> completions_;
  std::deque<FinishedBatch> deliveries_;
  // Assign keeps each job's workers, service and id here, in the order of their turns.
  std::vector<std::tuple<uint32_t, Duration, JobId>> turns_;
  Duration latest_service_{};  // The most service that any job had when it was given a task.
  uint64_t next_task_ = 1;
  size_t running_ = 0;
};

}  // namespace seedfeed
