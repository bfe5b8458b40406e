"""Recognises a forked worker that waits for a thread that did not survive the fork."""

import os
import time
from contextlib import suppress
from pathlib import Path

from seedfeed import _core

_FUTEX_WAITS = (0, 9)  # These are FUTEX_WAIT and FUTEX_WAIT_BITSET.
_FUTEX_PRIVATE = 128


def _sleeps(pid: int) -> list[str] | None:
    """Returns each thread's count of sleeps, if only another of its threads can wake any of them.

    That holds for a thread that waits on a private futex with no timeout.
    """
    counts = []
    try:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            call, *arguments = (thread / "syscall").read_text().split()
            if call != str(_core.FUTEX_SYSCALL):
                return None
            operation, timeout = int(arguments[1], 16), int(arguments[3], 16)
            if timeout or not operation & _FUTEX_PRIVATE or operation & 127 not in _FUTEX_WAITS:
                return None
            counts.append((thread / "status").read_text().split("\nvoluntary")[1])
    except OSError:  # The process has ended, or this system does not let it be inspected.
        return None
    return counts


def is_deadlocked(pid: int) -> bool:
    # The threads are read one after another, so a second look makes sure that none ran meanwhile.
    before = _sleeps(pid)
    if before:
        time.sleep(0.05)
    return bool(before) and _sleeps(pid) == before


def stack_of(pid: int) -> str:
    """Asks a worker for its Python stack, which it writes to a file that it shares."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if "seedfeed-stack" in os.readlink(link):
                os.truncate(link, 0)
                os.kill(pid, _core.STACK_SIGNAL)
                time.sleep(0.1)
                return link.read_text(errors="replace").rstrip()
    return ""
