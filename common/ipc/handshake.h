#pragma once

#include "common/base/fail.h"
#include "common/ipc/layout.h"
#include "common/stream/random.h"
#include "proto/control.pb.h"

namespace seedfeed {

inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr uint32_t kProtocolRevision = 6;

inline proto::Hello OwnHello() {
  proto::Hello hello;
  hello.set_protocol(kProtocolVersion);
  hello.set_revision(kProtocolRevision);
  hello.set_layout(kLayoutVersion);
  hello.set_stream(kStreamVersion);
  hello.set_release(SEEDFEED_VERSION);
  return hello;
}

// A daemon serves clients of its own revision and of earlier ones.
inline void CheckCompatible(const proto::Hello& client, const proto::Hello& daemon) {
  if (client.protocol() == daemon.protocol() && client.layout() == daemon.layout() &&
      client.stream() == daemon.stream() && client.revision() <= daemon.revision()) {
    return;
  }
  const auto describe = [](const proto::Hello& hello) {
    return fmt::format("{:.40} (protocol {}.{}, layout {}, stream {})", hello.release(),
                       hello.protocol(), hello.revision(), hello.layout(), hello.stream());
  };
  Fail("the client is Seedfeed {} and the daemon is {}; install the same release for both",
       describe(client), describe(daemon));
}

}  // namespace seedfeed
