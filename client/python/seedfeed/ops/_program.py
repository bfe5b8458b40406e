"""Divides a transform into the ops that run natively and the steps that follow them in Python."""

import json
import sys
import traceback
import warnings
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed.ops._classes import ChannelsLast
from seedfeed.ops._convert import Converter, as_lists, parts_of, steps_of
from seedfeed.ops._holders import Views, specs_of
from seedfeed.ops._op import Op

_PASSED_OVER = (
    "torchvision passes over a ToDtype that gets a Pillow image, and a ToTensor that gets a "
    "tensor, so its result would differ; use ToImage and then ToDtype with scale=True"
)


class Tail(NamedTuple):
    """What follows the native ops of one view."""

    form: str  # What the image then is: "pillow", "tensor", or "image" for a tv_tensors.Image.
    steps: tuple[Any, ...] = ()
    ends_in_tensor: bool = False  # Whether a Pillow image that the steps leave becomes a tensor.
    channels_last: bool = False


class Program(NamedTuple):
    ops: tuple[Op, ...]
    tails: tuple[Tail, ...]  # There is one for each view of the ops.
    reasons: tuple[str, ...] = ()  # These say why steps cannot run natively.
    given: tuple[Any, ...] = ()  # This has all the steps, if any of them runs in Python.

    @property
    def python_steps(self) -> list[Any]:
        return [step for tail in self.tails for step in tail.steps]

    @property
    def native_steps(self) -> list[Op]:
        views = self.ops[-1].views if self.ops and isinstance(self.ops[-1], Views) else ()
        return [*self.ops, *(op for view in views for op in view)]

    def local_ops(self) -> list[Op]:
        """Returns the ops, with each image that is to be Pillow's laid out as Pillow needs it."""
        ends = [[ChannelsLast()] if tail.form == "pillow" else [] for tail in self.tails]
        if self.ops and isinstance(views := self.ops[-1], Views):
            laid_out = [[*view, *end] for view, end in zip(views.views, ends, strict=True)]
            return [*self.ops[:-1], Views(laid_out)]
        return [*self.ops, *ends[0]]


NO_PROGRAM = Program((), (Tail("tensor"),))  # This serves a source that gives its rows as they are.


def name_of(step: Any) -> str:
    """Names a step by its class, or a function by its own name."""
    return str(getattr(step, "__name__", type(step).__name__)).lstrip("_")


def listed(reasons: Sequence[str]) -> str:
    """Formats the end of a message that gives reasons."""
    return "".join(f"\n- {reason}" for reason in dict.fromkeys(reasons))


def _reason(step: Any, why: str) -> str:
    return f"{' '.join(repr(step).split()):.200}: {why}"


@lru_cache(64)
def _refusal_of(transform: str) -> str:
    job = _core.Job(f'{{"source": {{"transform": {transform}}}}}')
    boxes = "random_iou_crop" in transform or "sanitize_bounding_boxes" in transform
    return _core.check_ops(job, boxes).partition("): ")[2]


def _refusal(ops: Sequence[Op]) -> str:
    """Returns why a worker would refuse the ops, or an empty string."""
    return _refusal_of(json.dumps(specs_of(ops)))


def _blends(ops: Sequence[Op]) -> bool:
    specs = json.dumps(specs_of(ops))
    return '"mix_up"' in specs or '"cut_mix"' in specs


class _Division:
    """Finds how many of a list of steps can run natively, after the ops `before`."""

    def __init__(self, steps: list[Any], converter: Converter, before: Sequence[Op] = ()) -> None:
        self.reasons: list[str] = []
        self._steps, self._before = steps, before
        self._forms = [converter.types.form()]  # This has the image's form after each step too.
        self._converted: list[list[Op]] = []
        self._stops: list[int] = []  # These are the places of the steps that must run in Python.
        for place, step in enumerate(steps):
            self._converted.append(converter(step))
            self._forms.append(converter.types.form())
            for cause in converter.reasons:
                self._stop_at(place, *cause)
            converter.reasons = []
        if converter.uncallable:
            reasons = [_reason(*it) for it in converter.uncallable]
            raise ArgumentError(f"a transform cannot run these steps:{listed(reasons)}")
        if not self._stops and (culprit := converter.types.culprit()) is not None:
            self._stop_at(len(steps) - 1, culprit, _PASSED_OVER)
        if not all(isinstance(step, Op) for step in steps):
            self._stop_at_refusals()

    def _stop_at(self, place: int, step: Any, why: str) -> None:
        self._stops.append(place)
        self.reasons.append(_reason(step, why))

    def _stop_at_refusals(self) -> None:
        """Leaves to torchvision its ops that a worker would refuse, such as a Resize of floats."""
        places = [it for it in range(len(self._steps)) if it not in self._stops]
        if not _refusal([*self._before, *(op for it in places for op in self._converted[it])]):
            return
        accepted = [*self._before]
        for place in places:
            if not (why := _refusal([*accepted, *self._converted[place]])):
                accepted += self._converted[place]
            elif not isinstance(self._steps[place], Op):
                self._stop_at(place, self._steps[place], why)

    def result(self) -> tuple[list[Op], Tail]:
        count = len(self._steps)
        if self._stops:
            count = max((it for it in range(min(self._stops) + 1) if self._forms[it]), default=0)
        if any(map(_blends, self._converted[count:])):
            raise ArgumentError(
                "MixUp and CutMix blend the rows of a native batch, so every step must be native; "
                f"or call torchvision's in collate_fn. These cannot run:{listed(self.reasons)}"
            )
        rest = tuple(it for it in self._steps[count:] if not isinstance(it, ChannelsLast))
        ends_in_tensor = bool(self._steps) and isinstance(self._steps[-1], Op)
        form = self._forms[count] or "tensor"
        tail = Tail(
            "tensor" if form == "pillow" and ends_in_tensor and not rest else form,
            rest,
            ends_in_tensor,
            any(isinstance(it, ChannelsLast) for it in self._steps),
        )
        return [op for ops in self._converted[:count] for op in ops], tail


def _depth_in_seedfeed() -> int:
    """Counts Seedfeed's frames, from the caller's up to the user's."""
    frames = traceback.walk_stack(sys._getframe(1))
    ours = takewhile(lambda it: it[0].f_globals.get("__name__", "").startswith("seedfeed."), frames)
    return len([*ours])


def _warn_of_nested_lists(transform: Any) -> None:
    """Warns if two lists side by side look like two views: they both crop, or they are the same."""
    parts = parts_of(transform) or []
    lists = [[*steps_of(it)] for it in parts if parts_of(it)]
    crop = [it for it in lists if any("Crop" in type(step).__name__ for step in it)]
    if len(crop) > 1 or len({(*map(id, it),) for it in lists}) < len(lists):
        warnings.warn(
            "the lists within a transform run one after another, so one image is cropped or "
            "changed twice; for an image from each, use seedfeed.Views([first, second])",
            stacklevel=_depth_in_seedfeed() + 1,
        )
        return
    for part in parts:
        _warn_of_nested_lists(part)


def program_of(transform: Any, from_tensor: bool = False) -> Program:
    """Divides a transform that starts from a Pillow image, or else from a uint8 tensor."""
    transform = [] if transform is None else as_lists(transform)
    _warn_of_nested_lists(transform)
    steps = [*steps_of(transform)]
    converter = Converter()
    if from_tensor:
        converter.types.to_tensor()
    place = next((at for at, it in enumerate(steps) if isinstance(it, Views)), len(steps))
    trunk = _Division(steps[:place], converter)
    (ops, tail), reasons, tails = trunk.result(), trunk.reasons, []
    if place < len(steps):
        views = [[*steps_of(it), *steps[place + 1 :]] for it in steps[place].views]
        divisions = [_Division(it, converter.branch(), ops) for it in views]
        reasons += [reason for division in divisions for reason in division.reasons]
        if tail.steps:
            tail = tail._replace(steps=(*tail.steps, Views(views)))
        else:
            results = [division.result() for division in divisions]
            ops.append(Views([tuple(view_ops) for view_ops, _ in results]))
            tails = [
                it._replace(channels_last=it.channels_last or tail.channels_last)
                for _, it in results
            ]
    return Program(
        tuple(ops), tuple(tails or [tail]), tuple(reasons), tuple(steps) if reasons else ()
    )
