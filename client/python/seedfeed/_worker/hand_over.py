"""Carries a batch, or an exception, from a worker to the trainer in a slot:

    | uint64 offset of the trailer | arrays | pickle | trailer: uint64 (offset, size) of each |

The trailer lists the arrays and then the pickle. It ends at the size that the worker reports for
the batch.
"""

import io
import math
import pickle
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from functools import lru_cache, reduce
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, Tensor, torch
from seedfeed._worker import arrays
from seedfeed._worker.fetch import annotated

_ALIGNMENT = 64
_reading = threading.local()


def _known(place: int) -> Any:
    """Returns the trainer's original of a class or function that the worker has a copy of."""
    return _reading.by_value[place]


def _inherited(base: type, address: int, name: str, copy: bytes | None) -> Any:
    """Returns the trainer's original of a class that a forked worker has at the same address."""
    subclasses: list[type] = type.__subclasses__(base)
    for kind in subclasses:
        if id(kind) == address and kind.__qualname__ == name:
            return kind
    if copy is None:
        raise _core.Error(f"the batch holds a {name}, a class that cannot leave its worker")
    return pickle.loads(copy)  # The worker made this class after it was forked.


@lru_cache(256)
def _by_address(kind: type) -> Any:
    try:
        copy = cloudpickle.dumps(kind)
    except Exception:
        copy = None
    return _inherited, (kind.__bases__[0], id(kind), kind.__qualname__, copy)


def _has_name(value: Any) -> bool:
    """Returns whether a class or function can be found by its module and its qualified name."""
    module = sys.modules.get(value.__module__)
    return (
        reduce(lambda it, name: getattr(it, name, None), value.__qualname__.split("."), module)
        is value
    )


def _exception(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


class _Failure:
    def __init__(self, error: Any, note: str) -> None:
        self.error = error
        self.note = note


_BY_NAME = frozenset(
    map(id, (_known, _inherited, _exception, _Failure, *arrays.REBUILDERS)),
)
_PICKLED_DTYPES = torch.storage._dtype_to_storage_type_map() if HAVE_TORCH else {}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, writer: "SlotWriter") -> None:
        super().__init__(file, 5, buffer_callback=writer.place)
        self._writer = writer

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _BY_NAME:
            return NotImplemented
        if arrays.is_plain_array(value):
            return self._array(value)
        if isinstance(value, Tensor) and value.device.type not in ("cpu", "meta"):
            raise _core.Error(
                f"the batch holds a {value.device.type.upper()} tensor, which cannot leave its "
                "worker; return CPU tensors and move the batch in the training loop"
            )
        if arrays.is_plain_tensor(value):
            return self._tensor(value)
        if arrays.is_dense_tensor(value) and value.dtype not in _PICKLED_DTYPES:
            return self._rare_tensor(value)
        if (places := self._writer.places) is not None:
            if id(value) in places:
                return _known, (places[id(value)],)
        elif isinstance(value, type | FunctionType):
            if _has_name(value):  # The trainer has it under the same name, even in __main__.
                return NotImplemented
            if isinstance(value, type):
                return _by_address(value)
        return super().reducer_override(value)

    def _array(self, array: NDArray[Any]) -> Any:
        back = None
        if not array.flags.c_contiguous:
            axes, back = arrays.axes_by_stride(array.strides)
            array = array.transpose(axes)
        if back is not None or not array.flags.writeable:
            dense = self._writer.allocate(array.shape, array.dtype)
            dense[...] = array
            array = dense
        dtype = array.dtype.str if array.dtype.kind in "biufc" else array.dtype
        block = pickle.PickleBuffer(arrays.bytes_of(array))
        return arrays.array_from, (block, dtype, array.shape, back)

    def _tensor(self, tensor: Tensor) -> Any:
        requires_grad, tensor = tensor.requires_grad, tensor.detach()
        shape, strides = tuple(tensor.shape), tensor.stride()
        if not tensor.is_contiguous():
            axes, back = arrays.axes_by_stride(strides)
            tensor = tensor.permute(axes).contiguous()
            strides = tensor.permute(back).stride()
        raw = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
        return arrays.tensor_from, (
            pickle.PickleBuffer(raw),
            tensor.dtype,
            shape,
            strides,
            0,
            requires_grad,
        )

    def _rare_tensor(self, tensor: Tensor) -> Any:
        """Reduces an empty tensor, or a subclass's, of a dtype that torch fails to unpickle."""
        plain = tensor.detach().as_subclass(Tensor)
        data = plain if plain.numel() else (tuple(plain.shape), plain.dtype)
        return arrays.subclass_from, (data, type(tensor), vars(tensor), tensor.requires_grad)


class SlotWriter:
    """Writes batches into slots. `grow(size)` maps at least `size` bytes of the task's slot."""

    def __init__(self, grow: Callable[[int], NDArray[np.uint8]]) -> None:
        self._grow = grow
        self._by_value: list[Any] | None = None
        self.places: dict[int, int] | None = None  # Maps an id to its place in `by_value`.
        self._start = self._end = 0
        self._allocated: dict[int, tuple[int, Any]] = {}
        self._spans: list[int] = []

    def set_by_value(self, by_value: list[Any] | None) -> None:
        """Takes the classes and functions that a clean process got by value, or None in a fork."""
        self._by_value = by_value
        if by_value is not None:
            self.places = {id(value): place for place, value in enumerate(by_value)}

    def begin(self, start: int) -> None:
        self._start, self._end = start, start + 8
        self._allocated, self._spans = {}, []

    def _reserve(self, size: int) -> tuple[int, NDArray[np.uint8]]:
        offset = self._end + -self._end % _ALIGNMENT
        self._end = offset + size
        return offset, self._grow(self._end)[offset : self._end]

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        offset, raw = self._reserve(math.prod(shape) * dtype.itemsize)
        self._allocated[raw.__array_interface__["data"][0]] = offset, raw
        return np.ndarray(shape, dtype, raw)

    def place(self, block: pickle.PickleBuffer) -> None:
        """Records where a block is in the slot, after copying it there if it was made elsewhere."""
        raw = np.frombuffer(block.raw(), np.uint8)
        offset, _ = self._allocated.get(raw.__array_interface__["data"][0], (None, None))
        if offset is None:
            offset, target = self._reserve(len(raw))
            target[:] = raw
        self._spans += offset, len(raw)

    def write(self, batch: Any) -> int:
        """Writes the batch, and returns the number of the slot's bytes in use."""
        file = io.BytesIO()
        _Pickler(file, self).dump(batch)
        offset = self._end
        trailer = struct.pack(f"{len(self._spans) + 2}Q", *self._spans, offset, file.tell())
        end = offset + file.tell() + len(trailer)
        slot = self._grow(end).data
        slot[offset:end] = file.getvalue() + trailer
        struct.pack_into("Q", slot, self._start, end - len(trailer))
        return end

    def write_failure(self, error: BaseException, doing: str) -> int:
        """Writes an exception, in the fullest form that survives pickling."""
        text = "".join(traceback.format_exception(error)).rstrip()
        note = (
            f"Raised in a Seedfeed worker while {doing}. The worker's {text[0].lower()}{text[1:]}"
        )
        if not text.startswith("Traceback"):
            note = f"Raised in a Seedfeed worker while {doing}:\n{text}"
        attributes = {name: it if _survives(it) else None for name, it in vars(error).items()}
        forms: list[Any] = [
            error,
            _Rebuilt(type(error), error.args, attributes),
            _Rebuilt(type(error), (str(error),), attributes),
        ]
        for form in forms:
            try:
                copy = pickle.loads(cloudpickle.dumps(form))
                # The trainer will print the copy and look for attributes that it lacks.
                getattr(copy, "__notes__", None)
                same = str(copy) == str(error) or (form is forms[-1] and str(copy))
                if type(copy) is type(error) and same:
                    self.begin(self._start)
                    return self.write(_Failure(form, note))
            except Exception:
                continue
        self.begin(self._start)
        return self.write(_Failure(_core.Error(f"{type(error).__name__}: {error}"), note))


def _survives(value: Any) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True


class _Rebuilt:
    """Unpickles as an exception, without running the exception's __init__."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _exception, self._parts


def read_slot(slot: NDArray[np.uint8], start: int, copy: bool, by_value: list[Any]) -> Any:
    """Returns the batch in a slot, or raises the worker's exception. The trainer calls this."""
    (trailer,) = struct.unpack_from("Q", slot.data, start)
    blocks = [slot[at : at + size] for at, size in struct.iter_unpack("2Q", slot[trailer:].data)]
    data = blocks.pop().data
    _reading.by_value = by_value
    batch = pickle.loads(data, buffers=[block.copy() for block in blocks] if copy else blocks)
    if type(batch) is _Failure:
        raise annotated(batch.error, batch.note)
    return batch
