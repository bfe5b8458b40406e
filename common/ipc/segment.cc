#include "common/ipc/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <boost/interprocess/mapped_region.hpp>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

namespace bip = boost::interprocess;

constexpr int kFixedSize = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

struct Mappable {
  bip::mapping_handle_t get_mapping_handle() const {  // NOLINT(readability-identifier-naming)
    return {.handle = fd, .is_xsi = false};
  }
  int fd;
};

Fd Create(const char* name) {
  Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd) FailErrno("cannot create shared memory");
  return fd;
}

SharedFd Seal(Fd fd, int seals) {
  if (fcntl(fd.get(), F_ADD_SEALS, seals) != 0) FailErrno("cannot seal shared memory");
  return Share(std::move(fd));
}

}  // namespace

SharedFd MakeSegment(const char* name, uint64_t bytes) {
  Fd fd = Create(name);
  if (ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0) {
    FailErrno("cannot size shared memory to {} bytes (is `ulimit -f` set?)", bytes);
  }
  return Seal(std::move(fd), kFixedSize);
}

ConstantSegmentWriter::ConstantSegmentWriter(const char* name) : fd_(Create(name)) {}

void ConstantSegmentWriter::Append(std::span<const std::byte> part) {
  while (!part.empty()) {
    const ssize_t written = write(fd_.get(), part.data(), part.size());
    if (written < 0 && errno != EINTR) FailErrno("cannot fill shared memory");
    if (written > 0) part = part.subspan(written);
  }
}

SharedFd ConstantSegmentWriter::Finish() { return Seal(std::move(fd_), kFixedSize | F_SEAL_WRITE); }

SharedFd MakeConstantSegment(const char* name, std::span<const std::span<const std::byte>> parts) {
  ConstantSegmentWriter writer(name);
  for (const std::span<const std::byte> part : parts) writer.Append(part);
  return writer.Finish();
}

void CheckConstant(const Fd& fd) {
  const int seals = fcntl(fd.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || (seals & F_SEAL_WRITE) == 0) {
    Fail("a job's data must come in sealed shared memory");
  }
}

uint64_t SegmentSize(const Fd& fd) {
  struct stat status {};
  if (fstat(fd.get(), &status) != 0) FailErrno("cannot measure shared memory");
  return status.st_size;
}

void Reserve(const Fd& fd, uint64_t offset, uint64_t bytes) {
  while (fallocate(fd.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) FailErrno("cannot reserve {} bytes of shared memory", bytes);
  }
}

void WriteTail(const Fd& fd, uint64_t end, std::string_view text) {
  const uint64_t size = text.size();
  const std::string tail =
      std::string(text).append(reinterpret_cast<const char*>(&size), sizeof size);
  if (pwrite(fd.get(), tail.data(), tail.size(), static_cast<off_t>(end - tail.size())) !=
      std::ssize(tail)) {
    FailErrno("cannot fill shared memory");
  }
}

std::string ReadTail(const Fd& fd, uint64_t end) {
  const auto read = [&](void* out, uint64_t bytes) {
    end -= bytes;
    if (pread(fd.get(), out, bytes, static_cast<off_t>(end)) != static_cast<ssize_t>(bytes)) {
      FailErrno("cannot read shared memory");
    }
  };
  uint64_t size = 0;
  read(&size, sizeof size);
  std::string text(size, '\0');
  read(text.data(), size);
  return text;
}

void ClearWord(const Fd& fd, uint64_t offset) {
  const uint64_t zero = 0;
  if (pwrite(fd.get(), &zero, sizeof zero, static_cast<off_t>(offset)) != sizeof zero) {
    FailErrno("cannot fill shared memory");
  }
}

void Discard(const Fd& fd, uint64_t offset, uint64_t bytes) noexcept {
  fallocate(fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

Mapping::Mapping(const Fd& fd, Access access, uint64_t offset, uint64_t bytes) : size_(bytes) {
  const uint64_t size = SegmentSize(fd);
  if (bytes == 0 || offset > size || bytes > size - offset) {
    Fail("cannot map {} bytes at {} of a segment of {}", bytes, offset, size);
  }
  try {
    // Before Linux 6.7 a segment sealed against writing cannot be mapped shared, even to read.
    const auto region = std::make_shared<bip::mapped_region>(
        Mappable{fd.get()}, access == kRead ? bip::read_private : bip::read_write, offset, bytes);
    data_ = {region, static_cast<std::byte*>(region->get_address())};
  } catch (const bip::interprocess_exception& error) {
    Fail("cannot map {} bytes of shared memory: {}", bytes, error.what());
  }
}

}  // namespace seedfeed
