#include "server/coordinator/daemon.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "server/coordinator/listener.h"
#include "server/coordinator/session.h"

namespace seedfeed {
namespace {

void PrepareProcess(spdlog::level::level_enum level) {
  prctl(PR_SET_NAME, "seedfeed");
  spdlog::set_default_logger(spdlog::stderr_logger_st("seedfeed"));
  spdlog::set_pattern("%Y-%m-%d %T seedfeed[%P] %l: %v");
  spdlog::set_level(level);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) std::signal(signal, SIG_IGN);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// What every daemon has, in the order in which it must be built.
struct Core {
  explicit Core(uint32_t workers)
      : pool(loop, children, launcher, workers, Scheduler::kMaxTaskRows) {}

  EventLoop loop;
  Children children{loop};
  NativeLauncher launcher;
  WorkerPool pool;
  Session::Daemon daemon{loop, children, pool};
};

void Refuse(Fd client, const std::string& why) {
  spdlog::warn("refusing a client: {}", why);
  proto::ToClient last_word;
  last_word.set_failure(why);
  Wire(std::move(client)).Send(last_word);
}

}  // namespace

void ServeShared(const std::filesystem::path& socket, uint32_t workers) {
  PrepareProcess(spdlog::level::info);
  Core core(workers);
  const auto stopping = core.loop.OnSignal({SIGTERM, SIGINT}, [&] { core.loop.Stop(); });
  Listener listener(socket);
  std::map<uint64_t, Session> sessions;
  uint64_t next_id = 0;
  const auto accepting = core.loop.OnReadable(listener.fd(), [&] {
    bool starved = false;
    Fd client = listener.Accept(starved);
    if (!client) return;
    try {
      if (starved) Fail("the daemon is out of descriptors; raise its limit with `ulimit -n`");
      CheckPeerUser(client);
      Limits::Get().connections.Check("the number of connections", sessions.size() + 1);
    } catch (const Error& error) {
      return Refuse(std::move(client), error.what());
    }
    const uint64_t id = next_id++;
    sessions.try_emplace(id, core.daemon, std::move(client), [&, id] {
      sessions.erase(id);
      core.pool.Dispatch();  // The job may have been holding its turn.
    });
  });
  spdlog::info("serving {} with {} workers", socket.native(), workers);
  core.loop.Run();
}

void ServePrivate(uint32_t workers) {
  PrepareProcess(spdlog::level::warn);
  // A job scheduler signals every process of a job, and the trainer may want to finish its step.
  for (const int signal : {SIGINT, SIGHUP, SIGUSR1, SIGUSR2}) std::signal(signal, SIG_IGN);
  Fd socket = PassedFd(0);
  Core core(workers);
  const auto stopping = core.loop.OnSignal({SIGTERM}, [&] { core.loop.Stop(); });
  const Session session(core.daemon, std::move(socket), [&] { core.loop.Stop(); });
  core.loop.Run();
}

}  // namespace seedfeed
