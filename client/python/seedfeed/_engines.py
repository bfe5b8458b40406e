"""What makes a loader's batches."""

import json
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed._torch import torch

if TYPE_CHECKING:
    from seedfeed._core import _Delivery

Cursor: TypeAlias = tuple[int, int, int]  # A seed, an epoch and a position.
Samples: TypeAlias = list[tuple[int, int]]  # Each an index and a visit.
Made: TypeAlias = tuple[Any, bytes]  # A batch, and its rows' labels as BatchInfo holds them.


class Engine(ABC):
    @abstractmethod
    def step(self, at: Cursor) -> Made:
        """The plan's batch at `at`, with those after it expected next."""

    @abstractmethod
    def peek(self, at: Cursor) -> Made:
        """The plan's batch at `at`, out of turn."""

    @abstractmethod
    def submit(self, at: Cursor, samples: Samples, urgent: bool = False) -> Any:
        """Asks for a batch of given samples. The ticket returned is for `take` or `drop`."""

    @abstractmethod
    def take(self, ticket: Any) -> Made: ...

    @abstractmethod
    def drop(self, ticket: Any) -> None: ...

    @abstractmethod
    def prefetch(self) -> int:
        """How many tickets are worth holding."""

    @abstractmethod
    def stats(self) -> dict[str, Any]: ...

    @abstractmethod
    def close(self) -> None: ...


class FedEngine(Engine):
    """Batches from a daemon. Each wait is short, so that signal handlers run between them."""

    def __init__(self, feed: _core.Feed) -> None:
        self._feed = feed

    @abstractmethod
    def _read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any: ...

    def _made(self, delivery: "_Delivery") -> Made:
        rows, slot, _, _ = delivery
        return self._read(*delivery), slot[: 9 * rows].tobytes()

    def step(self, at: Cursor) -> Made:
        while (delivery := self._feed.poll_step(*at)) is None:
            pass
        return self._made(delivery)

    def peek(self, at: Cursor) -> Made:
        return self.take(self._feed.peek(*at))

    def submit(self, at: Cursor, samples: Samples, urgent: bool = False) -> int:
        return self._feed.submit(*at, samples, urgent)

    def take(self, ticket: int) -> Made:
        try:
            while (delivery := self._feed.poll(ticket)) is None:
                pass
        except BaseException:
            self.drop(ticket)
            raise
        return self._made(delivery)

    def drop(self, ticket: int) -> None:
        self._feed.drop(ticket)

    def prefetch(self) -> int:
        return self._feed.prefetch

    def stats(self) -> dict[str, Any]:
        text, daemon_restarts = self._feed.status()
        daemon = json.loads(text)
        (job,) = daemon["jobs"]
        names = ("daemon_pid", "cache_bytes", "cache_used_bytes", "cached_images")
        own = {name: value for name, value in job.items() if name not in ("id", "trainer_pid")}
        shared = {name: daemon[name] for name in names}
        return {"worker_pids": [], **own, **shared, "daemon_restarts": daemon_restarts}

    def close(self) -> None:
        self._feed.close()


@cache
def _batch_type(names: tuple[str, ...]) -> Callable[..., Any]:
    def reduce(batch: Any) -> tuple[Any, ...]:
        return _rebuild_batch, (names, tuple(batch))

    return type("Batch", (namedtuple("Batch", names),), {"__slots__": (), "__reduce__": reduce})


def _rebuild_batch(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _batch_type(names)(*values)


def _reader(
    name: str, dtype: str, channels_last: bool, as_torch: bool
) -> tuple[np.dtype[Any], Callable[[NDArray[Any]], Any] | None]:
    """The type that a field lies in memory as, and what makes the trainer's value of that."""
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


class NativeEngine(FedEngine):
    def __init__(
        self, feed: _core.Feed, job: _core.Job, index: _core.Index, batched: bool, as_torch: bool
    ) -> None:
        super().__init__(feed)
        fields = feed.open_native(job, index)
        self._type = _batch_type(tuple(field[0] for field in fields))
        self._fields = [
            (tuple(shape), *_reader(name, dtype, channels_last, as_torch))
            for name, dtype, shape, channels_last in fields
        ]
        self._batched = batched

    def _read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any:
        values = []
        for (shape, dtype, convert), offset in zip(self._fields, offsets):  # noqa: B905
            array = np.ndarray((rows, *shape) if self._batched else shape, dtype, slot, offset)
            if copy:
                array = array.copy()
            values.append(convert(array) if convert else array)
        return self._type(*values)
