"""The record that DataLoader.batch_info returns."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._worker.fetch import row_as_index


class BatchInfo:
    """An immutable record of one delivered batch. Keeping it does not keep the batch."""

    __slots__ = ("_at", "_lane", "_picks", "_rows", "_state", "_step")

    def __init__(
        self,
        at: tuple[int, int, int],
        step: int,
        rows: _core.Rows,
        state: Callable[[], dict[str, Any]],
        picks: tuple[Any, ...] = (),
        lane: int | None = None,
    ) -> None:
        self._lane = lane
        self._picks = picks
        self._at = at
        self._step = step
        self._rows = rows
        self._state = state

    @property
    def epoch(self) -> int:
        """The number that get_batch takes. It is huge for a side epoch (docs/stream.md)."""
        return self._at[1]

    @property
    def step(self) -> int:
        return self._step

    @property
    def position(self) -> int:
        """The position in the epoch at which the step starts."""
        return self._at[2]

    @property
    def lane(self) -> int | None:
        """The lane of an iterable dataset that made the batch. `indices` count its items."""
        return self._lane

    @property
    def indices(self) -> NDArray[Any]:
        """The dataset index of the sample in each row: int64, unless some are not numbers."""
        numbers = np.frombuffer(self._rows.indices, np.int64)
        if not self._rows.objects or numbers.min() >= 0:
            return numbers.copy()
        keys = pickle.loads(self._rows.objects)
        stand_ins = {row_as_index(row): key for row, key in enumerate(keys)}
        loaded = np.frombuffer(self._rows.indices, np.uint64).tolist()
        return np.fromiter(map(stand_ins.get, loaded, keys), object)

    @property
    def source_indices(self) -> NDArray[Any]:
        """Each row's index in the dataset that lies beneath the loader's Subsets, if it has any."""
        indices = self.indices
        for picked, size in self._picks:
            indices = np.array([picked[index] for index in indices.tolist()])
            if size and indices.dtype.kind in "iu":
                indices = indices.astype(np.int64) % size  # A Subset may count from the end.
        return indices

    @property
    def valid(self) -> NDArray[np.bool_]:
        """False for a row that pads the epoch's tail or stands in for a bad sample."""
        return np.frombuffer(self._rows.valid, np.bool_).copy()

    @property
    def state(self) -> dict[str, Any]:
        """The state that resumes after this batch. A trainer that reads ahead should save this."""
        return self._state()

    def __repr__(self) -> str:
        return (
            f"BatchInfo(epoch={self.epoch}, step={self.step}, position={self.position}, "
            f"indices={self.indices!r}, valid={self.valid!r})"
        )
