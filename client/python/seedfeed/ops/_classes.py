"""One class for each op, with the names and arguments of torchvision.transforms.v2.

A class only describes its op. The workers run the op, and the daemon checks the arguments' values.
`DEFAULT` stands for the default that proto/ops.proto declares, and `help()` shows its value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seedfeed.ops._op import DEFAULT, Op


@dataclass(frozen=True)
class RandomResizedCrop(Op):
    """Crops a random share of the area at a random aspect ratio, and resizes it to `size`."""

    size: int | Sequence[int]
    scale: tuple[float, float] = DEFAULT
    ratio: tuple[float, float] = DEFAULT
    interpolation: Any = DEFAULT
    antialias: bool | None = DEFAULT


@dataclass(frozen=True)
class RandomCrop(Op):
    """Pads the image, then crops `size` at a random place."""

    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = DEFAULT
    fill: int | Sequence[int] = DEFAULT
    padding_mode: str = DEFAULT


@dataclass(frozen=True)
class RandomHorizontalFlip(Op):
    """Mirrors the image left to right with probability `p`."""

    p: float = DEFAULT


@dataclass(frozen=True)
class Resize(Op):
    """Resizes to (height, width), or the shorter side to one number."""

    size: int | Sequence[int] | None
    interpolation: Any = DEFAULT
    max_size: int | None = None
    antialias: bool | None = DEFAULT


@dataclass(frozen=True)
class CenterCrop(Op):
    """Crops `size` from the middle, padding a smaller image with black."""

    size: int | Sequence[int]


@dataclass(frozen=True)
class Normalize(Op):
    """Subtracts `mean` and divides by `std`.

    An 8-bit image is first scaled to 0..1 and becomes float32. After ToDtype, that op's type and
    scale are kept.
    """

    mean: Sequence[float]
    std: Sequence[float]
    inplace: bool = False


@dataclass(frozen=True)
class RandomVerticalFlip(Op):
    """Mirrors the image top to bottom with probability `p`."""

    p: float = DEFAULT


@dataclass(frozen=True)
class Pad(Op):
    """Pads by one number, (left and right, top and bottom) or (left, top, right, bottom)."""

    padding: int | Sequence[int]
    fill: int | Sequence[int] = DEFAULT
    padding_mode: str = DEFAULT


@dataclass(frozen=True)
class ColorJitter(Op):
    """Changes the four properties by random amounts, in a random order.

    Each argument is a range (low, high), or one number for the spread around no change.
    """

    brightness: float | Sequence[float] | None = None
    contrast: float | Sequence[float] | None = None
    saturation: float | Sequence[float] | None = None
    hue: float | Sequence[float] | None = None


@dataclass(frozen=True)
class RandomGrayscale(Op):
    """Turns the image grey with probability `p`, keeping its channels."""

    p: float = DEFAULT


@dataclass(frozen=True)
class GaussianBlur(Op):
    """Blurs the image, with a standard deviation drawn from the range `sigma`."""

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = DEFAULT


@dataclass(frozen=True)
class RandAugment(Op):
    """Applies `num_ops` changes, each chosen at random from fourteen, at one magnitude."""

    num_ops: int = DEFAULT
    magnitude: int = DEFAULT
    num_magnitude_bins: int = DEFAULT
    interpolation: Any = DEFAULT
    fill: int | Sequence[int] | None = None


@dataclass(frozen=True)
class TrivialAugmentWide(Op):
    """Applies one change, chosen at random from fourteen, at a random magnitude."""

    num_magnitude_bins: int = DEFAULT
    interpolation: Any = DEFAULT
    fill: int | Sequence[int] | None = None


@dataclass(frozen=True)
class RandomErasing(Op):
    """Overwrites a random box with `value`, or with normal noise if that is "random"."""

    p: float = DEFAULT
    scale: Sequence[float] = DEFAULT
    ratio: Sequence[float] = DEFAULT
    value: float | Sequence[float] | str = DEFAULT
    inplace: bool = False

    def _spec(self) -> dict[str, Any]:
        if isinstance(self.value, str) and self.value == "random":
            return {self._kind: {**self._arguments("value"), "random": True}}
        return super()._spec()


@dataclass(frozen=True, kw_only=True)
class MixUp(Op):
    """Blends each row of a batch with the one before it. The labels become float32 shares."""

    alpha: float = DEFAULT
    num_classes: int | None = None  # None means the number of classes in the source.


@dataclass(frozen=True, kw_only=True)
class CutMix(Op):
    """Pastes into each row a box from the one before it. The labels become float32 shares."""

    alpha: float = DEFAULT
    num_classes: int | None = None


@dataclass(frozen=True)
class ToDtype(Op):
    """Converts to float32, float16 or bfloat16. With `scale`, 8-bit levels become 0..1."""

    dtype: Any
    scale: bool = DEFAULT


@dataclass(frozen=True)
class ChannelsLast(Op):
    """Lays images out in memory as torch.channels_last does. Their shape stays the same."""
