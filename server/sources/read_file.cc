#include "server/sources/read_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "common/ipc/fd.h"

namespace seedfeed {

std::span<const uint8_t> ReadFile(const char* path, Arena& arena) {
  const Fd file(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A pipe must not block.
  if (!file && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) {
    FailErrno<BadSample>("cannot open the file");
  }
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) FailErrno("cannot open the file");
  if (!S_ISREG(status.st_mode)) Fail<BadSample>("it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (const Limit& limit = Limits::Get().file_bytes; size > limit.value()) {
    throw BadSample(limit.Refusal("the file's size", size));
  }
  const std::span<uint8_t> bytes = arena.Make<uint8_t>(size);
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(file.get(), &bytes[done], size - done);
    if (count == 0) Fail("the file shrank while it was being read");
    if (count < 0 && errno != EINTR) FailErrno("cannot read the file");
    if (count > 0) done += count;
  }
  return bytes;
}

}  // namespace seedfeed
