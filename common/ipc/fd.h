#pragma once

#include <fcntl.h>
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

// Returns a new descriptor for the same open file. It is empty if that fails.
inline Fd Duplicate(int fd) { return Fd(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)); }

// A descriptor with shared ownership. A queued message can hold one even after its sender has gone.
using SharedFd = std::shared_ptr<const Fd>;
using Fds = std::vector<SharedFd>;

inline SharedFd Share(Fd fd) { return std::make_shared<const Fd>(std::move(fd)); }

}  // namespace seedfeed
