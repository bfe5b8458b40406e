"""What a state notes about a custom sampler, and the checks that a resume makes with it.

A position in a custom order means the same samples only if the sampler yields the same indices
again. docs/stream.md, "State", lists the notes.
"""

import warnings
from typing import Any

from seedfeed import _core
from seedfeed._orders.indices import Tally
from seedfeed._orders.own_state import NotPlain, encode
from seedfeed._orders.sampling import (
    SHARD_COUNTS,
    Sampling,
    distributed_ranks,
    parts_of,
    shards_itself,
)

Notes = dict[str, Any]

_BATCH_SIZES = ("batch_size", "max_tokens", "max_sentences", "max_duration", "max_frames")


def sizes_of(sampling: Sampling) -> dict[str, float]:
    """Returns the settings that decide what a position means, and are the same on every rank."""
    sizes = {
        name: value
        for part in parts_of(sampling.custom)
        for name in (*_BATCH_SIZES, *SHARD_COUNTS)
        if isinstance(value := getattr(part, name, None), int | float)
    }
    return sizes if sampling.deal else {**sizes, "number of ranks": distributed_ranks()[1]}


def own_rank(sampling: Sampling) -> int | None:
    """Returns this process's rank, if other ranks' samplers may yield other indices."""
    rank, world_size = distributed_ranks()
    if sampling.world_size > 1:
        rank, world_size = sampling.rank, sampling.world_size
    elif world_size == 1 and shards_itself(sampling.custom):
        ranks = (getattr(part, "rank", None) for part in parts_of(sampling.custom))
        return next((it for it in ranks if isinstance(it, int)), 0)
    return None if sampling.deal or world_size == 1 else rank


def has_size(sampling: Sampling) -> bool:
    return not sizes_of(sampling).keys().isdisjoint(_BATCH_SIZES)


def state_of(sampler: Any) -> Any:
    """Returns a sampler's own state as JSON values, or warns and returns None."""
    try:
        return encode(sampler.state_dict())
    except NotPlain as error:
        warnings.warn(
            f"the state of the {type(sampler).__name__} holds a {error}, which JSON cannot; the "
            "loader's state leaves it out, and a resume runs the sampler again",
            stacklevel=2,
        )
        return None


def changed_setting(notes: Notes, sampling: Sampling, length: int | None) -> str | None:
    """Says how the sampler differs from the one that a state was saved with, if it does."""
    sizes = sizes_of(sampling)
    for name, saved in notes.get("sizes", {}).items():
        if sizes.get(name, saved) != saved:
            return f"the sampler's {name} was {saved} at the checkpoint and is {sizes[name]} now"
    # Ranks' shares may differ, and any rank may have saved the state.
    slack = 1 if length is None or own_rank(sampling) is None else 1 + length // 5
    if length is not None and abs(notes.get("length", length) - length) > slack:
        return f"the sampler's length was {notes['length']} at the checkpoint and is {length} now"
    return None


def refusal(change: str) -> _core.Error:
    return _core.Error(
        f"cannot resume in mid-epoch, since samples would be skipped or repeated: {change}. Finish "
        "the epoch with the sampler as it was; with shard_sampler=True, a run resumes at any "
        "world size"
    )


def check_replay(expected: Tally | None, replayed: Tally) -> None:
    if expected is None or expected == replayed:
        return
    if expected.indices != replayed.indices:
        raise refusal(
            f"the batches before the checkpoint held {expected.indices} indices, and the same "
            f"number of batches now holds {replayed.indices}"
        )
    warnings.warn(
        "the sampler gave other indices when it was run again, so the rest of this epoch may skip "
        "or repeat samples; make its order depend only on set_epoch and the seeded generators, or "
        "give it state_dict and load_state_dict",
        stacklevel=2,
    )
