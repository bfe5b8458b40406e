#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "server/coordinator/open_job.h"

namespace seedfeed {

// One client's connection, and all that ends with it.
class Session {
 public:
  struct Daemon {
    DaemonResources& resources;
    Children& children;
    WorkerPool& native_pool;
    uint32_t cores;
    // The status of the daemon, with the jobs of all its sessions if asked.
    std::function<proto::Status(bool all_jobs)> status;
  };

  // An status_only may only ask for the status. `on_end` runs from the loop, and should destroy the
  // session.
  Session(Daemon& daemon, Fd socket, bool status_only, EventLoop::Callback on_end);
  Session(const Session&) = delete;

  // Adds this session's job, if it has one.
  void Report(proto::Status& status) const;

 private:
  void Read(Wire& wire);
  void Greet(const proto::Hello& hello, const Fds& fds);
  void StartScan(const proto::Source& source, int tries);
  void Open(const proto::Open& open, Fds fds);
  void SendStatus(bool all_jobs);
  // Tells the client the fault, if there is one.
  void End(const std::string& fault);

  Daemon& daemon_;
  EventLoop& loop_;
  EventLoop::Callback on_end_;
  bool status_only_;
  pid_t trainer_pid_;
  Peer client_;
  bool greeted_ = false;
  SharedFd trainer_;
  EventLoop::Subscription trainer_exit_;

  std::unique_ptr<Children::Child> scanner_;
  std::optional<Peer> scanner_peer_;

  JobStats job_stats_;
  std::optional<TemplateLauncher> template_;
  std::optional<WorkerPool> python_pool_;
  std::optional<OpenJob> job_;
  uint32_t earlier_restarts_ = 0;

  EventLoop::Subscription ending_;
};

}  // namespace seedfeed
