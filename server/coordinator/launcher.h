#pragma once

#include <optional>
#include <string>

#include "proto/control.pb.h"
#include "server/coordinator/children.h"
#include "server/coordinator/peer.h"

namespace seedfeed {

// How a pool's workers come to be.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // Returns the worker's pid, or nothing if the worker will say it on its socket.
  virtual std::optional<pid_t> Launch(uint32_t number, Fds fds) = 0;

  // Launches have gone unanswered for `waited`, in a job whose timeout has passed.
  virtual void Overdue(std::chrono::nanoseconds /*waited*/) {}
  virtual void Answered() {}
  // So many launches in a row may come to nothing before a job is told.
  virtual int tries() const { return 3; }
  // Why the last launch came to nothing, if it is known.
  virtual std::string fault() const { return "it ended at once"; }
};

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

// Has workers forked by a Python process that did the imports once. It restarts that at need.
class TemplateLauncher : public Launcher {
 public:
  TemplateLauncher(EventLoop& loop, Children& children, const proto::PythonCommand& command,
                   SharedFd out, SharedFd err);

  bool Runs(const proto::PythonCommand& command) const;

  std::optional<pid_t> Launch(uint32_t number, Fds fds) override;
  void Overdue(std::chrono::nanoseconds waited) override;
  void Answered() override { imported_ = true; }
  // Imports take seconds, so kills from outside often fall within them and say nothing of the job.
  int tries() const override { return killed_from_outside_ ? 20 : Launcher::tries(); }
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
