"""Moves a loader's place in other ways than epoch by epoch: skip() and forever()."""

from collections.abc import Iterator
from typing import Any

from seedfeed import _core
from seedfeed._loader.arguments import Arguments
from seedfeed._loader.driver import Driver
from seedfeed._orders.built_in import BuiltInOrder
from seedfeed._orders.order import Cursor
from seedfeed._orders.run import ALONE, Record


def _keep_place(driver: Driver, arguments: Arguments) -> None:
    """Makes the next pass start where the last one stands, and not at the next epoch."""
    if driver.run.progress.followed and not driver.run.has_chosen:
        driver.restore(arguments, driver.state(arguments))


def _walk(record: Record, cursor: Cursor, count: int) -> tuple[int, int]:
    """Passes up to `count` steps of an epoch. Returns the position, and the steps left to pass."""
    order, steps = record
    listed = order if isinstance(order, BuiltInOrder) else steps
    assert listed is not None
    return listed.skip(cursor, count)


def skip(driver: Driver, arguments: Arguments, count: int) -> None:
    run = driver.run
    if (running := driver.followed_pass()) and not run.has_chosen:
        if cursor := running.progress.cursor_of(running.id):
            position, count = _walk(running.record, cursor, count)
            running.move_to(position)
        if not count:
            return
    _keep_place(driver, arguments)
    while count:
        order, cursor = driver.refit(arguments), run.progress.upcoming(ALONE)
        record = Record(order, run.steps_from(cursor, None))
        position, left = _walk(record, cursor, count)
        if left == count and cursor[2] == 0:
            raise _core.Error("an epoch has no steps to skip")
        progress = run.progress.copy()
        if left or position == (record.steps or order).length:
            epochs = 0
            if isinstance(order, BuiltInOrder):
                epochs, left = divmod(left, max(order.count_steps(), 1))
            progress.set_epoch(_core.main_epoch(cursor[1]) + 1 + epochs)
            driver.restore(arguments, driver.saver(progress.saved)())
        else:
            bookmark = progress.advance(progress.begin(ALONE)[0], position)
            driver.restore(arguments, driver.saver(bookmark, record)())
        count = left


class Forever:
    """Takes a loader's batches epoch after epoch. After an error, next() tries the step again."""

    def __init__(self, loader: Any, driver: Driver) -> None:
        self._loader, self._driver = loader, driver
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> "Forever":
        return self

    def __next__(self) -> Any:
        # The epoch under way may have ended, and a restored one may be at its end too.
        for _ in range(3):
            if self._batches is None:
                _keep_place(self._driver, self._loader)
                self._batches = iter(self._loader)
            try:
                return next(self._batches)
            except StopIteration:
                self._batches = None
        raise _core.Error("an epoch has no steps, so the loader cannot go on for ever")
