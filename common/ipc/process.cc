#include "common/ipc/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <future>
#include <iterator>
#include <optional>
#include <set>
#include <thread>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::set<pid_t> ChildrenOf(pid_t thread) {
  std::ifstream list(fmt::format("/proc/self/task/{}/children", thread));
  return {std::istream_iterator<pid_t>(list), {}};
}

// posix_spawn suspends its thread until the child's exec, so a child that is stopped before then
// would block the caller for ever. While this object lives, it continues the thread's new children.
class NewChildWaker {
 public:
  NewChildWaker() : waker_(Wake, gettid(), ChildrenOf(gettid()), ended_.get_future()) {}
  NewChildWaker(const NewChildWaker&) = delete;
  ~NewChildWaker() {
    ended_.set_value();
    waker_.join();
  }

 private:
  static void Wake(pid_t thread, const std::set<pid_t>& older, const std::future<void>& ended) {
    while (ended.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout) {
      for (const pid_t child : ChildrenOf(thread)) {
        if (!older.contains(child)) kill(child, SIGCONT);
      }
    }
  }

  std::promise<void> ended_;
  std::thread waker_;
};

}  // namespace

pid_t Spawn(const Command& command) {
  // Each descriptor is first copied to a number above all the targets, so that no dup2 overwrites
  // the source of a later one.
  const int end = kFirstPassedFd + static_cast<int>(command.fds.size());
  std::vector<std::pair<Fd, int>> moves;
  for (const SharedFd& fd : command.fds) {
    const int target = kFirstPassedFd + static_cast<int>(moves.size());
    moves.emplace_back(Fd(fcntl(fd->get(), F_DUPFD_CLOEXEC, end)), target);
    if (!moves.back().first) FailErrno("cannot start {}", command.program);
  }
  const std::vector<char*> argv = Pointers(command.argv);
  std::optional<NewChildWaker> waker;
  try {
    waker.emplace();
  } catch (const std::system_error& error) {
    Fail("cannot start {}: {}", command.program, error.what());
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [fd, target] : moves)
    posix_spawn_file_actions_adddup2(&actions, fd.get(), target);
  posix_spawn_file_actions_addclosefrom_np(&actions, end);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int code =
      posix_spawnp(&pid, command.program.c_str(), &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = code;
  if (code != 0) FailErrno("cannot start {}", command.program);
  return pid;
}

void Exec(const std::vector<std::string>& argv, const std::vector<std::string>& environment) {
  const std::vector<char*> words = Pointers(argv);
  const std::vector<char*> variables = Pointers(environment);
  execvpe(argv.at(0).c_str(), words.data(), variables.data());
  FailErrno("cannot start {}", argv[0]);
}

Fd PassedFd(int place) {
  if (fcntl(kFirstPassedFd + place, F_SETFD, FD_CLOEXEC) != 0) {
    Fail("this command is not for running by hand");
  }
  return Fd(kFirstPassedFd + place);
}

void DieWith(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
}

std::string DescribeExit(int wait_status) {
  if (wait_status == kUnknownExit) return "ended";
  if (!WIFSIGNALED(wait_status)) {
    return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  }
  const int signal = WTERMSIG(wait_status);
  const char* name = sigabbrev_np(signal);
  return fmt::format("was killed by SIG{}{}", name != nullptr ? name : std::to_string(signal),
                     signal == SIGKILL ? ", perhaps for want of memory" : "");
}

}  // namespace seedfeed
