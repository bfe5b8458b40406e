"""Reads a loader's `sampler` and `batch_sampler` attributes, which users may change or replace."""

import warnings
from dataclasses import replace
from typing import Any, Protocol

from seedfeed._errors import length_of, whole_number
from seedfeed._orders.order import Batching
from seedfeed._orders.sampling import SamplerArguments, Sampling, recognise
from seedfeed._orders.views import View, batches_of
from seedfeed._worker.search import find


def holds_view(sampler: Any) -> bool:
    return bool(find(sampler, (View,)))


class Shown(Protocol):
    """What a driver needs of a loader's samplers. ShownSamplers documents it."""

    sampler: Any
    batch_sampler: Any

    def count_steps(self) -> int | None: ...
    def read(
        self, samples: int | None, sampler: Any, batch_sampler: Any
    ) -> tuple[Sampling, Batching, bool]: ...


class ShownSamplers:
    """Has the two attributes as the loader first set them. `view` yields its order's indices."""

    def __init__(
        self, given: SamplerArguments, view: View, custom: bool, size: int | None, drop_last: bool
    ) -> None:
        self._given = given
        self._view = view
        self.sampler = view if given.sampler is None else given.sampler
        self.batch_sampler = given.batch_sampler
        if given.batch_sampler is not None:
            self.sampler = getattr(given.batch_sampler, "sampler", None)
        elif size is not None:
            self.batch_sampler = batches_of(given.sampler if custom else view, size, drop_last)

    def count_steps(self) -> int | None:
        """Returns the steps in one round of what a wrapper was given."""
        return length_of(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def read(
        self, samples: int | None, sampler: Any, batch_sampler: Any
    ) -> tuple[Sampling, Batching, bool]:
        """Returns what the attributes ask for now, and whether they wrap the loader's own order."""
        given = self._given
        if batch_sampler is not self.batch_sampler and batch_sampler is not None:
            return self._replaced(samples, None, batch_sampler), Batching(None, False), True
        if given.batch_sampler is not None:
            sampling = recognise(samples, given)
            drop_last = sampling.deal and bool(getattr(batch_sampler, "drop_last", False))
            return sampling, Batching(None, drop_last), False
        batching = Batching(1, False)
        if batch_sampler is not None:
            if sampler is not self.sampler and sampler is not batch_sampler.sampler:
                warnings.warn(
                    "replacing loader.sampler has no effect, as on torch's loader; assign to "
                    "loader.batch_sampler.sampler",
                    stacklevel=2,
                )
            sampler = batch_sampler.sampler
            size = whole_number("batch_size", batch_sampler.batch_size, 1, 2**24)
            batching = Batching(size, bool(batch_sampler.drop_last))
        if sampler is self._view or sampler is self.sampler:
            return recognise(samples, given), batching, False
        return self._replaced(samples, sampler, None), batching, True

    def _replaced(self, samples: int | None, sampler: Any, batch_sampler: Any) -> Sampling:
        given, own = self._given, self.batch_sampler
        base = recognise(samples, given)
        has_epochs = given.batch_sampler is None and base.follows_epochs is not None
        if has_epochs and own is not None and own.sampler is given.sampler:
            # A wrapper may go round the sampler again and again, and the view sets its epochs.
            own.sampler = self._view
        arguments = given._replace(sampler=sampler, batch_sampler=batch_sampler)
        wrapper = batch_sampler if sampler is None else sampler
        if not holds_view(wrapper):
            return recognise(samples, arguments)
        sampling = recognise(
            samples, arguments._replace(rank=None, world_size=None, shard_sampler=None)
        )
        return replace(
            sampling, rank=base.rank, world_size=base.world_size, seed=base.seed, deal=base.deal
        )
