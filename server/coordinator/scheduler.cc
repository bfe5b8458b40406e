#include "server/coordinator/scheduler.h"

#include <algorithm>
#include <utility>

namespace seedfeed {
namespace {

using namespace std::chrono_literals;

// A task should be long enough to hide the cost of dispatch, and short enough to spread a batch
// over the workers.
constexpr Duration kTaskLength = 8ms;
constexpr uint32_t kFirstTaskRows = 4;
// A worker may hold two tasks, so that it never waits for the coordinator. If its tasks are shorter
// than this, it may hold kMaxTasksPerWorker.
constexpr Duration kShortTask = 500us;
// Unpickling a dataset may take longer than the timeout that suits its samples.
constexpr Duration kSetupGrace = 30s;
// The timeout for a task whose job has been removed.
constexpr Duration kOrphanTimeout = 2s;
// A job that is new, or has wanted little, can claim at most this much of the time that others had.
constexpr Duration kMostCredit = 250ms;

template <typename T>
std::optional<T> TakeFirst(std::deque<T>& queue) {
  if (queue.empty()) return std::nullopt;
  T first = std::move(queue.front());
  queue.pop_front();
  return first;
}

}  // namespace

void Scheduler::AddJob(JobId job, JobOptions options) { jobs_[job].options = options; }

void Scheduler::RemoveJob(JobId job) {
  jobs_.erase(job);
  std::erase_if(completions_, [job](const Completion& it) { return it.job == job; });
  std::erase_if(deliveries_, [job](const FinishedBatch& delivery) { return delivery.job == job; });
}

void Scheduler::Submit(JobId job, BatchId batch, uint32_t rows, bool urgent,
                       std::optional<WorkerId> bound_to) {
  JobQueue& queue = jobs_.at(job);
  queue.service = std::max(queue.service, latest_service_ - kMostCredit);
  std::list<Batch>& batches = queue.batches;
  batches.insert(urgent ? batches.begin() : batches.end(),
                 {.id = batch, .waiting = {{0, rows}}, .bound_to = bound_to});
}

void Scheduler::Cancel(JobId job, BatchId batch) {
  Batch* found = Find(job, batch);
  if (found == nullptr) return;
  found->waiting.clear();
  found->suspects.clear();
  found->result = {.outcome = Outcome::kCancelled};
  Settle(job);
}

void Scheduler::SetWork(JobId job, BatchId batch, Work work) {
  if (Batch* found = Find(job, batch)) found->work = work;
}

bool Scheduler::WantsWorker(JobId job) const {
  return std::ranges::any_of(jobs_.at(job).batches, &Batch::assignable);
}

void Scheduler::FailWaiting(JobId job, const std::string& error) {
  for (Batch& batch : jobs_.at(job).batches) {
    if (!batch.assignable() && batch.suspects.empty()) continue;
    batch.waiting.clear();
    batch.suspects.clear();
    Record(batch, 0, {.outcome = Outcome::kFailed, .error = error});
  }
  Settle(job);
}

void Scheduler::AddWorker(WorkerId worker) {
  workers_[worker] = {};
  newcomers_.push_back(worker);
}

const Scheduler::Task* Scheduler::Current(WorkerId worker) const {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || found->second.tasks.empty()) return nullptr;
  return &found->second.tasks.front();
}

Duration Scheduler::StalledFor(WorkerId worker) const {
  return Current(worker) != nullptr ? workers_.at(worker).stalled : Duration();
}

Scheduler::Batch* Scheduler::Find(JobId job, BatchId batch) {
  const auto found = jobs_.find(job);
  if (found == jobs_.end()) return nullptr;
  for (Batch& candidate : found->second.batches) {
    if (candidate.id == batch) return &candidate;
  }
  return nullptr;
}

void Scheduler::Record(Batch& batch, uint32_t first_row, Result result) {
  if (batch.result.outcome == Outcome::kCancelled) return;
  if (result.outcome == Outcome::kOk) {
    if (batch.result.outcome == Outcome::kFailed) return;
    batch.result.bytes = std::max(batch.result.bytes, result.bytes);
    batch.result.raised = result.raised;
  } else if (first_row < batch.failed_row) {
    batch.failed_row = first_row;
    batch.result = std::move(result);
    batch.result.outcome = Outcome::kFailed;
    const auto later = [&](const Rows& rows) { return rows.first > first_row; };
    std::erase_if(batch.waiting, later);
    std::erase_if(batch.suspects, later);
  }
}

void Scheduler::Finish(WorkerId worker, Result result, Duration busy) {
  Worker& state = workers_.at(worker);
  const Task task = state.tasks.front();
  state.tasks.pop_front();
  state.stalled = {};
  state.stall_notices = 0;
  --running_;
  Batch* batch = Find(task.job, task.batch);
  if (batch == nullptr) return;
  JobQueue& job = jobs_.at(task.job);
  job.service += std::min<Duration>(busy, 1h);
  if (state.tasks.empty()) --job.workers;
  if (result.outcome == Outcome::kOk && batch->work == Work::kMake) {
    Duration& cost = job.row_cost;
    const Duration measured = std::clamp<Duration>(busy / task.rows, 1ns, 10s);
    cost = cost == Duration() ? measured : (3 * cost + measured) / 4;
  }
  --batch->running;
  Record(*batch, task.first_row, std::move(result));
  Settle(task.job);
}

void Scheduler::Lose(WorkerId worker, uint32_t row, const std::string& error, int tries) {
  std::erase(newcomers_, worker);
  const auto lost = workers_.extract(worker);
  if (lost.empty()) return;
  const std::deque<Task>& tasks = lost.mapped().tasks;
  running_ -= tasks.size();
  for (const Task& task : tasks) {
    Batch* batch = Find(task.job, task.batch);
    if (batch == nullptr) continue;
    --batch->running;
    if (&task == &tasks.front()) --jobs_.at(task.job).workers;
    // Deaths are counted for each row, so that unrelated kills in one batch do not add up to an
    // error.
    const uint64_t place = row != kNoRow ? row : uint64_t{kNoRow} + task.first_row;
    const int deaths = &task == &tasks.front() && tries > 0 ? ++batch->deaths[{place, tries}] : 0;
    if (deaths > 0 && deaths >= tries) {
      Record(*batch, task.first_row,
             {.outcome = Outcome::kFailed, .error = error, .workers_died = true});
    } else if (batch->result.outcome != Outcome::kCancelled && task.first_row < batch->failed_row) {
      // A bound batch is never a suspect, since it waits for its worker's replacement anyway.
      const bool suspect = deaths >= 2 && !batch->bound_to;
      (suspect ? batch->suspects : batch->waiting).push_back({task.first_row, task.rows});
    }
    Settle(task.job);
  }
}

void Scheduler::StopAwaitingWorkers() {
  for (auto& [id, job] : jobs_) {
    for (Batch& batch : job.batches) {
      batch.waiting.insert(batch.waiting.end(), batch.suspects.begin(), batch.suspects.end());
      batch.suspects.clear();
    }
  }
}

std::vector<Scheduler::Stall> Scheduler::Tick(Duration elapsed,
                                              const std::function<uint64_t(WorkerId)>& status) {
  std::vector<Stall> stalls;
  for (auto& [id, worker] : workers_) {
    if (worker.tasks.empty()) continue;
    if (const uint64_t now = status(id); now != worker.status) {
      worker.status = now;
      worker.stalled = {};
      worker.stall_notices = 0;
      continue;
    }
    worker.stalled += elapsed;
    const auto job = jobs_.find(worker.tasks.front().job);
    const Duration timeout = job != jobs_.end() ? job->second.options.timeout : kOrphanTimeout;
    const bool kill = timeout > Duration();
    Duration patience = kill ? timeout : report_after_;
    if (static_cast<uint32_t>(worker.status) == kSettingUp)
      patience = std::max(patience, kSetupGrace);
    if (worker.stalled < patience || (worker.stall_notices == 2 && !kill)) continue;
    const Stall::Verdict verdict = kill ? Stall::kKill : Stall::kReport;
    stalls.push_back({id, worker.stall_notices == 0 ? Stall::kSuspect : verdict, patience});
    worker.stall_notices = std::min(worker.stall_notices + 1, 2);
  }
  return stalls;
}

uint32_t Scheduler::TaskRows(const JobQueue& job, const Batch& batch) {
  const uint32_t waiting = batch.waiting.back().count;
  if (!job.options.splittable) return waiting;
  if (batch.work == Work::kCopy) return std::min(waiting, kMaxTaskRows);
  const int64_t rows = job.row_cost == Duration() ? kFirstTaskRows : kTaskLength / job.row_cost;
  const auto most =
      static_cast<uint32_t>(std::clamp<int64_t>(rows, job.options.least_rows, kMaxTaskRows));
  const uint32_t tasks = (waiting + most - 1) / most;
  return (waiting + tasks - 1) / tasks;
}

std::optional<WorkerId> Scheduler::ChooseWorker(JobId job, const Batch& batch,
                                                bool may_be_idle) const {
  const JobQueue& queue = jobs_.at(job);
  const Duration task_cost = queue.row_cost * TaskRows(queue, batch);
  size_t fewest = task_cost > Duration() && task_cost < kShortTask ? kMaxTasksPerWorker : 2;
  std::optional<WorkerId> chosen;
  auto [first, last] = std::pair(workers_.begin(), workers_.end());
  if (batch.bound_to) std::tie(first, last) = workers_.equal_range(*batch.bound_to);
  for (; first != last; ++first) {
    const auto& [id, worker] = *first;
    if (worker.tasks.empty()) {
      if (may_be_idle) return id;
    } else if (worker.tasks.size() < fewest && worker.tasks.front().job == job) {
      fewest = worker.tasks.size();
      chosen = id;
    }
  }
  return chosen;
}

Scheduler::Task Scheduler::Give(WorkerId worker, JobId job, Batch& batch, Rows rows) {
  ++batch.running;
  ++running_;
  if (workers_.at(worker).tasks.empty()) ++jobs_.at(job).workers;
  return workers_.at(worker).tasks.emplace_back(
      Task{next_task_++, worker, job, batch.id, rows.first, rows.count});
}

std::optional<Scheduler::Task> Scheduler::AssignSuspects() {
  if (newcomers_.empty()) return std::nullopt;
  for (auto& [id, job] : jobs_) {
    for (Batch& batch : job.batches) {
      if (batch.suspects.empty()) continue;
      const Task task = Give(newcomers_.front(), id, batch, batch.suspects.back());
      newcomers_.pop_front();
      batch.suspects.pop_back();
      return task;
    }
  }
  newcomers_.clear();
  return std::nullopt;
}

std::optional<Scheduler::Task> Scheduler::Assign() {
  if (const std::optional<Task> task = AssignSuspects()) return task;
  turns_.clear();
  for (const auto& [id, job] : jobs_) {
    if (WantsWorker(id)) turns_.emplace_back(job.workers, job.service, id);
  }
  std::ranges::sort(turns_);
  std::optional<uint32_t> unserved;  // The workers of a job that is waiting for one more.
  for (const auto& [workers, service, id] : turns_) {
    // The other jobs get nothing more, so that one of their workers becomes free.
    if (unserved && (*unserved == 0 || workers > *unserved)) break;
    JobQueue& job = jobs_.at(id);
    const bool may_grow = workers < workers_per_job_;
    std::optional<WorkerId> worker;
    // A batch whose own worker is busy must not hold up those that are bound to the others.
    const auto found = std::ranges::find_if(job.batches, [&, job_id = id](const Batch& it) {
      if (!it.assignable()) return false;
      worker = ChooseWorker(job_id, it, may_grow);
      return worker || !it.bound_to;
    });
    if (!worker) {
      if (may_grow) unserved = workers;
      continue;
    }
    Batch& batch = *found;
    const uint32_t rows = TaskRows(job, batch);
    Rows& next = batch.waiting.back();
    const Task task = Give(*worker, id, batch, {next.first, rows});
    next = {next.first + rows, next.count - rows};
    if (next.count == 0) batch.waiting.pop_back();
    latest_service_ = std::max(latest_service_, service);
    return task;
  }
  return std::nullopt;
}

void Scheduler::Settle(JobId job) {
  std::list<Batch>& batches = jobs_.at(job).batches;
  bool in_turn = true;
  for (auto batch = batches.begin(); batch != batches.end();) {
    const bool cancelled = batch->result.outcome == Outcome::kCancelled;
    if (batch->done() && !std::exchange(batch->completed, true)) {
      completions_.push_back({job, batch->id, batch->result.outcome == Outcome::kOk});
    }
    if (batch->done() && (in_turn || cancelled)) {
      deliveries_.push_back({job, batch->id, std::move(batch->result)});
      batch = batches.erase(batch);
    } else {
      in_turn = in_turn && cancelled;
      ++batch;
    }
  }
}

std::optional<Scheduler::Completion> Scheduler::Complete() { return TakeFirst(completions_); }

std::optional<Scheduler::FinishedBatch> Scheduler::Deliver() { return TakeFirst(deliveries_); }

}  // namespace seedfeed
