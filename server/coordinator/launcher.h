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
  // A fork that takes longer than this is overdue.
  static constexpr std::chrono::seconds kForkTime{2};

  virtual ~Launcher() = default;

  // Starts a worker with these descriptors. Returns its pid, or nothing if the worker will report
  // the pid itself in a WorkerHello.
  virtual std::optional<pid_t> Launch(uint32_t number, Fds fds) = 0;

  // Returns whether a pool may have more workers than its size. Python workers know their number.
  virtual bool can_add_workers() const { return false; }
  // Names the process that starts the workers, for messages.
  virtual std::string name() const { return "the daemon"; }

  // Called on each tick while a launch is unanswered. Returns whether it is being worked on.
  virtual bool Busy(Duration /*elapsed*/) { return false; }
  // Called on each tick once launches have gone unanswered for longer than the job's timeout and
  // kForkTime. Returns true if the pool should give them up and make others.
  virtual bool GiveUp(Duration /*waited*/) { return false; }
  // Called when a worker's WorkerHello arrives.
  virtual void Answered() {}
  // The pool's jobs fail if one worker fails to launch this many times in a row while no other
  // worker is running.
  virtual int tries() const { return 3; }
  // Says why the last launch failed.
  virtual std::string fault() const { return "it ended at once"; }
};

// Starts each worker as a new copy of the daemon's executable.
class NativeLauncher : public Launcher {
 public:
  // `cache` may be null.
  NativeLauncher(SharedFd seek_cache, SharedFd cache)
      : seek_cache_(std::move(seek_cache)), cache_(std::move(cache)) {}

  std::optional<pid_t> Launch(uint32_t /*number*/, Fds fds) override {
    fds.push_back(seek_cache_);
    if (cache_) fds.push_back(cache_);
    return SpawnSelf(cache_ ? "caching-worker" : "worker", std::move(fds));
  }
  bool can_add_workers() const override { return true; }

 private:
  SharedFd seek_cache_;
  SharedFd cache_;
};

// Asks the trainer's snapshots to fork each worker. They all read one socket, so a request is
// served as long as any of them lives.
class SnapshotLauncher : public Launcher {
 public:
  SnapshotLauncher(EventLoop& loop, const Fd& requests);

  std::optional<pid_t> Launch(uint32_t number, Fds fds) override;
  std::string name() const override { return "the snapshot of the trainer"; }
  bool GiveUp(Duration /*waited*/) override { return true; }
  std::string fault() const override { return name() + " did not fork it"; }
  int tries() const override { return peer_ ? kTriesAmidKills : 1; }

 private:
  std::optional<Peer> peer_;  // Unset once every snapshot has ended.
};

// Asks the template to fork each worker. The template is a Python process that has imported the
// dataset's modules, and is restarted if it dies.
//
// The coordinator starts only a copy of its own executable, which then becomes the template
// (server/worker/template_starter.h). The interpreter and its directory may be on a hung mount.
class TemplateLauncher : public Launcher {
 public:
  TemplateLauncher(EventLoop& loop, Children& children, const proto::PythonCommand& command,
                   SharedFd out, SharedFd err);

  // Returns whether the template was started with this command, and so can be reused.
  bool Runs(const proto::PythonCommand& command) const;

  std::optional<pid_t> Launch(uint32_t number, Fds fds) override;
  std::string name() const override { return "the process that imports the dataset's modules"; }
  bool Busy(Duration elapsed) override;
  bool GiveUp(Duration waited) override;
  void Answered() override { imported_ = true; }
  int tries() const override { return killed_from_outside_ ? kTriesAmidKills : Launcher::tries(); }
  std::string fault() const override { return fault_.empty() ? Launcher::fault() : fault_; }

 private:
  void Start();

  EventLoop& loop_;
  Children& children_;
  proto::PythonCommand spec_;
  Fds starter_fds_;
  CpuWatch cpu_;
  std::unique_ptr<Children::Child> process_;
  std::optional<Peer> peer_;
  bool entered_ = false;  // The template is in the trainer's directory.
  bool imported_ = false;
  bool killed_from_outside_ = false;
  std::string fault_;
};

}  // namespace seedfeed
