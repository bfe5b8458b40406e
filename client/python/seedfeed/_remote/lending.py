"""Turns a batch in Ray's object store into memory that the trainer may keep and write to."""

import weakref

import numpy as np
from numpy.typing import NDArray

from seedfeed._worker.mappings import mappings

_MOST_LENT = 8  # A trainer that holds more batches gets copies, so that the store does not fill.
_SMALLEST_LENT = 1 << 18  # Ray sends a small answer within its message, and not through the store.


def _is_writable(address: int) -> bool:
    return any(it.start <= address < it.end and it.modes == b"rw-s" for it in mappings())


class _Loan:
    """Keeps an object pinned in the store for as long as any view of it lives."""

    def __init__(self, stored: NDArray[np.uint8]) -> None:
        self._stored = stored
        self.__array_interface__ = {
            **stored.__array_interface__,
            "data": (stored.ctypes.data, False),
        }


class Lender:
    """Ray marks an object read-only in case it has other readers. A batch has only this one."""

    def __init__(self) -> None:
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._store_is_writable: bool | None = None

    def lend(self, stored: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if len(stored) < _SMALLEST_LENT or len(self._loans) >= _MOST_LENT:
            return stored.copy()
        if self._store_is_writable is None:
            self._store_is_writable = _is_writable(stored.ctypes.data)
        if not self._store_is_writable:
            return stored.copy()
        self._loans.add(loan := _Loan(stored))
        return np.asarray(loan)
