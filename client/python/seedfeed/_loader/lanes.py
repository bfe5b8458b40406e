"""The parts of a loader that differ for an iterable dataset: its backend, passes and driver."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from seedfeed import _core
from seedfeed._engines.engine import Engine
from seedfeed._engines.start_method import FORK
from seedfeed._errors import ArgumentError, whole_number
from seedfeed._lanes import hugging_face
from seedfeed._lanes.copies import Copier
from seedfeed._lanes.host import LaneSpec
from seedfeed._lanes.order import MOST_LANES, LaneOrder
from seedfeed._lanes.run import LaneRun
from seedfeed._lanes.turns import Turns
from seedfeed._loader.arguments import Arguments, refuse_if
from seedfeed._loader.backends import Purpose, PythonBackend
from seedfeed._loader.batch_info import BatchInfo
from seedfeed._loader.driver import Driver
from seedfeed._loader.engine_pool import SharedEngine
from seedfeed._loader.passes import Pass, Take
from seedfeed._loader.read_ahead import Taken
from seedfeed._orders import lightning
from seedfeed._orders.order import Order
from seedfeed._orders.run import Record
from seedfeed._worker.fetch import FetchSpec

_STOP_AT_LENGTH = ("lightning", "pytorch_lightning", "transformers")


def _turns(record: Record) -> Turns:
    assert isinstance(record.steps, Turns)
    return record.steps


def _lane_order(order: Order) -> LaneOrder:
    assert isinstance(order, LaneOrder)
    return order


class LaneBackend(PythonBackend):
    shares_engines = False  # A worker keeps the lanes of one pass.
    _inline: Any = None  # The dataset, if the trainer itself has run it.

    def check(self, arguments: Arguments) -> None:
        super().check(arguments)
        if arguments._given_lanes is not None:
            whole_number("lanes", arguments._given_lanes, 1, MOST_LANES)
        if arguments._given_length is not None:
            whole_number("length", arguments._given_length, 1, 2**48)
        refuse_if(
            arguments._given_remote_workers,
            "remote_workers cannot serve an iterable dataset, whose batches only their own lanes "
            "can make",
        )

    def count_workers(self, arguments: Arguments, order: Order) -> int:
        lanes = _lane_order(order).lanes // _lane_order(order).ranks.stride
        if arguments.num_workers > lanes:
            warnings.warn(
                f"this rank has {lanes} lane{'s' * (lanes > 1)}, so only that many of "
                f"num_workers={arguments.num_workers} are started; a larger lanes= would use them "
                "all, and give another stream",
                stacklevel=2,
            )
        return min(arguments.num_workers, lanes)

    def fetch_spec(self, arguments: Arguments, order: Order) -> FetchSpec:
        if arguments.num_workers == 0:
            self._inline = arguments.dataset
            hugging_face.pause_before_exit(self._inline, is_reading=True)
        return LaneSpec(**vars(super().fetch_spec(arguments, order)))

    def rest(self, engine: Engine) -> None:
        super().rest(engine)
        hugging_face.pause_before_exit(self._inline, is_reading=False)

    def for_workers(self, spec: FetchSpec, method: str) -> FetchSpec:
        copier = Copier(spec.dataset, spec.worker_init_fn) if method == FORK else None
        return LaneSpec(**{**vars(spec), "copier": copier})

    def finish_request(self, request: _core.OpenRequest, purpose: Purpose) -> _core.OpenRequest:
        request.serve_lanes(_lane_order(purpose.order).ranks.stride)
        return request


class LanePass(Pass):
    def _taker(self, shared: SharedEngine, prefetcher: _core.Prefetcher) -> Take:
        turns, pass_id = _turns(self.record), self.id
        turns.attach(shared.engine)

        def take(progress: _core.Progress) -> Taken | None:
            if (cursor := progress.cursor_of(pass_id)) is None:
                return None
            if (taken := turns.take(cursor[2])) is None:
                progress.finish(pass_id)
                return None
            reply, after = taken
            rows = _core.Rows.counted(reply.items - reply.rows, reply.rows)
            return (reply.batch, rows), cursor, cursor[2] // turns.ranks.stride, after

        return take

    def _stop_taking(self, shared: SharedEngine, prefetcher: _core.Prefetcher) -> None:
        super()._stop_taking(shared, prefetcher)
        _turns(self.record).drop_requests()
        _turns(self.record).attach(None)


class LaneDriver(Driver):
    run: LaneRun
    pass_type = LanePass
    _stated_steps: int | None = None  # What len() has told a trainer that stops there.

    def saver(
        self, bookmark: _core.Bookmark, record: Record | None = None
    ) -> Callable[[], dict[str, Any]]:
        lanes = self.run.lanes_at(bookmark.cursor, record or self.followed_record())
        return partial(self.run.state_at, bookmark, lanes, self._start_method)

    def describe(self, running: Pass, taken: Taken, bookmark: _core.Bookmark) -> BatchInfo:
        (_, rows), cursor, step, after = taken
        lane = _turns(running.record).lane_before(after)
        if step + 1 == self._stated_steps:
            self._check_stated_end(_turns(running.record), after)
        return BatchInfo(cursor, step, rows, self.saver(bookmark), lane=lane)

    def count_steps(self, arguments: Arguments) -> int:
        """Notes the length if a framework that stops there asks for it, and not if list() does."""
        steps, caller = super().count_steps(arguments), sys._getframe(2)
        if str(caller.f_globals.get("__name__")).startswith(_STOP_AT_LENGTH):
            self._stated_steps = steps
        return steps

    def _check_stated_end(self, turns: Turns, position: int) -> None:
        if turns.length is None and not turns.ends_at(position):
            warnings.warn(
                f"the trainer ends an epoch after len(loader) = {self._stated_steps} steps, but "
                "there are more, since each lane may end with a short batch; so a few items are "
                "left out. Pass lanes=1, or give the dataset no __len__",
                stacklevel=3,
            )

    def state(self, arguments: Arguments, for_copy: bool = False) -> dict[str, Any]:
        if self.batch_info is None or not lightning.holds_batch_ahead():
            return super().state(arguments, for_copy)
        progress = self.run.progress.copy()
        return self.saver(progress.advance(progress.followed, self.batch_info.position))()

    def follow_lightning(self, arguments: Arguments, training: lightning.Training) -> bool:
        """An epoch that the user has just given to the dataset holds, whatever Lightning's is."""
        chosen = self.run.progress.saved.cursor[1] if self.run.has_chosen else None
        goes_on = super().follow_lightning(arguments, training)
        if chosen is not None and not training.early:
            self.run.progress.set_epoch(chosen)
        return goes_on

    def refit(self, arguments: Arguments) -> Order:
        self.run.workers = arguments.num_workers
        self.run.keeps_workers = self.backend.keeps_workers(arguments)
        return super().refit(arguments)

    def get_batch(
        self, arguments: Arguments, epoch: int, step: int | None, position: int | None
    ) -> Any:
        order, cursor = self._locate(arguments, epoch, step, position)
        turns = self.run.turns_from(_lane_order(order), cursor)
        shared = self._borrow(arguments, order, cursor, briefly=False)
        try:
            turns.attach(shared.engine)
            taken = turns.take(cursor[2])
        finally:
            turns.drop_requests()
            self.pool.give_back(shared)
        if taken is None:
            raise ArgumentError(f"there is no step at position {cursor[2]}: the epoch ends before")
        return self._transferred(arguments, taken[0].batch)

    def job_json(self, arguments: Arguments) -> str:
        raise _core.Error("a job cannot run Python, and an iterable dataset is Python")
