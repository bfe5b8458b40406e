"""Writes where a rank's lanes stand into a state, and reads that back for any rank."""

import pickle
from typing import Any, NamedTuple

from seedfeed import _core
from seedfeed._lanes.messages import Mark, Plan
from seedfeed._lanes.place import Place, Ranks, regular_place
from seedfeed._orders.own_state import NotPlain, decode, encode

# A state has this key only if a dataset's own state has no JSON form. It maps lanes to those.
OBJECTS = "lane_objects"


def notes_of(plan: Plan, ranks: Ranks, place: Place) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a place as JSON values, and the checkpoints that have no such form."""
    marks, objects = {}, {}
    for lane, (batches, digest, pickled, ended) in zip(place.lanes, place.marks, strict=True):
        checkpoint = None if ended or pickled is None else pickle.loads(pickled)
        try:
            checkpoint = encode(checkpoint)
        except NotPlain:
            objects[str(lane)], checkpoint = checkpoint, None
        marks[str(lane)] = [batches, digest, checkpoint, ended]
    notes = {
        "ranks": [*ranks],
        "position": place.position,
        "turn": place.lanes[place.turn],
        "splits": place.splits,
        "sizes": [*plan.earlier_sizes, [plan.size, None]],
        "marks": marks,
    }
    return notes, objects


class Stored(NamedTuple):
    """One rank's notes."""

    ranks: Ranks
    place: Place
    size: int
    earlier_sizes: tuple[tuple[int, tuple[int, ...]], ...]


def read(notes: dict[str, Any], objects: dict[str, Any]) -> Stored:
    try:
        marks = {}
        for lane, (batches, digest, encoded, ended) in notes["marks"].items():
            checkpoint = objects.get(lane) or decode(encoded)
            pickled = checkpoint and pickle.dumps(tuple(checkpoint))
            marks[int(lane)] = Mark(int(batches), digest and int(digest), pickled, bool(ended))
        lanes = tuple(sorted(marks))
        turn, splits = lanes.index(notes["turn"]), notes["splits"]
        place = Place(
            int(notes["position"]), lanes, tuple(map(marks.__getitem__, lanes)), turn, splits
        )
        *earlier, (size, _) = notes["sizes"]
        sizes = tuple((int(it), tuple(map(int, ends))) for it, ends in earlier)
        return Stored(Ranks(*notes["ranks"]), place, int(size), sizes)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise _core.Error(f"cannot resume: the state's lanes are damaged: {error!r}") from None


def place_for(ranks: Ranks, lanes: int, stored: list[Stored]) -> Place:
    """Returns the place from which a rank goes on. It is the epoch's start if nothing is nearer."""
    if (own := next((it for it in stored if it.ranks == ranks), None)) is not None:
        return own.place
    saved, position = stored[0].ranks, stored[0].place.position
    if any(it.world_size > 1 and not it.dealt for it in (saved, ranks)):
        if saved[1:] != ranks[1:]:
            raise _core.Error(
                f"cannot resume in mid-epoch: the checkpoint is of {_described(saved)}, and this "
                f"loader is of {_described(ranks)}"
            )
        return regular_place(0, lanes, ranks, {})
    known = {lane: mark for it in stored for lane, mark in zip(*it.place[1:3], strict=True)}
    if any(mark.ended for mark in known.values()) or not stored[0].place.splits:
        raise _core.Error(
            "cannot resume on another rank or world size: some lanes had run out, so only the rank "
            "that saved this state can tell where its lanes stand. With length=, none runs out"
        )
    return regular_place(position, lanes, ranks, known)


def _described(ranks: Ranks) -> str:
    if ranks.dealt or ranks.world_size == 1:
        return f"lanes that are dealt to {ranks.world_size} rank{'s' * (ranks.world_size > 1)}"
    return f"a dataset that splits itself among {ranks.world_size} ranks"
