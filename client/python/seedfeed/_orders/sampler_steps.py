"""Runs a custom sampler for one epoch, and lists its batches as steps for the prefetcher."""

import operator
from collections.abc import Iterator
from itertools import islice
from typing import Any

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed._orders.sampling import Sampling
from seedfeed._worker.seeding import Seeder


class SamplerSteps:
    """The Python counterpart of PlannedSteps in client/cpp/steps.h.

    The sampler runs under generators that are seeded for the epoch, and the trainer's own are put
    back afterwards. To start in mid-epoch, the sampler is run from its start and its first indices
    are thrown away, so no sample is loaded.
    """

    _listed_from: tuple[int, int, int]  # The cursor of the latest call to list_from.
    _drawn: list[_core.Step]  # The steps that have been drawn, from that cursor on.

    def __init__(
        self,
        sampling: Sampling,
        samples: int,
        batch_size: int | None,  # None for a batch sampler.
        drop_last: bool,
        start: tuple[int, int, int],
    ) -> None:
        self._sampling = sampling
        self._samples = samples
        self._batch_size = batch_size
        self._drop_last = drop_last
        self._seeder = Seeder(sampling.custom)
        self._restart(start)

    def list_from(self, cursor: tuple[int, int, int], count: int, due: bool) -> list[_core.Step]:
        """Returns `count` steps from `cursor` on, or fewer if the sampler ends or fails first.

        A sampler's error is raised only when no step comes before it and it is `due`.
        """
        # The cursor moves backwards only if several threads share an iterator.
        if cursor < self._listed_from:
            self._restart(cursor)
        self._listed_from = cursor
        # Steps are kept until a later call has passed them, in case this call is interrupted.
        self._drawn = [step for step in self._drawn if step.cursor >= cursor]
        if len(self._drawn) < count:
            self._draw(count)
        if due and not self._drawn and self._error:
            raise self._error
        return self._drawn

    def _restart(self, start: tuple[int, int, int]) -> None:
        self._listed_from = start
        self._drawn = []
        self._error: Exception | None = None
        self._remaining: Iterator[_core.Step] | None = self._run_sampler(start)
        with self._seeder.borrowed():
            self._seeder.seed(*start[:2], 0, 0, _core.SAMPLER_KIND)
            self._generator_states = self._seeder.save()

    def _draw(self, count: int) -> None:
        """Draws until `count` steps are held.

        They are drawn together, because swapping the generators in and out costs more than a draw.
        """
        if self._remaining is None:
            return
        # An interrupt would leave the sampler and the saved generators out of step with each other.
        # So the sampler counts as interrupted until both are safely stored.
        remaining, self._remaining = self._remaining, None
        self._error = _core.Error("the sampler was interrupted; restore a state")
        failure = None
        with self._seeder.borrowed():
            self._seeder.restore(self._generator_states)
            try:
                self._drawn.extend(islice(remaining, count - len(self._drawn)))
            except Exception as error:
                failure = error
            self._generator_states = self._seeder.save()
            self._remaining = remaining if len(self._drawn) == count else None
            self._error = failure

    def _run_sampler(self, start: tuple[int, int, int]) -> Iterator[_core.Step]:
        sampling, batch_size, position = self._sampling, self._batch_size, start[2]
        items = iter(sampling.custom)
        replayed = indices_before = 0
        for item in islice(items, position):
            replayed += 1
            indices_before += len(list(item)) if batch_size is None else 1
        if replayed < position:
            raise _core.Error(
                f"cannot go to position {position}: the sampler ends at {replayed} in this epoch"
            )
        plan = _core.CustomPlan(
            start, indices_before, batch_size, sampling.rank, sampling.world_size
        )
        batches: Iterator[list[Any]] = iter(lambda: list(islice(items, batch_size)), [])
        for batch in map(list, items) if batch_size is None else batches:
            if not batch:
                raise ArgumentError("the batch sampler gave an empty batch")
            if self._drop_last and len(batch) != batch_size:
                return
            yield plan.next([self._checked(index) for index in batch])

    def _checked(self, index: Any) -> int:
        """Returns an index as a plain integer. A negative one counts from the dataset's end."""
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
