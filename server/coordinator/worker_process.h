#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "common/ipc/duplex.h"
#include "server/coordinator/children.h"
#include "server/coordinator/peer.h"
#include "server/coordinator/scheduler.h"

namespace seedfeed {

// A kill from outside is no sign of a fault in the job, unless it finds a worker on a sample. So
// this many are allowed wherever else kMaxDeaths would be.
inline constexpr int kTriesAmidKills = 20;

// Returns whether a wait status is one that `kill` or the kernel's OOM killer could have caused.
bool KilledFromOutside(int wait_status);

// What a WorkerPool knows about one process.
struct WorkerProcess {
  // Creates the rings and the file for stack traces, and sets `for_worker` to their descriptors.
  WorkerProcess(uint64_t ring_bytes, Fds& for_worker);

  // Returns the worker's WorkerStatus, which changes whenever it makes progress.
  uint64_t status() const { return duplex.worker().task_and_row.load(); }
  bool setting_up() const { return static_cast<uint32_t>(status()) == kSettingUp; }
  // Returns the row of `task` that the worker is making, kAllRows or kNoRow. `task` may be null.
  uint32_t RowIn(const Scheduler::Task* task) const;
  // Returns how many deaths like this one `task` is allowed, or 0 if the task had no part in it.
  int TriesAfter(int wait_status, const Scheduler::Task* task) const;

  // Call this on each tick. Returns how much longer the worker has waited on `task` than computed.
  Duration WaitedOn(const Scheduler::Task& task, Duration tick);

  // Kills the process. The first reason that is not empty is kept.
  void Kill(const std::string& reason);
  // Asks a Python worker to write its stack.
  void RequestStack() const;
  // Returns a line break and the stack that the worker last wrote, or an empty string.
  std::string Stack() const;

  Duplex duplex;
  SharedFd stack;
  std::optional<Peer> peer;
  std::unique_ptr<Supervised> child;  // Null until its pid is known.
  EventLoop::Subscription listening;
  std::set<JobId> jobs;
  std::deque<std::shared_ptr<void>> held;  // What FillTask returned for each of its tasks.
  std::string kill_reason;                 // Why the pool killed the process, if it did.
  std::optional<Duration> killed_for;      // The time since then.
  bool surplus = false;                    // It was killed because the pool no longer needs it.
  std::chrono::steady_clock::time_point born;
  bool served = false;

 private:
  bool HasBegun(const Scheduler::Task* task) const;

  CpuWatch cpu_;
  uint64_t watched_task_ = 0;
  Duration waited_{};
};

}  // namespace seedfeed
