"""One walk over an epoch: where each step starts, and how its batch is asked for."""

import operator
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from seedfeed import _core
from seedfeed._engines import Cursor, Engine, Made, Samples
from seedfeed._errors import ArgumentError
from seedfeed._order import Order
from seedfeed._seeding import Seeder


class PlannedPass:
    """Over a built-in order."""

    def __init__(self, order: Order, engine: Engine) -> None:
        self._plan = order.plan
        self._engine = engine

    def step(self, at: Cursor) -> tuple[Made, int, int] | None:
        """The batch at `at`, its step and the position after it. None at the epoch's end."""
        plan, position = self._plan, at[2]
        if not plan.has_step(position):
            return None
        return self._engine.step(at), position // plan.global_batch, plan.after(position)

    def padding(self, at: Cursor, rows: int) -> int:
        return rows - self._plan.valid_rows(at[2])

    def close(self) -> None:
        """What is prefetched stays: it may be what the next pass needs."""


@dataclass
class _Drawn:
    step: int
    position: int
    after: int
    samples: Samples
    ticket: Any = None


class DrawnPass:
    """Over a sampler that runs here, under generators seeded for the epoch.

    A position counts this rank's indices, or the batches of a batch sampler: either way it is the
    same on every rank. To start from one, the sampler is replayed and nothing is loaded.
    """

    def __init__(
        self, order: Order, engine: Engine, start: Cursor, batch_size: int, drop_last: bool
    ) -> None:
        self._sampling = order.sampling
        self._samples = order.plan.length
        self._engine = engine
        self._start = start
        self._batch_size = batch_size
        self._drop_last = drop_last
        self._depth = engine.prefetch()
        self._ahead: deque[_Drawn | Exception] = deque()
        self._batches: Iterator[_Drawn] | None = self._draw()
        self._seeder = Seeder(self._sampling.custom)
        with self._seeder.borrowed():
            self._seeder.seed(*start[:2], 0, 0, _core.SAMPLER_KIND)
            self._states = self._seeder.save()

    def _index(self, index: Any) -> int:
        try:
            number = operator.index(index)
        except TypeError:
            raise ArgumentError(
                f"the sampler gave {index!r:.80}, and indices that are not integers are not "
                "supported; pass a sampler of lists as batch_sampler"
            ) from None
        if not -self._samples <= number < 2**63:
            raise ArgumentError(f"the sampler gave {number}, in a dataset of {self._samples}")
        return number + self._samples if number < 0 else number

    def _draw(self) -> Iterator[_Drawn]:
        sampling, position = self._sampling, self._start[2]
        items = iter(sampling.custom)
        replayed = taken = 0
        for item in islice(items, position):
            replayed += 1
            taken += len(list(item)) if sampling.custom_batches else 1
        if replayed < position:
            raise _core.Error(
                f"cannot go to position {position}: the sampler ends at {replayed} in this epoch"
            )
        batches: Iterator[list[Any]] = iter(lambda: list(islice(items, self._batch_size)), [])
        for batch in map(list, items) if sampling.custom_batches else batches:
            if not batch:
                raise ArgumentError("the batch sampler gave an empty batch")
            if self._drop_last and len(batch) < self._batch_size:
                return
            samples = [
                (self._index(index), place * sampling.world_size + sampling.rank)
                for place, index in enumerate(batch, taken)
            ]
            taken += len(batch)
            after = position + 1 if sampling.custom_batches else taken
            yield _Drawn(position // self._batch_size, position, after, samples)
            position = after

    def _draw_ahead(self, count: int) -> None:
        """Many at a time, since swapping the generators costs more than drawing does."""
        if self._batches is None:
            return
        with self._seeder.borrowed():
            self._seeder.restore(self._states)
            wanted = len(self._ahead) + count
            try:
                self._ahead.extend(islice(self._batches, count))
            except Exception as error:
                self._ahead.append(error)  # It is raised at its turn.
            except BaseException:
                self._ahead.append(_core.Error("the sampler was interrupted; restore a state"))
                raise
            self._states = self._seeder.save()
        if len(self._ahead) < wanted:
            self._batches = None

    def step(self, at: Cursor) -> tuple[Made, int, int] | None:
        ahead = self._ahead
        while ahead and isinstance(ahead[0], _Drawn) and ahead[0].position < at[2]:
            ahead.popleft()
        if len(ahead) < self._depth:
            self._draw_ahead(self._depth)
        for drawn in islice(ahead, self._depth):
            if isinstance(drawn, _Drawn) and drawn.ticket is None:
                drawn.ticket = self._engine.submit((*at[:2], drawn.position), drawn.samples)
        if not ahead:
            return None
        first = ahead[0]
        if isinstance(first, Exception):
            raise first
        ticket, first.ticket = first.ticket, None
        return self._engine.take(ticket), first.step, first.after

    def peek(self) -> Made:
        self._draw_ahead(1)
        if not self._ahead:
            raise ArgumentError(f"there is no step at position {self._start[2]}")
        if isinstance(first := self._ahead[0], Exception):
            raise first
        return self._engine.take(self._engine.submit(self._start, first.samples, urgent=True))

    def padding(self, at: Cursor, rows: int) -> int:
        return 0

    def close(self) -> None:
        for drawn in self._ahead:
            if isinstance(drawn, _Drawn) and drawn.ticket is not None:
                self._engine.drop(drawn.ticket)
        self._ahead.clear()
