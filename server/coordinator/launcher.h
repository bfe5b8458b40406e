#pragma once

#include <optional>
#include <string>

#include "proto/control.pb.h"
#include "server/coordinator/children.h"
#include "server/coordinator/peer.h"
#include "server/coordinator/worker_process.h"

namespace seedfeed {

// Starts the worker processes of a pool.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // Starts a worker with these descriptors. Returns its pid, or nothing if the worker will report
  // the pid itself in a WorkerHello.
  virtual std::optional<pid_t> Launch(uint32_t number, Fds fds) = 0;

  // Called on each tick while a launch has gone unanswered for longer than the job's timeout.
  // Returns true if the pool should give that launch up and make another.
  virtual bool Overdue(std::chrono::nanoseconds /*waited*/) { return false; }
  // Called when a worker's WorkerHello arrives.
  virtual void Answered() {}
  // The pool's jobs fail if one worker fails to launch this many times in a row while no other
  // worker is running.
  virtual int tries() const { return 3; }
  // Says why the last launch failed.
  virtual std::string fault() const { return "it ended at once"; }

 protected:
  // A fork that takes longer than this is overdue.
  static constexpr std::chrono::seconds kForkTime{2};
};

// Starts each worker as a new copy of the daemon's executable.
class NativeLauncher : public Launcher {
 public:
  // `cache` may be null.
  explicit NativeLauncher(SharedFd cache) : cache_(std::move(cache)) {}

  std::optional<pid_t> Launch(uint32_t /*number*/, Fds fds) override {
    if (cache_) fds.push_back(cache_);
    return SpawnSelf(cache_ ? "caching-worker" : "worker", std::move(fds));
  }

 private:
  SharedFd cache_;
};

// Asks the trainer's snapshots to fork each worker. They all read one socket, so a request is
// served as long as any of them lives.
class SnapshotLauncher : public Launcher {
 public:
  SnapshotLauncher(EventLoop& loop, const Fd& requests);

  std::optional<pid_t> Launch(uint32_t number, Fds fds) override;
  bool Overdue(std::chrono::nanoseconds waited) override { return waited > kForkTime; }
  int tries() const override { return peer_ ? kTriesAmidKills : 1; }

 private:
  std::optional<Peer> peer_;  // Unset once every snapshot has ended.
};

// Asks the template to fork each worker. The template is a Python process that has imported the
// dataset's modules, and is restarted if it dies.
class TemplateLauncher : public Launcher {
 public:
  TemplateLauncher(EventLoop& loop, Children& children, const proto::PythonCommand& command,
                   SharedFd out, SharedFd err);

  // Returns whether the template was started with this command, and so can be reused.
  bool Runs(const proto::PythonCommand& command) const;

  std::optional<pid_t> Launch(uint32_t number, Fds fds) override;
  bool Overdue(std::chrono::nanoseconds waited) override;
  void Answered() override { imported_ = true; }
  int tries() const override { return killed_from_outside_ ? kTriesAmidKills : Launcher::tries(); }
  std::string fault() const override { return fault_.empty() ? Launcher::fault() : fault_; }

 private:
  void Start();

  EventLoop& loop_;
  Children& children_;
  proto::PythonCommand spec_;
  Command command_;
  std::unique_ptr<Children::Child> process_;
  std::optional<Peer> peer_;
  bool imported_ = false;
  bool overdue_ = false;
  bool killed_from_outside_ = false;
  std::string fault_;
};

}  // namespace seedfeed
