"""The objects that a loader's `sampler` and `batch_sampler` attributes show.

Frameworks read those attributes, as they would on torch's loader, and some wrap or change them.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, Protocol

from seedfeed._errors import ArgumentError, length_of
from seedfeed._orders.sampling import Sampling
from seedfeed._torch import HAVE_TORCH, BatchSampler, RandomSampler, SequentialSampler

_running = threading.local()


@contextmanager
def within_sampler(epoch: int, turns: dict[int, int]) -> Iterator[None]:
    """Tells the views that a custom sampler is running. `turns` counts each view's iterations.

    A view then gives that epoch the first time, the next epoch the second time, and so on.
    """
    before = vars(_running).get("sampler")
    try:
        _running.sampler = epoch, turns
        yield
    finally:
        _running.sampler = before


class _Viewed(Protocol):
    def indices(self, epoch: int | None) -> Iterator[Any]: ...
    def count_indices(self) -> int: ...
    def hear_epoch(self, epoch: int, relay: bool) -> None: ...
    def seeded_sampling(self) -> Sampling | None: ...


class View:
    """Yields this rank's indices for the loader's epoch, in the order of their delivery.

    Other attributes are those of the sampler that the loader was `given`, if there is one.
    """

    _run: _Viewed
    _given: Any
    data_source: Any

    def __init__(self, run: _Viewed, dataset: Any, given: Any) -> None:
        vars(self).update(_run=run, data_source=dataset, _given=given)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._given is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._given, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._given is not None:
            setattr(self._given, name, value)
        elif name in ("replacement", "_num_samples", "num_samples", "generator", "data_source"):
            raise ArgumentError(
                f"{name} cannot be set here; pass a RandomSampler as sampler, or under Accelerate "
                "use seedfeed.integrations.accelerate.prepare"
            )
        else:
            vars(self)[name] = value

    def __deepcopy__(self, memo: Any) -> "View":
        return self

    def set_epoch(self, epoch: int) -> None:
        self._run.hear_epoch(epoch, relay=True)

    def __iter__(self) -> Iterator[Any]:
        if (running := vars(_running).get("sampler")) is None:
            return self._run.indices(None)
        epoch, turns = running
        turns[id(self)] = turns.get(id(self), 0) + 1
        return self._run.indices(epoch + turns[id(self)] - 1)

    def __len__(self) -> int:
        return self._run.count_indices()

    def _seedfeed_sampling(self, samples: int | None) -> Sampling | None:
        """Gives the same built-in order to a new loader that has this view as its sampler."""
        return self._run.seeded_sampling() if samples == length_of(self.data_source) else None


# There are two classes because frameworks tell whether a loader shuffles from its sampler's class.
class SequentialView(View, SequentialSampler):
    pass


class ShuffledView(View, RandomSampler):
    replacement = False
    generator = None
    _num_samples = None


class _BatchSampler:
    """Takes the place of torch's BatchSampler where torch is not installed."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        spare = 0 if self.drop_last else self.batch_size - 1
        return (len(self.sampler) + spare) // self.batch_size


def batches_of(indices: Any, batch_size: int, drop_last: bool) -> Any:
    return (BatchSampler if HAVE_TORCH else _BatchSampler)(indices, int(batch_size), drop_last)
