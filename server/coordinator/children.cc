#include "server/coordinator/children.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <ctime>

namespace seedfeed {

Children::Child::Child(Children& children, pid_t pid, OnExit on_exit)
    : children_(children), pid_(pid), on_exit_(std::move(on_exit)) {
  children.watched_[pid] = this;
}

Children::Child::~Child() {
  if (reaped_) return;
  kill(pid_, SIGKILL);
  kill(-pid_, SIGKILL);
  children_.watched_.erase(pid_);
}

void Children::Child::Signal(int signal) const {
  if (!reaped_) kill(pid_, signal);
}

bool Children::Child::stopped() const {
  siginfo_t info{};
  return !reaped_ && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid != 0;
}

Children::Children(EventLoop& loop) : on_signal_(loop.OnSignal({SIGCHLD}, [this] { Reap(); })) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Children::~Children() {
  for (int waited = 0; Reap() && waited < 1000; ++waited) usleep(500);
}

std::unique_ptr<Children::Child> Children::Adopt(pid_t pid, OnExit on_exit) {
  siginfo_t info{};
  if (pid <= 0 || watched_.contains(pid) ||
      waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
    return nullptr;
  }
  return std::make_unique<Child>(*this, pid, std::move(on_exit));
}

bool Children::Reap() {
  for (;;) {
    siginfo_t info{};
    if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
    const pid_t pid = info.si_pid;
    if (pid == 0) return true;
    const auto watched = watched_.extract(pid);
    if (!watched.empty()) kill(-pid, SIGKILL);  // This kills any process that the child started.
    int status = 0;
    waitpid(pid, &status, 0);
    if (watched.empty()) continue;
    watched.mapped()->reaped_ = true;
    std::exchange(watched.mapped()->on_exit_, nullptr)(status);
  }
}

double CpuWatch::Share(pid_t pid, std::chrono::nanoseconds elapsed) {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &time);
  const auto used = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  return std::chrono::duration<double>(std::chrono::abs(used - std::exchange(used_, used))) /
         elapsed;
}

pid_t SpawnSelf(const std::string& role, Fds fds) {
  return Spawn({.program = "/proc/self/exe",
                .argv = {"seedfeed", role},
                .fds = std::move(fds),
                .dies_with_caller = true});
}

}  // namespace seedfeed
