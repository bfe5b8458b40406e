#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "common/ipc/fd.h"

namespace seedfeed {

// A socket file that only its owner can open. It is removed with this object.
class Listener {
 public:
  // Takes over a socket that a dead daemon left; refuses a live one, and any other file.
  // A path that starts with a zero byte is an abstract name, which anyone can open.
  explicit Listener(std::filesystem::path path);
  Listener(const Listener&) = delete;
  ~Listener();

  int fd() const { return socket_.get(); }

  // The next client, if there is one. When descriptors have run out it is accepted on a spare, and
  // `starved` is set: the caller must refuse it at once.
  Fd Accept(bool& starved);

 private:
  std::filesystem::path path_;
  Fd socket_;
  Fd spare_;
  struct stat file_ {};
};

}  // namespace seedfeed
