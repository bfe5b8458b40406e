"""Runs encoders in processes of their own.

They are fresh interpreters. A fork could deadlock in a trainer that has threads, and
multiprocessing's spawn would run the user's script again.
"""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from seedfeed import _core
from seedfeed._prepare import encoder
from seedfeed._prepare.recipe import Recipe

_MOST_DEATHS = 3
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_path(sys.argv[1], None, '__main__')"
)
_ONE_THREAD = {
    "TOKENIZERS_PARALLELISM": "false",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class EncoderPool:
    """Each thread has one process, which starts when it is first needed and again if it dies."""

    def __init__(self, recipe: Recipe, workers: int) -> None:
        self._recipe = recipe
        self._threads = ThreadPoolExecutor(workers, "seedfeed-prepare")
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, data: list[bytes] | bytes) -> "Future[tuple[Any, ...]]":
        """The result is an encoder's answer."""
        return self._threads.submit(self._encode, data)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._processes.values():
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            _reap(process)

    def _encode(self, data: list[bytes] | bytes) -> tuple[Any, ...]:
        thread = threading.get_ident()
        for _ in range(_MOST_DEATHS):
            messages: list[Any] = [data]
            with self._lock:
                if self._closed:
                    raise _core.Error("preparing has ended")
                if thread not in self._processes:
                    self._processes[thread] = _start()
                    messages.insert(0, self._recipe._asdict())
                process = self._processes[thread]
            assert process.stdin and process.stdout
            with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
                for message in messages:
                    pickle.dump(message, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                return pickle.load(process.stdout)  # type: ignore[no-any-return]
            with self._lock:
                del self._processes[thread]
            _reap(process)
        return (
            0,
            f"{_MOST_DEATHS} processes died at or after it, with status {process.returncode}",
        )


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", _START, encoder.__file__, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **_ONE_THREAD},
        start_new_session=True,  # Ctrl-C reaches only the trainer, which then closes the pool.
    )


def _reap(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        pass
