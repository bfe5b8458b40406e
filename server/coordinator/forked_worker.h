#pragma once

#include "server/coordinator/children.h"

namespace seedfeed {

// A worker that a trainer's snapshot has forked. It is not the coordinator's child, and may be in
// another PID namespace, so the coordinator can neither wait for it nor signal it by its pid.
//
// The worker therefore sends two tripwires. A tripwire is one end of a socket pair, whose other end
// the worker has set up with F_SETSIG: writing to it makes the kernel send the worker a signal. The
// first one kills the worker's process group, and the second asks for the worker's stack. The first
// also fires when the coordinator and the snapshot have both closed it, so no worker outlives both.
class ForkedWorker : public Supervised {
 public:
  static constexpr size_t kTripwires = 2;

  // `pid` is only for display. `on_exit` may destroy this object.
  ForkedWorker(EventLoop& loop, pid_t pid, Fds tripwires, OnExit on_exit);

  pid_t pid() const override { return pid_; }
  // `signal` must be SIGKILL or kStackSignal.
  void Signal(int signal) const override;

  // Takes the snapshot's report that it has reaped the worker.
  void Reaped(int wait_status) { ExitAfter({}, wait_status); }

 private:
  void ExitAfter(std::chrono::nanoseconds delay, int wait_status);

  EventLoop& loop_;
  pid_t pid_;
  Fds tripwires_;
  OnExit on_exit_;
  EventLoop::Subscription hang_up_;
  EventLoop::Subscription exit_;
};

}  // namespace seedfeed
