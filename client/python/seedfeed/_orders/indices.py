"""Turns what a sampler yields into numbers, and keeps a tally by which a replay is checked."""

import operator
import pickle
import zlib
from array import array
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from seedfeed import _core
from seedfeed._errors import ArgumentError

_PLAIN = {int, np.int64, np.int32}


def as_numbers(keys: list[Any], samples: int, arrays_are_numbers: bool) -> list[int]:
    """Returns each index as a plain integer, or else NOT_A_NUMBER.

    A negative index is numbered from the dataset's end, but the dataset still gets it as it is.
    """
    if _PLAIN.issuperset(map(type, keys)) and min(keys) >= 0 and max(keys) < 2**63:
        return list(map(int, keys))

    def number(key: Any) -> int:
        if getattr(key, "ndim", 0) and not arrays_are_numbers:
            return _core.NOT_A_NUMBER
        try:
            index = operator.index(key)
        except TypeError:
            return _core.NOT_A_NUMBER
        # An int's subclass may carry more than its value.
        if not -samples <= index < 2**63 or (isinstance(key, int) and getattr(key, "__dict__", {})):
            return _core.NOT_A_NUMBER
        return index + samples if index < 0 else index

    return list(map(number, keys))


def as_objects(keys: list[Any], numbers: list[int], rows: list[int]) -> bytes:
    """Pickles the indices of some rows, unless their numbers are all that the dataset needs."""
    if _PLAIN.issuperset(map(type, keys)) and keys == numbers:
        return b""
    given = [
        keys[row] if numbers[row] == _core.NOT_A_NUMBER else operator.index(keys[row])
        for row in rows
    ]
    odd = any(numbers[row] == _core.NOT_A_NUMBER for row in rows)
    return _pickled(given) if odd or min(given) < 0 else b""


def _pickled(keys: list[Any]) -> bytes:
    """Pickles indices so that a clean process can read them too."""
    try:
        data = pickle.dumps(keys, 5)
        if b"__main__" not in data:
            return data
    except (pickle.PicklingError, AttributeError, TypeError):
        pass
    try:
        return cloudpickle.dumps(keys)  # type: ignore[no-any-return]
    except Exception as error:
        raise ArgumentError(
            f"the sampler gave indices that cannot be pickled, such as {keys[0]!r:.80}: {error}"
        ) from error


def _text_of(key: Any) -> str:
    """Describes an index by those of its parts that are the same in every process."""
    if isinstance(key, tuple | list):
        return f"({','.join(map(_text_of, key))})"
    return str(key) if isinstance(key, str | int | float | np.generic) else type(key).__name__


class Tally(NamedTuple):
    """The count and the checksum of a sampler's indices. Neither depends on the batch size."""

    indices: int = 0
    digest: int = 0

    def add(self, keys: list[Any], numbers: list[int]) -> "Tally":
        data = array("Q", numbers).tobytes()
        if _core.NOT_A_NUMBER in numbers:
            data = b"".join(
                _text_of(key).encode(errors="replace")
                if number == _core.NOT_A_NUMBER
                else array("Q", [number]).tobytes()
                for key, number in zip(keys, numbers, strict=True)
            )
        return Tally(self.indices + len(keys), zlib.crc32(data, self.digest))
