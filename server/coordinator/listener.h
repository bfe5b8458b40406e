#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "common/ipc/fd.h"

namespace seedfeed {

// Listens on a socket file that only its owner can open. The destructor removes the file.
class Listener {
 public:
  // Replaces a socket file that a dead daemon left behind. Throws if a live daemon is using the
  // path, or if it is another kind of file. A path that starts with a zero byte names an abstract
  // socket, which any user can open.
  explicit Listener(std::filesystem::path path);
  Listener(const Listener&) = delete;
  ~Listener();

  int fd() const { return socket_.get(); }

  // Returns the next client, or an empty Fd. If the process has run out of descriptors, a spare one
  // is used and `starved` is set. The caller must then refuse the client at once.
  Fd Accept(bool& starved);

 private:
  std::filesystem::path path_;
  Fd socket_;
  Fd spare_;
  struct stat file_ {};
};

}  // namespace seedfeed
