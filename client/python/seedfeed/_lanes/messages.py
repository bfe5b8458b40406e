"""What the trainer tells a lane's host, and what the host answers.

A request names a lane and the number of its batch. Its seed is a token, which changes whenever the
host must forget its lanes. A request that may have to make the lane also holds an Opening.
"""

from typing import Any, NamedTuple

# These are the kinds of reply.
BATCH = 0
ENDED = 1  # The lane has no more batches.
BEHIND = 2  # The lane is still replaying, so the request must be sent again.
MISSING = 3  # The host does not have the lane at that batch, as after a worker's death.


class Plan(NamedTuple):
    """Everything besides the dataset that a lane's batches depend on."""

    seed: int
    epoch: int
    lanes: int
    rank: int  # These two are 0 and 1 if the lanes are dealt to the ranks.
    world_size: int
    size: int
    drop_last: bool
    starts_over: bool
    # These are the further arguments and options of the last call of set_epoch, if there was one.
    epoch_arguments: tuple[tuple[Any, ...], dict[str, Any]] | None
    # Each entry has an earlier batch size, and for each lane the batch at which that size ended.
    earlier_sizes: tuple[tuple[int, tuple[int, ...]], ...] = ()
    drawn_seeds: tuple[Any, ...] = ()  # See web_dataset.drawn_seeds.

    def size_of(self, lane: int, batch: int) -> int:
        return next((size for size, ends in self.earlier_sizes if batch < ends[lane]), self.size)


class Mark(NamedTuple):
    """Where a lane stands."""

    batches: int = 0
    digest: int | None = 0  # The running hash of those batches. None if another rank has it.
    checkpoint: bytes | None = None  # A pickled Checkpoint from some batches earlier.
    ended: bool = False


class Checkpoint(NamedTuple):
    """A place from which a lane can be replayed. It is pickled as a plain tuple."""

    batches: int
    items: int
    round: int  # How often the lane has started over.
    digest: int
    states: list[Any]  # The dataset's state_dict() and its iterator's. Either may be None.
    generators: dict[int, Any]  # The state of each shared generator that the lane has drawn from.
    # If the dataset has buffers, this is a later count of items, and what each buffer then held.
    held: tuple[int, dict[str, int]] | None = None


class Opening(NamedTuple):
    plan: Plan
    mark: Mark
    splits: bool | None  # Whether the dataset looks at its worker's id, if that is known yet.


class Reply(NamedTuple):
    """It travels as a plain tuple, which is quicker to pickle."""

    kind: int
    batches: int = 0  # The lane's count, with this reply's batch.
    digest: int = 0
    checkpoint: bytes | None = None  # It is sent only when it has changed.
    items: int = 0  # The lane's count, with this reply's batch.
    rows: int = 0
    facts: dict[str, Any] | None = None  # What the lane has noticed; see notices.py.
    batch: Any = None
