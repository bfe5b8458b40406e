"""Tells which of DataLoader's arguments make a built-in order, and which run in the trainer."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed._errors import ArgumentError, whole_number
from seedfeed._torch import (
    HAVE_TORCH,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
    torch,
)


@dataclass
class Sampling:
    """An order, as the sampler arguments describe it."""

    spec: dict[str, Any] = field(default_factory=dict)  # The job's sampler.
    weights: NDArray[np.float64] | None = None
    rank: int = 0
    world_size: int = 1
    seed: int | None = None
    generator: Any = None
    # A sampler or batch sampler that is not built in. `spec` is then empty.
    custom: Any = None
    custom_batches: bool = False
    # The user's object that has set_epoch, if there is one.
    follows_epochs: Any = None


def length_of(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def _built_in(sampler: Any, samples: int | None) -> Sampling | None:
    """By exact type, since a subclass may draw differently."""
    kind = type(sampler)
    if kind is SequentialSampler and len(sampler) == samples:
        return Sampling({"sequential": {}})
    if kind is RandomSampler:
        plain = not sampler.replacement and len(sampler) == len(sampler.data_source) == samples
        return Sampling({"shuffle": {}}, generator=sampler.generator) if plain else None
    if kind is WeightedRandomSampler:
        drawn = {"num_samples": sampler.num_samples, "replacement": sampler.replacement}
        weights = np.array(sampler.weights.detach().cpu().numpy(), np.float64)
        return Sampling({"weighted": drawn}, weights, generator=sampler.generator)
    if kind is DistributedSampler and len(sampler.dataset) == samples:
        return Sampling(
            {"shuffle" if sampler.shuffle else "sequential": {}, "trim": bool(sampler.drop_last)},
            rank=sampler.rank,
            world_size=sampler.num_replicas,
            seed=sampler.seed,
            follows_epochs=sampler,
        )
    return None


def _custom(sampler: Any, batches: bool) -> Sampling:
    if not hasattr(sampler, "__iter__") and not hasattr(sampler, "__getitem__"):
        raise ArgumentError(f"a sampler must be iterable, and {sampler!r} is not")
    sampling = Sampling(custom=sampler, custom_batches=batches)
    for part in (getattr(sampler, "sampler", None) if batches else None, sampler):
        if callable(getattr(part, "set_epoch", None)):
            sampling.follows_epochs = part
        if isinstance(getattr(part, "num_replicas", None), int) and hasattr(part, "rank"):
            sampling.rank, sampling.world_size = part.rank, part.num_replicas  # type: ignore[union-attr]
    return sampling


def recognise(
    samples: int | None,
    shuffle: bool,
    sampler: Any,
    batch_sampler: Any,
    rank: int | None,
    world_size: int | None,
) -> Sampling:
    if batch_sampler is not None:
        sampling = _custom(batch_sampler, batches=True)
    elif sampler is None:
        sampling = Sampling({"shuffle" if shuffle else "sequential": {}})
    else:
        own = getattr(sampler, "_seedfeed_sampling", None)
        sampling = (own and own(samples)) or _built_in(sampler, samples) or _custom(sampler, False)
    if samples is None and sampling.custom is None:
        raise ArgumentError("the dataset has no __len__, so it needs a sampler of its own")

    for name, given in (("rank", rank), ("world_size", world_size)):
        if given is None:
            continue
        if sampling.follows_epochs and sampling.world_size > 1 and given != getattr(sampling, name):
            raise ArgumentError(
                f"{name} is {given}, but the sampler's is {getattr(sampling, name)}"
            )
    if rank is not None:
        sampling.rank = whole_number("rank", rank, 0, 2**32 - 2)
    if world_size is not None:
        if rank is None and world_size != sampling.world_size:
            raise ArgumentError("world_size needs rank too, or every process would be rank 0")
        sampling.world_size = whole_number("world_size", world_size, 1, 2**32 - 1)
    if sampling.rank >= sampling.world_size:
        raise ArgumentError(
            f"rank must be less than world_size, but they are {sampling.rank} and "
            f"{sampling.world_size}"
        )
    return sampling


def choose_seed(seed: int | None, sampling: Sampling, generator: Any) -> int:
    if seed is None:
        seed = sampling.seed
    if seed is not None:
        return whole_number("seed", seed, -(2**63)) % 2**64
    if sampling.world_size > 1 or not HAVE_TORCH:
        return 0
    generator = sampling.generator if sampling.generator is not None else generator
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


class EpochRelay:
    """Stands in for one sampler's set_epoch, and tells the loaders that use the sampler."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.listeners: weakref.WeakSet[Any] = weakref.WeakSet()

    @classmethod
    def of(cls, sampler: Any) -> "EpochRelay":
        if not isinstance(sampler.set_epoch, cls):
            if not hasattr(sampler, "__dict__") or "set_epoch" in vars(sampler):
                raise ArgumentError(
                    f"cannot follow set_epoch on a {type(sampler).__name__}: it must be a method "
                    "of a class without __slots__"
                )
            vars(sampler)["set_epoch"] = cls(sampler)
        relay: EpochRelay = sampler.set_epoch
        return relay

    def quietly(self, epoch: int, *args: Any, **kwargs: Any) -> Any:
        return type(self._sampler).set_epoch(self._sampler, epoch, *args, **kwargs)

    def __call__(self, epoch: int, *args: Any, **kwargs: Any) -> Any:
        for order in self.listeners:
            order.progress.set_epoch(whole_number("epoch", epoch))
        return self.quietly(epoch, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return EpochRelay, (self._sampler,)
