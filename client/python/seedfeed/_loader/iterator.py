"""Hands a loader's batches to the trainer, and moves the loader's position as it does."""

import time
from typing import Any

from seedfeed._loader.arguments import Arguments
from seedfeed._loader.driver import Driver


class LoaderIterator:
    """After an error or an interrupt the position is unchanged, and next() tries the step again."""

    def __init__(self, loader: Arguments, driver: Driver) -> None:
        self._loader = loader
        self._driver = driver
        self._pass: int | None = None

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        driver = self._driver
        started = time.perf_counter()
        if self._pass is None:
            self._pass = driver.begin_pass(self._loader)
        taken = driver.next_batch(self._pass, started)
        if taken is None:
            raise StopIteration
        batch, info, after = taken
        # Python can raise KeyboardInterrupt whenever a call returns. So advancing is the last call
        # here, and it is undone if the interrupt comes just after it.
        try:
            driver.order.progress.advance(after)
        except BaseException:
            driver.order.progress.advance(info.position)
            raise
        driver.batch_info = info
        return batch
