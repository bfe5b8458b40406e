"""Converts a transform, which may be torchvision's, into a job's list of ops.

RandomApply and RandomChoice are here too, because their arguments are transforms.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from seedfeed._errors import ArgumentError, dtype_name, real_number
from seedfeed.ops._classes import CenterCrop, Normalize, RandomHorizontalFlip, Resize, ToDtype
from seedfeed.ops._image_types import PILLOW, ImageType, ImageTypes
from seedfeed.ops._op import DEFAULT, Op, interpolation_name, op_classes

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
        branches = [native_ops(branch) or nothing for branch in self.transforms]
        held = [ops[0] if len(ops) == 1 else RandomApply(ops, 1) for ops in branches]
        weights = [real_number("RandomChoice's p", it) for it in (() if self.p is None else self.p)]
        return {self._kind: {"transforms": transform_spec(held), "p": weights}}


def _cannot_run(op: Any, why: str) -> ArgumentError:
    return ArgumentError(
        f"a native source cannot run {op!r:.200}: {why}. To keep it, give DataLoader a Python "
        "dataset, such as torchvision's ImageFolder"
    )


def _has_own_code(transform: Any) -> bool:
    """Returns whether calling the transform would do more than its known class does."""
    hooks = (getattr(transform, name, None) for name in ("_forward_hooks", "_forward_pre_hooks"))
    if any(hooks) or "forward" in getattr(transform, "__dict__", ()):
        return True
    methods = (getattr(type(transform), name, None) for name in ("__call__", "forward"))
    known = ("torch.nn.", "torchvision.transforms")
    return callable(transform) and not all(
        it is None or getattr(it, "__module__", "").startswith(known) for it in methods
    )


class _Flattener:
    """Flattens a transform into a list of Seedfeed's ops."""

    def __init__(self) -> None:
        self.types = ImageTypes()

    def __call__(self, transform: Any) -> list[Op]:
        if isinstance(transform, type):
            raise _cannot_run(transform, "it is a class, and needs calling")
        # A user's subclass may behave differently, and fails this test because of its module.
        torchvisions = type(transform).__module__.startswith("torchvision.transforms")
        container = isinstance(transform, Iterable) and not isinstance(transform, str)
        if not (torchvisions or container or isinstance(transform, Op)):
            raise _cannot_run(transform, "it is not among Seedfeed's ops")
        if _has_own_code(transform):
            raise _cannot_run(transform, "it has a forward, a __call__ or a hook of its own")
        if isinstance(transform, Set):
            raise _cannot_run(transform, "a set has no order")
        if isinstance(transform, Op):
            return [self._own(transform)]
        if torchvisions:
            return self._from_torchvision(transform)
        return [op for part in transform for op in self(part)]

    def _own(self, op: Op) -> Op:
        if isinstance(op, RandomApply | RandomChoice):
            held = self._held(op.transforms, isinstance(op, RandomChoice))
            return (
                RandomChoice(held, op.p)
                if isinstance(op, RandomChoice)
                else RandomApply(held, op.p)
            )
        if isinstance(op, ToDtype):
            self.types.convert(op, dtype_name(op.dtype), bool(op.scale), on_pillow=True)
        elif isinstance(op, Normalize):
            self.types.normalize()
        return op

    def _held(self, transforms: Any, choice: bool) -> list[Any]:
        """Flattens what a RandomChoice, or else a RandomApply, holds."""
        start, ends, held = self.types.theirs, set[ImageType](), []
        for branch in transforms if choice else [transforms, []]:
            self.types.theirs = start
            held.append(self(branch))
            ends |= self.types.theirs
        self.types.theirs = frozenset(ends) or start
        return held if choice else held[0]

    def _from_torchvision(self, op: Any) -> list[Op]:
        name, types = type(op).__name__, self.types
        if name == "Compose":
            return self(op.transforms)
        if name in ("PILToTensor", "ToImage"):
            types.to_tensor()
        if name in _WITHOUT_EFFECT:
            return []
        if name == "ToTensor":
            types.scale_pillow(op)
            return [ToDtype("float32", scale=True)]
        if name == "ConvertImageDtype":
            types.convert(op, dtype_name(op.dtype), scale=True, on_pillow=False)
            return [ToDtype(op.dtype, scale=True)]
        if name == "ImageClassification":  # Pretrained weights' transforms() returns this class.
            resize = Resize(op.resize_size, op.interpolation, antialias=self._antialias(op))
            types.normalize()
            return [resize, CenterCrop(op.crop_size), Normalize(op.mean, op.std)]
        kind = op_classes().get(name)
        if kind is None:
            raise _cannot_run(op, "it is not among Seedfeed's ops")
        if "default" not in getattr(getattr(op, "_labels_getter", None), "__name__", "default"):
            raise _cannot_run(op, "the labels are always the source's, so labels_getter has no use")
        given = {field.name: getattr(op, field.name) for field in fields(kind)}
        converted = kind(**{**given, **self._translated(op, name)})
        if name == "ToDtype":
            types.convert(op, dtype_name(op.dtype), bool(op.scale), on_pillow=False)
        elif name == "Normalize":
            types.normalize()
        elif name == "RandomErasing" and (op.value is None or np.any(op.value)):
            types.use_values()
        return [converted]

    def _translated(self, op: Any, name: str) -> dict[str, Any]:
        """Returns the arguments that cannot simply be copied from the torchvision op."""
        if name in ("RandomApply", "RandomChoice"):
            # These call each transform themselves, so a Sequential's forward would not run.
            return {"transforms": self._held([*op.transforms], name == "RandomChoice")}
        if name == "RandomErasing" and op.value is None:
            return {"value": "random"}
        if name == "RandomCrop" and ".v2" in type(op).__module__ and op.padding is not None:
            left, right, top, bottom = op.padding
            return {"padding": (left, top, right, bottom)}
        return {"antialias": self._antialias(op)} if name in ("Resize", "RandomResizedCrop") else {}

    def _antialias(self, op: Any) -> bool:
        """Pillow always antialiases. Raises if the op would resize a tensor in another way."""
        on_pillow = {it == PILLOW for it in self.types.theirs}
        method = interpolation_name("interpolation", op.interpolation)
        if False in on_pillow and method == "nearest":
            raise _cannot_run(op, "on tensors 'nearest' shifts the image; use 'nearest-exact'")
        if len(on_pillow) > 1 and not op.antialias:
            raise _cannot_run(op, "it may get a tensor or a Pillow image, and antialiases only one")
        return bool(op.antialias) or True in on_pillow


def native_ops(transform: Any) -> list[Op]:
    """Returns a transform as a list of Seedfeed's ops."""
    flattener = _Flattener()
    ops = [] if transform is None else flattener(transform)
    if (culprit := flattener.types.culprit()) is not None:
        raise _cannot_run(
            culprit,
            "torchvision passes over a ToDtype that gets a Pillow image, and a ToTensor that gets "
            "a tensor, so its result would differ; use ToImage and then ToDtype with scale=True",
        )
    return ops


def transform_spec(transform: Any) -> list[dict[str, Any]]:
    """Returns a transform as the list of ops that a job file has."""
    return [op._spec() for op in native_ops(transform)]
