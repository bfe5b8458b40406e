"""Refuses an actor whose batches are not those that the trainer's own machine makes."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from seedfeed import _core
from seedfeed._remote.actors import CHECKING, WORKING, Actor, Actors
from seedfeed._remote.shares import Ask, Made
from seedfeed._worker.digest import digest_of

_MOST_FAULTS = 3
_FIRST_RECHECK = 256  # Actors are checked again after this many batches, then 16 times as many.
_DIFFERS = (
    "is not the same there, so it has other data or other libraries, or else the dataset is not "
    "reproducible or depends on something outside itself, which seedfeed.audit would show"
)


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


class Checks:
    """Serves one job. `ask` has an actor make a step's batch, and `decode` reads its answer."""

    def __init__(
        self,
        actors: Actors,
        ask: Ask,
        decode: Callable[[_core.Step, Made], tuple[Any, _core.Rows]],
    ) -> None:
        self._actors, self._ask, self._decode = actors, ask, decode
        self._reference: tuple[_core.Step, int] | None = None  # A local batch's step and digest.
        self._sent: dict[Actor, object] = {}  # The reference that each was last sent.
        self._faults: Counter[Actor] = Counter()
        self.batches = self._next_reference = 0

    @property
    def wants_reference(self) -> bool:
        return self.batches >= self._next_reference

    def start_over(self) -> None:
        """Keeps work from every actor until it has agreed on the next local batch."""
        self._reference, self.batches, self._next_reference = None, 0, 0
        for actor in self._actors.all:
            if actor.state in (CHECKING, WORKING):
                actor.state, actor.calls = CHECKING, {}

    def see_local(self, step: _core.Step, batch: Any) -> None:
        if self.wants_reference:
            self._reference = step, digest_of(batch)
            self._next_reference = max(16 * self.batches, _FIRST_RECHECK)

    def note_fault(self, actor: Actor, cause: str) -> None:
        """Called when a batch that an actor failed on has been made here."""
        self._faults[actor] += 1
        if self._faults[actor] >= _MOST_FAULTS and actor.state == WORKING:
            self._actors.refuse(actor, f"it fails on batches that can be made here: {cause}")

    def send(self) -> None:
        """Has actors make a batch that was made here. A new one gets work once the two agree."""
        for actor in self._actors.all if self._reference else ():
            is_new = actor.state == CHECKING and not actor.calls
            if is_new or (actor.state == WORKING and self._sent.get(actor) is not self._reference):
                self._check(actor)

    def _check(self, actor: Actor) -> None:
        assert self._reference is not None
        step, digest = self._sent[actor] = self._reference

        def compare(answers: list[tuple[Any, ...] | str]) -> None:
            try:
                if isinstance(answer := answers[0], str):
                    raise _core.Error(answer)
                if digest_of(self._decode(step, Made(*answer))[0]) == digest:
                    actor.state = WORKING
                    return
                how = _DIFFERS
            except Exception as error:
                how = f"fails there: {first_line(error)}"
            if how == _DIFFERS and actor.state == WORKING:
                how += f". It has made {actor.batches} batches so far, which may have differed too"
            _, epoch, position = step.cursor
            self._actors.refuse(actor, f"the batch at position {position} of epoch {epoch} {how}")

        self._ask(actor, [step], compare)
