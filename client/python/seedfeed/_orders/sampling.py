"""Reads DataLoader's sampler arguments, and tells a built-in order from a custom one."""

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
    """What the sampler arguments ask for."""

    spec: dict[str, Any] = field(default_factory=dict)  # The job's `sampler`; empty if custom.
    weights: NDArray[np.float64] | None = None
    rank: int = 0
    world_size: int = 1
    seed: int | None = None  # The sampler's own seed, if it has one.
    generator: Any = None  # The sampler's own generator, if it has one.
    custom: Any = None  # A sampler or batch sampler that is not built in.
    custom_batches: bool = False  # Whether `custom` is a batch sampler.
    follows_epochs: Any = None  # The user's sampler that has a set_epoch method, if there is one.


def _built_in(sampler: Any, samples: int | None) -> Sampling | None:
    """Recognises torch's own samplers. The type must be exact, as a subclass may draw otherwise."""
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
    """Combines the sampler arguments. `samples` is the dataset's length, if it has one."""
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
