#include "server/coordinator/forked_worker.h"

#include <sys/socket.h>

#include <csignal>

namespace seedfeed {
namespace {

// A worker's end of its tripwire closes when it dies. Its snapshot then has this long to say why,
// which it cannot if it has been killed or stopped itself.
constexpr std::chrono::milliseconds kReportTime(250);

}  // namespace

ForkedWorker::ForkedWorker(EventLoop& loop, pid_t pid, Fds tripwires, OnExit on_exit)
    : loop_(loop),
      pid_(pid),
      tripwires_(std::move(tripwires)),
      on_exit_(std::move(on_exit)),
      hang_up_(loop.OnReadable(tripwires_.at(0)->get(),
                               [this] { ExitAfter(kReportTime, kUnknownExit); })) {}

void ForkedWorker::Signal(int signal) const {
  send(tripwires_.at(signal == SIGKILL ? 0 : 1)->get(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void ForkedWorker::ExitAfter(std::chrono::nanoseconds delay, int wait_status) {
  exit_ = loop_.After(delay, [on_exit = on_exit_, wait_status] { on_exit(wait_status); });
  hang_up_.reset();
}

}  // namespace seedfeed
