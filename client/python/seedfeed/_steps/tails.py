"""Finishes a sample that native ops have made: it runs the Python steps of each view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed._fields import Field, grouped
from seedfeed._steps import forms
from seedfeed._steps.targets import TARGET_KINDS, run_with_targets
from seedfeed._torch import HAVE_TORCH
from seedfeed.ops._program import Tail


class Finisher:
    """Turns what a LocalSource or a LocalPipeline gives into named values."""

    def __init__(self, fields: Sequence[Any], tails: Sequence[Tail]) -> None:
        self.fields = [Field(*it) for it in fields]
        self._tails = tails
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
                self._views.append((self.tail_of(field), image, targets))

    def tail_of(self, field: Field) -> Tail:
        return self._tails[min(field.view or 0, len(self._tails) - 1)]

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
        values[image] = forms.in_form(values[image], tail.form)
        if not places or not tail.steps:
            for step in tail.steps:
                values[image] = step(values[image])
            return
        targets = {key: values[at] for key, at in places.items()}
        kinds = {key: self.fields[at].kind for key, at in places.items()}
        values[image], targets = run_with_targets(tail.steps, values[image], targets, kinds)
        for key, place in places.items():
            values[place] = targets[key]
