"""A loader's order and its place in it, and the samplers through which others see them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._errors import whole_number
from seedfeed._samplers import EpochRelay, Sampling, length_of
from seedfeed._torch import HAVE_TORCH, RandomSampler, SequentialSampler, torch


class Order:
    """It holds no process, so a sampler that refers to it does not keep a daemon alive."""

    def __init__(
        self,
        sampling: Sampling,
        job: dict[str, Any],
        subset: NDArray[np.uint64] | None,
        seed: int,
        fixed_seed: bool,
    ) -> None:
        self.sampling = sampling
        if sampling.custom is None:
            job = {**job, "sampler": sampling.spec}
            job.update(rank=sampling.rank, world_size=sampling.world_size)
        self.job = _core.Job(json.dumps(job), subset, sampling.weights)
        self._seed = seed
        self._fixed_seed = fixed_seed
        self.dataset: tuple[int, str] | None = None
        self.relay = None
        if sampling.follows_epochs is not None:
            self.relay = EpochRelay.of(sampling.follows_epochs)
            self.relay.listeners.add(self)

    def fit(self, samples: int, fingerprint: str, index: _core.Index | None) -> None:
        """Comes before any other use, and again whenever the dataset may have changed."""
        if self.dataset == (samples, fingerprint):
            return
        sampling = self.sampling
        if index is not None and sampling.custom is None:
            plan = _core.Plan.of_source(self.job, index)
        else:
            plan = _core.Plan(self.job, samples)
        custom, length = None, plan.length
        if sampling.custom is not None:
            role = "batch sampler" if sampling.custom_batches else "sampler"
            custom = (f"the {role} {type(sampling.custom).__name__}", sampling.world_size)
        progress = _core.Progress(
            self.job,
            samples,
            fingerprint,
            None if custom else length,
            self._seed,
            self._fixed_seed,
            custom,
        )
        if self.dataset is not None:
            progress.take_over(self.progress)
        elif isinstance(epoch := getattr(sampling.follows_epochs, "epoch", None), int):
            progress.set_epoch(max(epoch, 0))
        self.plan = plan
        self.progress: _core.Progress = progress
        self.dataset = (samples, fingerprint)

    def set_epoch(self, epoch: int) -> None:
        (self.relay or self.progress.set_epoch)(whole_number("epoch", epoch))


class _View:
    """This rank's indices in the loader's epoch, in the order in which they are delivered."""

    def __init__(self, order: Order, dataset: Any) -> None:
        self._order = order
        self.data_source = dataset

    def set_epoch(self, epoch: int) -> None:
        self._order.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        plan, (seed, epoch, _) = self._order.plan, self._order.progress.saved
        for step in range(plan.steps):
            for index, _visit in plan.deal(seed, epoch, step * plan.global_batch):
                yield index

    def __len__(self) -> int:
        plan = self._order.plan
        if plan.steps == 0:
            return 0
        before = (plan.steps - 1) * plan.global_batch
        return before // self._order.sampling.world_size + len(plan.deal(0, 0, before))

    def _seedfeed_sampling(self, samples: int | None) -> Sampling | None:
        """Lets a loader that is rebuilt from another's attributes have the same built-in order."""
        if samples != length_of(self.data_source):
            return None
        return replace(self._order.sampling, seed=self._order.progress.cursor[0])


# Frameworks tell whether a loader shuffles from its sampler's class.
class _InOrder(_View, SequentialSampler):
    pass


class _Shuffled(_View, RandomSampler):
    replacement = False
    generator = None
    _num_samples = None


def view_of(order: Order, dataset: Any) -> Any:
    return (_InOrder if "sequential" in order.sampling.spec else _Shuffled)(order, dataset)


class _Batches:
    """torch's BatchSampler, for where there is no torch."""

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


def batches_of(sampler: Any, batch_size: int, drop_last: bool) -> Any:
    kind = torch.utils.data.BatchSampler if HAVE_TORCH else _Batches
    return kind(sampler, batch_size, drop_last)
