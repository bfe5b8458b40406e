#pragma once

#include <functional>
#include <string>

#include "common/ipc/wire.h"
#include "server/coordinator/event_loop.h"

namespace seedfeed {

// The coordinator's end of a socket, driven by the event loop.
class Peer {
 public:
  // Called when the socket is readable, to receive one message. If it throws, the connection ends.
  // It must not destroy the Peer.
  using Reader = std::function<void(Wire&)>;
  // Called once when the connection ends. `fault` is empty if the other end simply closed it. The
  // callback may destroy the Peer.
  using OnEnd = std::function<void(const std::string& fault)>;

  Peer(EventLoop& loop, Fd socket, Reader reader, OnEnd on_end);
  Peer(const Peer&) = delete;

  int fd() const { return wire_.fd(); }

  // Throws if the other end has left too much unread.
  void Send(const google::protobuf::MessageLite& message, Fds fds = {});

 private:
  void Guard(const std::function<void()>& action);
  void FlushLater();

  EventLoop& loop_;
  Wire wire_;
  Reader reader_;
  OnEnd on_end_;
  EventLoop::Subscription reading_;
  EventLoop::Subscription writing_;
};

}  // namespace seedfeed
