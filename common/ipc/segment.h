// A segment is shared memory that has no name in any file system. It lives as long as a descriptor
// or a mapping refers to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "common/ipc/fd.h"

namespace seedfeed {

// Makes a sparse segment. It is sealed against shrinking, so no peer can cause a SIGBUS. `name`
// only appears in /proc.
SharedFd MakeSegment(const char* name, uint64_t bytes);

// Writes a segment part by part, and then seals it so that it can never change.
class ConstantSegmentWriter {
 public:
  explicit ConstantSegmentWriter(const char* name);
  void Append(std::span<const std::byte> part);
  SharedFd Finish();

 private:
  Fd fd_;
};

SharedFd MakeConstantSegment(const char* name, std::span<const std::span<const std::byte>> parts);

// Throws unless `fd` is a segment that can never change.
void CheckConstant(const Fd& fd);

uint64_t SegmentSize(const Fd& fd);

// Backs a range with memory now, so that a shortage is an error here and not a signal later.
void Reserve(const Fd& fd, uint64_t offset, uint64_t bytes);

// These write and read a text that ends, followed by its size, at the offset `end`.
void WriteTail(const Fd& fd, uint64_t end, std::string_view text);
std::string ReadTail(const Fd& fd, uint64_t end);

// Sets the uint64 at `offset` to 0, without mapping it.
void ClearWord(const Fd& fd, uint64_t offset);

// Returns a range's memory to the system. It then reads as zeros.
void Discard(const Fd& fd, uint64_t offset, uint64_t bytes) noexcept;

// A mapped range of a segment. It holds no descriptor; copies share the mapping.
class Mapping {
 public:
  enum Access { kRead, kReadWrite };

  Mapping() = default;
  Mapping(const Fd& fd, Access access, uint64_t offset, uint64_t bytes);
  Mapping(const Fd& fd, Access access) : Mapping(fd, access, 0, SegmentSize(fd)) {}

  std::byte* data() const { return data_.get(); }
  uint64_t size() const { return size_; }

 private:
  std::shared_ptr<std::byte> data_;
  uint64_t size_ = 0;
};

}  // namespace seedfeed
