"""Collates as torch does by default, but directly into memory that the caller provides."""

import copy
import math
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seedfeed._fields import flattened
from seedfeed._torch import HAVE_TORCH, Tensor, torch

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

_PYTHON_SCALARS: dict[type, np.dtype[Any]] = {
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
    bool: np.dtype(np.bool_),
}


def stack_arrays(samples: Any) -> Any:
    """The default collate_fn for NumPy output."""
    return Collator(np.empty, as_torch=False)(samples)


def keep_sample(sample: Any) -> Any:
    """The default collate_fn for NumPy output with batch_size=None."""
    return sample


def default_for(batched: bool, as_torch: bool) -> Callable[[Any], Any]:
    if not as_torch:
        return stack_arrays if batched else keep_sample
    return torch.utils.data.default_collate if batched else torch.utils.data.default_convert


def is_default(collate_fn: Any, batched: bool | None = None) -> bool:
    modes = (True, False) if batched is None else (batched,)
    return collate_fn is None or any(
        collate_fn is default_for(mode, as_torch)
        for mode in modes
        for as_torch in {False, HAVE_TORCH}
    )


def registry() -> dict[Any, Any]:
    """Returns the table in which users register collation for their own types with torch."""
    return torch.utils.data._utils.collate.default_collate_fn_map if HAVE_TORCH else {}


def registered_by_user() -> dict[Any, Any]:
    return {
        kind: handler
        for kind, handler in registry().items()
        if not getattr(handler, "__module__", "").startswith(("torch.", "seedfeed."))
    }


def allocate_tensor(allocate: Allocate, shape: tuple[int, ...], dtype: Any) -> Tensor:
    raw = allocate((math.prod(shape) * dtype.itemsize,), np.dtype(np.uint8))
    return torch.from_numpy(raw).view(dtype).view(shape)


def _plain(tensor: Any) -> bool:
    return bool(
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
    )


class Listed:
    """Marks a sample's value that its batch has in a list, as it has a ragged field's."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Flattened:
    """Marks a packed row that its batch joins to the others, end to end."""

    def __init__(self, row: Any) -> None:
        self.row = row


class ChannelsLast:
    """Marks a sample's image that its batch has in torch.channels_last."""

    def __init__(self, image: Any) -> None:
        self.pixels = image.swapaxes(0, 2).swapaxes(0, 1)


class Collator:
    """Gives default_collate's structure, types and dtypes. Arrays are always C-contiguous.

    Unusual input, such as samples of different dtypes, is passed on to torch's own function. So it
    gets the same result, or the same error, as on torch's loader.
    """

    def __init__(self, allocate: Allocate, as_torch: bool) -> None:
        self._allocate = allocate
        self._as_torch = as_torch
        self._users = tuple(registered_by_user()) if as_torch else ()

    def __call__(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        if isinstance(first, self._users):
            return self._unusual(samples)
        if isinstance(first, Tensor):
            return self._tensors(samples)
        if isinstance(first, str | bytes):
            return samples
        if isinstance(first, np.ndarray | np.generic | int | float):
            return self._numbers(samples)
        if isinstance(first, Mapping):
            return self._mapping(first, {key: self([it[key] for it in samples]) for key in first})
        if isinstance(first, tuple) and hasattr(first, "_fields"):
            return type(first)(*map(self, zip(*samples, strict=False)))
        if isinstance(first, Sequence):
            if any(len(sample) != len(first) for sample in samples):
                raise RuntimeError("each element in list of batch should be of equal size")
            return self._sequence(first, [self(column) for column in zip(*samples, strict=True)])
        if isinstance(first, Listed):
            return [it.value for it in samples]
        if isinstance(first, Flattened):
            return flattened(self([it.row for it in samples]))
        if isinstance(first, ChannelsLast):
            return self([it.pixels for it in samples]).swapaxes(1, 3).swapaxes(2, 3)
        return self._unusual(samples)

    def _numbers(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        kind = type(first)
        dtype = _PYTHON_SCALARS.get(kind, getattr(first, "dtype", None))
        shape = getattr(first, "shape", ())
        alike = len(set(map(type, samples))) == 1 and (
            not isinstance(first, np.ndarray)
            or all(it.shape == shape and it.dtype == dtype for it in samples)
        )
        if not alike or dtype is None or dtype.kind not in "biufc" or not dtype.isnative:
            return self._unusual(samples)
        out = self._allocate((len(samples), *shape), dtype)
        if shape:
            for row, sample in enumerate(samples):
                out[row] = sample
        else:
            out[:] = samples
        return torch.from_numpy(out) if self._as_torch else out

    def _tensors(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        dtype, shape = first.dtype, first.shape
        if not _plain(first) or first.numel() == 0 or not all(
            type(it) is Tensor and it.dtype is dtype and it.shape == shape for it in samples
        ):  # fmt: skip
            stacked = torch.stack(tuple(samples)).contiguous()
        else:
            stacked = allocate_tensor(self._allocate, (len(samples), *shape), dtype)
            torch.stack(tuple(samples), out=stacked)
        return stacked if self._as_torch else stacked.detach().numpy()

    def _unusual(self, samples: Sequence[Any]) -> Any:
        if self._as_torch:
            batch = torch.utils.data.default_collate(samples)  # type: ignore[arg-type]
            return batch.contiguous() if type(batch) is Tensor else batch
        if isinstance(samples[0], np.ndarray | np.generic | int | float):
            return np.ascontiguousarray(np.stack(samples))
        raise TypeError(
            f"cannot collate {type(samples[0])}: a sample must hold arrays, numbers, strings, "
            "dicts and lists, or else needs a collate_fn"
        )

    @staticmethod
    def _mapping(like: Any, columns: dict[Any, Any]) -> Any:
        try:
            if not isinstance(like, MutableMapping):
                return type(like)(columns)
            batch = copy.copy(like)
            batch.update(columns)
        except TypeError:
            return columns
        return batch

    @staticmethod
    def _sequence(like: Any, columns: list[Any]) -> Any:
        if isinstance(like, tuple):
            return columns
        try:
            if not isinstance(like, MutableSequence):
                return type(like)(columns)
            batch = copy.copy(like)
            for place, column in enumerate(columns):
                batch[place] = column
        except TypeError:
            return columns
        return batch
