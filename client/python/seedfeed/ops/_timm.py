"""Converts the transforms that timm's create_transform is made of."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seedfeed._errors import ArgumentError
from seedfeed.ops._classes import RandomResizedCrop
from seedfeed.ops._holders import RandomChoice
from seedfeed.ops._op import Op

# proto/ops.proto describes these five.


@dataclass(frozen=True)
class _TimmAugment(Op):
    name: str
    p: float
    magnitude: float
    magnitude_std: float
    uniform: bool
    magnitude_max: float | None
    interpolation: Any
    fill: Sequence[int]
    translate_const: float | None
    translate_pct: float | None


@dataclass(frozen=True)
class _TimmErasing(Op):
    p: float
    scale: Sequence[float]
    ratio: Sequence[float]
    mode: str
    min_count: int
    max_count: int


@dataclass(frozen=True)
class _TimmResize(Op):
    size: Sequence[int]
    longest: float
    interpolation: Any


@dataclass(frozen=True)
class _TimmCrop(Op):
    size: Sequence[int]
    fill: Any
    padding_mode: str


@dataclass(frozen=True)
class _TimmTrim(Op):
    border_size: int


def _change(op: Any) -> Op:
    module = sys.modules["timm.data.auto_augment"]
    if type(op) is not module.AugmentOp or (op.aug_fn, op.level_fn) != (
        module.NAME_TO_OP.get(op.name),
        module.LEVEL_TO_ARG.get(op.name),
    ):
        raise ArgumentError("it has a change of your own")
    uniform = op.magnitude_std == math.inf
    return _TimmAugment(
        op.name,
        min(op.prob, 1),
        op.magnitude,
        0 if uniform else max(op.magnitude_std, 0),
        uniform,
        op.magnitude_max or None,
        op.kwargs["resample"],
        op.kwargs["fillcolor"],
        op.hparams.get("translate_const"),
        op.hparams.get("translate_pct"),
    )


def _with_any_of(interpolations: Any, make: Any) -> list[Op]:
    if not isinstance(interpolations, list | tuple):
        return [make(interpolations)]
    return [RandomChoice([[make(it)] for it in interpolations])]


def from_timm(op: Any) -> list[Op]:
    """Returns the native ops that do what one of timm's does, or raises ArgumentError."""
    match type(op).__name__:
        case "RandomResizedCropAndInterpolation":
            return _with_any_of(
                op.interpolation, lambda it: RandomResizedCrop(op.size, op.scale, op.ratio, it)
            )
        case "RandAugment" if op.choice_weights is None:
            choice: Op = RandomChoice([[_change(it)] for it in op.ops])
            return [choice] * int(op.num_layers)
        case "AutoAugment":
            return [RandomChoice([[*map(_change, pair)] for pair in op.policy])]
        case "AugmentOp":
            return [_change(op)]
        case "RandomErasing":  # Its num_splits concerns only whole batches.
            scale, ratio = (op.min_area, op.max_area), [*map(math.exp, op.log_aspect_ratio)]
            counts = op.min_count, op.max_count
            return [_TimmErasing(min(op.probability, 1), scale, ratio, op.mode or "const", *counts)]
        case "ResizeKeepRatio" if not (op.random_scale_prob or op.random_aspect_prob):
            return _with_any_of(op.interpolation, lambda it: _TimmResize(op.size, op.longest, it))
        case "CenterCropOrPad":
            return [_TimmCrop(op.size, op.fill, op.padding_mode)]
        case "TrimBorder":
            return [_TimmTrim(op.border_size)]
    raise ArgumentError("it is not among Seedfeed's ops")
