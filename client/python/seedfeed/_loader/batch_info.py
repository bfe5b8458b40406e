"""The record that DataLoader.batch_info returns."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core


class BatchInfo:
    """An immutable record of one delivered batch. Keeping it does not keep the batch."""

    __slots__ = ("_after", "_at", "_progress", "_rows", "_step")

    def __init__(
        self,
        progress: _core.Progress,
        at: tuple[int, int, int],
        after: int,
        step: int,
        rows: _core.Rows,
    ) -> None:
        self._progress = progress
        self._at = at
        self._after = after
        self._step = step
        self._rows = rows

    @property
    def epoch(self) -> int:
        return self._at[1]

    @property
    def step(self) -> int:
        return self._step

    @property
    def position(self) -> int:
        """The position in the epoch at which the step starts."""
        return self._at[2]

    @property
    def indices(self) -> NDArray[np.int64]:
        """The dataset index of the sample in each row."""
        return np.frombuffer(self._rows.indices, np.int64).copy()

    @property
    def valid(self) -> NDArray[np.bool_]:
        """False for a row that pads the epoch's tail or stands in for a bad sample."""
        return np.frombuffer(self._rows.valid, np.bool_).copy()

    @property
    def state(self) -> dict[str, Any]:
        """The state that resumes after this batch. A trainer that reads ahead should save this."""
        state: dict[str, Any] = json.loads(self._progress.state(*self._at[:2], self._after))
        return state

    def __repr__(self) -> str:
        return (
            f"BatchInfo(epoch={self.epoch}, step={self.step}, position={self.position}, "
            f"indices={self.indices!r}, valid={self.valid!r})"
        )
