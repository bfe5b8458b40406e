#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>

#include "common/ipc/fd.h"
#include "server/image/arena.h"

namespace seedfeed {

// A dataset's file, open to read. Methods throw BadSample if it is gone, is no file or is too
// large, and Error for a fault that may pass.
class InputFile {
 public:
  explicit InputFile(const char* path);

  const Fd& fd() const { return fd_; }
  const struct stat& status() const { return status_; }
  uint64_t size() const { return status_.st_size; }

  std::span<const uint8_t> Read(uint64_t offset, uint64_t bytes, Arena& arena) const;
  // Up to `most` bytes from the start.
  std::string Head(uint64_t most) const;
  // Starts reading from storage, and does not wait.
  void WillNeed(uint64_t offset, uint64_t bytes) const;
  // Throws Error unless the file is as long as the scan found it. It looks once for each `task`.
  void CheckUnchanged(uint64_t bytes, uint64_t task = 0);
  // "gzip", if the file starts as a compressed one or a container does; else nothing.
  std::string_view Packaging() const;

 private:
  void ReadInto(uint64_t offset, uint64_t bytes, void* out) const;

  Fd fd_;
  struct stat status_ {};
  uint64_t checked_for_ = 0;
};

}  // namespace seedfeed
