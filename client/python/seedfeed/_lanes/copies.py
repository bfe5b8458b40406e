"""Gives each lane a copy of the dataset that is as near to a fork's as one process can make.

Code, and whatever cannot be copied, such as a lock or a connection, is shared. Arrays are written
once to memory that each copy maps copy-on-write. A file that is open for reading is opened again.
"""

import copyreg
import io
import mmap
import os
import pickle
import stat
import weakref
from bisect import bisect
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._torch import Tensor
from seedfeed._worker import arrays
from seedfeed._worker.generators import global_generators
from seedfeed._worker.mappings import mappings
from seedfeed._worker.search import path_to

_SMALLEST_MAPPED = 256
_ALIGNMENT = 64
_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)})
# The objects of these modules are large or slow to copy, and are not changed by being used.
_READ_ONLY_MODULES = ("pyarrow", "tokenizers", "datasets.arrow_dataset", "datasets.table")


class _Made:
    """Stands in the pickle for what `make` returns. That is called once for each copy."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make


def _itself(value: Any) -> Any:
    return value


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    object.__getattribute__(value, "__dict__").update(attributes)


@cache
def _without_finalizer(kind: type) -> type:
    """Returns a subclass whose __del__ does nothing, so that a copy deletes no shared file."""
    members = {"__del__": lambda self: None, "__slots__": (), "__module__": kind.__module__}
    return type(kind)(kind.__name__, (kind,), members)


def _mapped_files() -> list[int]:
    """Returns where each mapped file starts and ends. One may be larger than memory."""
    files = (it for it in mappings() if it.file not in (None, b"/memfd:seedfeed-dataset"))
    return [bound for it in files for bound in (it.start, it.end)]


def _view(memory: Any, start: int, end: int, *layout: Any) -> Any:
    return arrays.array_from(memoryview(memory)[start:end], *layout)


def _reopener(file: Any) -> Callable[[], Any] | None:
    """Returns a function that opens a regular file again where it stands, if it is for reading."""
    text = type(file) is io.TextIOWrapper
    binary = file.buffer if text else file
    if type(binary) not in (io.BufferedReader, io.FileIO) or file.closed or file.writable():
        return None
    try:
        fd, place = file.fileno(), file.tell()
    except OSError:
        return None
    options = {"encoding": file.encoding, "errors": file.errors} if text else {"mode": "rb"}

    def reopen() -> Any:
        fresh = open(file.name, **options, opener=lambda *_: os.open(f"/proc/self/fd/{fd}", 0))  # noqa: SIM115
        fresh.seek(place)
        return fresh

    return reopen if stat.S_ISREG(os.fstat(fd).st_mode) and type(file.name) is not int else None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, memory: _Made) -> None:
        super().__init__(file, 5)
        self.blocks: list[NDArray[np.uint8]] = []  # These are to be the content of `memory`.
        self._memory, self._end, self._files = memory, 0, _mapped_files()
        self.kept: list[Any] = []  # Each is shared by the copies, unless it is a _Made.
        self.positions: dict[mmap.mmap, int] = {}
        self.running: Any = None  # An iterator that cannot be copied.
        self._places: dict[int, int] = {}
        self._lists: list[Any] = []  # This keeps their ids from being reused.
        self._storages: dict[tuple[int, int], NDArray[np.uint8]] = {}
        for generator in global_generators():
            self._keep(generator, generator)

    def _keep(self, value: Any, kept: Any) -> int:
        self._places[id(value)] = len(self.kept)
        self.kept.append(kept)
        return len(self.kept) - 1

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if kind in _IMMUTABLE:
            return None
        if id(value) in self._places:
            return self._places[id(value)]
        if kind in (FunctionType, _Made) or issubclass(kind, type | ModuleType):
            return self._keep(value, value)
        if kind is list and len(value) > 64 and _IMMUTABLE.issuperset(map(type, value)):
            self._lists.append(value)
            return self._keep(value, _Made(value[:].copy))  # The copies share the strings.
        return None

    def reducer_override(self, value: Any) -> Any:
        kind, shared = type(value), (_itself, (_Made(partial(_itself, value)),))
        if issubclass(kind, np.ndarray) and arrays.is_plain_array(plain := np.asarray(value)):
            if not plain.flags.writeable or issubclass(kind, np.memmap):
                return shared
            if kind is np.ndarray and plain.nbytes >= _SMALLEST_MAPPED:
                return shared if bisect(self._files, plain.ctypes.data) % 2 else self._mapped(plain)
        if issubclass(kind, Tensor) and (not value.is_cpu or value.is_shared()):
            return shared
        if arrays.is_plain_tensor(value):
            return arrays.reduce_with_storage(value, self._storages)
        if kind is mmap.mmap and not value.closed:
            self.positions[value] = value.tell()
        if issubclass(kind, io.IOBase) and (reopen := _reopener(value)):
            return _itself, (_Made(reopen),)
        reduced = None if self._is_for_sharing(value) else self._reduced(value)
        if reduced is None and issubclass(kind, Iterator):
            writes = issubclass(kind, io.IOBase) and (value.closed or value.writable())
            self.running = self.running if writes else value
        return shared if reduced is None else reduced

    def _mapped(self, array: NDArray[Any]) -> Any:
        (dense, back), start = arrays.in_memory_order(array), self._end
        self.blocks += arrays.bytes_of(dense), np.zeros(-dense.nbytes % _ALIGNMENT, np.uint8)
        self._end += dense.nbytes + len(self.blocks[-1])
        return _view, (self._memory, start, start + dense.nbytes, dense.dtype, dense.shape, back)

    @staticmethod
    def _is_for_sharing(value: Any) -> bool:
        kind = type(value)
        return (
            str(kind.__module__).startswith(_READ_ONLY_MODULES)
            or (hasattr(kind, "_b_base_") and hasattr(value, "_wrapper"))  # This is a RawValue.
        )

    @staticmethod
    def _reduced(value: Any) -> tuple[Any, ...] | None:
        kind: Any = type(value)
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(5)
        except Exception:
            return None
        if isinstance(reduced, str):
            return None
        padded: list[Any] = [*reduced, None, None, None, None]
        make, arguments, state, *rest = padded[:6]
        if make is copyreg.__newobj__ and isinstance(getattr(kind, "__del__", None), FunctionType):  # type: ignore[attr-defined]
            make, arguments = kind.__new__, (_without_finalizer(kind), *arguments[1:])
        # A wrapper's __getattr__ would recurse for ever if pickle looked for __setstate__.
        if type(state) is dict and not hasattr(kind, "__setstate__") and kind.__dictoffset__:
            rest[2] = rest[2] or _set_attributes
        return make, arguments, state, *rest


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, kept: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._kept = kept[:]

    def persistent_load(self, place: int) -> Any:
        if type(self._kept[place]) is _Made:
            self._kept[place] = self._kept[place].make()
        return self._kept[place]


class Copier:
    """Notes a dataset and its worker_init_fn as they are now, and makes copies of the two."""

    def __init__(self, dataset: Any, worker_init_fn: Any) -> None:
        memory = _Made(lambda: mmap.mmap(fd, 0, access=mmap.ACCESS_COPY))
        pickler = _Pickler(file := io.BytesIO(), memory)
        pickler.dump((dataset, worker_init_fn))
        if pickler.blocks:
            fd = _core.constant_segment("seedfeed-lanes", pickler.blocks)
            weakref.finalize(self, os.close, fd)
        self._data, self._kept, self._copied = file.getvalue(), pickler.kept, False
        self.positions = pickler.positions  # The copies share these maps, but not their positions.
        self._running = ""
        if (running := pickler.running) is not None:
            self._running = f"dataset{path_to(dataset, running) or ''}, a {type(running).__name__},"

    def copy(self, lane: int) -> tuple[Any, Any]:
        if self._running and (self._copied or lane > 0):
            raise _core.Error(
                f"{self._running} can be read only once, but each lane, epoch and replay needs its "
                "own; make it in the __iter__ of an IterableDataset"
            )
        self._copied = True
        copies: tuple[Any, Any] = _Unpickler(self._data, self._kept).load()
        return copies

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A clean process makes a Copier of its own.
