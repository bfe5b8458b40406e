"""Takes a pass's batches one step early, so that a thread can pin and copy them meanwhile."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeAlias

from seedfeed import _core
from seedfeed._loader.transfer import Transfer
from seedfeed._worker.faults import from_signal_handler

# This is a batch with its rows, and its step's cursor, number and position after it.
Taken: TypeAlias = tuple[tuple[Any, _core.Rows], tuple[int, int, int], int, int]


class ReadAhead:
    """Only the transfer runs in the thread.

    A sampler borrows the global generators and a recovery forks, so both stay in the trainer's.
    """

    def __init__(self, transfer: Transfer, progress: _core.Progress, pass_id: int) -> None:
        self._transfer = transfer
        self._progress = progress
        self._id = pass_id
        self._thread = transfer.new_thread()
        self._queue: deque[Taken] = deque()  # Each has a Future in place of its batch.
        self._error: Exception | None = None  # It belongs to the step after those in the queue.

    def next(self, take: Callable[[_core.Progress], Taken | None]) -> Taken | None:
        """`take` returns the batch at which this pass stands in a Progress."""
        queue, cursor = self._queue, self._progress.cursor_of(self._id)
        while queue and queue[0][1] != cursor:  # A batch stays here until it has been handed over.
            queue.popleft()
        if not queue:
            error, self._error = self._error, None
            if error is not None:
                raise error
            if not self._send(take(self._progress)):
                return None
        if len(queue) == 1 and self._error is None:
            ahead = self._progress.copy()
            ahead.advance(self._id, queue[0][3])
            try:
                self._send(take(ahead))
            except Exception as error:
                if from_signal_handler(error):
                    raise
                self._error = error
        (future, rows), *step = queue[0]
        if future.exception() is not None:
            queue.clear()  # The next call tries this step again.
            self._error = None
        return (self._transfer.receive(future.result()), rows), *step  # type: ignore[return-value]

    def _send(self, taken: Taken | None) -> bool:
        if taken is not None:
            (batch, rows), cursor, step, after = taken
            future: Future[Any] = self._thread.submit(self._transfer.send, batch)
            self._queue.append(((future, rows), cursor, step, after))
        return taken is not None

    def close(self) -> None:
        self._queue.clear()
        self._thread.shutdown(wait=False, cancel_futures=True)
