"""The native ops. Names, arguments and defaults are those of torchvision.transforms.v2.

An op here only describes itself; the workers run it, and the daemon checks its values.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from seedfeed._errors import ArgumentError, real_number, whole_number

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def _many(name: str, value: Any, convert: Callable[[str, Any], Any]) -> list[Any]:
    return [convert(name, item) for item in np.ravel(np.asarray(value, dtype=object))]


def _integer(name: str, value: Any) -> int:
    whole = isinstance(value, float) and value.is_integer()
    return whole_number(name, int(value) if whole else value, 0, 2**31 - 1)


def _integers(name: str, value: Any) -> list[int]:
    return _many(name, value, _integer)


def _reals(name: str, value: Any) -> list[float]:
    return _many(name, value, real_number)


def _interpolation(name: str, value: Any) -> str:
    value = getattr(value, "value", value)  # torchvision's InterpolationMode, or Pillow's.
    return str(_PILLOW_FILTERS.get(value, value))


# How each argument, whichever op has it, is written in a job.
_CONVERT: dict[str, Callable[[str, Any], Any]] = {
    "antialias": lambda name, value: bool(value),
    "fill": _integers,
    "interpolation": _interpolation,
    "max_size": _integer,
    "mean": _reals,
    "p": lambda name, value: real_number(name, value, 0, 1),
    "pad_if_needed": lambda name, value: bool(value),
    "padding": _integers,
    "padding_mode": lambda name, value: str(value),
    "ratio": _reals,
    "scale": _reals,
    "size": _integers,
    "std": _reals,
}


@dataclass(frozen=True)
class Op:
    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        self._spec()

    def _spec(self) -> dict[str, Any]:
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments.pop("inplace", None)  # There is no input to spare.
        return {
            self._kind: {
                name: _CONVERT[name](f"{type(self).__name__}'s {name}", value)
                for name, value in arguments.items()
                if value is not None
            }
        }


@dataclass(frozen=True)
class RandomResizedCrop(Op):
    """Crops a random share of the area at a random aspect ratio, and resizes it to `size`."""

    _kind = "random_resized_crop"
    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool | None = True


@dataclass(frozen=True)
class RandomCrop(Op):
    """Pads the image, then crops `size` at a random place."""

    _kind = "random_crop"
    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: int | Sequence[int] = 0
    padding_mode: str = "constant"


@dataclass(frozen=True)
class RandomHorizontalFlip(Op):
    """Mirrors the image left to right with probability `p`."""

    _kind = "random_horizontal_flip"
    p: float = 0.5


@dataclass(frozen=True)
class Resize(Op):
    """Resizes to (height, width), or the shorter side to one number."""

    _kind = "resize"
    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True


@dataclass(frozen=True)
class CenterCrop(Op):
    """Crops `size` from the middle, padding a smaller image with black."""

    _kind = "center_crop"
    size: int | Sequence[int]


@dataclass(frozen=True)
class Normalize(Op):
    """Scales to 0..1, subtracts `mean` and divides by `std`, giving float32."""

    _kind = "normalize"
    mean: Sequence[float]
    std: Sequence[float]
    inplace: bool = False


def transform_spec(transform: Op | Iterable[Op] | None) -> list[dict[str, Any]]:
    if transform is None:
        return []
    ops = list(transform) if isinstance(transform, Iterable) else [transform]
    for op in ops:
        if not isinstance(op, Op):
            raise ArgumentError(
                f"a native source runs only Seedfeed's ops, and {op!r} is not one; for any other "
                "transform give DataLoader a Python dataset, such as torchvision's ImageFolder"
            )
    return [op._spec() for op in ops]
