"""The objects that a loader's `sampler` and `batch_sampler` attributes show.

Frameworks read those attributes, as they would on torch's loader. The loader does not use them to
make batches.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol

from seedfeed._errors import length_of
from seedfeed._orders.sampling import Sampling
from seedfeed._torch import HAVE_TORCH, RandomSampler, SequentialSampler, torch


class _Viewed(Protocol):
    def indices(self) -> Iterator[int]: ...
    def count_indices(self) -> int: ...
    def set_epoch(self, epoch: int) -> None: ...
    def seeded_sampling(self) -> Sampling: ...


class _View:
    """Yields this rank's indices for the loader's epoch, in the order of their delivery."""

    def __init__(self, order: _Viewed, dataset: Any) -> None:
        self._order = order
        self.data_source = dataset

    def set_epoch(self, epoch: int) -> None:
        self._order.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        return self._order.indices()

    def __len__(self) -> int:
        return self._order.count_indices()

    def _seedfeed_sampling(self, samples: int | None) -> Sampling | None:
        """Gives the same built-in order to a new loader that has this view as its sampler."""
        return self._order.seeded_sampling() if samples == length_of(self.data_source) else None


# There are two classes because frameworks tell whether a loader shuffles from its sampler's class.
class SequentialView(_View, SequentialSampler):
    pass


class ShuffledView(_View, RandomSampler):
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


def shown_samplers(
    indices: Any, sampler: Any, batch_sampler: Any, batch_size: int | None, drop_last: bool
) -> tuple[Any, Any]:
    """Returns a loader's `sampler` and `batch_sampler`, from its arguments of those names.

    `indices` is the loader's order as a sampler.
    """
    if batch_sampler is not None:
        return getattr(batch_sampler, "sampler", None), batch_sampler
    if batch_size is not None:
        kind = torch.utils.data.BatchSampler if HAVE_TORCH else _BatchSampler
        batch_sampler = kind(indices, int(batch_size), bool(drop_last))
    return indices if sampler is None else sampler, batch_sampler
