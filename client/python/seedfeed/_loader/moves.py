"""Moves a loader's place in other ways than epoch by epoch: skip() and forever()."""

import copy
import sys
from collections.abc import Iterator
from typing import Any

from seedfeed import _core
from seedfeed._lanes.display import ReplayDisplay
from seedfeed._loader.arguments import Arguments
from seedfeed._loader.driver import Driver
from seedfeed._loader.lanes import LaneDriver
from seedfeed._orders import lightning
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


def _go_to_epoch(driver: Driver, arguments: Arguments, epoch: int) -> None:
    driver.refit(arguments)  # The samplers or the dataset may have been changed for that epoch.
    progress = driver.run.progress.copy()
    progress.set_epoch(epoch)
    driver.restore(arguments, driver.saver(progress.saved)())


def _skip_in_epoch_under_way(driver: Driver, arguments: Arguments, count: int) -> int:
    """Returns the steps that are left to pass. Any next pass then starts at the loader's place."""
    running, record = driver.followed_pass(), driver.followed_record()
    if record is None or driver.run.has_chosen:
        return count
    if running is None and record.steps is not None:  # A walk would move the sampler's own state.
        _keep_place(driver, arguments)
        return count
    cursor = driver.run.progress.saved.cursor
    position, left = _walk(record, cursor, count)
    if left:
        _go_to_epoch(driver, arguments, _core.main_epoch(cursor[1]) + 1)
        return left
    if running is not None:
        running.move_to(position)
        return 0
    _keep_place(driver, arguments)
    return count


def _skip_by_loading(driver: LaneDriver, arguments: Arguments, count: int) -> None:
    """Loads the steps and drops them, since an iterator cannot be moved on in any other way."""
    running, info, meter = driver.followed_pass(), driver.batch_info, copy.copy(driver.meter)
    batches = Forever(arguments, driver)
    try:
        with ReplayDisplay() as display:
            for done in range(count):
                next(batches)
                display.show(done, count)
    finally:
        driver.batch_info, driver.meter = info, meter
        if running is None or running is not driver.followed_pass():
            _keep_place(driver, arguments)


def skip(driver: Driver, arguments: Arguments, count: int) -> None:
    if isinstance(driver, LaneDriver):
        return _skip_by_loading(driver, arguments, count)
    run = driver.run
    count = _skip_in_epoch_under_way(driver, arguments, count)
    while count:
        order, cursor = driver.refit(arguments), run.progress.upcoming(ALONE)
        record = Record(order, run.steps_from(cursor, None))
        position, left = _walk(record, cursor, count)
        if left == count and cursor[2] == 0:
            raise _core.Error("an epoch has no steps to skip")
        if left or position == (record.steps or order).length:
            epochs = 0
            if isinstance(order, BuiltInOrder):
                epochs, left = divmod(left, max(order.count_steps(), 1))
            _go_to_epoch(driver, arguments, _core.main_epoch(cursor[1]) + 1 + epochs)
        else:
            progress = run.progress.copy()
            bookmark = progress.advance(progress.begin(ALONE)[0], position)
            driver.restore(arguments, driver.saver(bookmark, record)())
        count = left


class Forever:
    """Takes a loader's batches epoch after epoch. After an error, next() tries the step again."""

    def __init__(self, loader: Any, driver: Driver) -> None:
        self._loader, self._driver = loader, driver
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> "Forever":
        if lightning.is_caller(sys._getframe(1)):
            raise _core.Error(  # Lightning would replace the message of a TypeError.
                "Lightning cannot shard or resume forever(); give it the loader itself, and "
                "max_epochs=-1"
            )
        return self

    def __next__(self) -> Any:
        # The epoch under way may have ended, and a restored one may be at its end too.
        for _ in range(3):
            if self._batches is None:
                self._batches = self._iterator_at_place()
            try:
                return next(self._batches)
            except StopIteration:
                self._batches = None
        raise _core.Error("an epoch has no steps, so the loader cannot go on for ever")

    def _iterator_at_place(self) -> Iterator[Any]:
        """Returns the iterator that is under way, if there is one, so that it is not cut short."""
        running = None if self._driver.run.has_chosen else self._driver.followed_pass()
        if running is not None and (iterator := running.iterator()) is not None:
            return iterator
        _keep_place(self._driver, self._loader)
        fresh: Iterator[Any] = iter(self._loader)
        return fresh
