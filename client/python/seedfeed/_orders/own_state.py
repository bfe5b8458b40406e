"""Stores a sampler's own state_dict() as JSON values, so that loading it runs no code."""

import base64
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seedfeed._torch import Tensor, torch

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}


class NotPlain(Exception):
    """A value has no JSON form. The argument is the name of its type."""


def stateful_part(sampler: Any) -> Any:
    """Returns a sampler, or the sampler within a batch sampler, if it has a state of its own."""
    for part in (sampler, getattr(sampler, "sampler", None)):
        if all(callable(getattr(part, name, None)) for name in ("state_dict", "load_state_dict")):
            return part
    return None


def encode(value: Any) -> Any:
    """Returns a copy as JSON values. Each type that JSON lacks becomes {type's name: parts}."""
    if isinstance(value, np.generic):
        return encode(value.item())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(encode, value))
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, Tensor):
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return {"tensor": [str(value.dtype), list(value.shape), encode(raw.tobytes())]}
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OV":
        return {"array": [value.dtype.str, list(value.shape), encode(value.tobytes())]}
    if type(value) in _CONTAINERS.values():
        return {type(value).__name__: list(map(encode, value))}
    raise NotPlain(type(value).__name__)


def _array(dtype: str, shape: list[int], data: bytes) -> Any:
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _tensor(dtype: str, shape: list[int], data: bytes) -> Tensor:
    tensor = torch.empty(shape, dtype=getattr(torch, dtype.removeprefix("torch.")))
    tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(data, np.uint8)
    return tensor


_DECODERS: dict[str, Callable[[Any], Any]] = {
    **_CONTAINERS,
    "dict": dict,
    "bytes": base64.b64decode,
    "range": lambda parts: range(*parts),
    "array": lambda parts: _array(*parts),
    "tensor": lambda parts: _tensor(*parts),
}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decode, value))
    if not isinstance(value, dict):
        return value
    ((kind, parts),) = value.items()
    return _DECODERS[kind](decode(parts))
