"""The batch sampler Buckets. common/stream/buckets.h computes its order."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._errors import ArgumentError, real_number, whole_number


class Buckets:
    """A batch sampler whose batches hold samples of similar length.

    A batch's number of samples times its longest length is at most `max_total`. `lengths` has each
    sample's, in tokens, frames, seconds or any other unit. Each epoch has other batches, but always
    as many. Seedfeed's loader deals them to the ranks whole, and resumes at any world size.

    Iterated by anything else, it gives the batches of the seed 0, epoch after epoch.
    """

    def __init__(self, lengths: Any, max_total: float) -> None:
        try:
            self._lengths = np.array(np.asarray(lengths), np.float64)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"lengths must be numbers: {error}") from None
        if self._lengths.ndim != 1:
            raise ArgumentError(f"lengths must be a list of numbers, not {lengths!r:.80}")
        self._lengths.flags.writeable = False
        self._max_total = real_number("max_total", max_total)
        job = _core.Job(json.dumps({"sampler": self._spec()}), None, self._lengths)
        self._plan = _core.Plan(job, len(self._lengths))
        self._next_epoch = 0

    @property
    def lengths(self) -> NDArray[np.float64]:
        return self._lengths

    @property
    def max_total(self) -> float:
        return self._max_total

    def _spec(self) -> dict[str, Any]:
        return {"buckets": {"max_total": self._max_total}}

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = whole_number("epoch", epoch)

    def __len__(self) -> int:
        return self._plan.length

    def __iter__(self) -> Iterator[list[int]]:
        epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        for position in range(len(self)):
            yield [index for index, _ in self._plan.step_at((0, epoch, position), True).samples]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._lengths, self._max_total), _own_attributes(self)


def _own_attributes(buckets: Buckets) -> dict[str, Any]:
    rebuilt = ("_lengths", "_plan", "set_epoch")
    return {name: it for name, it in vars(buckets).items() if name not in rebuilt}


def _rebuild(kind: type[Buckets], lengths: Any, max_total: float) -> Buckets:
    buckets = kind.__new__(kind)
    Buckets.__init__(buckets, lengths, max_total)
    return buckets
