"""Hands a loader's batches to the trainer, and moves its position as it does."""

import time
from typing import TYPE_CHECKING, Any

from seedfeed import _core
from seedfeed._info import BatchInfo
from seedfeed._passes import DrawnPass, PlannedPass

if TYPE_CHECKING:
    from seedfeed._loader import DataLoader


class LoaderIterator:
    """After an error or an interrupt the position is unchanged, and next() tries again."""

    def __init__(self, loader: "DataLoader[Any]") -> None:
        self._loader = loader
        self._pass: PlannedPass | DrawnPass | None = None

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        loader = self._loader
        started = time.perf_counter()
        if self._pass is None:
            self._pass = loader._begin()
        if loader._pass is not self._pass:
            raise StopIteration
        if loader._closed:
            raise _core.Error("the loader is closed")
        progress = loader._order.progress
        at = progress.cursor
        stepped = self._pass.step(at)
        if stepped is None:
            progress.finish()
            loader._end_pass()
            if loader._seed_check:
                loader._seed_check.look(at[0])
            raise StopIteration
        (batch, labels), step, after = stepped
        batch = loader._pinned(batch)
        rows = len(labels) // 9
        counts = vars(loader)
        counts["_batches"] += 1
        counts["_samples"] += rows
        if invalid := labels.count(0, 8 * rows):
            counts["_replaced"] += invalid - self._pass.padding(at, rows)
        counts["_waited"] += time.perf_counter() - started
        info = BatchInfo(progress, at, after, step, labels)
        # Python raises KeyboardInterrupt as a call returns, and no call comes after this one.
        try:
            progress.advance(after)
        except BaseException:
            progress.advance(at[2])
            raise
        counts["_info"] = info
        return batch
