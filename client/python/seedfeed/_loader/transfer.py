"""Pins batches, and copies them to a device."""

import copy
import dataclasses
import warnings
from collections.abc import Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from seedfeed._errors import ArgumentError
from seedfeed._torch import Tensor, torch
from seedfeed._worker.search import find


def as_device(device: Any) -> Any:
    """Returns the `device` argument as a torch.device, once it is known to work."""
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (TypeError, RuntimeError, AssertionError, ImportError) as error:
        raise ArgumentError(f"device={device!r} cannot be used: {error}") from None


def _accelerator() -> Any:
    """Returns the module of the accelerator that memory would be pinned for, if there is one."""
    if torch.cuda.is_available():
        return torch.cuda
    if not hasattr(torch, "accelerator") or not torch.accelerator.is_available():  # From torch 2.6.
        return None
    kind = getattr(torch.accelerator.current_accelerator(), "type", "mps")
    return None if kind == "mps" else getattr(torch, kind)  # Apple's memory cannot be pinned.


def _moved(value: Any, device: Any, pinned: bool) -> Any:
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=pinned)
    if isinstance(value, Mapping):
        items = {key: _moved(item, device, pinned) for key, item in value.items()}
        if not isinstance(value, MutableMapping):
            return items
        (mapping := copy.copy(value)).update(items)
        return mapping
    if callable(getattr(value, "to", None)):
        return value.to(device)
    if isinstance(value, list | tuple):
        parts = [_moved(item, device, pinned) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(
                value, field.name, _moved(getattr(value, field.name), device, pinned)
            )
    return value


class Transfer:
    """Serves one pass. Any thread may call `send`, and the trainer's then calls `receive`."""

    def __init__(self, pin: bool, device: Any) -> None:
        self._device = None if device is None else as_device(device)
        self._stream = None
        self._checked = False
        self._accelerator = _accelerator()
        module = None if self._device is None else getattr(torch, self._device.type, None)
        if module is not None and module is self._accelerator:
            self._stream, pin = module.Stream(self._device), True
        if pin and self._accelerator is None:
            warnings.warn("pin_memory is set, but there is no accelerator to pin for", stacklevel=5)
        self._pin = pin and self._accelerator is not None

    def __bool__(self) -> bool:
        return self._pin or self._device is not None

    def new_thread(self) -> ThreadPoolExecutor:
        # A new thread's device would be the first, and pinning would take memory on that one.
        current = self._device if self._stream else self._pin and self._accelerator.current_device()

        def set_up() -> None:
            torch.set_num_threads(1)  # This holds for the thread, and leaves the cores to workers.
            if self._pin:
                self._accelerator.set_device(current)

        return ThreadPoolExecutor(1, "seedfeed-transfer", set_up)

    def send(self, batch: Any) -> tuple[Any, list[Tensor]]:
        """Returns the batch where it belongs, and its tensors that were made on our stream."""
        if self._pin:
            batch = torch.utils.data._utils.pin_memory.pin_memory(batch)  # type: ignore[no-untyped-call]
        if self._device is None:
            return batch, []
        with self._accelerator.stream(self._stream) if self._stream else nullcontext():
            batch = _moved(batch, self._device, self._pin)
        if self._stream:
            self._stream.synchronize()
        elif self._checked:
            return batch, []
        tensors = find(batch, (Tensor,))
        left = [path for path, it in tensors.items() if it.device.type != self._device.type]
        if left and not self._checked:
            warnings.warn(
                f"batch{left[0]} stays on the CPU; give its holder a method to(device)",
                stacklevel=2,
            )
        self._checked = True
        return batch, [it for path, it in tensors.items() if self._stream and path not in left]

    def receive(self, sent: tuple[Any, list[Tensor]]) -> Any:
        batch, tensors = sent
        for tensor in tensors:
            # Otherwise its memory could go to a later copy while the trainer's kernels still read.
            tensor.record_stream(self._accelerator.current_stream(self._device))
        return batch
