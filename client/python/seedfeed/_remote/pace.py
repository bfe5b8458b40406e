"""Remembers which makers of batches have held the trainer up."""

import time
from collections import Counter
from collections.abc import Hashable

_FIRST_SECONDS = 0.1
_MOST_DOUBLINGS = 6
_WINS_FOR_A_LOSS = 16  # A loss is forgotten after this many batches that came in time.


class Pace:
    """A maker that loses a race is slow for a while, and twice as long after the next."""

    def __init__(self) -> None:
        self._until: dict[Hashable, float] = {}
        self._debts: Counter[Hashable] = Counter()

    def slow_ones(self) -> set[Hashable]:
        now = time.monotonic()
        return {maker for maker, until in self._until.items() if until > now}

    def note_loss(self, maker: Hashable) -> None:
        if maker not in self.slow_ones():
            doublings = min(self._debts[maker] // _WINS_FOR_A_LOSS, _MOST_DOUBLINGS)
            self._until[maker] = time.monotonic() + _FIRST_SECONDS * 2**doublings
            self._debts[maker] = (doublings + 1) * _WINS_FOR_A_LOSS

    def note_win(self, maker: Hashable) -> None:
        self._debts[maker] = max(self._debts[maker] - 1, 0)
