"""Brings a custom sampler to a position in its epoch. No sample is loaded on the way."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed._orders.indices import Tally, as_numbers
from seedfeed._orders.order import OrderSpec
from seedfeed._orders.own_state import NotPlain, decode, encode, stateful_part
from seedfeed._orders.sampler_notes import Notes, check_replay, own_rank, state_of

_ITEMS_AT_ONCE = 256


class Replay:
    """Runs a sampler up to `position`. `items` then yields the rest, and `tally` covers the past.

    An item is an index, or a batch sampler's batch. `notes` is None unless a state was restored.
    """

    def __init__(self, spec: OrderSpec, position: int, notes: Notes | None) -> None:
        self._spec = spec
        self._own = stateful_part(spec.sampling.custom)
        self._restored = notes is not None
        notes = notes or {}
        self.start = None  # The sampler's own state at the start of the epoch.
        if self._own is not None and notes.get("start") is not None:
            self._load(notes["start"])
            self.start = notes["start"]
        elif self._own is not None:
            self.start = state_of(self._own)
        if notes.get("rank") != own_rank(spec.sampling):
            notes = {}  # The rest describes another rank's indices.
        expected = Tally(*notes["tally"]) if "tally" in notes else None
        self.items, self.tally = self._iterate(), Tally()
        if self._own is not None and expected is not None and "pending" in notes:
            self._resume_own(position, expected, notes)
            return
        if (replayed := self._skip(position)) < position:
            raise _core.Error(
                f"cannot go to position {position}: the sampler ends at {replayed} in this epoch"
            )
        check_replay(expected, self.tally)

    def flatten(self, items: list[Any]) -> tuple[list[Any], list[int]]:
        """Returns the indices within some items, as they were given and as numbers."""
        spec, keys = self._spec, items
        if spec.batching.size is None:
            if not all(items):
                raise ArgumentError("the batch sampler gave an empty batch")
            keys = list(chain.from_iterable(items))
        return keys, as_numbers(keys, spec.dataset.samples, spec.batching.size != 1)

    def _load(self, state: Any) -> None:
        rank = getattr(self._own, "rank", None)
        self._own.load_state_dict(decode(state))
        if getattr(self._own, "rank", None) != rank:
            raise _core.Error(
                f"cannot resume: the sampler of rank {rank} has loaded the state of rank "
                f"{self._own.rank}; save and restore each rank's own state"
            )

    def _iterate(self, again_if_empty: bool = True) -> Iterator[Any]:
        sampler = self._spec.sampling.custom
        items = iter(sampler)
        if self._own is not None and self._restored and again_if_empty:
            # A state from an epoch's end may make the sampler finish that epoch first.
            first = list(islice(items, 1))
            items = chain(first, items) if first else iter(sampler)
        return map(list, items) if self._spec.batching.size is None else items

    def _skip(self, count: int) -> int:
        skipped = 0
        while items := list(islice(self.items, min(count - skipped, _ITEMS_AT_ONCE))):
            skipped += len(items)
            self.tally = self.tally.add(*self.flatten(items))
        return skipped

    def _resume_own(self, position: int, expected: Tally, notes: Notes) -> None:
        """Resumes a sampler that has a state of its own, which may or may not hold its place.

        The state was taken after the `pending` items, which had been drawn ahead of the trainer.
        """
        pending = decode(notes["pending"])
        replayed = self._skip(1)
        early = state_of(self._own)
        replayed += self._skip(position - replayed)
        ahead = list(islice(self.items, len(pending) + bool(notes.get("exhausted"))))
        late, whole = state_of(self._own), replayed == position and len(ahead) == len(pending)
        reproduced = whole and self.tally == expected and _encoded(ahead) == notes["pending"]
        if not (reproduced and late == notes["latest"]):
            self._load(notes["latest"])
            # A state that stands still while the sampler runs does not hold the sampler's place.
            if not (whole and late == early and position + len(pending) > 1):
                rest = () if notes.get("exhausted") else self._iterate(again_if_empty=False)
                self.items, self.tally = chain(pending, rest), expected
                return
            check_replay(expected, self.tally)
        self.items = chain(ahead, self.items)


def _encoded(items: list[Any]) -> Any:
    try:
        return encode(items)
    except NotPlain:
        return None
