"""The engine that takes each batch from a loader's local engine or from one of its actors."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seedfeed import _core
from seedfeed._engines.daemon import DaemonEngine
from seedfeed._remote.actors import WORKING, Actor, Actors
from seedfeed._remote.checks import Checks, first_line
from seedfeed._remote.lending import Lender
from seedfeed._remote.pace import Pace
from seedfeed._remote.shares import LOCAL, Entry, Made, RemoteJob, Shares
from seedfeed._worker.faults import from_signal_handler

_WAIT_SECONDS = 0.05
# A local engine that is on standby makes a batch if its actors have been silent for this many
# times as long as that takes, and for at least this many seconds.
_PATIENCE = 10
_LEAST_PATIENCE = 0.1


class _Calls(NamedTuple):
    """It refers to no engine, so that one is freed, with its daemon, as soon as its loader is."""

    actors: Actors
    job: RemoteJob
    lender: Lender

    def ask(self, actor: Actor, steps: list[_core.Step], then: Callable[[Any], None]) -> None:
        parts = [(it.cursor, it.valid_rows, it.samples, it.objects) for it in steps]
        self.actors.call(actor, then, "make", self.actors.job_number, parts)

    def decode(self, step: _core.Step, made: Made) -> tuple[Any, _core.Rows]:
        count, slot = len(step.samples), self.lender.lend(made.slot)
        batch = self.job.read(count, made._replace(slot=slot))
        return batch, _core.Rows(step, np.frombuffer(slot, np.uint64, count).tolist())


class RemoteEngine:
    needs_samples = True

    def __init__(self, actors: Actors) -> None:
        self._actors = actors
        self._lock = threading.RLock()
        self._lender, self._pace = Lender(), Pace()
        self._local_seconds = 0.0  # This is how long the last local batch took.

    def open(self, local: DaemonEngine, job: RemoteJob) -> None:
        self.local, self.across_epochs = local, local.across_epochs
        self._calls = calls = _Calls(self._actors, job, self._lender)
        self._shares = Shares(local, job, calls.ask, self._pace)
        self._checks, self.job = Checks(self._actors, calls.ask, calls.decode), job
        self._epoch: int | None = None  # This is the epoch of the latest batch.
        self.release_actors()

    def release_actors(self) -> None:
        """Lets another engine of the loader have the actors."""
        if self._actors.owner == id(self):
            self._actors.owner = None

    def depth(self) -> int:
        return self._shares.depth(len(self._actors.all))

    def submit(self, requests: list[_core.Request]) -> None:
        self._shares.entries.update({request: Entry(request) for request in requests})

    def drop(self, request: _core.Request) -> None:
        entry = self._shares.entries.pop(request, None)
        if entry is not None and entry.local is not None:
            self.local.drop(entry.local)

    def take(self, request: _core.Request) -> tuple[Any, _core.Rows]:
        taken, wait = None, 0.0
        if not request.urgent:
            with self._lock:
                self._begin(request.step.cursor[1])
        while taken is None:
            with self._lock:
                if (entry := self._shares.entries.get(request)) is None:
                    raise _core.NotPending("that batch is no longer being made")
                actors = self._advance(wait)
                self._shares.share_out(actors)
                taken = self._take_local(request, entry) or self._take_remote(entry)
                if taken is None:
                    wait = 0 if self._wait_here(entry, actors) else _WAIT_SECONDS
        self.drop(request)
        self._checks.batches += 1
        return taken

    def _begin(self, epoch: int) -> None:
        actors = self._actors
        if actors.may_go_to(id(self)) and actors.are_reachable:
            actors.serve(id(self), self.job.shipped, self.local.wake)
            self._checks.start_over()
        # Between epochs, a Python dataset may have changed in some way that no pickle shows.
        elif epoch != self._epoch and not self.across_epochs and actors.owner == id(self):
            self._checks.start_over()
        self._epoch = epoch

    def _advance(self, wait: float) -> list[Actor]:
        """Handles the actors' answers, and returns those that can be given work."""
        actors, are_ours = self._actors, self._actors.owner == id(self)
        if are_ours and actors.are_reachable:
            actors.advance(wait)
            self._checks.send()
        actors.warn()
        return [it for it in actors.all if are_ours and it.state == WORKING]

    def _take_remote(self, entry: Entry) -> tuple[Any, _core.Rows] | None:
        if entry.made is None:
            return None
        actor, made = entry.made
        try:
            batch, rows = self._calls.decode(entry.step, made)
            if rows.replaced:
                raise _core.Error("it could not load one of the samples")
        except Exception as error:
            if from_signal_handler(error):
                raise
            entry.distrust(actor, first_line(error))
            return None
        actor.batches += 1
        self._shares.note_winner(entry, actor)
        return batch, rows

    def _take_local(self, request: _core.Request, entry: Entry) -> tuple[Any, _core.Rows] | None:
        if (taken := entry.made_here) is None:
            return None
        if isinstance(taken, Exception):
            self.drop(request)
            raise taken
        if not self._checks.wants_reference:
            self._shares.note_winner(entry, LOCAL)
        self._checks.see_local(entry.step, taken[0])
        if entry.doubt is not None and not taken[1].replaced:
            self._checks.note_fault(*entry.doubt)
        return taken

    def _wait_here(self, due: Entry, actors: list[Actor]) -> bool:
        """Waits until the local engine has made a batch, or an actor has news.

        Returns False at once if that engine is making none.
        """
        if not actors or due.only_here or self._must_step_in(due):
            self._shares.give([due], LOCAL)
        else:
            self._shares.help_with(due, actors)
        entry = due if due.local else next(iter(self._shares.in_making_here()), None)
        if entry is None or entry.local is None:
            return False
        try:
            entry.made_here = self.local.take_or_wake(entry.local)
        except Exception as error:
            if from_signal_handler(error):
                raise
            entry.made_here = error  # It is raised at its batch's turn.
        if entry.made_here is not None:
            self._local_seconds = time.monotonic() - entry.given_here
        return True

    def _must_step_in(self, entry: Entry) -> bool:
        if not self.job.on_standby or entry.local is not None:
            return False
        quiet = time.monotonic() - max((it.heard for it in entry.claimants() if it), default=0)
        patience = max(_PATIENCE * self._local_seconds, _LEAST_PATIENCE)
        return self._checks.wants_reference or quiet > patience

    def stats(self) -> dict[str, Any]:
        # The daemon's rates and verdict are those of the local batches alone.
        rates = ("wait_seconds", "wait_share", "samples_per_second")
        stats = {name: it for name, it in self.local.stats().items() if name not in rates}
        actors, slow = self._actors.all, self._pace.slow_ones()
        stats["verdict"] = (
            f"{sum(it.state == WORKING for it in actors)} of {len(actors)} remote workers are "
            "working; if wait_share is high, add more, or see why the others are not"
        )
        stats["remote_workers"] = [
            {
                "node": it.node,
                "state": "slow" if it.state == WORKING and it in slow else it.state,
                "cause": it.cause,
                "batches": it.batches,
            }
            for it in actors
        ]
        return stats

    def close(self) -> None:
        self.release_actors()
        self.local.close()
