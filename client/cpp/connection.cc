#include "client/cpp/connection.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "common/base/job.h"
#include "common/base/machine.h"
#include "common/ipc/handshake.h"
#include "common/ipc/process.h"

namespace seedfeed {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kHelloSeconds = 10;

Fd Dial(const std::string& path) {
  Fd socket = UnixSocket();
  const sockaddr_un address = SocketAddress(path);
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno == EACCES) FailErrno("cannot open {}; a daemon serves only its own user", path);
    Fail<Disconnected>("no daemon is serving {} ({}); start one with `seedfeed serve --socket {}`",
                       path, std::strerror(errno), path);
  }
  CheckPeerUser(socket);
  return socket;
}

Fd StartPrivateDaemon(const Endpoint& endpoint, pid_t& pid) {
  auto [ours, theirs] = SocketPair();
  pid = Spawn({.program = endpoint.executable,
               .argv = {"seedfeed", "private", "--workers", std::to_string(endpoint.workers),
                        "--cache", std::to_string(endpoint.cache)},
               .fds = {Share(std::move(theirs))}});
  return std::move(ours);
}

// Shows a scan's progress: a live counter on a terminal, and otherwise a line every ten seconds. It
// shows nothing for a scan that takes under a second.
class ScanDisplay {
 public:
  ScanDisplay() = default;
  ScanDisplay(const ScanDisplay&) = delete;
  ~ScanDisplay() {
    if (shown_ && terminal_) std::fputs("\r\033[K", stderr);
  }

  void Show(uint64_t found) {
    if (Clock::now() < due_) return;
    std::fputs(fmt::format("{}seedfeed: scanning, {} samples so far{}", terminal_ ? "\r" : "",
                           found, terminal_ ? "" : "\n")
                   .c_str(),
               stderr);
    shown_ = true;
    due_ = Clock::now() + (terminal_ ? 0s : 10s);
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool shown_ = false;
  Clock::time_point due_ = Clock::now() + 1s;
};

}  // namespace

Endpoint MakeEndpoint(const LoaderOptions& options) {
  const char* from_environment = std::getenv("SEEDFEED_SOCKET");
  if (options.workers > kMaxWorkers) {
    Fail("workers must be at most {}, not {}", kMaxWorkers, options.workers);
  }
  return {.socket = options.socket.empty() && from_environment != nullptr ? from_environment
                                                                          : options.socket,
          .executable = options.executable,
          .workers = options.workers != 0 ? options.workers : std::min(UsableCores(), kMaxWorkers),
          .cache = options.cache,
          .reconnect_timeout = options.reconnect_timeout,
          .on_wait = options.on_wait};
}

Connection::Connection(const Endpoint& endpoint)
    : endpoint_(endpoint),
      wire_(endpoint.socket.empty() ? StartPrivateDaemon(endpoint, private_daemon_)
                                    : Dial(endpoint.socket)) {}

Connection::~Connection() {
  if (fork_detector_.inherited()) return;
  // Unlike close, shutdown ends the connection even if a forked child has a copy of the socket.
  shutdown(wire_.fd(), SHUT_RDWR);
  if (private_daemon_ == 0) return;
  const Clock::time_point deadline = Clock::now() + 1s;
  while (waitpid(private_daemon_, nullptr, WNOHANG) == 0) {
    if (Clock::now() > deadline) kill(private_daemon_, SIGKILL);
    usleep(200);
  }
}

void Connection::Greet() {
  proto::ToDaemon request;
  *request.mutable_hello() = OwnHello();
  Fds fds;
  if (Fd self(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))); self) {
    fds.push_back(Share(std::move(self)));
  }
  const Reply reply = Call(request, std::move(fds), proto::ToClient::kHello);
  CheckCompatible(request.hello(), reply.message.hello());
}

std::optional<Connection::Reply> Connection::Receive() {
  Reply reply;
  std::optional<Fds> fds = wire_.Receive(reply.message);
  if (!fds) return std::nullopt;
  if (reply.message.has_failure()) throw Error(reply.message.failure());
  reply.fds = std::move(*fds);
  return reply;
}

Connection::Reply Connection::Call(const proto::ToDaemon& request, Fds fds,
                                   proto::ToClient::KindCase expected) {
  wire_.Send(request, std::move(fds));
  ScanDisplay display;
  for (int slices = 0;;) {
    std::optional<Reply> reply = Receive();
    if (reply && reply->message.kind_case() == expected) return std::move(*reply);
    if (reply) {
      display.Show(reply->message.scanned_so_far());
    } else if (!wire_.Wait(kWaitSliceMilliseconds) && request.has_hello() && private_daemon_ == 0 &&
               ++slices > kHelloSeconds * 1000 / kWaitSliceMilliseconds) {
      Fail<Disconnected>("no Seedfeed daemon has answered on {} in {} s", endpoint_.socket,
                         kHelloSeconds);
    }
    if (endpoint_.on_wait) endpoint_.on_wait();
  }
}

void Connection::Wait(int doorbell) {
  if (wire_.Wait(kWaitSliceMilliseconds, doorbell)) Receive();
}

}  // namespace seedfeed
