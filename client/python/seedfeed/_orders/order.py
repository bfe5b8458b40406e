"""The base class of an order, and what one is built from."""

import json
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._orders.sampling import Sampling

Cursor = tuple[int, int, int]  # A cursor is (seed, epoch, position).


class DatasetIdentity(NamedTuple):
    """All that an order needs to know about its dataset."""

    samples: int
    fingerprint: str  # A restore refuses another fingerprint.
    contents: str  # A restore warns of other contents.
    scan: _core.ScanResult | None = None  # Set for a native source.
    subset: NDArray[np.uint64] | None = None  # Set for a Subset of a native source.
    source: dict[str, Any] | None = None  # A native source as a job has it, with its transform.
    parts: tuple[Any, ...] = ()  # These are what a Python worker needs to load a native source.
    # For each Subset, from the outermost in, this has its indices and its dataset's length.
    picks: tuple[Any, ...] = ()

    def same_as(self, other: "DatasetIdentity") -> bool:
        steps, others = (
            [id(it) for part in one.parts for it in part.program.python_steps]
            for one in (self, other)
        )
        return self[:3] == other[:3] and self.source == other.source and steps == others


class Batching(NamedTuple):
    size: int | None  # It is None for a batch sampler, and 1 for batch_size=None.
    drop_last: bool


class OrderSpec(NamedTuple):
    sampling: Sampling
    batching: Batching
    dataset: DatasetIdentity
    job: dict[str, Any]  # The job's other fields. Its batch_size is a guess for a batch sampler.

    @property
    def stride(self) -> int:
        """The number of positions in a full step of a custom order."""
        return (self.batching.size or 1) * (self.sampling.world_size if self.sampling.deal else 1)

    def with_batch_size(self, size: int) -> "OrderSpec":
        return self._replace(batching=self.batching._replace(size=size))

    def same_as(self, other: "OrderSpec") -> bool:
        return (
            self.batching == other.batching
            and self.dataset.same_as(other.dataset)
            and self.sampling.same_as(other.sampling)
        )


class Order(ABC):
    """The order that a loader's arguments gave at one time. A pass keeps the one it began with."""

    identity: _core.Identity
    length: int | None = None  # The position at which every epoch ends, if that is known.
    endless = False  # Whether it is the order of a Mix that has no end.

    def __init__(self, spec: OrderSpec, **fields: Any) -> None:
        self.spec = spec
        size, drop_last = spec.batching
        job = {**spec.job, "batch_size": size or spec.job["batch_size"], "drop_last": drop_last}
        if "buckets" in spec.sampling.spec:
            del job["batch_size"]
        if spec.dataset.source is not None:
            job["source"] = spec.dataset.source
        self.job = _core.Job(json.dumps(job | fields), spec.dataset.subset, spec.sampling.weights)

    def doubt(self) -> str:
        """Returns a warning about this order, or an empty string."""
        return ""

    def report_mix(self, cursor: Cursor) -> dict[str, Any]:
        """Returns the part of the status that describes a Mix's sources, if there is a Mix."""
        return {}

    @abstractmethod
    def with_batch_size(self, size: int) -> "Order":
        """Returns the same order, cut into steps of another size."""

    @abstractmethod
    def count_steps(self) -> int:
        """Returns the number of steps in an epoch."""

    @abstractmethod
    def position_of(self, step: int) -> int:
        """Returns where a step starts, in an epoch that runs from its start."""

    @abstractmethod
    def step_at(self, cursor: Cursor, with_samples: bool, own_start: Any) -> _core.Step:
        """Returns the step at any cursor, for get_batch.

        `own_start` is a sampler's own state from when the epoch under way began, or None.
        """

    @abstractmethod
    def substitutes(self, cursor: Cursor, notes: dict[str, Any]) -> NDArray[np.uint64] | None:
        """Returns the indices that may replace a bad sample in an epoch, if the job does not say.

        `notes` are a restored state's notes on the sampler.
        """
