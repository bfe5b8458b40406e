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
        self.wake = client.wake

    @abstractmethod
    def read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any:
        """Returns the batch in `slot`. Its arrays are views of the slot, unless `copy` is set."""

    def _waiting(self) -> None:  # noqa: B027
        """Called again and again while a batch is late."""

    def take(self, request: _core.Request) -> tuple[Any, _core.Rows]:
        # Each try waits only briefly, so that signal handlers can run in between.
        while (taken := self.take_or_wake(request)) is None:
            pass
        return taken

    def take_or_wake(self, request: _core.Request) -> tuple[Any, _core.Rows] | None:
        """Returns nothing if the batch has not come after a short wait, which `wake` ends."""
        try:
            return self._receive(request)
        except BaseException as error:
            # The traceback's frames refer to the slot. A trainer that kept its exceptions would
            # end up holding every slot, and then wait for ever.
            traceback.clear_frames(error.__traceback__)
            raise

    def _receive(self, request: _core.Request) -> tuple[Any, _core.Rows] | None:
        if (delivery := self._client.poll(request)) is None:
            self._waiting()
            return None
        rows, slot, offsets, copy = delivery
        return self.read(len(rows), slot, offsets, copy), rows

    def take_slot(self, request: _core.Request) -> tuple[NDArray[np.uint8], list[int]]:
        """Waits for a batch, and returns its slot and offsets for another process to read."""
        while (delivery := self._client.poll(request)) is None:
            pass
        return delivery[1:3]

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
