"""The engine of a native source."""

from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._engines.daemon import DaemonEngine
from seedfeed._errors import ArgumentError
from seedfeed._torch import torch


@cache
def _batch_type(names: tuple[str, ...]) -> Callable[..., Any]:
    """Returns a named tuple with these fields, which can be pickled though it has no module."""

    def reduce(batch: Any) -> tuple[Any, ...]:
        return _rebuild_batch, (names, tuple(batch))

    return type("Batch", (namedtuple("Batch", names),), {"__slots__": (), "__reduce__": reduce})


def _rebuild_batch(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _batch_type(names)(*values)


def _reader(
    name: str, dtype: str, channels_last: bool, as_torch: bool
) -> tuple[np.dtype[Any], Callable[[NDArray[Any]], Any] | None]:
    """Returns the NumPy type to view a field as, and a function that converts the view, if any."""
    if dtype in (("float128", "complex256") if as_torch else ("bfloat16",)):
        lacks, other = ("torch", "numpy") if as_torch else ("NumPy", "torch")
        raise ArgumentError(f"{name} is {dtype}, which {lacks} lacks; use output='{other}'")

    def convert(array: NDArray[Any]) -> Any:
        if channels_last:
            array = array.swapaxes(-1, -3).swapaxes(-1, -2)
        value = torch.from_numpy(array) if as_torch else array
        return value.view(torch.bfloat16) if dtype == "bfloat16" else value

    if dtype == "bfloat16" or channels_last:
        return np.dtype("int16" if dtype == "bfloat16" else dtype), convert
    return np.dtype(dtype), torch.from_numpy if as_torch else None


class NativeEngine(DaemonEngine):
    across_epochs = True

    def __init__(self, client: _core.DaemonClient, batched: bool, as_torch: bool) -> None:
        super().__init__(client)
        self._batched = batched
        self._as_torch = as_torch

    def open(self, request: _core.OpenRequest) -> None:
        fields = self._client.open_native(request)
        self._type = _batch_type(tuple(field[0] for field in fields))
        self._fields = [
            (tuple(shape), *_reader(name, dtype, channels_last, self._as_torch))
            for name, dtype, shape, channels_last in fields
        ]

    def _read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any:
        values = []
        for (shape, dtype, convert), offset in zip(self._fields, offsets):  # noqa: B905
            array = np.ndarray((rows, *shape) if self._batched else shape, dtype, slot, offset)
            if copy:
                array = array.copy()
            values.append(convert(array) if convert else array)
        return self._type(*values)
