#include "server/cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "common/base/fail.h"
#include "common/base/job.h"
#include "common/base/limits.h"
#include "common/ipc/fd.h"

namespace seedfeed {

std::string ReadText(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) FailErrno("cannot open {}", path.native());
  const Limit& limit = Limits::Get().job_bytes;
  const std::string what = "the size of " + path.native();
  struct stat status {};
  if (fstat(file.get(), &status) == 0) limit.Check(what, status.st_size);
  std::string text;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0) FailErrno("cannot read {}", path.native());
    text.append(buffer.data(), count);
    limit.Check(what, text.size());  // A pipe or a device has no size to check beforehand.
  }
  return text;
}

proto::Job ReadJob(const std::filesystem::path& path) {
  return ParseJob(ReadText(path), path.parent_path());
}

void WriteAtomically(const std::filesystem::path& path, std::string_view text) {
  const std::filesystem::path target = std::filesystem::weakly_canonical(Absolute(path));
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

void FlushOutput() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) FailErrno("cannot write the output");
}

void PrintWarnings(const proto::Catalog& catalog) {
  for (const std::string& note : catalog.notes()) fmt::print(stderr, "seedfeed: {}\n", note);
  for (const std::string& warning : catalog.warnings()) {
    fmt::print(stderr, "seedfeed: warning: {}\n", warning);
  }
}

}  // namespace seedfeed
