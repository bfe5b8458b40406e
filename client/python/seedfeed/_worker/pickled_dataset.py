"""Carries a dataset to workers that are clean processes.

The pickle leaves out large arrays and tensors. They follow it in one sealed segment, which each
worker maps copy-on-write, so they exist once however many workers there are:

    | uint64 count | uint64 (offset, size) of each block | the blocks, the pickle first |
"""

import importlib
import io
import mmap
import multiprocessing
import os
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker import arrays, collate
from seedfeed._worker.generators import KINDS, global_generators
from seedfeed._worker.search import path_to

_ALIGNMENT = 64
_SMALLEST_SHARED = 256  # An array of fewer bytes stays in the pickle.

# These settings of the trainer's process change what a dataset returns. A forked worker inherits
# them, so they are sent to a clean one too.
_SETTINGS = (
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    ("PIL.Image", "MAX_IMAGE_PIXELS"),
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
    ("sys", "argv"),
)


def _global_generator(place: int) -> Any:
    return global_generators()[place]


def _mapped_file(path: str, mode: Any, offset: int, like: tuple[Any, ...], kind: Any) -> Any:
    shape, dtype, strides = like
    whole = np.memmap(path, mode=mode)
    view: Any = np.ndarray.__new__(kind, shape, dtype, whole, offset, strides)
    if kind is np.memmap:
        vars(view).update(vars(whole))
    return view


def _by_path(array: NDArray[Any]) -> Any:
    """Reduces a view of a mapped file to its path, since the file may be larger than memory.

    Returns None for any other array.
    """
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if not isinstance(owner.base, mmap.mmap) or getattr(owner, "mode", "c") == "c":
        return None
    if not isinstance(owner.filename, str | os.PathLike):
        return None
    offset = owner.offset + array.ctypes.data - owner.ctypes.data
    like = (array.shape, array.dtype, array.strides)
    mode = "r" if owner.mode == "r" else "r+"
    return _mapped_file, (str(owner.filename), mode, offset, like, type(array))


def _importable(name: str) -> bool:
    """Returns whether importing `name` in a fresh interpreter would find this same module."""
    module = sys.modules.get(name)
    specs = (
        finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    )
    spec = next(filter(None, specs), None)
    own = getattr(module, "__file__", None)
    return spec is not None and (own is None or not spec.has_location or spec.origin == own)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, blocks: list[NDArray[np.uint8]]) -> None:
        super().__init__(
            file,
            5,
            buffer_callback=lambda block: blocks.append(np.frombuffer(block.raw(), np.uint8)),
        )
        self.modules: dict[str, bool] = {}  # Maps each module seen to whether it is importable.
        self.by_value: list[Any] = []
        self.latest: Any = None  # If pickling fails, this object is the cause or holds it.
        self.has_shared_tensor = False
        self._globals = {id(it): place for place, it in enumerate(global_generators())}
        self._storages: dict[tuple[int, int], NDArray[np.uint8]] = {}
        self._registered: list[Any] = []

    def _note_module(self, name: str) -> bool:
        if name not in self.modules:
            top = name.partition(".")[0]
            self.modules[name] = top != "__main__" and name in sys.modules and _importable(top)
            unreachable = not self.modules[name] and name in sys.modules and top != "__main__"
            if unreachable and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self._registered.append(sys.modules[name])
        return self.modules[name]

    def reducer_override(self, value: Any) -> Any:
        kind, self.latest = type(value), value
        if issubclass(kind, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            # cloudpickle would send its text as a StringIO, in which offsets mean something else.
            raise TypeError("an open file cannot be pickled")
        if kind in (np.ndarray, np.memmap):
            return _by_path(value) or self._array(np.asarray(value))
        if arrays.is_plain_tensor(value):
            self.has_shared_tensor |= value.is_shared()
            return arrays.reduce_with_storage(value, self._storages)
        if issubclass(kind, KINDS) and id(value) in self._globals:
            return _global_generator, (self._globals[id(value)],)
        if kind is ModuleType:
            self._note_module(value.__name__)
        elif issubclass(kind, ModuleType):
            # cloudpickle cannot pickle subclasses of ModuleType, such as torch.classes. Yet it
            # includes that module with any code that uses torch and has an attribute named
            # `classes`.
            for name in (name for name, module in list(sys.modules.items()) if module is value):
                return importlib.import_module, (name,)
        if kind is FunctionType or issubclass(kind, type):
            self._note_module(value.__module__ or "__main__")
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented:
            self.by_value.append(value)
        return reduced

    def _array(self, array: NDArray[Any]) -> Any:
        if not arrays.is_plain_array(array) or array.nbytes < _SMALLEST_SHARED:
            return array.__reduce__()
        dense, back = arrays.in_memory_order(array)
        block = pickle.PickleBuffer(arrays.bytes_of(dense))
        return arrays.array_from, (block, array.dtype, dense.shape, back)

    def unregister(self) -> None:
        for module in self._registered:
            cloudpickle.unregister_pickle_by_value(module)


@contextmanager
def _pickler(file: Any, blocks: list[NDArray[np.uint8]]) -> Iterator[_Pickler]:
    pickler = _Pickler(file, blocks)
    try:
        yield pickler
    finally:
        pickler.unregister()


def _explain(named: dict[str, Any], culprit: Any, error: Exception) -> _core.Error:
    found = ((name, path_to(value, culprit)) for name, value in named.items())
    paths = (name + path for name, path in found if path is not None)
    return _core.Error(
        f"cannot send {next(paths, 'a part of the dataset')}, a {type(culprit).__name__}, to "
        f"clean processes: {error}. Create it at first use in __getitem__ or in worker_init_fn, "
        "or leave it out in __getstate__; forked workers and num_workers=0 need no pickling"
    )


class PickledDataset:
    """Pickles named values and this process's settings. `parts` is the segment's content."""

    def __init__(self, named: dict[str, Any]) -> None:
        settings = {
            "attributes": [
                (module, name, getattr(sys.modules[module], name))
                for module, name in _SETTINGS
                if module in sys.modules
            ],
            "authkey": bytes(multiprocessing.current_process().authkey),
            "dtype": torch.get_default_dtype() if HAVE_TORCH else None,
            "collate": collate.registered_by_user(),
        }
        file, blocks = io.BytesIO(), list[NDArray[np.uint8]]()
        with _pickler(file, blocks) as pickler:
            try:
                pickler.dump(settings)
                pickler.dump(named)
            except Exception as error:
                raise _explain(named, pickler.latest, error) from error
            # These classes and functions were pickled by value. The worker gets the same list, so a
            # batch can refer to one by its place and the trainer gets its original back.
            self.by_value = pickler.by_value[:]
            pickler.dump(self.by_value)
        self.modules = [name for name, importable in pickler.modules.items() if importable]
        if pickler.has_shared_tensor:
            warnings.warn(
                "the dataset holds a tensor in shared memory, but clean processes get a copy of it "
                "and will not see later writes; forked workers share it",
                stacklevel=2,
            )

        blocks.insert(0, np.frombuffer(file.getbuffer(), np.uint8))
        table = np.zeros(1 + 2 * len(blocks), np.uint64)
        table[0] = len(blocks)
        self.parts = [table.view(np.uint8)]
        gap, end = np.zeros(_ALIGNMENT, np.uint8), table.nbytes
        for place, block in enumerate(blocks):
            padding = -end % _ALIGNMENT
            table[1 + 2 * place : 3 + 2 * place] = end + padding, len(block)
            self.parts += [gap[:padding], block] if padding else [block]
            end += padding + len(block)


def unpack(fd: int) -> tuple[dict[str, Any], list[Any]]:
    """Returns a PickledDataset's named values and its `by_value`, and applies its settings here."""
    memory = memoryview(mmap.mmap(fd, 0, access=mmap.ACCESS_COPY))
    count = int(np.frombuffer(memory, np.uint64, 1)[0])
    table = np.frombuffer(memory, np.uint64, 2 * count, 8).reshape(count, 2).tolist()
    blocks = (memory[offset : offset + size] for offset, size in table)
    unpickler = pickle.Unpickler(io.BytesIO(next(blocks)), buffers=blocks)
    settings = unpickler.load()
    for module, name, value in settings["attributes"]:
        setattr(importlib.import_module(module), name, value)
    multiprocessing.current_process().authkey = settings["authkey"]
    if settings["dtype"] is not None:
        torch.set_default_dtype(settings["dtype"])
    collate.registry().update(settings["collate"])
    return unpickler.load(), unpickler.load()
