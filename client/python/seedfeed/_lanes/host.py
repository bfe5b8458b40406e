"""Keeps the lanes of one process, and answers the trainer's requests for their batches."""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from seedfeed import _core
from seedfeed._lanes.copies import Copier
from seedfeed._lanes.items import Origin
from seedfeed._lanes.lane import Lane
from seedfeed._lanes.messages import BATCH, BEHIND, ENDED, MISSING, Opening, Reply
from seedfeed._lanes.variables import Replaced
from seedfeed._worker.collate import Allocate
from seedfeed._worker.faults import is_reproducible
from seedfeed._worker.fetch import FetchSpec, Task
from seedfeed._worker.seeding import Seeder, cleaning_up

# A replay answers after this many seconds, so that the trainer can show its progress.
_SLICE = 0.25
# A short buffer does not prove that a state is inexact, so it sends a lane back to its start only
# if the lane has given at most this many items.
_CHEAP_REPLAY = 2**16


@dataclass(frozen=True)
class LaneSpec(FetchSpec):
    copier: Copier | None = None  # Forked workers share the trainer's, and its copy of the arrays.

    def set_up_worker(self, number: int) -> None:
        """Does nothing, since each lane runs worker_init_fn for itself."""

    def fetcher(self, allocate: Allocate, working: Callable[[int], None]) -> "Host":
        return Host(self, allocate, working)


class Host:
    """Does for an iterable dataset what a Fetcher does for one that is read by index."""

    def __init__(self, spec: LaneSpec, allocate: Allocate, working: Callable[[int], None]) -> None:
        self._spec, self._working = spec, working
        shared = Seeder(spec.dataset)
        copier = spec.copier or Copier(spec.dataset, spec.worker_init_fn)
        self._origin = Origin(spec.dataset, copier, shared, shared.save(), Replaced(), working)
        self._batch_seeder = Seeder(spec.collate_fn, collates=True) if spec.collate_fn else None
        self.seeders = [shared, *filter(None, [self._batch_seeder])]
        self._for_trainer = partial(self._collate, spec.collator(allocate))
        self._for_replay = partial(self._collate, spec.collator(np.empty))
        self._lanes: dict[int, Lane] = {}
        self._token = self._epoch = 0
        self._doing = ""

    def fetch_without_drawing(self, task: Task) -> None:
        """Returns nothing, since every batch takes the user's code."""

    def doing(self) -> str:
        return self._doing

    def fetch(self, task: Task) -> tuple[Any, list[int]]:
        # A lane puts the process's variables back itself, unless an interrupt stops it doing so.
        return cleaning_up(self._origin.replaced.put_back, self._answer, task)

    def _answer(self, task: Task) -> tuple[Any, list[int]]:
        ((number, batch),) = task.samples
        if task.seed != self._token:
            self._lanes, self._token, self._epoch = {}, task.seed, task.epoch
        # The lane is put back only if all goes well, since an iterator that has raised is finished.
        lane = self._lanes.pop(number, None)
        if task.objects:
            lane, reply = self._open(lane, number, pickle.loads(task.objects))
        elif lane is None or lane.batches != batch:
            lane, reply = None, Reply(MISSING)
        else:
            self._doing = f"making batch {batch} of lane {number}"
            reply = self._make(lane, lane.checkpoint)
        if lane is not None and reply.kind != ENDED:
            self._lanes[number] = lane
        return tuple(reply), [number]

    def _collate(self, collate: Callable[[Any], Any], items: list[Any], seed: int, at: int) -> Any:
        self._working(_core.COLLATING)
        if self._batch_seeder:
            self._batch_seeder.seed(seed, self._epoch, at, 0, _core.BATCH_KIND)
        return collate(items if self._spec.batched else items[0])

    def _make(self, lane: Lane, known: bytes | None) -> Reply:
        """`known` is the checkpoint that the trainer has."""
        made = lane.next(self._for_trainer)
        facts, lane.facts = lane.facts or None, {}
        if made is None:
            return Reply(ENDED, lane.batches, lane.digest, None, lane.items, 0, facts)
        news = None if lane.checkpoint is known else lane.checkpoint
        return Reply(BATCH, lane.batches, lane.digest, news, lane.items, made[1], facts, made[0])

    def _open(self, lane: Lane | None, number: int, opening: Opening) -> tuple[Lane, Reply]:
        """Replays a lane towards its mark. Once it is there, this makes its next batch."""
        plan, mark, splits = opening
        deadline = time.monotonic() + _SLICE
        fresh = partial(Lane, self._origin, plan, number, splits)
        self._doing = f"replaying the first {mark.batches} batches of lane {number}"
        if lane is not None and lane.batches > mark.batches:
            lane = None
        is_long = lane is not None and lane.batches < mark.batches
        if lane is None and mark.checkpoint is None:
            self._doing = self._doing if mark.batches else _starting(number, plan.lanes)
            lane = fresh(None)
        while True:
            try:
                lane = lane or fresh(mark.checkpoint)
                same = self._replay(lane, opening, deadline)
            except Exception as error:
                if (lane and not lane.began_at_checkpoint) or not is_reproducible(error):
                    raise
                same = False
            if lane is not None and (same is not False or not lane.began_at_checkpoint):
                break
            short = lane and lane.short_buffer
            lane = fresh(None)  # The dataset's own state is not exact.
            lane.facts.update({"short_buffer": (short, True)} if short else {})
        if same and lane.short_buffer:
            lane.facts["short_buffer"], lane.short_buffer = (lane.short_buffer, False), ""
        if same is False and not self._spec.replace:
            raise _core.Error(_differs(number, mark.batches, lane.batches))
        if same is False:
            lane.facts["differs"] = True
        # After a long replay the batch gets a request to itself, so that the trainer can tell if it
        # is that batch which kills workers.
        if same is None or (is_long and same):
            return lane, Reply(BEHIND, lane.batches)
        if mark.batches:
            self._doing = f"making batch {mark.batches} of lane {number}"
        return lane, self._make(lane, None)

    def _replay(self, lane: Lane, opening: Opening, deadline: float) -> bool | None:
        """Returns whether the lane has given what it gave before, or None if time has run out."""
        mark = opening.mark
        while lane.batches < mark.batches:
            if lane.next(self._for_replay) is None:
                return False
            if lane.short_buffer and lane.items <= _CHEAP_REPLAY:
                return False
            if lane.batches < mark.batches and time.monotonic() > deadline:
                return None
        return mark.digest in (None, lane.digest)


def _starting(lane: int, lanes: int) -> str:
    advice = f"; pass lanes= if the dataset cannot be split {lanes} ways" * (lanes > 1)
    return f"starting lane {lane}{advice}"


def _differs(lane: int, wanted: int, made: int) -> str:
    what = f"only {made} of them" if made < wanted else "other data"
    return (
        f"the dataset is not reproducible, or has changed: when lane {lane} was replayed through "
        f"the {wanted} batches that it had given, it gave {what}. seedfeed.audit(dataset) may show "
        "why. To go on anyway, and so to skip and repeat some items, pass on_error='replace'"
    )
