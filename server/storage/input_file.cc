#include "server/storage/input_file.h"

#include <fcntl.h>

#include <array>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/base/limits.h"

namespace seedfeed {
namespace {

uint64_t Allowed(uint64_t bytes) {
  const Limit& limit = Limits::Get().file_bytes;
  if (bytes > limit.value()) throw BadSample(limit.Refusal("the file's size", bytes));
  return bytes;
}

[[noreturn]] void FailAccess(const char* verb) {
  if (errno == ESTALE) FailErrno<StaleFile>("cannot {} the file", verb);
  FailErrno("cannot {} the file", verb);
}

}  // namespace

InputFile::InputFile(const char* path)
    : fd_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {  // Opening a FIFO must not block.
  if (!fd_ && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) {
    FailErrno<BadSample>("cannot open the file");
  }
  if (!fd_ || fstat(fd_.get(), &status_) != 0) FailAccess("open");
  if (!S_ISREG(status_.st_mode)) Fail<BadSample>("it is not a regular file");
}

void InputFile::ReadInto(uint64_t offset, uint64_t bytes, void* out) const {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count = pread(fd_.get(), static_cast<char*>(out) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) Fail("the file shrank while it was being read");
    if (count < 0 && errno != EINTR) FailAccess("read");
    if (count > 0) done += count;
  }
}

std::span<const uint8_t> InputFile::Read(uint64_t offset, uint64_t bytes, Arena& arena) const {
  const std::span<uint8_t> out = arena.Make<uint8_t>(Allowed(bytes));
  ReadInto(offset, bytes, out.data());
  return out;
}

std::string InputFile::Head(uint64_t most) const {
  std::string text(Allowed(std::min(most, size())), '\0');
  ReadInto(0, text.size(), text.data());
  return text;
}

void InputFile::WillNeed(uint64_t offset, uint64_t bytes) const {
  posix_fadvise(fd_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes),
                POSIX_FADV_WILLNEED);
}

void InputFile::Refresh() {
  if (fstat(fd_.get(), &status_) != 0) FailAccess("examine");
}

uint64_t InputFile::Sample(uint64_t offset, uint64_t bytes, uint64_t pieces) const {
  Hash hash;
  std::array<char, kPieceBytes> piece;
  const bool whole = bytes <= pieces * kPieceBytes;
  for (uint64_t i = 0; i < pieces && i * kPieceBytes < bytes; ++i) {
    const uint64_t start = whole ? i * kPieceBytes : i * (bytes - kPieceBytes) / (pieces - 1);
    const uint64_t count = std::min(kPieceBytes, bytes - start);
    ReadInto(offset + start, count, piece.data());
    hash.Bytes(piece.data(), count);
  }
  return hash.value();
}

std::string_view InputFile::Packaging() const {
  const std::string head = Head(8);
  for (const auto& [magic, name] : {std::pair("\x1F\x8B\x08", "gzip"),
                                    {"BZh9", "bzip2"},
                                    {"\xFD\x37zXZ", "xz"},
                                    {"\x28\xB5\x2F\xFD", "zstd"},
                                    {"\x04\x22\x4D\x18", "lz4"},
                                    {"PK\x03\x04", "zip"},
                                    {"PAR1", "Parquet"},
                                    {"ARROW1", "Arrow"}}) {
    if (head.starts_with(magic)) return name;
  }
  return {};
}

}  // namespace seedfeed
