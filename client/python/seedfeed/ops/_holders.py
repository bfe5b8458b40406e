"""The ops whose arguments are transforms."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from seedfeed._errors import ArgumentError, real_number
from seedfeed.ops._classes import RandomHorizontalFlip
from seedfeed.ops._op import DEFAULT, Op

# The `_spec` methods here need transforms that are lists of native ops, as the conversion makes
# them.


def specs_of(ops: Iterable[Op]) -> list[dict[str, Any]]:
    """Returns native ops as a job file has them."""
    return [op._spec() for op in ops]


def _as_one_op(branch: Sequence[Op]) -> Op:
    if not branch:  # Stored jobs have this in place of an empty branch.
        return RandomHorizontalFlip(0)
    return branch[0] if len(branch) == 1 else RandomApply(branch, 1)


def _without_generators(value: Any) -> Any:
    """Returns the value itself or, if it is or lists a generator, a copy that is made of lists."""
    if not isinstance(value, Iterator) and type(value) not in (list, tuple):
        return value
    parts = [*map(_without_generators, value)]
    unchanged = not isinstance(value, Iterator) and all(map(operator.is_, parts, value))
    return value if unchanged else parts


def _read_generators(op: Op) -> None:
    """Replaces the generators among an op's arguments, since the arguments are read many times."""
    vars(op).update({name: _without_generators(it) for name, it in vars(op).items()})


def _require_list(op: Op, transforms: Any) -> None:
    if not isinstance(transforms, Iterable) or isinstance(transforms, str):
        raise ArgumentError(
            f"{type(op).__name__} needs a list of transforms, not {transforms!r:.200}"
        )


@dataclass(frozen=True)
class RandomApply(Op):
    """Runs all of `transforms` with probability `p`."""

    transforms: Sequence[Any]
    p: float = DEFAULT

    def __post_init__(self) -> None:
        _read_generators(self)
        self._arguments("transforms")

    def _spec(self) -> dict[str, Any]:
        held = specs_of(self.transforms)
        return {self._kind: {**self._arguments("transforms"), "transforms": held}}


@dataclass(frozen=True)
class RandomChoice(Op):
    """Runs one of `transforms`, chosen by the weights `p`."""

    transforms: Sequence[Any]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        _read_generators(self)
        _require_list(self, self.transforms)
        self._weights()

    def _weights(self) -> list[float]:
        return [real_number("RandomChoice's p", it) for it in (() if self.p is None else self.p)]

    def _spec(self) -> dict[str, Any]:
        held = specs_of(map(_as_one_op, self.transforms))
        return {self._kind: {"transforms": held, "p": self._weights()}}


@dataclass(frozen=True)
class RandomOrder(Op):
    """Runs all of `transforms`, in a random order."""

    transforms: Sequence[Any]

    def __post_init__(self) -> None:
        _read_generators(self)
        _require_list(self, self.transforms)

    def _spec(self) -> dict[str, Any]:
        return {self._kind: {"transforms": specs_of(map(_as_one_op, self.transforms))}}


@dataclass(frozen=True)
class Views(Op):
    """Gives one image for each of the transforms in `views`, from one decode.

    Each view has draws of its own. Ops before this one run once, and ops after it run on each view.
    """

    views: Sequence[Any]

    def __post_init__(self) -> None:
        _read_generators(self)
        _require_list(self, self.views)
        if isinstance(self.views, Sized) and not self.views:
            raise ArgumentError("the number of views must be at least 1")

    def _spec(self) -> dict[str, Any]:
        return {self._kind: {"views": [{"transforms": specs_of(it)} for it in self.views]}}
