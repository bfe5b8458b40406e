#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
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
// - Jobs take turns, and a worker holds tasks of one job at a time, so that one job's stall never
//   holds up another's task.
class Scheduler {
 public:
  static constexpr int kMaxDeaths = 3;
  static constexpr size_t kMaxTasksPerWorker = 8;
  static constexpr uint32_t kMaxTaskRows = 256;  // Of a job that can be split.

  struct JobOptions {
    bool splittable = true;   // Whether several workers may fill one batch.
    Duration timeout{};       // Zero: never.
    uint32_t least_rows = 1;  // That it is worth starting a task for.
  };
  enum class Work {
    kMake,
    kHold,  // Another job is making the batch, and none of it is assigned meanwhile.
    kCopy,  // It says nothing of what the job's rows cost.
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
    uint64_t bytes = 0;
    std::string error = {};
  };
  struct Delivery {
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
    // kSuspect comes one tick before either of the others, to give time for a stack dump.
    enum Verdict { kSuspect, kKill, kReport };
    WorkerId worker;
    Verdict verdict;
    Duration length;
  };

  // A stall in a job with no timeout is reported once, after `report_after`.
  explicit Scheduler(Duration report_after) : report_after_(report_after) {}

  void AddJob(JobId job, JobOptions options);
  void RemoveJob(JobId job);
  void Submit(JobId job, BatchId batch, uint32_t rows, bool urgent);
  void Cancel(JobId job, BatchId batch);
  // Only while none of the batch has been assigned.
  void SetWork(JobId job, BatchId batch, Work work);

  void AddWorker(WorkerId worker);
  // The worker's oldest task, or null.
  const Task* Current(WorkerId worker) const;
  // Requires Current(worker).
  void Finish(WorkerId worker, Result result, Duration busy);
  // The worker is dead and reaped; `row` is where it was in its current task, or kNoRow. Its tasks
  // are redone, unless kMaxDeaths have died there: then the batch fails with `error`.
  void Lose(WorkerId worker, uint32_t row, const std::string& error);

  // `status` reads a worker's WorkerStatus; a change in it is progress.
  std::vector<Stall> Tick(Duration elapsed, const std::function<uint64_t(WorkerId)>& status);

  // A batch whose last task has ended. Unlike its delivery, this does not wait for its turn.
  std::optional<Completion> Complete();
  std::optional<Task> Assign();
  std::optional<Delivery> Deliver();

  bool busy() const { return running_ > 0; }

 private:
  struct Rows {
    uint32_t first;
    uint32_t count;
  };
  struct Batch {
    BatchId id;
    std::vector<Rows> waiting;  // The next is last.
    uint32_t running = 0;
    Result result = {};
    uint32_t failed_row = kNoRow;  // The lowest failure is the one reported, whatever the timing.
    std::map<uint64_t, int> deaths = {};
    Work work = Work::kMake;
    bool completed = false;

    bool done() const { return waiting.empty() && running == 0; }
  };
  struct JobQueue {
    JobOptions options;
    std::list<Batch> batches;
    Duration row_cost{};  // A running mean; zero until measured.
  };
  struct Worker {
    std::deque<Task> tasks;
    uint64_t status = 0;
    Duration stalled{};
    int stall_notices = 0;
  };

  // The job's batch, or null if the job is gone.
  Batch* Find(JobId job, BatchId batch);
  static void Record(Batch& batch, uint32_t first_row, Result result);
  static uint32_t TaskRows(const JobQueue& job, const Batch& batch);
  std::optional<WorkerId> ChooseWorker(JobId job, Duration task_cost) const;
  // Queues the deliveries that are now due.
  void Settle(JobId job);

  Duration report_after_;
  std::map<JobId, JobQueue> jobs_;
  std::map<WorkerId, Worker> workers_;
  std::deque<Completion> completions_;
  std::deque<Delivery> deliveries_;
  JobId last_served_ = 0;
  uint64_t next_task_ = 1;
  size_t running_ = 0;
};

}  // namespace seedfeed
