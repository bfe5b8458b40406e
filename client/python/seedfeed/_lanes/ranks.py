"""Decides whether a dataset's lanes are dealt to the ranks, or the dataset splits itself."""

import os
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from seedfeed._errors import ArgumentError
from seedfeed._lanes import hugging_face, web_dataset
from seedfeed._lanes.place import Ranks
from seedfeed._orders.sampling import SHARD_COUNTS, SamplerArguments, distributed_ranks, recognise
from seedfeed._torch import IterableDataset
from seedfeed._worker.search import is_library, parts

_RANKS = ("rank", "global_rank", "process_index", "dp_rank")
_DEPTH = 4  # Datasets are looked for this deep within one another.


def is_iterable(dataset: Any) -> bool:
    """Returns whether a dataset is read by iterating it, and not by index."""
    if isinstance(dataset, IterableDataset) or hugging_face.is_theirs(dataset):
        return True
    indexed = hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")
    return hasattr(type(dataset), "__iter__") and not indexed


def _datasets_in(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    is_list = type(value) in (list, tuple) and len(value) <= 1000
    if not is_list and not (is_iterable(value) and hasattr(value, "__dict__")):
        return
    if not is_list:
        yield value
    for _, part in parts(value) if depth else ():
        yield from _datasets_in(part, depth - 1)


def _stated_ranks(dataset: Any) -> tuple[int, int] | None:
    """Returns the rank and the world size that the dataset holds, if there are several ranks."""
    for it in _datasets_in(dataset):
        numbers = {str(name).lstrip("_"): n for name, n in vars(it).items() if type(n) is int}
        rank = next((numbers[name] for name in _RANKS if name in numbers), None)
        counts = (
            numbers[name] for name in SHARD_COUNTS if name != "num_shards" and name in numbers
        )
        if rank is not None and (world_size := next(counts, 1)) > 1:
            return rank, world_size
    return hugging_face.own_ranks(dataset)


def _asks_for_rank(code: CodeType, names: dict[str, Any], depth: int = 2) -> bool:
    """`names` are the code's globals, in which the helpers that it calls are looked for."""
    if "RANK" in code.co_consts or any("get_rank" in name for name in code.co_names):
        return True
    inner = [(it, names, depth) for it in code.co_consts if isinstance(it, CodeType)]
    used = [names.get(name) for name in code.co_names] if depth else []
    modules = [vars(it) for it in used if isinstance(it, ModuleType)]
    for it in used + [module.get(name) for module in modules for name in code.co_names]:
        if isinstance(it, FunctionType) and not is_library(it.__module__):
            inner.append((it.__code__, it.__globals__, depth - 1))
    return any(_asks_for_rank(*it) for it in inner)


def _has_code_for_ranks(dataset: Any) -> bool:
    kinds = {base for it in _datasets_in(dataset) for base in type(it).__mro__}
    members = (
        it for kind in kinds if not is_library(kind.__module__) for it in vars(kind).values()
    )
    return web_dataset.splits_by_node(dataset) or any(
        _asks_for_rank(it.__code__, it.__globals__)
        for it in members
        if isinstance(it, FunctionType)
    )


def _process_ranks() -> tuple[int, int]:
    """Returns the rank and the world size that a dataset would find for itself."""
    named = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if distributed_ranks()[1] == 1 and all(map(str.isdecimal, named)):
        return int(named[0]), int(named[1])
    return distributed_ranks()


def ranks_for(dataset: Any, given: SamplerArguments) -> Ranks:
    shard = given.shard_sampler
    asked = recognise(0, given._replace(shard_sampler=shard or None))
    stated, of_process = _stated_ranks(dataset), _process_ranks()
    if asked.world_size == 1:
        return Ranks(*stated or of_process)
    ranks = asked.rank, asked.world_size
    if stated is not None and (shard or stated != ranks):
        raise ArgumentError(
            f"the dataset already yields the share of rank {stated[0]} of {stated[1]}, so dealing "
            f"its lanes to rank {ranks[0]} of {ranks[1]} would lose items; leave out rank, "
            "world_size and shard_sampler"
        )
    asks = of_process[1] > 1 and _has_code_for_ranks(dataset)
    if shard and asks:
        warnings.warn(
            "the dataset asks for its process's rank, and shard_sampler=True deals its lanes to "
            "the ranks too. If it splits itself by that rank, items are lost; then leave "
            "shard_sampler out",
            stacklevel=2,
        )
    return Ranks(*ranks, dealt=stated is None and not asks if shard is None else shard)
