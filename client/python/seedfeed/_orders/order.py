"""The base class of a loader's order."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._errors import whole_number
from seedfeed._orders.epoch_relay import EpochRelay
from seedfeed._orders.sampler_steps import SamplerSteps
from seedfeed._orders.sampling import Sampling


class DatasetIdentity(NamedTuple):
    """All that an order needs to know about its dataset."""

    samples: int
    fingerprint: str
    scan: _core.ScanResult | None = None  # Set for a native source.


class OrderSpec(NamedTuple):
    """What an order is built from."""

    sampling: Sampling
    job: dict[str, Any]  # The job's fields, except those that `sampling` gives.
    subset: NDArray[np.uint64] | None
    identify: Callable[[], DatasetIdentity]  # Describes the dataset as it is at the time.
    seed: int
    fixed_seed: bool  # Whether the user gave the seed, so that a state with another is refused.


class LoaderOrder(ABC):
    """One loader's order, together with its plan and, in `progress`, the loader's place in it.

    An order holds no process. So a sampler that refers to it does not keep a daemon alive.
    """

    identity: DatasetIdentity
    progress: _core.Progress

    def __init__(self, spec: OrderSpec, job: dict[str, Any]) -> None:
        self.sampling = spec.sampling
        self.job = _core.Job(json.dumps(job), spec.subset, spec.sampling.weights)
        self._spec = spec
        self._relay: EpochRelay | None = None
        sampler = spec.sampling.follows_epochs
        if sampler is not None:
            self._relay = EpochRelay.of(sampler)
        self.identity = spec.identify()
        self.progress = self._fit(self.identity)
        if isinstance(epoch := getattr(sampler, "epoch", None), int):
            self.progress.set_epoch(max(epoch, 0))
        if self._relay:
            self._relay.listeners.add(self)

    def refit(self) -> None:
        """Adapts to the dataset if its length or fingerprint has changed, and keeps the place."""
        identity = self._spec.identify()
        if identity != self.identity:
            progress = self._fit(identity)
            progress.take_over(self.progress)
            self.identity, self.progress = identity, progress

    def restore(self, state: str) -> str:
        """Moves to a stored state. Returns a warning, or an empty string."""
        before = dict(vars(self))
        try:
            self.refit()
            return self.progress.restore(state)
        except _core.Error:
            vars(self).update(before)  # A pass may be running, and must keep its plan.
            raise

    def set_epoch(self, epoch: int) -> None:
        (self._relay or self.progress.set_epoch)(whole_number("epoch", epoch))

    def job_json(self) -> str:
        raise _core.Error("only a native source in a built-in order can be written as a job")

    def _new_progress(
        self, identity: DatasetIdentity, length: int | None, custom: tuple[str, int] | None = None
    ) -> _core.Progress:
        samples, fingerprint, _ = identity
        seed, fixed_seed = self._spec.seed, self._spec.fixed_seed
        return _core.Progress(self.job, samples, fingerprint, length, seed, fixed_seed, custom)

    @abstractmethod
    def _fit(self, identity: DatasetIdentity) -> _core.Progress:
        """Prepares the order for a dataset, and returns a Progress at the start of the run."""

    @abstractmethod
    def as_sampler(self, dataset: Any) -> Any:
        """Returns an object that yields this order's indices, as a torch sampler does."""

    @abstractmethod
    def count_steps(self, batches: Sized) -> int:
        """Returns the number of steps in an epoch.

        `batches` is the loader's batch_sampler, or its sampler if batch_size is None.
        """

    @abstractmethod
    def begin_pass(
        self, across_epochs: bool, with_samples: bool
    ) -> _core.PlannedSteps | SamplerSteps:
        """Returns the steps of the pass that `progress` has just begun, for the prefetcher.

        The arguments are the engine's `across_epochs` and `needs_samples`. The result is the same
        object as for the previous pass if what was prefetched during that pass is still good.
        """

    @abstractmethod
    def finish_pass(self) -> None:
        """Called when a pass has reached the end of its epoch."""

    @abstractmethod
    def position_of(self, step: int) -> int:
        """Returns where a step starts, in an epoch that runs from its start."""

    @abstractmethod
    def step_out_of_turn(
        self, cursor: tuple[int, int, int], with_samples: bool
    ) -> AbstractContextManager[_core.Step]:
        """Gives the step at any cursor, for get_batch. The batch is made within the context."""
