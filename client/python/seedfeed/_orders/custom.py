"""The order of a sampler or batch sampler that is not built in, and so runs in the trainer."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._errors import ArgumentError, length_of
from seedfeed._orders.order import Cursor, Order, OrderSpec
from seedfeed._orders.own_state import decode, stateful_part
from seedfeed._orders.sampler_steps import SamplerSteps
from seedfeed._torch import BatchSampler, DataLoader, Dataset, Module, RandomSampler
from seedfeed._worker.search import find


class CustomOrder(Order):
    def __init__(self, spec: OrderSpec, dataset: Any) -> None:
        super().__init__(spec)
        self._dataset = dataset
        sampling = spec.sampling
        role = "batch sampler" if spec.batching.size is None else "sampler"
        name = f"the {role} {type(sampling.custom).__name__}"  # Stored states hold this text.
        custom = name, 1 if sampling.deal else sampling.world_size
        self.identity = _core.Identity(self.job, *spec.dataset[:2], custom, spec.dataset.scan)
        self._stride = spec.stride

    def with_batch_size(self, size: int) -> "CustomOrder":
        return CustomOrder(self.spec.with_batch_size(size), self._dataset)

    def count_steps(self) -> int:
        spare = 0 if self.spec.batching.drop_last else self._stride - 1
        return (len(self.spec.sampling.custom) + spare) // self._stride

    def position_of(self, step: int) -> int:
        return step * self._stride

    def step_at(self, cursor: Cursor, with_samples: bool, own_start: Any) -> _core.Step:
        steps = self.steps_aside(cursor, own_start).list_from(cursor, 1, due=True)
        if not steps:
            raise ArgumentError(f"there is no step at position {cursor[2]}")
        return steps[0]

    def steps(self, start: Cursor, notes: dict[str, Any] | None) -> SamplerSteps:
        return SamplerSteps(self.spec, start, notes)

    def steps_aside(self, start: Cursor, own_start: Any) -> SamplerSteps:
        """Runs the sampler without disturbing a pass: set_epoch, or its own state, might."""
        sampling = self.spec.sampling
        fragile = sampling.follows_epochs is not None or stateful_part(sampling.custom) is not None
        spec = (fragile and self._with_copy()) or self.spec
        if own_start is not None and spec is not self.spec:
            stateful_part(spec.sampling.custom).load_state_dict(decode(own_start))
        return SamplerSteps(spec, start, {})

    def substitutes(self, cursor: Cursor, notes: dict[str, Any]) -> NDArray[np.uint64] | None:
        """Runs a copy of the sampler through the epoch. The result is empty if that cannot be."""
        sampler, samples = self.spec.sampling.custom, self.spec.dataset.samples
        inner = sampler.sampler if type(sampler) is BatchSampler else sampler
        whole = type(inner) is RandomSampler and length_of(inner.data_source) == samples
        if self.spec.job["on_error"] != "replace" or whole:
            return None
        given = np.zeros(samples, bool)
        if spec := self._with_copy():
            start = {name: notes[name] for name in notes.keys() & {"start"}}
            SamplerSteps(spec, (*cursor[:2], 0), start).mark_indices(given)
        return None if samples and given.all() else np.flatnonzero(given).astype(np.uint64)

    def _with_copy(self) -> OrderSpec | None:
        """Returns this order's spec with a copy of the sampler, if one can be made."""
        sampling = self.spec.sampling
        shared = [self._dataset, *find(sampling.custom, (Dataset, DataLoader, Module)).values()]
        parts = sampling.custom, sampling.follows_epochs
        try:
            custom, follows = copy.deepcopy(parts, {id(it): it for it in shared})
        except Exception:
            return None
        return self.spec._replace(sampling=replace(sampling, custom=custom, follows_epochs=follows))
