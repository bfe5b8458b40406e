"""Converts arrays and tensors to and from raw bytes, which then travel outside a pickle."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed._torch import Tensor, torch


def is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject and value.nbytes > 0


def is_dense_tensor(value: Any) -> bool:
    """Returns whether a value is a tensor that is wholly described by its bytes and attributes."""
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested or value.is_conj() or value.is_neg())
    )


def is_plain_tensor(value: Any) -> bool:
    return (
        type(value) is Tensor and is_dense_tensor(value) and value.numel() > 0 and not vars(value)
    )


def axes_by_stride(strides: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Returns the axes from outermost to innermost, and the permutation that undoes that."""
    axes = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    return axes, sorted(range(len(axes)), key=axes.__getitem__)


def in_memory_order(array: NDArray[Any]) -> tuple[NDArray[Any], list[int]]:
    """Returns a contiguous array with the outermost axis first, and the permutation back."""
    axes, back = axes_by_stride(array.strides)
    return np.asarray(array.transpose(axes), order="C"), back


def bytes_of(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def array_from(buffer: Any, dtype: Any, shape: tuple[int, ...], axes: list[int] | None) -> Any:
    array: Any = np.ndarray(shape, dtype, buffer)
    return array if axes is None else array.transpose(axes)


def tensor_from(
    raw: NDArray[np.uint8],
    dtype: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    whole = torch.frombuffer(raw, dtype=dtype, count=len(raw) // dtype.itemsize)
    tensor = whole.as_strided(shape, strides, offset).detach()
    return tensor.requires_grad_() if requires_grad else tensor


def reduce_with_storage(tensor: Any, storages: dict[tuple[int, int], NDArray[np.uint8]]) -> Any:
    """Pickles each storage once, as an array of bytes, so that its views still share memory."""
    storage = tensor.untyped_storage()
    key = (storage.data_ptr(), storage.nbytes())
    if key not in storages:
        storages[key] = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
    layout = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
    return tensor_from, (storages[key], tensor.dtype, *layout, tensor.requires_grad)


def subclass_from(
    data: Any, kind: type[Tensor], attributes: dict[str, Any], requires_grad: bool
) -> Tensor:
    """`data` is a plain tensor, or else the shape and dtype of an empty one."""
    plain = data if isinstance(data, Tensor) else torch.empty(data[0], dtype=data[1])
    tensor = plain.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor.requires_grad_() if requires_grad else tensor


REBUILDERS = (array_from, tensor_from, subclass_from)
