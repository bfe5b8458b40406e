"""Counts the items that a running dataset holds back in its lists.

A state_dict may leave out a list that is seldom emptied, such as a rare bucket. The first batches
after a restore are then right, so no hash shows the loss, but the list is shorter than it was.
"""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, GeneratorType
from typing import Any, NamedTuple

from seedfeed._worker.search import attributes_of, is_library

_LISTS = (list, deque)
_LONGEST = 1024  # A longer container is not counted, since it is more likely a shard or a cache.
_MOST_HOLDERS = 64


class _Count(NamedTuple):
    container: Any
    items: int
    is_nested: bool


def _count(value: Any) -> _Count | None:
    """Counts a list's items, or those of the lists within a list or a dict."""
    if not issubclass(type(value), (*_LISTS, dict)) or len(value) > _LONGEST:
        return None
    members = [*(dict.values(value) if isinstance(value, dict) else value)]
    if isinstance(value, dict) or (members and type(members[0]) in _LISTS):
        return _Count(value, sum([len(it) for it in members if type(it) in _LISTS]), True)
    return _Count(value, len(members), False)


def _may_hold(value: Any) -> bool:
    kind = type(value)
    if kind is GeneratorType:  # Hugging Face's own states are judged in hugging_face.py.
        module = value.gi_frame and value.gi_frame.f_globals.get("__name__")
        return bool(module) and not module.startswith("datasets.")
    if kind is tuple:  # map and zip keep their iterators in one.
        return bool(value) and hasattr(type(value[0]), "__next__")
    is_wrapper = kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__")
    return is_wrapper or kind is FrameType or not is_library(kind.__module__)


def _variables(roots: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yields the variables of the roots, and of the generators and user's objects beneath them."""
    holders = {id(it): it for it in roots}
    queue = [*holders.values()]
    for holder in queue:
        if type(holder) is GeneratorType:
            owner, named = holder.__qualname__, holder.gi_frame.f_locals if holder.gi_frame else {}
        else:
            owner, named = type(holder).__qualname__, attributes_of(holder)
        yield from ((f"{name} in {owner}", value) for name, value in named.items())
        # The iterator of a for loop has no name, so only the garbage collector can list it.
        for value in [*named.values(), *gc.get_referents(holder)]:
            if id(value) not in holders and len(queue) < _MOST_HOLDERS and _may_hold(value):
                queue.append(holders.setdefault(id(value), value))


class Buffers:
    """Watches one lane. A buffer is a list that has been seen to fill, or a set of buckets."""

    def __init__(self, known: Iterable[str]) -> None:
        self._names = set(known)
        self._last: dict[str, _Count] = {}

    def count(self, roots: Iterable[Any]) -> dict[str, int]:
        """Returns the number of items in each buffer, by its name."""
        last, now = self._last, dict[str, _Count]()
        for name, value in _variables(roots):
            if name not in now and (counted := _count(value)) is not None:
                now[name] = counted
                if name in last and last[name].container is value:
                    change = counted.items - last[name].items
                    if change > 0 or (change and counted.is_nested):
                        self._names.add(name)
        self._last = now
        return {name: it.items for name, it in now.items() if name in self._names}
