#include "server/cli/files.h"

#include <fcntl.h>

#include <array>

#include "common/base/fail.h"
#include "common/base/job.h"
#include "common/base/limits.h"
#include "common/ipc/fd.h"

namespace seedfeed {

std::string ReadText(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) FailErrno("cannot open {}", path.native());
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0) FailErrno("cannot read {}", path.native());
    text.append(buffer.data(), count);
    Limits::Get().frame_bytes.Check("the size read from " + path.native(), text.size());
  }
  return text;
}

proto::Job ReadJob(const std::filesystem::path& path) {
  return ParseJob(ReadText(path), std::filesystem::absolute(path).parent_path());
}

void WriteAtomically(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path target = std::filesystem::weakly_canonical(path);
  // The temporary file always has the same name. So kills leave at most one, and the next write
  // reuses it.
  const std::string draft = target.native() + ".seedfeed-tmp";
  const Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  errno = file ? ENOSPC : errno;  // A short write does not set errno.
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      fsync(file.get()) != 0 || rename(draft.c_str(), target.c_str()) != 0) {
    FailErrno("cannot write {}", path.native());
  }
}

}  // namespace seedfeed
