// The part of WorkerPool that watches for stalls, and keeps them from spreading to other jobs.
#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/limits.h"
#include "server/coordinator/worker_pool.h"

namespace seedfeed {
namespace {

using namespace std::chrono_literals;

// A worker is blocked if it has spent this long on one task while it hardly computed.
constexpr Duration kBlockedAfter = 400ms;
// A job whose reads take this long for each sample keeps its workers from the others too, though
// none of them stays blocked.
constexpr Duration kSlowRead = 20ms;
// A job's stand-ins stay for this long after its last blocked worker, because a job with a timeout
// blocks one worker after another.
constexpr Duration kHoldUpLasts = 2s;
// A killed worker that has not ended by then is blocked in the kernel.
constexpr Duration kUndeadAfter = 1s;
// The status shows a stall from the first of these on, and makes it the verdict from the second.
constexpr Duration kShownStall = 1s;
constexpr Duration kSevereStall = 10s;

double InSeconds(Duration length) { return std::chrono::duration<double>(length).count(); }

}  // namespace

bool WorkerPool::NeedsTicks() const {
  if (scheduler_.busy() || !hold_ups_.empty()) return true;
  uint32_t occupied = 0;
  for (const Worker& worker : workers_) {
    if (worker.process && (!worker.process->child || worker.process->killed_for)) return true;
    occupied += worker.vacant ? 0 : 1;
  }
  return occupied > size_;
}

void WorkerPool::Tick() {
  tick_.reset();
  WatchTimeouts();
  WatchKilled();
  WatchLaunches();
  if (launcher_.can_add_workers()) {
    NoteHoldUps();
    AdjustStandIns();
  }
  Dispatch();
}

void WorkerPool::WatchTimeouts() {
  const auto status = [this](WorkerId id) { return workers_[id].process->status(); };
  for (const Scheduler::Stall& stall : scheduler_.Tick(kTick, status)) {
    Process& process = *workers_[stall.worker].process;
    if (stall.verdict == Scheduler::Stall::kSuspect) {
      process.RequestStack();
    } else if (stall.verdict == Scheduler::Stall::kKill) {
      process.Kill(fmt::format("it made no progress for {:g} s", InSeconds(stall.length)));
    } else {
      spdlog::warn(
          "{}: with no timeout set, waiting for worker {}, which has made no progress for {:g} "
          "s{}{}",
          TitleOf(scheduler_.Current(stall.worker)->job), process.child->pid(),
          InSeconds(stall.length), DescribeActivity(stall.worker), process.Stack());
    }
  }
}

void WorkerPool::WatchKilled() {
  for (WorkerId id = 0; id < workers_.size(); ++id) {
    Process* process = workers_[id].process.get();
    if (process == nullptr || !process->killed_for) continue;
    if ((*process->killed_for += kTick) < kUndeadAfter) continue;
    // The process will die before it runs another instruction of its own, so it cannot write to a
    // slot that has been given to another worker.
    const Scheduler::Task* task = scheduler_.Current(id);
    Undead undead{nullptr, task != nullptr ? task->job : 0, DescribeActivity(id)};
    spdlog::warn("{}: worker {} was killed but has not ended, as happens when storage hangs",
                 TitleOf(undead.job), process->child->pid());
    undead.process = Replace(id, kUnknownExit);
    process->listening.reset();
    process->peer.reset();
    process->held.clear();
    undead_.push_back(std::move(undead));
  }
}

void WorkerPool::WatchLaunches() {
  const auto launching = [](const Worker& it) { return it.process && !it.process->child; };
  if (std::ranges::none_of(workers_, launching) || delegates_.empty()) return;
  launch_wait_ += kTick;
  launch_stall_ = launcher_.Busy(kTick) ? Duration() : launch_stall_ + kTick;
  const bool has_timeout = launch_timeout_ > Duration();
  const Duration patience = has_timeout ? std::max<Duration>(launch_timeout_, Launcher::kForkTime)
                                        : Limits::Get().stall_seconds.value() * 1s;
  if (launch_stall_ >= patience && !std::exchange(launch_stall_logged_, true)) {
    const JobId job = delegates_.begin()->first;
    spdlog::warn("{}: {}", TitleOf(job), StallOf(job).text);
  }
  if (!has_timeout || launch_wait_ <= patience || !launcher_.GiveUp(launch_wait_)) return;
  for (WorkerId id = 0; id < workers_.size(); ++id) {
    if (launching(workers_[id])) LaunchFailed(id, "");
  }
}

void WorkerPool::NoteHoldUps() {
  for (auto& [job, hold_up] : hold_ups_) {
    hold_up.since_seen += kTick;
    hold_up.length += kTick;
  }
  for (WorkerId id = 0; id < workers_.size(); ++id) {
    const Scheduler::Task* task = scheduler_.Current(id);
    if (task == nullptr || workers_[id].process->WaitedOn(*task, kTick) < kBlockedAfter) continue;
    HoldUp& hold_up = hold_ups_[task->job];
    hold_up.since_seen = {};
    hold_up.length = std::max(hold_up.length, kBlockedAfter);
    if (hold_up.blocked) continue;
    hold_up.blocked = scheduler_.StalledFor(id) >= kBlockedAfter;
    hold_up.text =
        (hold_up.blocked ? "a worker was blocked" : "a worker waits long") + DescribeActivity(id);
  }
  std::erase_if(hold_ups_, [](const auto& it) { return it.second.since_seen > kHoldUpLasts; });
}

void WorkerPool::NoteReadTime(const Scheduler::Task& task, const TaskStats& stats) {
  const Duration reading(stats.nanoseconds[kReadStage]);
  const bool slow = reading > kSlowRead * task.rows &&
                    stats.nanoseconds[kReadStage] > stats.busy_nanoseconds() / 2;
  if (!slow) return void(slow_tasks_.erase(task.job));
  // One slow task may only have been kept waiting for a core.
  if (++slow_tasks_[task.job] < 2) return;
  HoldUp& hold_up = hold_ups_[task.job];
  hold_up.since_seen = {};
  if (hold_up.blocked) return;
  hold_up.text = fmt::format("reading a sample takes {} ms", reading / task.rows / 1ms);
}

void WorkerPool::AdjustStandIns() {
  uint32_t present = 0;
  uint32_t wanted = size_;
  for (WorkerId id = 0; id < workers_.size(); ++id) {
    const Worker& worker = workers_[id];
    if (worker.vacant || (worker.process && worker.process->surplus)) continue;
    ++present;
    const Scheduler::Task* task = scheduler_.Current(id);
    if (task != nullptr && hold_ups_.contains(task->job)) ++wanted;
  }
  if (hold_ups_.empty()) {
    if (present > size_) DismissOne();
    return;
  }
  const bool others_wait = std::ranges::any_of(delegates_, [this](const auto& it) {
    return !hold_ups_.contains(it.first) && scheduler_.WantsWorker(it.first);
  });
  if (!others_wait || present >= wanted) return;
  for (auto& [job, hold_up] : hold_ups_) {
    if (std::exchange(hold_up.logged, true)) continue;
    spdlog::warn("{}: {}, so the other jobs get new workers", TitleOf(job), hold_up.text);
  }
  for (WorkerId id = 0; present < wanted; ++id) {
    if (id == workers_.size()) workers_.emplace_back().vacant = true;
    if (!std::exchange(workers_[id].vacant, false)) continue;
    Launch(id);
    ++present;
  }
}

void WorkerPool::DismissOne() {
  Process* chosen = nullptr;
  for (WorkerId id = 0; id < workers_.size(); ++id) {
    Process* process = workers_[id].process.get();
    if (process == nullptr || !process->child || process->killed_for) continue;
    if (chosen == nullptr || scheduler_.Current(id) == nullptr) chosen = process;
  }
  if (chosen == nullptr) return;
  chosen->surplus = true;
  chosen->Kill("");
}

std::string WorkerPool::DescribeUndead(JobId job) const {
  const auto first = std::ranges::find(undead_, job, &Undead::job);
  if (first == undead_.end()) return "";
  const auto count = std::ranges::count(undead_, job, &Undead::job);
  return fmt::format(
      "{} killed {} not ended, as happens when storage hangs; the first was blocked{}", count,
      count == 1 ? "worker has" : "workers have", first->activity);
}

void WorkerPool::RefuseHopelessJobs() {
  for (const auto& [job, delegate] : delegates_) {
    // Without this bound, each further try would leave another process and its memory behind.
    if (std::ranges::count(undead_, job, &Undead::job) >= int64_t{Scheduler::kMaxDeaths} * size_) {
      scheduler_.FailWaiting(job, "the job gets no more workers while " + DescribeUndead(job));
    }
  }
}

WorkerPool::Stall WorkerPool::StallOf(JobId job) const {
  Stall stall;
  if (launch_stall_ >= kShownStall) {
    stall = {launch_stall_, fmt::format("{} has done nothing for {:.0f} s, so a worker is missing",
                                        launcher_.name(), InSeconds(launch_stall_))};
  }
  for (WorkerId id = 0; id < workers_.size(); ++id) {
    const Duration stalled = scheduler_.StalledFor(id);
    if (stalled < std::max(kShownStall, stall.length) || scheduler_.Current(id)->job != job)
      continue;
    stall = {stalled, fmt::format("worker {} has made no progress for {:.0f} s{}",
                                  workers_[id].process->child->pid(), InSeconds(stalled),
                                  DescribeActivity(id))};
  }
  const auto hold_up = hold_ups_.find(job);
  if (stall.text.empty() && hold_up != hold_ups_.end()) {
    stall = {hold_up->second.length, hold_up->second.text};
  }
  const std::string undead = DescribeUndead(job);
  if (!undead.empty()) stall.text += (stall.text.empty() ? "" : "; ") + undead;
  stall.severe = stall.length >= kSevereStall || !undead.empty() ||
                 (hold_up != hold_ups_.end() && hold_up->second.blocked &&
                  hold_up->second.length >= kShownStall);
  return stall;
}

}  // namespace seedfeed
