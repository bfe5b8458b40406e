#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "client/cpp/forks.h"
#include "common/ipc/wire.h"
#include "proto/control.pb.h"
#include "seedfeed/loader.h"

namespace seedfeed {

// The longest that any one wait lasts, so that the caller soon sees a signal sent to another
// thread.
inline constexpr int kWaitSliceMilliseconds = 100;

// How to reach a daemon.
struct Endpoint {
  std::string socket;      // Empty: start a private daemon.
  std::string executable;  // Of a private daemon, as are the next two.
  uint32_t workers = 0;
  uint64_t cache = 0;
  double reconnect_timeout = 0;
  std::function<void()> on_wait = {};  // Called during every long wait. It may throw.
};

Endpoint MakeEndpoint(const LoaderOptions& options);

// One conversation with a daemon. A private daemon starts and ends with it.
class Connection {
 public:
  struct Reply {
    proto::ToClient message;
    Fds fds;
  };

  // Throws Disconnected if no daemon is there. Greet comes next.
  explicit Connection(const Endpoint& endpoint);
  Connection(const Connection&) = delete;
  ~Connection();

  void Greet();

  // These throw Disconnected if the daemon has gone, and Error if it refuses.
  Reply Call(const proto::ToDaemon& request, Fds fds, proto::ToClient::KindCase expected);
  // Sleeps for at most one slice, or until `doorbell` is readable.
  void Wait(int doorbell);

 private:
  std::optional<Reply> Receive();

  const Endpoint& endpoint_;
  ForkDetector fork_detector_;
  pid_t private_daemon_ = 0;
  Wire wire_;
};

}  // namespace seedfeed
