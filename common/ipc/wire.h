// Protobuf messages and descriptors over a Unix socket.
// A frame is a uint32 size, a uint32 count of descriptors, and the message.
#pragma once

#include <chrono>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "common/ipc/fd.h"
#include "seedfeed/error.h"

struct sockaddr_un;

namespace google::protobuf {
class MessageLite;
}

namespace seedfeed {

// The peer has closed its end, or died.
class Disconnected : public Error {
 public:
  using Error::Error;
};

Fd UnixSocket();
std::pair<Fd, Fd> SocketPair();
sockaddr_un SocketAddress(const std::filesystem::path& path);

// Throws unless the peer runs as this process's user. Returns the peer's pid, or 0 if the peer is
// in another PID namespace.
pid_t CheckPeerUser(const Fd& socket);

// Every daemon also serves its status on an abstract socket, whose name is a zero byte, this prefix
// and an id. An abstract socket has no file, so a dead daemon leaves nothing behind.
std::string StatusSocketPrefix();

// An envelope is a socket with descriptors waiting in it. Its holder can pass them on without ever
// closing them, which for a file on a hung mount would block. Looking leaves them inside.
SharedFd PutInEnvelope(Fds fds);
Fds LookInEnvelope(const Fd& envelope);

// Sends and receives frames. Only Wait, Await and Drain block. The owner polls fd() for reading,
// and for writing too while sending() is true, unless held_back() is.
class Wire {
 public:
  static constexpr std::chrono::milliseconds kRetryEvery{10};

  // On a SOCK_SEQPACKET socket each frame is one packet. Several processes may then receive from
  // the same end, and any of them may die, without leaving half a frame behind.
  explicit Wire(SharedFd socket);
  explicit Wire(Fd socket) : Wire(Share(std::move(socket))) {}

  int fd() const { return socket_->get(); }

  // Queues a frame and sends as much as the socket takes. It does not throw if the peer has gone.
  // Receive reports that, after returning any frames that the peer had sent.
  void Send(const google::protobuf::MessageLite& message, Fds fds = {});
  void Flush();
  bool sending() const { return !outbox_.empty(); }
  size_t queued_frames() const { return outbox_.size(); }
  // Linux refuses to send a descriptor while more are in transit, between any of the user's
  // processes, than the sender may open. No event tells when that ends, so the owner must call
  // Flush or Wait every kRetryEvery. They throw if it has lasted for a minute.
  bool held_back() const { return held_since_.has_value(); }

  // Fills `message` and returns its descriptors, or returns nothing if a whole frame has not come
  // yet. Throws Disconnected if the peer has gone, and Error if the bytes are not a frame.
  std::optional<Fds> Receive(google::protobuf::MessageLite& message);

  // Sleeps until the socket or `also` is readable, a signal arrives, or the time is up. A time of
  // -1 never ends. Returns true if the socket is readable.
  bool Wait(int milliseconds, int also = -1);

  // Await blocks until a message has come, and Drain until every queued frame is sent.
  Fds Await(google::protobuf::MessageLite& message);
  void Drain();

 private:
  struct Outgoing {
    std::string bytes;
    Fds fds;
    size_t sent = 0;
  };

  // Reads until the inbox holds `size` bytes, and returns whether it does. It never reads further,
  // so that descriptors stay with their own frame.
  bool Fill(size_t size);
  void HoldBack(std::optional<std::chrono::steady_clock::time_point> since);

  SharedFd socket_;
  bool packets_;
  std::deque<Outgoing> outbox_;
  std::optional<std::chrono::steady_clock::time_point> held_since_;
  std::string inbox_;
  Fds inbox_fds_;
};

}  // namespace seedfeed
