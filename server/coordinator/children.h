#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>

#include "common/ipc/process.h"
#include "server/coordinator/event_loop.h"

namespace seedfeed {

// A process that the coordinator can signal, and whose end it hears of.
class Supervised {
 public:
  using OnExit = std::function<void(int wait_status)>;

  virtual ~Supervised() = default;
  virtual pid_t pid() const = 0;
  virtual void Signal(int signal) const = 0;
};

// Reaps the coordinator's children. It makes the process a subreaper, so orphaned descendants
// become its children too. Nothing else calls wait, so a pid that has not been reaped here cannot
// have been reused, and is safe to signal.
class Children {
 public:
  using OnExit = Supervised::OnExit;

  // One child. Destroying it kills the child's process group and cancels its OnExit.
  class Child : public Supervised {
   public:
    Child(Children& children, pid_t pid, OnExit on_exit);
    Child(const Child&) = delete;
    ~Child() override;

    pid_t pid() const override { return pid_; }
    void Signal(int signal) const override;
    // Returns whether a signal has stopped the child.
    bool stopped() const;

   private:
    friend class Children;
    Children& children_;
    pid_t pid_;
    OnExit on_exit_;
    bool reaped_ = false;
  };

  explicit Children(EventLoop& loop);
  // Waits briefly to reap the children that have been killed, since a container's init may never do
  // it.
  ~Children();

  // Starts watching a child. Returns null if `pid` is not a child of this process. `on_exit` may
  // destroy the Child.
  std::unique_ptr<Child> Adopt(pid_t pid, OnExit on_exit);

 private:
  // Returns whether any child is left.
  bool Reap();

  std::map<pid_t, Child*> watched_;
  EventLoop::Subscription on_signal_;
};

// Tells a process that computes from one that is blocked, without touching any file system.
class CpuWatch {
 public:
  // Returns the share of a core that the process has used in the time `elapsed` since the last
  // call.
  double Share(pid_t pid, std::chrono::nanoseconds elapsed);
  // Returns whether it has done more in that time than wake to see if it can go on.
  bool Computed(pid_t pid, std::chrono::nanoseconds elapsed) { return Share(pid, elapsed) > 0.01; }

 private:
  std::chrono::nanoseconds used_{};
};

// Starts another copy of the running executable, even if its file has since been replaced. The copy
// dies with this process.
pid_t SpawnSelf(const std::string& role, Fds fds);

}  // namespace seedfeed
