#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/ipc/fd.h"

namespace seedfeed {

// Where a spawned process finds the first of Command::fds.
inline constexpr int kFirstPassedFd = 3;

struct Command {
  std::string program;  // Looked up in PATH if it has no slash.
  std::vector<std::string> argv;
  std::optional<std::vector<std::string>> environment = {};  // Unset: this process's.
  std::string directory = {};                                // Empty: this process's.
  Fds fds = {};
  SharedFd out = {};  // Unset: this process's stdout.
  SharedFd err = {};
};

// Forks and at once execs. The child leads a new process group, so the terminal's Ctrl-C does not
// reach it; it has default signal handlers and no descriptor but those named. The caller reaps it.
pid_t Spawn(const Command& command);

// In the spawned process: takes ownership of Command::fds[place].
Fd PassedFd(int place);

// Has the kernel kill this process when `parent`, which must have only one thread, ends.
void DieWith(pid_t parent);

// "was killed by SIGSEGV", or "exited with status 1".
std::string DescribeExit(int wait_status);

}  // namespace seedfeed
