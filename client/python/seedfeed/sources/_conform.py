"""Gives a Python dataset's sample the form of the native samples that a Mix batches it with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seedfeed._errors import ArgumentError
from seedfeed._fields import Field
from seedfeed._steps import forms
from seedfeed._torch import HAVE_TORCH, torch


def conformed(sample: Any, fields: Sequence[Field]) -> dict[str, Any]:
    """Maps each field's name to its value. A sample has its values by name, or in their order."""
    names = [field.group for field in fields]
    if isinstance(sample, Mapping):
        given = dict(sample)
    elif isinstance(sample, tuple) or (isinstance(sample, list) and len(names) > 1):
        own = getattr(sample, "_fields", names if len(sample) == len(names) else range(len(sample)))
        given = dict(zip(own, sample, strict=True))
    else:
        given = {names[0]: sample}
    if given.keys() != {*names}:
        raise ArgumentError(
            f"a Python dataset's sample has the fields {[*given]}, but the Mix's native sources "
            f"have {names}; give it the same, or pass a collate_fn"
        )
    return {field.group: _as_field(given[field.group], field) for field in fields}


def _as_field(value: Any, field: Field) -> Any:
    if field.kind in ("TEXT", "BYTES") or field.view is not None:
        return value
    if field.kind == "IMAGE":
        return forms.without_pillow(value)
    array = np.asarray(value)
    converted = array.astype(field.dtype)
    if converted.dtype.kind in "biu" and not np.array_equal(array, converted):
        raise ArgumentError(
            f"a Python dataset's {field.group!r} has values that {field.dtype}, its type in the "
            "Mix's native sources, cannot hold"
        )
    return torch.from_numpy(converted) if HAVE_TORCH else converted
