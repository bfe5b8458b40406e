"""Where one rank's lanes stand, and how lanes are dealt to ranks."""

from typing import NamedTuple

from seedfeed._lanes.messages import Mark


class Ranks(NamedTuple):
    rank: int = 0
    world_size: int = 1
    dealt: bool = False  # If not, each rank has all the lanes, and the dataset may split itself.

    @property
    def stride(self) -> int:
        """The number of positions in a step. A position is one batch of one lane."""
        return self.world_size if self.dealt else 1


class Place(NamedTuple):
    position: int
    lanes: tuple[int, ...]  # This rank's lanes, in the order of their turns.
    marks: tuple[Mark, ...]
    turn: int = 0  # The place in `lanes` of the one whose turn is next.
    splits: bool | None = None  # Whether the dataset looks at its worker's id, once that is known.

    def with_mark(self, mark: Mark, steps: int) -> "Place":
        """Returns the place after the lane in turn has moved to a mark."""
        turn, marks = self.turn, self.marks
        return Place(
            self.position + steps,
            self.lanes,
            (*marks[:turn], mark, *marks[turn + 1 :]),
            (turn + 1) % len(marks),
            self.splits,
        )


def batches_before(position: int, lane: int, lanes: int) -> int:
    """Counts a lane's batches before a position, if no lane has ended by then."""
    return (position - lane + lanes - 1) // lanes


def regular_place(position: int, lanes: int, ranks: Ranks, known: dict[int, Mark]) -> Place:
    """Returns a rank's place at a position that was reached with no lane ending.

    Position p then belongs to lane p % lanes. The ranks take a step's positions in their order.
    """
    first = (position + ranks.rank * ranks.dealt) % lanes
    own = tuple(range(first % ranks.stride, lanes, ranks.stride))
    counts = (batches_before(position, lane, lanes) for lane in own)
    unknown = [Mark(count, None if count else 0) for count in counts]
    marks = tuple(map(known.get, own, unknown))
    return Place(position, own, marks, own.index(first), True if position else None)
