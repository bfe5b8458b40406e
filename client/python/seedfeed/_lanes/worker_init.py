"""Runs worker_init_fn in a lane, and tells one that splits the dataset from one that only seeds."""

import dis
import os
from collections import UserDict
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, cast

from seedfeed._lanes.surroundings import Surroundings
from seedfeed._lanes.variables import ABSENT
from seedfeed._worker.generators import KINDS
from seedfeed._worker.search import is_library, parts

_WORDS_FOR_SEEDING = ("seed", "rng", "random", "generator")


def _changes(before: dict[Any, Any], now: Mapping[Any, Any]) -> dict[Any, Any]:
    def is_same(old: Any, new: Any) -> bool:
        return old is new or (type(old) is type(new) is str and old == new)

    return {name: it for name, it in now.items() if not is_same(before.get(name, ABSENT), it)}


def _unwrapped(function: Any) -> tuple[Any, int]:
    """Returns the function beneath a callable, and how many of its arguments are bound."""
    bound = 0
    while isinstance(function, partial | MethodType):
        if isinstance(function, partial):
            function, bound = function.func, bound + len(function.args)
        else:
            function, bound = function.__func__, bound + 1
    return function, bound


def _uses_argument(function: Any, place: int) -> bool:
    if not isinstance(function, FunctionType) or place >= function.__code__.co_argcount:
        return True
    name = function.__code__.co_varnames[place]
    return any(
        name == it.argval or (type(it.argval) is tuple and name in it.argval)
        for it in dis.get_instructions(function)
    )


def _is_for_seeding(name: Any, value: Any = None) -> bool:
    return isinstance(value, KINDS) or any(it in str(name).lower() for it in _WORDS_FOR_SEEDING)


def _stores_more_than_seeds(function: Any) -> bool:
    """Looks at the code, since a change within some object may not show in any variable."""
    instructions = dis.get_instructions(function) if isinstance(function, FunctionType) else ()
    return any(
        it.opname == "STORE_SLICE" or (it.opname == "STORE_ATTR" and not _is_for_seeding(it.argval))
        for it in instructions
    )


class _Attributes(UserDict[str, Any]):
    """Presents a class's attributes as variables."""

    def __init__(self, kind: type) -> None:
        self._kind, self.data = kind, cast(dict[str, Any], vars(kind))

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._kind, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._kind, name)


def _variables_in_reach(function: Any) -> list[Any]:
    """Returns the function's globals, and those of each dict, object and class that it names."""
    if not isinstance(function, FunctionType):
        return []
    found = [function.__globals__]
    for _, value in parts(function):
        if isinstance(value, type):
            found += [] if is_library(value.__module__) else [_Attributes(value)]  # type: ignore[list-item]
        elif type(value) is dict:
            found.append(value)
        elif type(value) is SimpleNamespace or not is_library(type(value).__module__):
            found.append(getattr(value, "__dict__", {}))
    return found


def run_init(
    init: Callable[[int], None], lane: int, surroundings: Surroundings, original: Any, copy: Any
) -> bool:
    """Returns whether the function may have split the dataset. Call it within the lane.

    What it assigns to its module's variables or within those, to the environment or to the original
    dataset becomes the lane's own, as it would in a fork.
    """
    (function, bound), info = _unwrapped(init), surroundings.info
    own = getattr(copy, "__dict__", {})
    reach = [getattr(original, "__dict__", {}), os.environ, *_variables_in_reach(function)]
    places = [*{id(it): it for it in reach if it is not own}.values()]
    before, own_before = [dict(it) for it in places], dict(own)

    def keep_changes() -> list[tuple[Any, Any]]:
        assigned = [*_changes(own_before, own).items()]
        for names, old in zip(places, before, strict=True):
            changes = _changes(old, names)
            changes.pop("__warningregistry__", None)
            assigned += changes.items()
            surroundings.keep_own(names, {name: old.get(name, ABSENT) for name in changes})
            own.update(changes if names is places[0] else {})
        return assigned

    try:
        init(lane)
        assigned = keep_changes()
    except BaseException:
        keep_changes()  # What it has assigned so far must not stay in the trainer.
        raise
    reached = not all(_is_for_seeding(*it) for it in assigned) if assigned else info.gave_dataset
    reached = reached or _stores_more_than_seeds(function)
    return reached and (info.was_read or _uses_argument(function, bound))
