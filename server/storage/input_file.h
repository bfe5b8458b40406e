#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>

#include "common/ipc/fd.h"
#include "server/image/arena.h"

namespace seedfeed {

// One of a dataset's files, open for reading. Methods throw BadSample if the file is missing, is
// not a regular file or is too large. They throw Error for a fault that may be temporary.
class InputFile {
 public:
  explicit InputFile(const char* path);

  const Fd& fd() const { return fd_; }
  const struct stat& status() const { return status_; }
  uint64_t size() const { return status_.st_size; }

  std::span<const uint8_t> Read(uint64_t offset, uint64_t bytes, Arena& arena) const;
  // Returns up to `most` bytes from the start of the file.
  std::string Head(uint64_t most) const;
  // Asks the kernel to start reading the range, and does not wait for it.
  void WillNeed(uint64_t offset, uint64_t bytes) const;
  // Throws Error unless the file still has the size `bytes`, which the scan recorded. It asks the
  // kernel for the size once for each `task`. Without `task`, it uses the size found at opening.
  void CheckUnchanged(uint64_t bytes, uint64_t task = 0);
  // Returns a name such as "gzip" if the file starts like a compressed file or a container, and
  // otherwise an empty string.
  std::string_view Packaging() const;

 private:
  void ReadInto(uint64_t offset, uint64_t bytes, void* out) const;

  Fd fd_;
  struct stat status_ {};
  uint64_t checked_for_ = 0;
};

}  // namespace seedfeed
