#include "server/coordinator/peer.h"

#include "common/base/fail.h"

namespace seedfeed {

Peer::Peer(EventLoop& loop, Fd socket, Reader reader, OnEnd on_end)
    : loop_(loop),
      wire_(std::move(socket)),
      reader_(std::move(reader)),
      on_end_(std::move(on_end)) {
  // Only one message is read per turn of the loop, so that a flood from one peer cannot starve the
  // others.
  reading_ = loop.OnReadable(wire_.fd(), [this] { Guard([this] { reader_(wire_); }); });
}

void Peer::Guard(const std::function<void()>& action) {
  std::string fault;
  try {
    return action();
  } catch (const Disconnected&) {
    fault.clear();
  } catch (const std::exception& error) {
    fault = error.what();
  }
  reading_.reset();
  writing_.reset();
  std::exchange(on_end_, nullptr)(fault);
}

void Peer::Send(const google::protobuf::MessageLite& message, Fds fds) {
  constexpr size_t kMaxUnread = 1024;
  if (wire_.queued_frames() >= kMaxUnread) Fail("the peer does not read its socket");
  wire_.Send(message, std::move(fds));
  if (!writing_ && reading_) FlushLater();
}

void Peer::FlushLater() {
  writing_.reset();
  if (!wire_.sending()) return;
  const auto flush = [this] {
    Guard([this] {
      wire_.Flush();
      FlushLater();
    });
  };
  writing_ = wire_.held_back() ? loop_.After(Wire::kRetryEvery, flush)
                               : loop_.OnWritable(wire_.fd(), flush);
}

}  // namespace seedfeed
