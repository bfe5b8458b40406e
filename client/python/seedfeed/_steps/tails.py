"""Finishes a sample that native ops have made: it runs the Python steps of each view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed._errors import ArgumentError
from seedfeed._fields import Field, grouped
from seedfeed._steps import forms
from seedfeed._torch import HAVE_TORCH
from seedfeed.ops._program import Tail, name_of

TARGET_KINDS = ("MASK", "BOXES", "PER_BOX", "BOX_MASKS")


def _run_with_targets(steps: Sequence[Any], image: Any, targets: dict[str, Any]) -> tuple[Any, Any]:
    """Calls each step with the image and a lone mask, or else with the image and a dict."""
    target = targets["mask"] if [*targets] == ["mask"] else targets
    for step in steps:
        try:
            result = step(image, target)
        except TypeError as error:
            if (
                error.__traceback__ and error.__traceback__.tb_next is None
            ):  # The call itself failed.
                raise ArgumentError(_TAKES_TWO.format(name_of(step))) from error
            raise
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError(_TAKES_TWO.format(name_of(step)))
        image, target = result
    return image, {"mask": target} if [*targets] == ["mask"] else target


_TAKES_TWO = (
    "the source has masks or boxes, so the step {} must take and return (image, target), as "
    "torchvision's v2 transforms do"
)


class Finisher:
    """Turns what a LocalSource or a LocalPipeline gives into named values."""

    def __init__(self, fields: Sequence[Any], tails: Sequence[Tail]) -> None:
        self.fields = [Field(*it) for it in fields]
        self._readers = [it.reader(HAVE_TORCH) for it in self.fields]
        # For each view, this has its tail, its image's place, and its targets' places by key.
        self._views: list[tuple[Tail, int, dict[str, int]]] = []
        for image, field in enumerate(self.fields):
            if field.kind == "IMAGE":
                targets = {
                    self._key_of(it): place
                    for place, it in enumerate(self.fields)
                    if it.kind in TARGET_KINDS and it.view == field.view
                }
                self._views.append((tails[min(field.view or 0, len(tails) - 1)], image, targets))

    def _key_of(self, field: Field) -> str:
        """torchvision's models and recipes look for a target's labels under "labels"."""
        taken = any(it.group == "labels" for it in self.fields)
        return "labels" if field.group == "label" and not taken else field.group

    def __call__(
        self, loaded: list[tuple[list[int], NDArray[np.uint8]]], keeps_pillow: bool = True
    ) -> dict[str, Any]:
        values = []
        for (shape, data), (dtype, convert) in zip(loaded, self._readers, strict=True):
            array = np.ndarray(shape, dtype, data)
            values.append(convert(array) if convert else array)
        for tail, image, targets in self._views:
            self._finish(tail, values, image, targets)
            if tail.ends_in_tensor or not keeps_pillow:
                values[image] = forms.without_pillow(values[image])
            if tail.channels_last and tail.steps and getattr(values[image], "ndim", 0) == 3:
                values[image] = forms.with_channels_last(values[image])
        return grouped(self.fields, values)

    def _finish(self, tail: Tail, values: list[Any], image: int, places: dict[str, int]) -> None:
        size = values[image].shape[-2], values[image].shape[-1]
        values[image] = forms.in_form(values[image], tail.form)
        if not places or not tail.steps:
            for step in tail.steps:
                values[image] = step(values[image])
            return
        targets = {
            key: forms.as_target(values[at], self.fields[at].kind, size)
            for key, at in places.items()
        }
        values[image], targets = _run_with_targets(tail.steps, values[image], targets)
        if targets.keys() != places.keys():
            raise ArgumentError(
                f"the steps turned a target with {', '.join(places)} into one with "
                f"{', '.join(targets)}, but a batch has only the source's fields"
            )
        for key, place in places.items():
            values[place] = targets[key]
