"""The base of the engines that have a daemon make their batches."""

import json
import traceback
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core


class DaemonEngine(ABC):
    """A subclass opens a job on the client, and says how to read a batch from its slot."""

    across_epochs: bool
    needs_samples = False

    def __init__(self, client: _core.DaemonClient) -> None:
        self._client = client
        # The prefetcher calls these three with no Python frame in between. So neither another
        # thread nor a KeyboardInterrupt can run halfway through its bookkeeping.
        self.depth = client.depth
        self.submit = client.submit
        self.drop = client.drop

    @abstractmethod
    def _read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any:
        """Returns the batch in `slot`. Its arrays are views of the slot, unless `copy` is set."""

    def _waiting(self) -> None:  # noqa: B027
        """Called again and again while a batch is late."""

    def take(self, request: _core.Request) -> tuple[Any, _core.Rows]:
        try:
            return self._receive(request)
        except BaseException as error:
            # The traceback's frames refer to the slot. A trainer that kept its exceptions would
            # end up holding every slot, and then wait for ever.
            traceback.clear_frames(error.__traceback__)
            raise

    def _receive(self, request: _core.Request) -> tuple[Any, _core.Rows]:
        # Each poll waits only briefly, so that signal handlers can run between polls.
        while (delivery := self._client.poll(request)) is None:
            self._waiting()
        rows, slot, offsets, copy = delivery
        return self._read(len(rows), slot, offsets, copy), rows

    def stats(self) -> dict[str, Any]:
        text, daemon_restarts = self._client.status()
        daemon = json.loads(text)
        (job,) = daemon["jobs"]
        caches = (
            "cache_bytes",
            "cache_used_bytes",
            "cached_images",
            "seek_bytes",
            "seek_used_bytes",
        )
        own = {name: value for name, value in job.items() if name not in ("id", "trainer_pid")}
        shared = {name: daemon[name] for name in ("daemon_pid", *caches) if name in daemon}
        return {"worker_pids": [], **own, **shared, "daemon_restarts": daemon_restarts}

    def close(self) -> None:
        self._client.close()
