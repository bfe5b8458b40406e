"""A Python worker's end of the coordinator. link.cc implements it."""

import numpy as np
from numpy.typing import NDArray

STACK_SIGNAL: int

class Order:
    """The descriptors of a worker that is yet to be forked."""

    @property
    def number(self) -> int: ...

class Template:
    def await_order(self) -> Order | None:
        """None when the coordinator has gone."""

class Link:
    def __init__(self, order: Order, coordinator: int, /) -> None:
        """Requires this process to be the coordinator's child already."""
    @property
    def stack_fd(self) -> int: ...
    def dataset_fd(self) -> int: ...
    def next(self) -> tuple[int, int, list[tuple[int, int]], int]:
        """The next task's seed, epoch, samples, and where in the slot its batch starts."""
    def slot(self, size: int, prefetch: int, /) -> NDArray[np.uint8]:
        """At least the first `size` bytes of the task's slot."""
    def working(self, row: int, /) -> None:
        """A negative row is the batch as a whole."""
    def succeed(self, indices: list[int], size: int, /) -> None: ...
    def fail(self, error: str, /) -> None: ...
