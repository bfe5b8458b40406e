"""Shards a loader as Accelerate would."""

from typing import Any

from seedfeed._errors import ArgumentError
from seedfeed._orders.sampling import shards_itself


def data_ranks(accelerator: Any) -> tuple[int, int]:
    """Returns the rank and the world size. Processes that split one model get the same batches."""
    split = getattr(getattr(accelerator, "parallelism_config", None), "non_data_parallel_size", 1)
    return accelerator.process_index // split, accelerator.num_processes // split


def sharding(sampler: Any, rank: int, world_size: int) -> dict[str, Any]:
    """Returns the arguments that give each rank its share of a sampler, unless it already has."""
    if shards_itself(sampler):
        return {}
    return {"rank": rank, "world_size": world_size, "shard_sampler": True}


def batch_size_of_rank(accelerator: Any, batch_size: int | None) -> int | None:
    world_size = data_ranks(accelerator)[1]
    if not accelerator.split_batches or world_size == 1:
        return batch_size
    if batch_size is None or batch_size % world_size:
        raise ArgumentError(f"split_batches needs a batch size that is a multiple of {world_size}")
    return batch_size // world_size
