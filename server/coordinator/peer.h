#pragma once

#include <functional>
#include <string>

#include "common/ipc/wire.h"
#include "server/coordinator/event_loop.h"

namespace seedfeed {

// The coordinator's end of a socket, driven by the event loop.
class Peer {
 public:
  // Takes a message from the wire, if one has come. If it throws, the peer ends.
  // It must not destroy the peer.
  using Reader = std::function<void(Wire&)>;
  // Called once, with the fault, or with nothing if the other end just went. It may destroy the
  // peer.
  using OnEnd = std::function<void(const std::string& fault)>;

  Peer(EventLoop& loop, Fd socket, Reader reader, OnEnd on_end);
  Peer(const Peer&) = delete;

  int fd() const { return wire_.fd(); }

  // Throws if the other end has left too much unread.
  void Send(const google::protobuf::MessageLite& message, Fds fds = {});

 private:
  void Guard(const std::function<void()>& action);

  EventLoop& loop_;
  Wire wire_;
  Reader reader_;
  OnEnd on_end_;
  EventLoop::Subscription reading_;
  EventLoop::Subscription writing_;
};

}  // namespace seedfeed
