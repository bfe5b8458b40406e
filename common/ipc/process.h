#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/ipc/fd.h"

namespace seedfeed {

// A spawned process finds Command::fds at this number and the following ones.
inline constexpr int kFirstPassedFd = 3;

struct Command {
  std::string program;  // Looked up in PATH if it has no slash.
  std::vector<std::string> argv;
  Fds fds = {};
  bool dies_with_caller = false;  // If true, the child calls DieWith before its exec.
};

// Starts a program and returns its pid, which the caller must reap. The child leads a new process
// group, so the terminal's Ctrl-C does not reach it. It has default signal handlers, and inherits
// no descriptors except those that `command` names.
pid_t Spawn(const Command& command);

// Replaces this process with the program `argv[0]`, or throws.
[[noreturn]] void Exec(const std::vector<std::string>& argv,
                       const std::vector<std::string>& environment);

// Takes ownership of Command::fds[place]. The spawned process calls this.
Fd PassedFd(int place);

// Asks the kernel to kill this process when `parent` ends. The parent must fork from its main
// thread, because the kernel watches the thread that forked. The request survives an exec.
void DieWith(pid_t parent);

// Stands for the wait status of a process whose parent did not report it.
inline constexpr int kUnknownExit = -1;

// Returns text such as "was killed by SIGSEGV" or "exited with status 1".
std::string DescribeExit(int wait_status);

}  // namespace seedfeed
