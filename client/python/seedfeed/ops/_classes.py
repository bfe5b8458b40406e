"""One class for each op, with the names and arguments of torchvision.transforms.v2.

A class only describes its op. The workers run the op, and the daemon checks the arguments' values.
`DEFAULT` stands for the default that proto/ops.proto declares, and `help()` shows its value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from seedfeed.ops._op import DEFAULT, Op

# A fill is one level, one for each channel, or a dict such as {"image": 128, "mask": 255}.
_Fill: TypeAlias = int | Sequence[int] | dict[Any, Any] | None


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
    fill: _Fill = DEFAULT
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
    fill: _Fill = DEFAULT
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
    fill: _Fill = None


@dataclass(frozen=True)
class TrivialAugmentWide(Op):
    """Applies one change, chosen at random from fourteen, at a random magnitude."""

    num_magnitude_bins: int = DEFAULT
    interpolation: Any = DEFAULT
    fill: _Fill = None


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
    """Converts to float32, float16 or bfloat16. With `scale`, 8-bit levels become 0..1.

    A dict such as {"image": "float32", "mask": "int64"} sets the type of masks too.
    """

    dtype: Any
    scale: bool = DEFAULT


@dataclass(frozen=True)
class ChannelsLast(Op):
    """Lays images out in memory as torch.channels_last does. Their shape stays the same."""


@dataclass(frozen=True)
class Identity(Op):
    """Changes nothing."""


@dataclass(frozen=True)
class RandomRotation(Op):
    """Turns the image anticlockwise by an angle from `degrees`: a range, or half of one."""

    degrees: float | Sequence[float]
    interpolation: Any = DEFAULT
    expand: bool = DEFAULT
    center: Sequence[float] | None = None
    fill: _Fill = DEFAULT


@dataclass(frozen=True)
class RandomAffine(Op):
    """Turns, shifts, scales and shears the image by random amounts, and keeps its size."""

    degrees: float | Sequence[float]
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: Any = DEFAULT
    fill: _Fill = DEFAULT
    center: Sequence[float] | None = None


@dataclass(frozen=True)
class RandomPerspective(Op):
    """Moves each corner of the image inwards by a random amount, with probability `p`."""

    distortion_scale: float = DEFAULT
    p: float = DEFAULT
    interpolation: Any = DEFAULT
    fill: _Fill = DEFAULT


@dataclass(frozen=True)
class Grayscale(Op):
    """Turns the image grey, with one channel or three."""

    num_output_channels: int = DEFAULT


@dataclass(frozen=True)
class RGB(Op):
    """Gives a grey image three channels."""


@dataclass(frozen=True)
class RandomSolarize(Op):
    """Inverts the levels at or above `threshold`, from 0 to 255, with probability `p`."""

    threshold: float
    p: float = DEFAULT


@dataclass(frozen=True)
class RandomPosterize(Op):
    """Keeps only the highest `bits` of each level, with probability `p`."""

    bits: int
    p: float = DEFAULT


@dataclass(frozen=True)
class RandomInvert(Op):
    """Inverts every level with probability `p`."""

    p: float = DEFAULT


@dataclass(frozen=True)
class RandomEqualize(Op):
    """Flattens each channel's histogram with probability `p`."""

    p: float = DEFAULT


@dataclass(frozen=True)
class RandomAutocontrast(Op):
    """Stretches each channel's levels to the full range with probability `p`."""

    p: float = DEFAULT


@dataclass(frozen=True)
class RandomAdjustSharpness(Op):
    """Sharpens the image, or blurs it for a factor under 1, with probability `p`."""

    sharpness_factor: float
    p: float = DEFAULT


@dataclass(frozen=True)
class AutoAugment(Op):
    """Applies one of 25 pairs of changes from the policy "imagenet", "cifar10" or "svhn"."""

    policy: Any = DEFAULT
    interpolation: Any = DEFAULT
    fill: _Fill = None


@dataclass(frozen=True)
class ScaleJitter(Op):
    """Resizes the image to fit `target_size`, which is (width, height), times a random scale."""

    target_size: Sequence[int]
    scale_range: Sequence[float] = DEFAULT
    interpolation: Any = DEFAULT
    antialias: bool | None = DEFAULT


@dataclass(frozen=True)
class RandomShortestSize(Op):
    """Resizes the shorter side to one of `min_size`, but keeps the longer within `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = DEFAULT
    antialias: bool | None = DEFAULT


@dataclass(frozen=True)
class RandomResize(Op):
    """Resizes the shorter side to a size from `min_size` up to, but not including, `max_size`."""

    min_size: int
    max_size: int
    interpolation: Any = DEFAULT
    antialias: bool | None = DEFAULT


@dataclass(frozen=True)
class RandomZoomOut(Op):
    """Puts the image at a random place on a larger one, with probability `p`."""

    fill: _Fill = DEFAULT
    side_range: Sequence[float] = DEFAULT
    p: float = DEFAULT


@dataclass(frozen=True)
class RandomIoUCrop(Op):
    """Crops a part that overlaps some box enough. Put SanitizeBoundingBoxes after it.

    A box whose centre is left out becomes empty.
    """

    min_scale: float = DEFAULT
    max_scale: float = DEFAULT
    min_aspect_ratio: float = DEFAULT
    max_aspect_ratio: float = DEFAULT
    sampler_options: Sequence[float] | None = None
    trials: int = DEFAULT


@dataclass(frozen=True)
class RandomPhotometricDistort(Op):
    """Changes each of the four properties, and shuffles the channels, with probability `p` each."""

    brightness: Sequence[float] = DEFAULT
    contrast: Sequence[float] = DEFAULT
    saturation: Sequence[float] = DEFAULT
    hue: Sequence[float] = DEFAULT
    p: float = DEFAULT


@dataclass(frozen=True)
class SanitizeBoundingBoxes(Op):
    """Removes the boxes that are too small, with their labels and masks."""

    min_size: float = DEFAULT
    min_area: float = DEFAULT
