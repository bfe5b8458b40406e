#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>

#include "common/ipc/fd.h"
#include "seedfeed/error.h"
#include "server/image/arena.h"

namespace seedfeed {

// A network file system no longer knows an open file (ESTALE). Opening it again may succeed.
class StaleFile : public Error {
 public:
  using Error::Error;
};

// One of a dataset's files, open for reading. Methods throw BadSample if the file is missing, is
// not a regular file or is too large. They throw Error for a fault that may be temporary.
class InputFile {
 public:
  static constexpr uint64_t kPieceBytes = 4096;

  explicit InputFile(const char* path);

  const Fd& fd() const { return fd_; }
  const struct stat& status() const { return status_; }
  uint64_t size() const { return status_.st_size; }

  std::span<const uint8_t> Read(uint64_t offset, uint64_t bytes, Arena& arena) const;
  // Returns up to `most` bytes from the start of the file.
  std::string Head(uint64_t most) const;
  // Asks the kernel to start reading the range, and does not wait for it.
  void WillNeed(uint64_t offset, uint64_t bytes) const;
  // Brings status() and size() up to date.
  void Refresh();
  // Hashes `pieces` evenly spaced pieces of a range, or all of it if it is no larger than they are.
  // Stored states hold this value (docs/stream.md).
  uint64_t Sample(uint64_t offset, uint64_t bytes, uint64_t pieces) const;
  // Returns a name such as "gzip" if the file starts like a compressed file or a container, and
  // otherwise an empty string.
  std::string_view Packaging() const;

 private:
  void ReadInto(uint64_t offset, uint64_t bytes, void* out) const;

  Fd fd_;
  struct stat status_ {};
};

}  // namespace seedfeed
