"""The trainer's end of its snapshots (seedfeed._worker.snapshot)."""

import os
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from seedfeed import _core
from seedfeed._worker import snapshot
from seedfeed._worker.inherited import Inheritance
from seedfeed._worker.serve import Work, flush_output

# The trainer's ends of every snapshot's sockets. A forked child closes its copies, so that the
# snapshots die with the trainer even if that child lives on.
_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()
# If two threads forked at once, one's snapshots would hide the death of the other's.
_forking = [threading.RLock()]


def _close_inherited() -> None:
    _forking[0] = threading.RLock()
    for end in list(_ends):
        end.close()


os.register_at_fork(after_in_child=_close_inherited)


class Snapshots:
    """Forks the trainer as it is now. The forks end with this object at the latest."""

    _reaper: threading.Thread | None = None

    def __init__(self, work: Work) -> None:
        flush_output()  # Each worker would otherwise print what is in the buffers again.
        with _forking[0]:
            self._requests, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._lifeline, lifeline = socket.socketpair()
            _ends.update((self._requests, self._lifeline))
            with requests, lifeline:
                inheritance = Inheritance()
                self.pid = _core.fork()
                if self.pid == 0:
                    snapshot.main(requests.detach(), lifeline.detach(), work, inheritance)
        self._end = weakref.finalize(self, _end, self.pid, self._requests, self._lifeline)

    @property
    def requests_fd(self) -> int:
        """The socket to which the coordinator writes its requests for workers."""
        return self._requests.fileno()

    def lost(self, seconds: float = 0) -> bool:
        """Returns whether both snapshots have died, or do so within `seconds`."""
        return self._end.alive and bool(snapshot.readable([self._lifeline.fileno()], seconds))

    def wake(self) -> None:
        """Continues snapshots that have been stopped, since nothing else can fork a worker."""
        # The group's id cannot have been reused while a snapshot holds the lifeline.
        if self._end.alive and self._lifeline.fileno() >= 0 and not self.lost():
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGCONT)

    def end(self, dismiss_workers: Callable[[], None] | None = None) -> None:
        """Ends the snapshots. Given a way to dismiss their workers, it first waits for those."""
        try:
            waits = dismiss_workers and self._end.alive and self._lifeline.fileno() >= 0
            if waits:
                self.wake()
                self._requests.shutdown(socket.SHUT_WR)
            if dismiss_workers:
                dismiss_workers()
            if waits and snapshot.readable([self._lifeline.fileno()], snapshot.GRACE + 0.5):
                self._reap_later()
        finally:
            self._end()

    def wait(self) -> None:
        """Waits until snapshots that have been ended, and their workers, are wholly gone."""
        if self._reaper is not None:
            self._reaper.join(snapshot.GRACE)

    def _reap_later(self) -> None:
        """The snapshots have closed their files, and the trainer need not wait for their memory."""
        with suppress(RuntimeError):  # No thread can start while the interpreter exits.
            reaper = threading.Thread(None, _reap, "seedfeed-reaper", [self.pid], daemon=True)
            reaper.start()
            self._reaper = reaper
            self._end.detach()
            self._requests.close()
            self._lifeline.close()


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _end(pid: int, requests: socket.socket, lifeline: socket.socket) -> None:
    if lifeline.fileno() < 0:  # This is a forked child, and the snapshots are its parent's.
        return
    # The trainer may reap its children by itself, and after that the pid is not safe to signal.
    with requests, lifeline, suppress(ChildProcessError):
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.kill(pid, signal.SIGKILL)
            # A snapshot that has files on a hung mount may not end even now.
            deadline = time.monotonic() + snapshot.GRACE
            while os.waitpid(pid, os.WNOHANG)[0] == 0 and time.monotonic() < deadline:
                time.sleep(0.001)
