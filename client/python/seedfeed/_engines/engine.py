"""The protocol between the prefetcher and whatever makes batches: submit, take and drop.

client/cpp/engine.h is the same protocol in C++.
"""

from typing import Any, Protocol

from seedfeed import _core


class Engine(Protocol):
    # Whether the engine serves later epochs too, so that requests may run past an epoch's end.
    across_epochs: bool
    # Whether each request must list its samples. An engine that has the job's plan needs only the
    # position, unless the order is drawn in the trainer.
    needs_samples: bool

    def depth(self) -> int:
        """Returns how many requests are worth submitting ahead of the trainer."""

    def submit(self, requests: list[_core.Request], /) -> None:
        """Starts making the batches, without waiting for them."""

    def take(self, request: _core.Request, /) -> tuple[Any, _core.Rows]:
        """Waits for a batch, and returns it with the record of which sample is in each row.

        The request stops being pending when this returns its batch or raises its error, and taking
        it again raises _core.NotPending. If this is only interrupted, the request stays pending.
        An engine of depth 0 keeps no requests, and simply makes the batch again.
        """

    def drop(self, request: _core.Request, /) -> None:
        """Abandons a request. Does nothing if it is not pending."""

    def stats(self) -> dict[str, Any]:
        """Returns the engine's fields of DataLoader.stats()."""

    def close(self) -> None:
        """Ends the engine's processes."""
