"""Converts a transform, which may be torchvision's, into a job's list of ops.

RandomApply and RandomChoice are here too, because their arguments are transforms.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from seedfeed._errors import ArgumentError, real_number
from seedfeed.ops._classes import CenterCrop, Normalize, RandomHorizontalFlip, Resize, ToDtype
from seedfeed.ops._op import DEFAULT, Op, op_classes

# These torchvision ops change only the Python type that holds an image, so they need no native op.
_WITHOUT_EFFECT = frozenset({"Identity", "PILToTensor", "ToImage", "ToPureTensor"})


@dataclass(frozen=True)
class RandomApply(Op):
    """Runs all of `transforms` with probability `p`."""

    transforms: Sequence[Any]
    p: float = DEFAULT

    def _spec(self) -> dict[str, Any]:
        held = transform_spec(self.transforms)
        return {self._kind: {**self._arguments("transforms"), "transforms": held}}


@dataclass(frozen=True)
class RandomChoice(Op):
    """Runs one of `transforms`, chosen by the weights `p`."""

    transforms: Sequence[Any]
    p: Sequence[float] | None = None

    def _spec(self) -> dict[str, Any]:
        nothing = [RandomHorizontalFlip(0)]
        branches = [_Flattener()(branch) or nothing for branch in self.transforms]
        held = [ops[0] if len(ops) == 1 else RandomApply(ops, 1) for ops in branches]
        weights = [real_number("RandomChoice's p", it) for it in (() if self.p is None else self.p)]
        return {self._kind: {"transforms": transform_spec(held), "p": weights}}


def _cannot_run(op: Any, why: str) -> ArgumentError:
    return ArgumentError(
        f"a native source cannot run {op!r:.200}: {why}. To keep it, give DataLoader a Python "
        "dataset, such as torchvision's ImageFolder"
    )


class _Flattener:
    """Flattens a transform into a list of Seedfeed's ops.

    Some torchvision ops treat Pillow images and tensors differently. torchvision's ImageFolder
    starts with a Pillow image, so this class does too, and notes when an op makes it a tensor.
    """

    def __init__(self) -> None:
        self._on_tensors = False

    def __call__(self, transform: Any) -> list[Op]:
        if isinstance(transform, Op):
            return [transform]
        if isinstance(transform, type):
            raise _cannot_run(transform, "it is a class, and needs calling")
        # A user's subclass may behave differently, and fails this test because of its module.
        if type(transform).__module__.startswith("torchvision.transforms"):
            return self._from_torchvision(transform)
        if isinstance(transform, Iterable) and not isinstance(transform, str):
            return [op for part in transform for op in self(part)]
        raise _cannot_run(transform, "it is not among Seedfeed's ops")

    def _from_torchvision(self, op: Any) -> list[Op]:
        name = type(op).__name__
        self._on_tensors |= name in ("PILToTensor", "ToImage", "ToTensor")
        if name == "Compose":
            return self(op.transforms)
        if name in _WITHOUT_EFFECT:
            return []
        if name in ("ToTensor", "ConvertImageDtype"):
            return [ToDtype(getattr(op, "dtype", "float32"), scale=True)]
        if name == "ImageClassification":  # Pretrained weights' transforms() returns this class.
            resize = Resize(op.resize_size, op.interpolation)
            return [resize, CenterCrop(op.crop_size), Normalize(op.mean, op.std)]
        kind = op_classes().get(name)
        if kind is None:
            raise _cannot_run(op, "it is not among Seedfeed's ops")
        if "default" not in getattr(getattr(op, "_labels_getter", None), "__name__", "default"):
            raise _cannot_run(op, "the labels are always the source's, so labels_getter has no use")
        given = {field.name: getattr(op, field.name) for field in fields(kind)}
        return [kind(**{**given, **self._translated(op, name)})]

    def _translated(self, op: Any, name: str) -> dict[str, Any]:
        """Returns the arguments that cannot simply be copied from the torchvision op."""
        if name == "RandomApply":
            return {"transforms": self(op.transforms)}
        if name == "RandomChoice":
            return {"transforms": [self(branch) for branch in op.transforms]}
        if name == "RandomErasing" and op.value is None:
            return {"value": "random"}
        if name == "RandomCrop" and ".v2" in type(op).__module__ and op.padding is not None:
            left, right, top, bottom = op.padding
            return {"padding": (left, top, right, bottom)}
        if name not in ("Resize", "RandomResizedCrop"):
            return {}
        if self._on_tensors and getattr(op.interpolation, "value", op.interpolation) == "nearest":
            raise _cannot_run(op, "on tensors 'nearest' shifts the image; use 'nearest-exact'")
        return {"antialias": bool(op.antialias) or not self._on_tensors}


def transform_spec(transform: Any) -> list[dict[str, Any]]:
    """Returns a transform as the list of ops that a job file has."""
    return [] if transform is None else [op._spec() for op in _Flattener()(transform)]
