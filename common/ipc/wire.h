// Protobuf messages and descriptors over a Unix stream socket.
// A frame is a uint32 size, a uint32 count of descriptors, and the message.
#pragma once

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

// Throws unless the peer runs as this process's user. Returns its pid, or 0 if that is hidden.
pid_t CheckPeerUser(const Fd& socket);

// Every daemon also answers for its status on an abstract socket whose name starts with this, after
// the zero byte. Such a socket has no file, so it cannot be left behind.
std::string StatusSocketPrefix();

// Never blocks. Its owner polls fd() to read and, while sending(), to write.
class Wire {
 public:
  explicit Wire(SharedFd socket) : socket_(std::move(socket)) {}
  explicit Wire(Fd socket) : Wire(Share(std::move(socket))) {}

  int fd() const { return socket_->get(); }

  // Queues the frame and flushes. A peer that has gone shows in Receive, after its last words.
  void Send(const google::protobuf::MessageLite& message, Fds fds = {});
  void Flush();
  bool sending() const { return !outbox_.empty(); }
  size_t queued_frames() const { return outbox_.size(); }

  // Fills `message` and returns its descriptors, or nothing if no whole frame has come.
  // Throws Disconnected at the end, and Error on what is not a frame.
  std::optional<Fds> Receive(google::protobuf::MessageLite& message);

  // Sleeps until there may be something to receive, `also` is readable, a signal comes, or the time
  // is up (-1: never). Returns whether the socket is the reason.
  bool Wait(int milliseconds, int also = -1);

  // For a process with nothing else to do: these block.
  Fds Await(google::protobuf::MessageLite& message);
  void Drain();

 private:
  struct Outgoing {
    std::string bytes;
    Fds fds;
    size_t sent = 0;
  };

  // Reads until the inbox holds `size` bytes, and never more, so descriptors stay with their frame.
  bool Fill(size_t size);

  SharedFd socket_;
  std::deque<Outgoing> outbox_;
  std::string inbox_;
  Fds inbox_fds_;
};

}  // namespace seedfeed
