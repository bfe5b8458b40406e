#include "server/coordinator/launcher.h"

#include <sys/wait.h>

#include <csignal>

#include "common/base/fail.h"
#include "proto/worker.pb.h"

namespace seedfeed {
namespace {

// Neither a template nor a snapshot sends anything. Reading only serves to notice that it has gone.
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
  command_ = {.program = command.argv(0),
              .argv = {command.argv().begin(), command.argv().end()},
              .environment = {{command.environment().begin(), command.environment().end()}},
              .directory = command.directory(),
              .out = std::move(out),
              .err = std::move(err)};
  Start();
}

bool TemplateLauncher::Runs(const proto::PythonCommand& command) const {
  return command.SerializeAsString() == spec_.SerializeAsString();
}

void TemplateLauncher::Start() {
  auto [ours, theirs] = SocketPair();
  Command command = command_;
  command.fds = {Share(std::move(theirs))};
  imported_ = overdue_ = false;
  process_ = children_.Adopt(Spawn(command), [this](int status) {
    fault_ = fmt::format("the process that imports the dataset's modules {}", DescribeExit(status));
    killed_from_outside_ = !overdue_ && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    peer_.reset();
    process_.reset();
  });
  peer_.emplace(loop_, std::move(ours), ReadNothing,
                [this](const std::string& /*fault*/) { peer_.reset(); });
}

std::optional<pid_t> TemplateLauncher::Launch(uint32_t number, Fds fds) {
  if (!peer_) Start();
  RequestFork(*peer_, number, std::move(fds));
  return std::nullopt;
}

bool TemplateLauncher::Overdue(std::chrono::nanoseconds waited) {
  using namespace std::chrono_literals;
  // Imports from a cold network file system can take minutes, but a fork should be quick.
  if (process_ && waited > (imported_ ? kForkTime : 300s)) {
    overdue_ = true;
    process_->Signal(SIGKILL);
  }
  return false;  // The template's death ends the launch.
}

}  // namespace seedfeed
