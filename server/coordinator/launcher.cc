#include "server/coordinator/launcher.h"

#include <spdlog/spdlog.h>

#include "common/base/fail.h"
#include "proto/worker.pb.h"

namespace seedfeed {
namespace {

// A snapshot sends nothing. Reading only serves to notice that it has gone.
void ReadNothing(Wire& wire) {
  proto::WorkerHello unexpected;
  wire.Receive(unexpected);
}

void RequestFork(Peer& peer, uint32_t number, Fds fds) {
  proto::ToWorker message;
  message.set_fork(number);
  peer.Send(message, std::move(fds));
}

}  // namespace

SnapshotLauncher::SnapshotLauncher(EventLoop& loop, const Fd& requests) {
  Fd socket = Duplicate(requests.get());
  if (!socket) FailErrno("cannot reach the trainer's snapshot");
  peer_.emplace(loop, std::move(socket), ReadNothing,
                [this](const std::string& /*fault*/) { peer_.reset(); });
}

std::optional<pid_t> SnapshotLauncher::Launch(uint32_t number, Fds fds) {
  if (!peer_) Fail("the trainer's snapshots have ended");
  RequestFork(*peer_, number, std::move(fds));
  return std::nullopt;
}

TemplateLauncher::TemplateLauncher(EventLoop& loop, Children& children,
                                   const proto::PythonCommand& command, SharedFd out, SharedFd err)
    : loop_(loop), children_(children), spec_(command) {
  if (command.argv().empty()) Fail("the Python job names no interpreter");
  const std::string bytes = command.SerializeAsString();
  const auto part = std::as_bytes(std::span(bytes));
  starter_fds_ = {MakeConstantSegment("seedfeed-command", {&part, 1}), std::move(out),
                  std::move(err)};
  Start();
}

bool TemplateLauncher::Runs(const proto::PythonCommand& command) const {
  return command.SerializeAsString() == spec_.SerializeAsString();
}

void TemplateLauncher::Start() {
  auto [ours, theirs] = SocketPair();
  Fds fds = starter_fds_;
  fds.insert(fds.begin(), Share(std::move(theirs)));
  entered_ = imported_ = false;
  const auto told = std::make_shared<bool>(false);
  process_ = children_.Adopt(SpawnSelf("template", std::move(fds)), [this, told](int status) {
    if (!*told) fault_ = name() + " " + DescribeExit(status);
    killed_from_outside_ = KilledFromOutside(status);
    peer_.reset();
    process_.reset();
  });
  peer_.emplace(
      loop_, std::move(ours),
      [this, told](Wire& wire) {
        proto::WorkerHello message;
        if (!wire.Receive(message)) return;
        entered_ = true;
        *told = message.has_failure();
        if (*told) fault_ = message.failure();
      },
      [this](const std::string& /*fault*/) { peer_.reset(); });
}

std::optional<pid_t> TemplateLauncher::Launch(uint32_t number, Fds fds) {
  if (!peer_) Start();
  RequestFork(*peer_, number, std::move(fds));
  return std::nullopt;
}

bool TemplateLauncher::Busy(Duration elapsed) {
  return process_ && cpu_.Computed(process_->pid(), elapsed);
}

bool TemplateLauncher::GiveUp(Duration waited) {
  // Imports from a cold network file system can take minutes, but a fork should be quick.
  constexpr std::chrono::seconds kImportTime(300);
  constexpr std::chrono::seconds kEntryTime(5);
  const bool stopped = process_ && process_->stopped();
  if (process_ && !stopped && !imported_ && waited < (entered_ ? kImportTime : kEntryTime))
    return false;
  fault_ = name() + (stopped    ? " was stopped"
                     : entered_ ? " did not answer in time"
                                : " could not enter the trainer's working directory in time");
  spdlog::warn("starting anew, since {}", fault_);
  killed_from_outside_ = stopped;
  peer_.reset();
  process_.reset();
  return true;
}

}  // namespace seedfeed
