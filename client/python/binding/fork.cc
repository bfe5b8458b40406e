// Forks the trainer in a way that leaves the child safe to run a dataset.
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>

#include <csignal>
#include <string>
#include <vector>

#include "client/python/binding/binding.h"
#include "common/base/fail.h"

namespace seedfeed {
namespace {

// GNU OpenMP keeps a pool of threads, and in a forked child waits for ever for them. So each copy
// of the library, of which wheels bring several, is told to end its pool. It starts another on
// demand.
void PauseOpenMp() {
  std::vector<std::string> copies;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* found) {
        if (std::string path = library->dlpi_name; path.find("/libgomp") != std::string::npos) {
          static_cast<std::vector<std::string>*>(found)->push_back(std::move(path));
        }
        return 0;
      },
      &copies);
  for (const std::string& path : copies) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    constexpr int kSoftPause = 1;
    const auto pause = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_pause_resource_all"));
    if (pause != nullptr) pause(kSoftPause);
    dlclose(library);
  }
}

// This is os.fork, except that the child starts with every signal blocked. It also leaves out
// Python's warning about threads, since the loader detects the deadlock that it warns of.
pid_t Fork() {
  PauseOpenMp();
  PyOS_BeforeFork();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = fork();
  const int code = errno;
  if (pid == 0) {
    PyOS_AfterFork_Child();
    return 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  PyOS_AfterFork_Parent();
  errno = code;
  if (pid < 0) FailErrno("cannot fork the trainer");
  return pid;
}

}  // namespace

void BindFork(nanobind::module_& module) {
  module.def("fork", Fork);
  module.attr("FUTEX_SYSCALL") = SYS_futex;
}

}  // namespace seedfeed
