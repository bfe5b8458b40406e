"""Follows an image's type through a transform, both as torchvision has it and as Seedfeed does.

torchvision's ImageFolder starts with a Pillow image, and some of its ops pass over a Pillow image
or a tensor. Seedfeed's ops always act. The two agree only if they have the same type wherever it
matters.
"""

from typing import Any, NamedTuple


class ImageType(NamedTuple):
    dtype: str
    scaled: bool = False  # Whether levels have been divided by 255.

    def converted(self, dtype: str, scale: bool) -> "ImageType":
        return ImageType(
            dtype, scale and dtype != "uint8" if self.dtype == "uint8" else self.scaled
        )


PILLOW = ImageType("Pillow")
_LEVELS = ImageType("uint8")
_UNIT_FLOATS = ImageType("float32", scaled=True)


class ImageTypes:
    def __init__(self) -> None:
        self.theirs = frozenset({PILLOW})  # After a random op there may be several.
        self._ours = _LEVELS
        self._passed_over: Any = None  # The first op that torchvision would pass over.
        self._values_differ = False
        self.wrapped = False  # Whether a tensor is a tv_tensors.Image.

    def to_tensor(self) -> None:
        self.theirs = frozenset(_LEVELS if it == PILLOW else it for it in self.theirs)

    def to_pillow(self) -> bool:
        """Follows ToPILImage, unless that would change the values. Returns whether it did."""
        if self._ours != _LEVELS or not self.theirs <= {PILLOW, _LEVELS}:
            return False
        self.theirs, self.wrapped = frozenset({PILLOW}), False
        return True

    def scale_pillow(self, op: Any) -> None:
        """Follows ToTensor."""
        if self.theirs != {PILLOW}:
            self._pass_over(op)
        self._ours = self._ours.converted("float32", scale=True)
        self.theirs = frozenset(_UNIT_FLOATS if it == PILLOW else it for it in self.theirs)

    def convert(self, op: Any, dtype: str, scale: bool, on_pillow: bool) -> None:
        """Follows ToDtype. Only Seedfeed's own acts on a Pillow image."""
        if on_pillow and dtype != "uint8":
            self.to_tensor()
        if PILLOW in self.theirs:
            self._pass_over(op)
        self._ours = self._ours.converted(dtype, scale)
        self.theirs = frozenset(
            it if it == PILLOW else it.converted(dtype, scale) for it in self.theirs
        )

    def normalize(self) -> None:
        """torchvision raises unless it has floats, and then only Seedfeed's meaning counts."""
        if self._ours == _LEVELS:
            self._ours = _UNIT_FLOATS
        self.theirs = frozenset(self._ours if it in (PILLOW, _LEVELS) else it for it in self.theirs)
        self.use_values()

    def use_values(self) -> None:
        """Follows an op whose arguments are on the scale of the image's values."""
        self._values_differ |= any(it.scaled != self._ours.scaled for it in self.theirs)

    def form(self) -> str | None:
        """Returns what a Python step would get next, or None if Seedfeed cannot give it that."""
        if self.theirs == {PILLOW}:
            return "pillow" if self._ours == _LEVELS else None
        if self.theirs != {self._ours} or self._values_differ:
            return None
        return "image" if self.wrapped else "tensor"

    def culprit(self) -> Any:
        """Returns the op to blame if torchvision would end with another tensor, or else None."""
        tensors = self.theirs - {PILLOW}
        differs = tensors and (self._values_differ or tensors != {self._ours})
        return self._passed_over if differs else None

    def _pass_over(self, op: Any) -> None:
        if self._passed_over is None:
            self._passed_over = op
