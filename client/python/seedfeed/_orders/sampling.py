"""Reads DataLoader's sampler arguments, and tells a built-in order from a custom one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seedfeed._errors import ArgumentError, whole_number
from seedfeed._orders.buckets import Buckets
from seedfeed._torch import (
    HAVE_TORCH,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
    torch,
)

# A sampler that has one of these attributes above 1 is taken to shard itself.
SHARD_COUNTS = ("num_replicas", "world_size", "num_processes", "num_shards", "world", "dp_size")


class SamplerArguments(NamedTuple):
    shuffle: bool
    sampler: Any
    batch_sampler: Any
    rank: int | None
    world_size: int | None
    shard_sampler: bool | None
    in_blocks: bool = False  # Whether each rank gets consecutive rows of a step.


@dataclass
class Sampling:
    """What the sampler arguments ask for at one time."""

    spec: dict[str, Any] = field(default_factory=dict)  # The job's `sampler`; empty if custom.
    weights: NDArray[np.float64] | None = None  # For Buckets, these are the lengths.
    rank: int = 0
    world_size: int = 1
    seed: int | None = None  # The sampler's own seed, if it has one.
    generator: Any = None  # The sampler's own generator, if it has one.
    custom: Any = None  # A sampler or batch sampler that is not built in.
    deal: bool = False  # Whether the loader deals what `custom` yields to the ranks.
    in_blocks: bool = False
    follows_epochs: Any = None  # The user's sampler that has a set_epoch method, if there is one.

    def same_as(self, other: "Sampling") -> bool:
        """Returns whether both give the same order from the same run seed."""
        return (
            all(
                getattr(self, it) == getattr(other, it)
                for it in ("spec", "rank", "world_size", "deal")
            )
            and self.custom is other.custom
            and self.follows_epochs is other.follows_epochs
            and np.array_equal(self.weights, other.weights)  # type: ignore[arg-type]
        )


def distributed_ranks() -> tuple[int, int]:
    """Returns torch.distributed's rank and world size, or 0 and 1."""
    if HAVE_TORCH and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def parts_of(sampler: Any, depth: int = 3) -> Iterator[Any]:
    """Yields the samplers that a sampler wraps, from the innermost, and then that sampler."""
    for name in ("sampler", "batch_sampler") if depth else ():
        if (inner := getattr(sampler, name, None)) is not None:
            yield from parts_of(inner, depth - 1)
    yield sampler


def shards_itself(sampler: Any) -> bool:
    return any(
        isinstance(count := getattr(part, name, None), int) and count > 1
        for part in parts_of(sampler)
        for name in SHARD_COUNTS
    )


def _built_in(sampler: Any, samples: int | None) -> Sampling | None:
    """Recognises torch's own samplers. The type must be exact, as a subclass may draw otherwise."""
    kind = type(sampler)
    if kind is SequentialSampler and len(sampler) == samples:
        return Sampling({"sequential": {}})
    if kind is RandomSampler:
        plain = not sampler.replacement and len(sampler) == len(sampler.data_source) == samples
        return Sampling({"shuffle": {}}, generator=sampler.generator) if plain else None
    if kind is WeightedRandomSampler:
        count = whole_number("num_samples", sampler.num_samples, 1)
        drawn = {"num_samples": count, "replacement": bool(sampler.replacement)}
        weights = torch.as_tensor(sampler.weights, dtype=torch.double).detach().cpu().numpy()
        return Sampling({"weighted": drawn}, weights.copy(), generator=sampler.generator)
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
    sampling = Sampling(custom=sampler)
    for part in (getattr(sampler, "sampler", None) if batches else None, sampler):
        if callable(getattr(part, "set_epoch", None)):
            sampling.follows_epochs = part
        if isinstance(getattr(part, "num_replicas", None), int) and hasattr(part, "rank"):
            sampling.rank, sampling.world_size = part.rank, part.num_replicas  # type: ignore[union-attr]
        if isinstance(part, DistributedSampler) and isinstance(getattr(part, "seed", None), int):
            sampling.seed = part.seed
    return sampling


def recognise(samples: int | None, arguments: SamplerArguments) -> Sampling:
    """Combines the sampler arguments. `samples` is the dataset's length, if it has one."""
    shuffle, sampler, batch_sampler, *_ = arguments
    if type(batch_sampler) is Buckets:
        sampling = Sampling(
            batch_sampler._spec(), batch_sampler.lengths, follows_epochs=batch_sampler
        )
    elif batch_sampler is not None:
        sampling = _custom(batch_sampler, batches=True)
    elif sampler is None:
        sampling = Sampling({"shuffle" if shuffle else "sequential": {}})
    else:
        own = getattr(sampler, "_seedfeed_sampling", None)
        sampling = (own and own(samples)) or _built_in(sampler, samples) or _custom(sampler, False)
    if samples is None and sampling.custom is None:
        raise ArgumentError("the dataset has no __len__, so it needs a sampler of its own")
    _assign_ranks(sampling, arguments)
    sampling.in_blocks = arguments.in_blocks
    return sampling


def _assign_ranks(sampling: Sampling, arguments: SamplerArguments) -> None:
    rank, world_size, shard = arguments[3:6]
    own_ranks = sampling.world_size > 1
    if shard and sampling.custom is not None:
        if shards_itself(sampling.custom):
            raise ArgumentError(
                f"shard_sampler=True would lose samples, since the "
                f"{type(sampling.custom).__name__} already yields only one rank's share"
            )
        sampling.deal = True
    if shard and not own_ranks and rank is None and world_size is None:
        rank, world_size = distributed_ranks()
    for name, given in (("rank", rank), ("world_size", world_size)):
        own = getattr(sampling, name)
        if own_ranks and sampling.follows_epochs is not None and given not in (None, own):
            raise ArgumentError(f"{name} is {given}, but the sampler's is {own}")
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
    if shard is False and sampling.custom is None and sampling.world_size > 1 and not own_ranks:
        raise ArgumentError(
            "shard_sampler=False says that the sampler shards itself, but this order does not; "
            "leave it out, or else leave out rank and world_size"
        )


def choose_seed(seed: int | None, sampling: Sampling, generator: Any) -> int:
    """Returns the run seed, by the rules that DataLoader's docstring gives for `seed`."""
    if seed is None:
        seed = sampling.seed
    if seed is not None:
        return whole_number("seed", seed, -(2**63)) % 2**64
    if sampling.world_size > 1 or not HAVE_TORCH:
        return 0
    generator = sampling.generator if sampling.generator is not None else generator
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))
