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

// No single wait lasts longer than this, so that the caller soon notices a signal even if it was
// delivered to another thread.
inline constexpr int kWaitSliceMilliseconds = 100;

// Says how to reach a running daemon, or how to start a private one.
struct Endpoint {
  std::string socket;      // If this is empty, a private daemon is started.
  std::string executable;  // This field and the next two apply only to a private daemon.
  uint32_t workers = 0;
  uint64_t cache = 0;
  double reconnect_timeout = 0;
  std::function<void()> on_wait = {};  // Called during every long wait. It may throw.
};

Endpoint MakeEndpoint(const LoaderOptions& options);

// One connection to a daemon. A private daemon is started by the constructor and ended by the
// destructor.
class Connection {
 public:
  struct Reply {
    proto::ToClient message;
    Fds fds;
  };

  // Throws Disconnected if no daemon is listening. Call Greet before anything else.
  explicit Connection(const Endpoint& endpoint);
  Connection(const Connection&) = delete;
  ~Connection();

  void Greet();

  // Sends a request and waits for an answer of the `expected` kind. This and Wait throw
  // Disconnected if the daemon has gone, and Error if it refuses.
  Reply Call(const proto::ToDaemon& request, Fds fds, proto::ToClient::KindCase expected);
  // Sleeps until `doorbell` is readable, for at most kWaitSliceMilliseconds.
  void Wait(int doorbell);

 private:
  std::optional<Reply> Receive();

  const Endpoint& endpoint_;
  ForkDetector fork_detector_;
  pid_t private_daemon_ = 0;
  Wire wire_;
};

}  // namespace seedfeed
