#include "server/coordinator/scheduler.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace seedfeed {
namespace {

using namespace std::chrono_literals;

// Drives a scheduler through one random schedule, and checks each batch's outcome against a simple
// model.
class Simulation {
 public:
  explicit Simulation(uint32_t seed) : random_(seed), workers_(1 + Below(5)) {
    for (WorkerId id = 0; id < workers_.size(); ++id) Revive(id);
  }

  void Run() {
    for (int event = 0; event < 120 && !::testing::Test::HasFailure(); ++event) {
      const WorkerId worker = Below(workers_.size());
      const uint32_t kind = Below(100);
      if (kind < 6 || jobs_.empty()) {
        Connect();
      } else if (kind < 8) {
        const JobId job = AnyJob();
        scheduler_.RemoveJob(job);
        jobs_.erase(job);
      } else if (kind < 30) {
        Submit();
      } else if (kind < 34) {
        Cancel();
      } else if (kind < 40) {
        KillAtRandom(worker);
      } else if (kind < 45) {
        Release();
      } else if (kind < 55) {
        Revive(worker);
      } else {
        Work(worker);
      }
      Pump();
    }
    // Once the faults stop, every batch that was submitted must be delivered.
    for (int round = 0; round < 10'000 && Outstanding(); ++round) {
      Revive(round % workers_.size());
      Release();
      Pump();
      Work(round % workers_.size());
      Pump();
    }
    EXPECT_FALSE(Outstanding());
  }

 private:
  struct Batch {
    BatchId id;
    std::vector<int> made;  // How often each row was finished.
    std::set<uint32_t> bad = {};
    std::set<uint32_t> deadly = {};
    std::map<uint32_t, int> deaths = {};
    bool cancelled = false;
    bool held = false;
    std::optional<bool> completed_whole = {};
  };
  struct Worker {
    bool alive = false;
    std::deque<Scheduler::Task> tasks;
  };

  uint32_t Below(size_t bound) { return random_() % bound; }
  JobId AnyJob() { return std::next(jobs_.begin(), Below(jobs_.size()))->first; }
  bool Outstanding() const {
    return std::ranges::any_of(jobs_, [](const auto& job) { return !job.second.empty(); });
  }
  Batch* Find(JobId job, BatchId id) {
    if (!jobs_.contains(job)) return nullptr;
    const auto found = std::ranges::find(jobs_[job], id, &Batch::id);
    return found == jobs_[job].end() ? nullptr : &*found;
  }

  void Connect() {
    scheduler_.AddJob(++last_id_, {.splittable = Below(4) != 0});
    jobs_[last_id_];
  }

  void Submit() {
    const JobId job = AnyJob();
    const uint32_t rows = 1 + Below(20);
    Batch batch{++last_id_, std::vector<int>(rows)};
    while (Below(6) == 0) batch.bad.insert(Below(rows));
    while (Below(15) == 0) batch.deadly.insert(Below(rows));
    const bool urgent = Below(8) == 0;
    scheduler_.Submit(job, batch.id, rows, urgent);
    batch.held = Below(5) == 0;
    if (batch.held) scheduler_.SetWork(job, batch.id, Scheduler::Work::kHold);
    jobs_[job].insert(urgent ? jobs_[job].begin() : jobs_[job].end(), batch);
  }

  void Release() {
    const JobId job = AnyJob();
    const auto batch = std::ranges::find(jobs_[job], true, &Batch::held);
    if (batch == jobs_[job].end()) return;
    batch->held = false;
    scheduler_.SetWork(job, batch->id,
                       Below(2) == 0 ? Scheduler::Work::kMake : Scheduler::Work::kCopy);
  }

  void Cancel() {
    const JobId job = AnyJob();
    if (jobs_[job].empty()) return scheduler_.Cancel(job, 0);
    Batch& batch = jobs_[job][Below(jobs_[job].size())];
    batch.cancelled = true;
    scheduler_.Cancel(job, batch.id);
  }

  void Revive(WorkerId id) {
    if (!std::exchange(workers_[id].alive, true)) scheduler_.AddWorker(id);
  }

  void Kill(WorkerId id, uint32_t row) {
    scheduler_.Lose(id, row, std::to_string(row));
    workers_[id] = {};
  }

  // Workers never die at one row often enough to fail the batch, so their deaths must change
  // nothing.
  void KillAtRandom(WorkerId id) {
    if (workers_[id].tasks.empty()) return Kill(id, kNoRow);
    const Scheduler::Task task = workers_[id].tasks.front();
    const uint32_t row = task.first_row + Below(task.rows);
    Batch* batch = Find(task.job, task.batch);
    if (batch != nullptr && (batch->deadly.contains(row) || batch->deaths[row] == 2)) return;
    if (batch != nullptr) ++batch->deaths[row];
    Kill(id, row);
  }

  void Work(WorkerId id) {
    if (workers_[id].tasks.empty()) return;
    const Scheduler::Task task = workers_[id].tasks.front();
    ASSERT_EQ(scheduler_.Current(id)->id, task.id);
    Batch* batch = Find(task.job, task.batch);
    Scheduler::Result result{.bytes = task.batch};
    for (uint32_t row = task.first_row; batch != nullptr && row < task.first_row + task.rows;
         ++row) {
      if (batch->deadly.contains(row)) {
        ASSERT_LE(++batch->deaths[row], Scheduler::kMaxDeaths);
        return Kill(id, row);
      }
      if (batch->bad.contains(row)) {
        result = {.outcome = Outcome::kFailed, .bytes = row + 1, .error = std::to_string(row)};
        break;
      }
    }
    for (uint32_t i = 0; batch != nullptr && i < task.rows; ++i) ++batch->made[task.first_row + i];
    workers_[id].tasks.pop_front();
    scheduler_.Finish(id, result, task.rows * 1us * (1 << Below(14)));
  }

  void Pump() {
    while (const auto completion = scheduler_.Complete()) {
      Batch* batch = Find(completion->job, completion->batch);
      ASSERT_TRUE(batch != nullptr && !batch->completed_whole);
      batch->completed_whole = completion->succeeded;
      if (completion->succeeded) {
        ASSERT_EQ(batch->made, std::vector<int>(batch->made.size(), 1));
      }
    }
    while (const auto task = scheduler_.Assign()) {
      Worker& worker = workers_.at(task->worker);
      const Batch* batch = Find(task->job, task->batch);
      ASSERT_TRUE(worker.alive && batch != nullptr && !batch->cancelled && !batch->held);
      ASSERT_TRUE(task->rows > 0 && task->first_row + task->rows <= batch->made.size());
      ASSERT_TRUE(worker.tasks.empty() || worker.tasks.back().job == task->job);
      worker.tasks.push_back(*task);
      ASSERT_LE(worker.tasks.size(), Scheduler::kMaxTasksPerWorker);
    }
    while (const auto delivery = scheduler_.Deliver()) Check(*delivery);
  }

  void Check(const Scheduler::FinishedBatch& delivery) {
    const Batch* batch = Find(delivery.job, delivery.batch);
    ASSERT_NE(batch, nullptr) << "delivered twice, or to a job that has gone";
    for (const Worker& worker : workers_) {
      for (const Scheduler::Task& task : worker.tasks) ASSERT_NE(task.batch, batch->id);
    }
    ASSERT_TRUE(batch->completed_whole.has_value());
    std::deque<Batch>& batches = jobs_[delivery.job];
    std::set<uint32_t> faults = batch->bad;
    faults.insert(batch->deadly.begin(), batch->deadly.end());
    if (batch->cancelled) {
      ASSERT_EQ(delivery.result.outcome, Outcome::kCancelled);
    } else {
      ASSERT_EQ(std::ranges::find(batches, false, &Batch::cancelled)->id, batch->id)
          << "out of turn";
      ASSERT_EQ(delivery.result.outcome, faults.empty() ? Outcome::kOk : Outcome::kFailed);
      ASSERT_EQ(*batch->completed_whole, faults.empty());
      if (faults.empty()) {
        ASSERT_EQ(batch->made, std::vector<int>(batch->made.size(), 1));
        ASSERT_EQ(delivery.result.bytes, batch->id);
      } else {
        const uint32_t row = *faults.begin();
        ASSERT_EQ(delivery.result.error, std::to_string(row));
        ASSERT_EQ(delivery.result.bytes, batch->deadly.contains(row) ? 0 : row + 1);
      }
    }
    std::erase_if(batches, [&](const Batch& it) { return it.id == delivery.batch; });
  }

  std::mt19937 random_;
  std::vector<Worker> workers_;
  Scheduler scheduler_{60s};
  std::map<JobId, std::deque<Batch>> jobs_;
  uint64_t last_id_ = 0;
};

TEST(Scheduler, MatchesTheModelUnderTenThousandSchedules) {
  for (uint32_t seed = 0; seed < 10'000; ++seed) {
    Simulation(seed).Run();
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
}

TEST(Scheduler, JobsTakeTurnsHoweverMuchOneAsksFor) {
  Scheduler scheduler(60s);
  scheduler.AddWorker(0);
  for (JobId job = 1; job <= 3; ++job) {
    scheduler.AddJob(job, {.splittable = false});
    for (BatchId batch = 0; batch < (job == 1 ? 100 : 2); ++batch)
      scheduler.Submit(job, batch, 1, false);
  }
  std::vector<JobId> served;
  while (served.size() < 6) {
    while (const auto task = scheduler.Assign()) served.push_back(task->job);
    scheduler.Finish(0, {}, 1ms);
  }
  served.resize(6);
  EXPECT_EQ(served, (std::vector<JobId>{1, 2, 3, 1, 2, 3}));
}

// Returns a scheduler whose first worker has the only task.
Scheduler WithOneTask(WorkerId workers) {
  Scheduler scheduler(60s);
  for (WorkerId id = 0; id < workers; ++id) scheduler.AddWorker(id);
  scheduler.AddJob(1, {});
  scheduler.Submit(1, 1, 1, false);
  scheduler.Assign();
  return scheduler;
}

TEST(Scheduler, ABurstThatFollowsOneRowThroughEveryWorkerFailsNothing) {
  Scheduler scheduler = WithOneTask(32);
  for (WorkerId id = 0; id < 32; ++id) {
    scheduler.Lose(id, scheduler.Current(id) != nullptr ? 0 : kNoRow, "killed");
    EXPECT_EQ(scheduler.Assign().has_value(), id == 0);
  }
  scheduler.AddWorker(7);
  EXPECT_EQ(scheduler.Assign().value().worker, 7);
  scheduler.Finish(7, {}, 1ms);
  EXPECT_EQ(scheduler.Deliver().value().result.outcome, Outcome::kOk);
}

TEST(Scheduler, DeathsThatCountAgainstNothingNeverAddUp) {
  Scheduler scheduler = WithOneTask(50);
  for (WorkerId id = 0; id < 49; ++id) {
    scheduler.Lose(id, kNoRow, "killed", 0);
    EXPECT_EQ(scheduler.Assign().value().worker, id + 1);
  }
}

TEST(Scheduler, RowsDoNotWaitForAWorkerThatWillNotCome) {
  Scheduler scheduler = WithOneTask(3);
  for (WorkerId id = 0; id < 2; ++id) {
    scheduler.Lose(id, 0, "killed");
    scheduler.Assign();
  }
  scheduler.StopAwaitingWorkers();
  EXPECT_EQ(scheduler.Assign().value().worker, 2);
}

TEST(Scheduler, ABoundBatchWaitsForItsOwnWorkerAndHoldsUpNoOther) {
  Scheduler scheduler(1s);
  for (WorkerId id = 0; id < 2; ++id) scheduler.AddWorker(id);
  scheduler.AddJob(1, {.splittable = false});
  for (BatchId batch = 0; batch < 4; ++batch) scheduler.Submit(1, batch, 1, false, batch / 3);
  const auto assigned = [&] {
    std::string text;
    while (const auto task = scheduler.Assign()) {
      text += std::to_string(task->batch) + ">" + std::to_string(task->worker) + " ";
    }
    return text;
  };
  EXPECT_EQ(assigned(), "0>0 1>0 3>1 ");
  for (int deaths = 0; deaths < 2; ++deaths) {
    scheduler.Lose(0, 0, "killed");
    scheduler.AddWorker(2 + deaths);
    EXPECT_EQ(assigned(), "");
    scheduler.AddWorker(0);
    EXPECT_EQ(assigned(), "0>0 1>0 ");
  }
}

// Runs ten ticks of one second. Returns the initial of each tick's verdict, or '.' if it had none.
std::string Verdicts(Duration timeout, const std::function<uint64_t(int)>& status_at) {
  Scheduler scheduler(4s);
  scheduler.AddWorker(0);
  scheduler.AddJob(1, {.timeout = timeout});
  scheduler.Submit(1, 1, 1, false);
  scheduler.Assign();
  std::string verdicts;
  for (int tick = 0; tick < 10; ++tick) {
    const auto stalls = scheduler.Tick(1s, [&](WorkerId) { return status_at(tick); });
    verdicts += stalls.empty() ? '.' : "skr"[stalls[0].verdict];
  }
  return verdicts;
}

TEST(Scheduler, OnlyAWorkerWithoutProgressIsKilledOrReported) {
  EXPECT_EQ(Verdicts(2s, [](int) { return 7; }), "..skkkkkkk");
  EXPECT_EQ(Verdicts(2s, [](int tick) { return 1 + tick / 2; }), "..........");
  EXPECT_EQ(Verdicts(2s, [](int) { return kSettingUp; }), "..........");
  EXPECT_EQ(Verdicts(0s, [](int) { return 7; }), "....sr....");
}

}  // namespace
}  // namespace seedfeed
