// A descriptor by which a daemon can tell that a trainer has died. The socket does not show that,
// because a child that the trainer forked may keep it open.
//
// Where the kernel has pidfds, it is one. Elsewhere it is a file on which the trainer holds a POSIX
// lock: no child inherits such a lock, and it can be tested from another PID namespace.
#pragma once

#include "common/ipc/fd.h"

namespace seedfeed {

struct LifeSign {
  SharedFd fd;  // It is null if neither kind can be made.
  bool locked_file = false;
};

// The caller must keep the result, since closing a locked file releases the lock.
LifeSign OwnLifeSign();

// Returns whether the process that locked the file has ended.
bool LockIsGone(const Fd& file);

}  // namespace seedfeed
