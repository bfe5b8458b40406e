"""Decides who makes each batch. A maker is an actor, or the local engine.

Each maker holds a few requests, and gets the first unclaimed one when it has room. If one is idle
while the trainer waits for another, it makes that batch too. A maker that loses such a race is slow
for a while. It then gets one request at a time, the furthest, and nobody relies on it.
"""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._engines.engine import Engine
from seedfeed._remote.actors import Actor, Shipped
from seedfeed._remote.pace import Pace

Maker: TypeAlias = Actor | None
LOCAL = None
# It sends steps to an actor, and takes a function that will get the list of answers.
Ask: TypeAlias = Callable[[Actor, list[_core.Step], Callable[[Any], None]], None]
# Most of a batch's cost to the trainer is Ray's for a call and its object, so a call has several.
_IN_A_CALL = 3


class Made(NamedTuple):
    """One batch of an actor's answer."""

    slot: NDArray[np.uint8]
    offsets: list[int]
    by_value: list[int | bytes]  # For each, its place in the trainer's list, or else its pickle.


class RemoteJob(NamedTuple):
    shipped: Shipped
    read: Callable[[int, Made], Any]  # It takes the number of rows, and returns the batch.
    busy: int  # The number of batches that an actor makes at the same time.
    on_standby: bool  # With num_workers=0, the local engine makes only what the actors do not.


class Entry:
    """One request, and who is making its batch."""

    def __init__(self, request: _core.Request) -> None:
        self.step = request.step
        self.local: _core.Request | None = None  # This is set once the local engine has it.
        self.given_here = 0.0
        self.made_here: tuple[Any, _core.Rows] | Exception | None = None
        # This has each actor's `calls` from when it was asked. An actor that is lost gets a new
        # dict, which makes its claim void.
        self.asked: dict[Actor, Any] = {}
        self.claimed: list[Maker] = []
        self.made: tuple[Actor, Made] | None = None
        self.only_here = request.urgent
        self.doubt: tuple[Actor, str] | None = None  # This is what went wrong for an actor.

    def claimants(self) -> list[Maker]:
        return [it for it in self.claimed if it is LOCAL or it.calls is self.asked[it]]

    def distrust(self, actor: Actor, cause: str) -> None:
        """Only the local engine may say that a sample is bad: the actor's node may be at fault."""
        self.doubt, self.made, self.only_here = (actor, cause), None, True
        self.claimed = [it for it in self.claimed if it is LOCAL]


def _arrive(entries: list[Entry], actor: Actor, answers: list[tuple[Any, ...] | str]) -> None:
    for entry, answer in zip(entries, answers, strict=True):
        if isinstance(answer, str):
            entry.distrust(actor, answer)
        elif entry.made is None and not entry.only_here:
            entry.made = actor, Made(*answer)


class Shares:
    def __init__(self, local: Engine, job: RemoteJob, ask: Ask, pace: Pace) -> None:
        self.entries: dict[_core.Request, Entry] = {}
        self._local, self._ask, self._pace = local, ask, pace
        self._on_standby = job.on_standby
        self._room = -(-job.busy // _IN_A_CALL) + 1  # This is the number of calls for an actor.

    def depth(self, actors: int) -> int:
        """Leaves room for the batches that are finished before their turn."""
        return 2 * self._local.depth() + actors * (self._room + 1) * _IN_A_CALL

    def give(self, entries: list[Entry], maker: Maker, claims: bool = True) -> None:
        if maker is not LOCAL:
            self._ask(maker, [it.step for it in entries], partial(_arrive, entries, maker))
        for entry in entries:
            if maker is not LOCAL:
                entry.asked[maker] = maker.calls
            elif entry.local is None:
                entry.local = _core.new_request(entry.step, entry.only_here or bool(entry.claimed))
                entry.given_here = time.monotonic()
                self._local.submit([entry.local])
            if claims and maker not in entry.claimed:
                entry.claimed.append(maker)

    def in_making_here(self) -> list[Entry]:
        return [it for it in [*self.entries.values()] if it.local and it.made_here is None]

    def share_out(self, actors: list[Actor]) -> None:
        slow, free = self._pace.slow_ones() if actors else set(), deque[Entry]()
        for entry in [*self.entries.values()]:
            if entry.only_here:
                self.give([entry], LOCAL)
            elif not (entry.made or entry.made_here) and slow.issuperset(entry.claimants()):
                free.append(entry)
        for calls in range(self._room):
            for actor in actors:
                # An actor that has work waits for enough requests to fill a call.
                is_worth_it = len(free) >= (_IN_A_CALL if calls else 1)
                if len(actor.calls) == calls and actor not in slow and is_worth_it:
                    self.give([free.popleft() for _ in range(min(_IN_A_CALL, len(free)))], actor)
        if not actors or not (self._on_standby or LOCAL in slow):
            room = self._local.depth() - len(self.in_making_here())
            self.give([free.popleft() for _ in range(min(room, len(free)))], LOCAL)
        spare = [it for it in free if not it.asked and it.local is None]
        for maker in (*actors, LOCAL):
            if maker in slow and spare and self._is_idle(maker):
                self.give([spare.pop()], maker, claims=False)

    def help_with(self, entry: Entry, actors: list[Actor]) -> None:
        """Called for the batch that the trainer waits for."""
        slow, claimants = self._pace.slow_ones(), entry.claimants()
        relied_on = len([it for it in claimants if it not in slow])
        others = [it for it in (*actors, LOCAL) if it not in slow and it not in claimants]
        if relied_on == 1:
            for helper in islice(filter(self._is_idle, others), 1):
                self.give([entry], helper)
        elif relied_on == 0 and not self._on_standby:
            self.give([entry], LOCAL)
        elif not claimants:  # Every maker is slow, or is full of later requests.
            ready = [it for it in actors if len(it.calls) <= self._room]
            for helper in sorted(ready, key=lambda it: it in slow)[:1]:
                self.give([entry], helper)

    def _is_idle(self, maker: Maker) -> bool:
        if maker is LOCAL:
            return not self._on_standby and not self.in_making_here()
        return not maker.calls

    def note_winner(self, entry: Entry, winner: Maker) -> None:
        if entry.doubt is None and entry.claimed and entry.claimed[0] is not winner:
            self._pace.note_loss(entry.claimed[0])
        self._pace.note_win(winner)
