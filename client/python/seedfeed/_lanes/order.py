"""What a loader's arguments ask of an iterable dataset: its lanes, ranks, batches and length."""

import math
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from seedfeed import _core
from seedfeed._errors import ArgumentError, length_of
from seedfeed._lanes.place import Ranks
from seedfeed._lanes.ranks import ranks_for
from seedfeed._orders.order import Batching, Cursor, Order, OrderSpec
from seedfeed._orders.sampling import SamplerArguments, Sampling
from seedfeed._orders.views import batches_of

DEFAULT_LANES = 8
MOST_LANES = 4096


class _NoSampler:
    """Takes the place of a sampler, as an endless one does on torch's loader."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


class LaneSettings:
    """Reads the loader's settings at each epoch, as ShownSamplers does for an indexed dataset."""

    def __init__(
        self,
        dataset: Any,
        given: SamplerArguments,
        size: int | None,
        drop_last: bool,
        lanes: int | None,
        length: int | None,
    ) -> None:
        self._dataset, self._given, self._length = dataset, given, length
        self.chosen_lanes = lanes
        self.lanes = lanes or DEFAULT_LANES  # A restore replaces the default with its own.
        self.sampler = _NoSampler()
        self.batch_sampler = None if size is None else batches_of(self.sampler, size, drop_last)

    def count_steps(self) -> None:
        """Returns nothing, since no wrapper goes round this loader's sampler."""

    def read(
        self, samples: int | None, sampler: Any, batch_sampler: Any
    ) -> tuple[Sampling, Batching, bool]:
        if sampler is not self.sampler or batch_sampler is not self.batch_sampler:
            raise ArgumentError("an iterable dataset has its own order, so it takes no sampler")
        ranks, dataset = ranks_for(self._dataset, self._given), self._dataset
        if self.lanes % ranks.stride:
            raise ArgumentError(
                f"{self.lanes} lanes cannot be dealt to {ranks.world_size} ranks; pass lanes="
                f"{math.lcm(self.lanes, ranks.world_size)}, or another multiple of every world "
                "size that the run may have"
            )
        hears = hasattr(type(dataset), "set_epoch") and hasattr(dataset, "__dict__")
        sampling = Sampling(
            {"lanes": self.lanes, "length": self._length},
            rank=ranks.rank,
            world_size=ranks.world_size,
            deal=ranks.dealt,
            follows_epochs=dataset if hears else None,
        )
        if batch_sampler is None:
            return sampling, Batching(1, False), False
        return sampling, Batching(batch_sampler.batch_size, bool(batch_sampler.drop_last)), False


class LaneOrder(Order):
    def __init__(self, spec: OrderSpec, dataset: Any) -> None:
        super().__init__(spec, batch_size=1)  # A request has one sample, which names its lane.
        self._dataset, sampling = dataset, spec.sampling
        self.ranks = Ranks(sampling.rank, sampling.world_size, sampling.deal)
        self.lanes: int = sampling.spec["lanes"]
        self._steps: int | None = sampling.spec["length"]
        self.length = self._steps and self._steps * self.ranks.stride
        name = "an iterable dataset's", 1  # Stored states hold this text.
        self.identity = _core.Identity(self.job, 0, spec.dataset.fingerprint, name, None)

    def with_batch_size(self, size: int) -> "LaneOrder":
        return LaneOrder(self.spec.with_batch_size(size), self._dataset)

    def count_steps(self) -> int:
        if self._steps is not None:
            return self._steps
        if (samples := length_of(self._dataset)) is None:
            raise ArgumentError("the loader has no len(), since its dataset has none; pass length=")
        size, drop_last = self.spec.batching
        rows = (size or 1) * self.ranks.stride
        return samples // rows if drop_last else -(-samples // rows)

    def position_of(self, step: int) -> int:
        return step * self.ranks.stride

    def step_at(self, cursor: Cursor, with_samples: bool, own_start: Any) -> _core.Step:
        raise AssertionError("only a lane knows its samples")

    def substitutes(self, cursor: Cursor, notes: dict[str, Any]) -> None:
        """Returns nothing, since an iterator cannot be asked for another item."""
