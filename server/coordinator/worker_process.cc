#include "server/coordinator/worker_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>

#include "common/base/fail.h"
#include "common/ipc/worker_link.h"

namespace seedfeed {

bool KilledFromOutside(int wait_status) {
  return wait_status == kUnknownExit ||
         (WIFSIGNALED(wait_status) &&
          (WTERMSIG(wait_status) == SIGKILL || WTERMSIG(wait_status) == SIGTERM));
}

WorkerProcess::WorkerProcess(uint64_t ring_bytes, Fds& for_worker)
    : duplex(Duplex::Create(ring_bytes, for_worker)),
      stack(Share(Fd(memfd_create("seedfeed-stack", MFD_CLOEXEC)))) {
  if (!*stack) FailErrno("cannot create shared memory");
  fcntl(stack->get(), F_SETFL, O_APPEND);
  for_worker.push_back(stack);
}

bool WorkerProcess::HasBegun(const Scheduler::Task* task) const {
  return task != nullptr && status() >> 32 == static_cast<uint32_t>(task->id) && !setting_up();
}

uint32_t WorkerProcess::RowIn(const Scheduler::Task* task) const {
  return HasBegun(task) ? static_cast<uint32_t>(status()) : kNoRow;
}

int WorkerProcess::TriesAfter(int wait_status, const Scheduler::Task* task) const {
  if (RowIn(task) != kNoRow) return Scheduler::kMaxDeaths;
  if (served && !HasBegun(task)) return 0;
  // The remaining deaths must count for something, or workers that cannot start would hang the job.
  const bool own_fault =
      kill_reason.empty() ? !KilledFromOutside(wait_status) : HasBegun(task) || setting_up();
  return own_fault ? Scheduler::kMaxDeaths : kTriesAmidKills;
}

Duration WorkerProcess::WaitedOn(const Scheduler::Task& task, Duration tick) {
  if (std::exchange(watched_task_, task.id) != task.id) return waited_ = {};
  constexpr double kComputing = 0.1;
  waited_ += cpu_.Share(child->pid(), tick) < kComputing ? tick : -tick;
  return waited_ = std::clamp<Duration>(waited_, {}, std::chrono::seconds(1));
}

void WorkerProcess::Kill(const std::string& reason) {
  if (kill_reason.empty()) kill_reason = reason;
  if (!killed_for) killed_for.emplace();
  child->Signal(SIGKILL);
}

void WorkerProcess::RequestStack() const {
  if (ftruncate(stack->get(), 0) == 0) child->Signal(kStackSignal);
}

std::string WorkerProcess::Stack() const {
  std::string text(kMaxErrorBytes / 2, '\0');
  text.resize(std::max<ssize_t>(pread(stack->get(), text.data(), text.size(), 0), 0));
  text.erase(text.find_last_not_of('\n') + 1);
  return text.empty() ? text : "\n" + text;
}

}  // namespace seedfeed
