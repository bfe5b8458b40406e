#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "server/coordinator/job.h"

namespace seedfeed {

// One client's connection, and all that ends with it.
class Session {
 public:
  struct Daemon {
    EventLoop& loop;
    Children& children;
    WorkerPool& native_pool;
    uint64_t memory_in_use = 0;
  };

  // `on_end` runs from the loop, and should destroy the session.
  Session(Daemon& daemon, Fd socket, EventLoop::Callback on_end);
  Session(const Session&) = delete;
  ~Session();

 private:
  void Read(Wire& wire);
  void Greet(const proto::Hello& hello, const Fds& fds);
  void StartScan(const proto::Source& source, int tries);
  void Open(const proto::Open& open, Fds fds);
  void CloseJob();
  void SendStats();
  // Tells the client the fault, if there is one.
  void End(const std::string& fault);

  Daemon& daemon_;
  EventLoop::Callback on_end_;
  Peer client_;
  bool greeted_ = false;
  SharedFd trainer_;
  EventLoop::Subscription trainer_exit_;

  std::unique_ptr<Children::Child> scanner_;
  std::optional<Peer> scanner_peer_;

  std::optional<TemplateLauncher> template_;
  std::optional<WorkerPool> python_pool_;
  std::optional<Job> job_;
  uint32_t earlier_restarts_ = 0;
  Duration earlier_busy_{};

  EventLoop::Subscription ending_;
};

}  // namespace seedfeed
