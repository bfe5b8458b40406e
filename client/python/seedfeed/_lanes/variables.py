"""Replaces a process's variables while a lane runs, and puts them back afterwards."""

from collections.abc import MutableMapping
from typing import Any

ABSENT: Any = object()
Names = MutableMapping[Any, Any]


class Positions(dict[Any, int]):
    """Presents the positions of mmap objects as variables, so that each lane can have its own."""

    def get(self, mapped: Any, default: Any = None) -> Any:
        return 0 if mapped.closed else mapped.tell()

    def __setitem__(self, mapped: Any, position: int) -> None:
        if not mapped.closed:
            mapped.seek(position)


def current(names: Names, values: dict[Any, Any]) -> dict[Any, Any]:
    """Returns the present value of each variable that `values` names."""
    return {name: names.get(name, ABSENT) for name in values}


def _put(names: Names, values: dict[Any, Any]) -> None:
    for name, value in values.items():
        if value is ABSENT:
            names.pop(name, None)
        else:
            names[name] = value


class Replaced:
    """Notes each value before it is replaced, so `put_back` works after an interrupt anywhere."""

    def __init__(self) -> None:
        self._outer: list[tuple[Names, dict[Any, Any]]] = []

    def note(self, names: Names, outer: dict[Any, Any]) -> None:
        self._outer.append((names, outer))

    def replace(self, names: Names, values: dict[Any, Any]) -> None:
        self.note(names, current(names, values))
        _put(names, values)

    def put_back(self) -> None:
        for names, outer in reversed(self._outer):
            _put(names, outer)
        self._outer = []
