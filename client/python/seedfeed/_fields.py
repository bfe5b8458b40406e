"""Turns the bytes of native fields into the values of a batch or of a sample."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed._torch import torch


@cache
def batch_type(names: tuple[str, ...]) -> Callable[..., Any]:
    """Returns a named tuple with these fields, which can be pickled though it has no module."""

    def reduce(batch: Any) -> tuple[Any, ...]:
        return _rebuild_batch, (names, tuple(batch))

    return type("Batch", (namedtuple("Batch", names),), {"__slots__": (), "__reduce__": reduce})


def _rebuild_batch(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return batch_type(names)(*values)


def record_type(fields: Iterable["Field"]) -> Callable[..., Any]:
    """Returns what makes a batch or a sample from its values: a named tuple, or a Packed's dict."""
    kinds = {field.group: field.kind for field in fields}
    if not {*kinds.values()} & {"PACKED", "FLATTENED"}:
        return batch_type(tuple(kinds))
    return lambda *values: dict(zip(kinds, values, strict=True))


def flattened(rows: Mapping[str, Any]) -> dict[str, Any]:
    """Joins a batch's packed rows into one, and adds the fields that FlashAttention takes."""
    batch = {name: value.reshape(1, -1) for name, value in rows.items()}
    positions = batch["position_ids"]
    as_torch = not isinstance(positions, np.ndarray)
    bounds, longest = _core.sequence_bounds(positions.numpy() if as_torch else positions)
    batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = (
        torch.from_numpy(bounds) if as_torch else bounds
    )
    batch["max_length_q"] = batch["max_length_k"] = longest
    return batch


class Field(NamedTuple):
    """One field, as the message Field in proto/control.proto describes it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    channels_last: bool
    kind: str
    view: int | None
    alone: bool

    @property
    def ragged(self) -> bool:
        return -1 in self.shape

    @property
    def group(self) -> str:
        """The name that the field has in Python, which it shares with its other views."""
        return self.name if self.view is None else self.name.rpartition(".")[0]

    def reader(self, as_torch: bool) -> tuple[np.dtype[Any], Callable[[NDArray[Any]], Any] | None]:
        """Returns the NumPy type to view the bytes as, and a function that converts the view."""
        dtype, channels_last = self.dtype, self.channels_last
        if self.kind in ("TEXT", "BYTES"):
            return np.dtype(dtype), bytes if self.kind == "BYTES" else lambda it: str(it, "utf-8")
        if dtype in (("float128", "complex256") if as_torch else ("bfloat16",)):
            lacks, other = ("torch", "numpy") if as_torch else ("NumPy", "torch")
            raise ArgumentError(
                f"{self.name} is {dtype}, which {lacks} lacks; use output='{other}'"
            )

        def convert(array: NDArray[Any]) -> Any:
            if channels_last:
                array = array.swapaxes(-1, -3).swapaxes(-1, -2)
            value = torch.from_numpy(array) if as_torch else array
            return value.view(torch.bfloat16) if dtype == "bfloat16" else value

        if dtype == "bfloat16" or channels_last:
            return np.dtype("int16" if dtype == "bfloat16" else dtype), convert
        return np.dtype(dtype), torch.from_numpy if as_torch else None


def grouped(fields: Sequence[Field], values: Iterable[Any]) -> dict[str, Any]:
    """Maps each name to its value, or to the list of its views' values."""
    named: dict[str, Any] = {}
    for field, value in zip(fields, values, strict=True):
        if field.view is None:
            named[field.name] = value
        else:
            named.setdefault(field.group, []).append(value)
    return named
