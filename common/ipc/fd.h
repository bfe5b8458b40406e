#pragma once

#include <unistd.h>

#include <memory>
#include <utility>
#include <vector>

namespace seedfeed {

// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    const Fd old(std::exchange(fd_, std::exchange(other.fd_, -1)));
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A descriptor that may wait in a socket's queue while its owner goes on using it, or dies.
using SharedFd = std::shared_ptr<const Fd>;
using Fds = std::vector<SharedFd>;

inline SharedFd Share(Fd fd) { return std::make_shared<const Fd>(std::move(fd)); }

}  // namespace seedfeed
