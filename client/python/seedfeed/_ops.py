"""The native ops. Names, arguments and defaults are those of torchvision.transforms.v2.

An op here only describes itself; the workers run it, and the daemon checks its values.
"""

from collections.abc import Callable, Sequence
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


def _dtype(name: str, value: Any) -> str:
    if isinstance(value, dict):
        raise ArgumentError(f"{name} must be one type, not {value!r}")
    return str(getattr(value, "__name__", value)).removeprefix("torch.")


def _truth(name: str, value: Any) -> bool:
    return bool(value)


# How each argument, whichever op has it, is written in a job.
_CONVERT: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("magnitude", "max_size", "num_classes"), _integer),
    **dict.fromkeys(("num_magnitude_bins", "num_ops"), _integer),
    **dict.fromkeys(("fill", "kernel_size", "padding", "size"), _integers),
    **dict.fromkeys(("brightness", "contrast", "hue", "saturation"), _reals),
    **dict.fromkeys(("mean", "ratio", "scale", "sigma", "std", "value"), _reals),
    **dict.fromkeys(("antialias", "pad_if_needed"), _truth),
    "alpha": real_number,
    "dtype": _dtype,
    "interpolation": _interpolation,
    "p": lambda name, value: real_number(name, value, 0, 1),
    "padding_mode": lambda name, value: str(value),
}


@dataclass(frozen=True)
class Op:
    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        self._spec()

    def _spec(self) -> dict[str, Any]:
        return {self._kind: self._arguments()}

    def _arguments(self, *special: str) -> dict[str, Any]:
        left_out = {*special, "inplace"}  # There is no input to spare.
        return {
            field.name: _CONVERT[field.name](f"{type(self).__name__}'s {field.name}", value)
            for field in fields(self)
            if field.name not in left_out and (value := getattr(self, field.name)) is not None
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


@dataclass(frozen=True)
class RandomVerticalFlip(Op):
    """Mirrors the image top to bottom with probability `p`."""

    _kind = "random_vertical_flip"
    p: float = 0.5


@dataclass(frozen=True)
class Pad(Op):
    """Pads by one number, (left and right, top and bottom) or (left, top, right, bottom)."""

    _kind = "pad"
    padding: int | Sequence[int]
    fill: int | Sequence[int] = 0
    padding_mode: str = "constant"


@dataclass(frozen=True)
class ColorJitter(Op):
    """Changes each, in a random order, within (low, high) or by up to one number."""

    _kind = "color_jitter"
    brightness: float | Sequence[float] | None = None
    contrast: float | Sequence[float] | None = None
    saturation: float | Sequence[float] | None = None
    hue: float | Sequence[float] | None = None


@dataclass(frozen=True)
class RandomGrayscale(Op):
    """Turns the image grey with probability `p`, keeping its channels."""

    _kind = "random_grayscale"
    p: float = 0.1


@dataclass(frozen=True)
class GaussianBlur(Op):
    """Blurs with a deviation drawn from the range `sigma`."""

    _kind = "gaussian_blur"
    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)


@dataclass(frozen=True)
class RandAugment(Op):
    """Makes `num_ops` of fourteen changes, chosen at random, at one magnitude."""

    _kind = "rand_augment"
    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: int | Sequence[int] | None = None


@dataclass(frozen=True)
class TrivialAugmentWide(Op):
    """Makes one of fourteen changes, at a random magnitude."""

    _kind = "trivial_augment_wide"
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: int | Sequence[int] | None = None


@dataclass(frozen=True)
class RandomErasing(Op):
    """Overwrites a random box with `value`, or with normal noise if that is "random"."""

    _kind = "random_erasing"
    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0.0
    inplace: bool = False

    def _spec(self) -> dict[str, Any]:
        if isinstance(self.value, str) and self.value == "random":
            return {self._kind: {**self._arguments("value"), "random": True}}
        return super()._spec()


@dataclass(frozen=True, kw_only=True)
class MixUp(Op):
    """Blends each row of a batch with the one before it. The labels become float32 shares."""

    _kind = "mix_up"
    alpha: float = 1.0
    num_classes: int | None = None  # Unset: the source's.


@dataclass(frozen=True, kw_only=True)
class CutMix(Op):
    """Pastes into each row a box from the one before it. The labels become float32 shares."""

    _kind = "cut_mix"
    alpha: float = 1.0
    num_classes: int | None = None


@dataclass(frozen=True)
class ToDtype(Op):
    """Gives float32, float16 or bfloat16. With `scale`, 8-bit levels become 0..1."""

    _kind = "to_dtype"
    dtype: Any
    scale: bool = False

    def _spec(self) -> dict[str, Any]:
        return {self._kind: {**self._arguments("scale"), "scale": bool(self.scale)}}


@dataclass(frozen=True)
class ChannelsLast(Op):
    """Lays images out in memory as torch.channels_last does. Their shape stays the same."""

    _kind = "channels_last"
