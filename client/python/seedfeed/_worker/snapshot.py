"""A snapshot: a fork of the trainer that forks a Python job's workers and their replacements.

A snapshot never runs the dataset and keeps every signal blocked, so it stays as the trainer was.
There are always two. Both read the coordinator's requests, and if one dies the other forks a new
twin. seedfeed._engines.snapshots is the trainer's end.
"""

import fcntl
import gc
import multiprocessing
import multiprocessing.popen_fork  # Each snapshot would otherwise import this for itself.
import os
import select
import signal
import socket
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import NamedTuple, NoReturn

from seedfeed import _core, _daemon
from seedfeed._worker.inherited import Inheritance, release_files
from seedfeed._worker.serve import Work, flush_output, serve

# A dismissed worker has this many seconds to finish its sample and release the trainer's locks.
GRACE = 2.0


def _arm(fd: int, number: int, owner: int) -> None:
    """Has the kernel send a signal when a socket's other end is written to or closed.

    `owner` is a pid, or minus the id of a process group.
    """
    fcntl.fcntl(fd, fcntl.F_SETOWN, owner)
    fcntl.fcntl(fd, fcntl.F_SETSIG, number)
    fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) | os.O_ASYNC)
    if readable([fd], 0):  # The other end was closed before now.
        os.kill(owner, number)


def readable(fds: list[int], seconds: float | None) -> list[int]:
    """Waits until any of the descriptors is readable or closed, and returns those that are."""
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return [fd for fd, _ in poll.poll(None if seconds is None else max(1000 * seconds, 0))]


class _Child(NamedTuple):
    process: BaseProcess
    request: _core.ForkRequest
    tripwire: socket.socket  # It becomes readable when the worker dies.


class _Snapshot:
    def __init__(self, requests: int, lifeline: int, work: Work, inheritance: Inheritance) -> None:
        self._requests = _core.ForkRequests(requests)
        self._lifeline = lifeline
        self._work = work
        self._inheritance = inheritance
        self._children: dict[int, _Child] = {}  # The key is the descriptor of the tripwire.
        self._fork_twin()

    def serve(self) -> NoReturn:
        with suppress(_core.Dismissed):
            while True:
                watched = [self._requests.fileno(), self._twin.fileno(), *self._children]
                ready = readable(watched, None)
                request = self._requests.receive()
                self._reap(ready)
                if request is not None:
                    self._fork_worker(request)
                    del request
                elif self._twin.fileno() in ready:
                    self._twin.close()
                    self._reap_twin()
                    self._fork_twin()
        self._leave()

    def _leave(self) -> NoReturn:
        """Waits for the dismissed workers. The trainer goes on when the lifeline is closed."""
        deadline, working = time.monotonic() + GRACE, {*self._children}
        while working and (done := readable([*working], deadline - time.monotonic())):
            working -= {*done}
        self._reap([*working])
        pids = [process.pid for process, _, _ in self._children.values() if process.pid]
        release_files(last=self._lifeline)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        self._reap_twin()
        os._exit(0)

    def _fork_twin(self) -> None:
        ours, theirs = socket.socketpair()
        self._twin_pid = _core.fork()  # It is 0 in the twin, which has no snapshot to reap.
        if self._twin_pid == 0:
            ours, theirs = theirs, ours
            self._forget_children()
        self._twin = ours
        theirs.close()

    def _reap_twin(self) -> None:
        if self._twin_pid:
            os.waitpid(self._twin_pid, 0)

    def _forget_children(self) -> None:
        """Closes a new process's copies of the other workers' descriptors."""
        while self._children:
            self._children.popitem()[1].tripwire.close()

    def _fork_worker(self, request: _core.ForkRequest) -> None:
        tripwire, armed = socket.socketpair()
        # multiprocessing forks the worker, so that its locks, queues and proxies work there.
        process = multiprocessing.get_context("fork").Process(
            target=self._become_worker, args=(request, tripwire, armed)
        )
        with armed:
            process.start()
        request.handed_over()
        self._children[tripwire.fileno()] = _Child(process, request, tripwire)

    def _reap(self, fds: list[int]) -> None:
        for process, request, tripwire in map(self._children.pop, self._children.keys() & fds):
            assert process.pid is not None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # This ends any process that it started.
            process.kill()
            process.join()
            assert process.exitcode is not None
            request.report_exit(
                -process.exitcode if process.exitcode < 0 else process.exitcode << 8
            )
            process.close()
            tripwire.close()

    def _become_worker(
        self, request: _core.ForkRequest, tripwire: socket.socket, armed: socket.socket
    ) -> None:
        os.setpgid(0, 0)
        self._forget_children()
        self._twin.close()
        os.close(self._lifeline)
        del self._requests
        stack_tripwire, stack_armed = socket.socketpair()
        _arm(armed.fileno(), signal.SIGKILL, -os.getpid())
        _arm(stack_armed.fileno(), _core.STACK_SIGNAL, os.getpid())
        # The armed ends must close when this process dies, and no sooner or later.
        self._armed = armed, stack_armed
        os.register_at_fork(after_in_child=armed.close)
        link = _core.WorkerLink(request, [tripwire.detach(), stack_tripwire.detach()])
        self._inheritance.receive_signals()
        serve(link, request.number, self._own_work)
        # This runs after multiprocessing's other finalizers, which flush the worker's queues.
        Finalize(None, _exit_worker, (armed.fileno(),), exitpriority=-1000)

    def _own_work(self) -> Work:
        self._inheritance.reopen_files(self._work.spec.dataset)
        return self._work


def _exit_worker(armed: int) -> None:
    """Tells the snapshot at once that this worker has finished, unless it has other threads."""
    if all(it.daemon or it is threading.current_thread() for it in threading.enumerate()):
        flush_output()
        release_files(last=armed)
        os._exit(0)


def main(requests: int, lifeline: int, work: Work, inheritance: Inheritance) -> NoReturn:
    """Runs in a new fork of the trainer. When the trainer closes `lifeline`, the snapshots die."""
    try:
        # The collector must not finalise the trainer's objects here, or copy their pages.
        gc.freeze()
        os.setpgid(0, 0)
        _arm(lifeline, signal.SIGKILL, -os.getpid())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        multiprocessing.current_process().daemon = False  # A daemon may not have children.
        _daemon.close_inherited()
        inheritance.drop_devices()
        _Snapshot(requests, lifeline, work, inheritance).serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
