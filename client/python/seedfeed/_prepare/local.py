"""Prepares inputs with this machine's cores."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from seedfeed import _core
from seedfeed._prepare.cache import Cache
from seedfeed._prepare.inputs import Input
from seedfeed._prepare.pair import PairWriter, is_whole
from seedfeed._prepare.pool import EncoderPool
from seedfeed._prepare.recipe import Recipe

_MOST_FILES_OPEN = 128


def progress_bar(doing: str, inputs: Sequence[Input], shown: bool = True, delay: float = 0) -> Any:
    """Counts the inputs' bytes. In a log it is redrawn less often than on a terminal."""
    interval = 0.2 if sys.stderr and sys.stderr.isatty() else 10
    return tqdm(
        desc=f"seedfeed: {doing}",
        total=sum(given.size for given in inputs),
        unit="B",
        unit_scale=True,
        mininterval=interval,
        delay=delay,
        disable=not shown,
    )


class _Pipeline:
    """Reads inputs one after another, and writes their chunks in order as encoders finish them."""

    def __init__(self, cache: Cache, pool: EncoderPool, workers: int, bar: Any) -> None:
        self._cache, self._pool, self._bar = cache, pool, bar
        self._depth = 3 * workers
        self._due: deque[Callable[[], None]] = deque()  # Each writes a chunk, or finishes a pair.
        self._open: deque[ExitStack] = deque()
        self._bytes_done = 0

    def add(self, given: Input, prefix: Path, version: str) -> None:
        recipe, check = self._cache.recipe, partial(given.check_version, version)
        self._open.append(files := ExitStack())
        # Waiting while holding other pairs' locks could deadlock with another job.
        files.enter_context(self._cache.locked([prefix.name], before_waiting=self.drain))
        writer = None if is_whole(prefix, recipe) else PairWriter(prefix, recipe, files, check)
        for first, data, share in given.chunks(recipe.columns, writer.rows_done) if writer else ():
            self._due.append(
                partial(self._write, given, writer, first, share, self._pool.submit(data))
            )
            self.drain(self._depth)
        self._due.append(partial(self._finish, given, writer))
        while len(self._open) > _MOST_FILES_OPEN:
            self._due.popleft()()

    def drain(self, keep: int = 0) -> None:
        while len(self._due) > keep:
            self._due.popleft()()

    def close(self) -> None:
        with ExitStack() as closing_all:
            for files in self._open:
                closing_all.push(files)

    def _write(
        self, given: Input, writer: Any, first: int, share: float, answer: "Future[Any]"
    ) -> None:
        if len(result := answer.result()) == 2:
            row, fault = result
            number = first + row + (given.unit == "line")
            raise _core.Error(f"{given.name}: {given.unit} {number}: {fault}")
        writer.add(*result)
        self._bar.update(self._bytes_done + int(share * given.size) - self._bar.n)

    def _finish(self, given: Input, writer: PairWriter | None) -> None:
        if writer:
            writer.finish(given.unit)
        self._open.popleft().close()
        self._bytes_done += given.size
        self._bar.update(self._bytes_done - self._bar.n)


def _prefixes_of(inputs: Sequence[Input], cache: Cache, workers: int, shown: bool) -> list[Path]:
    threads, prefixes = ThreadPoolExecutor(workers, "seedfeed-prepare"), []
    try:
        with progress_bar("hashing", inputs, shown, delay=2) as bar:
            for given, prefix in zip(inputs, threads.map(cache.prefix_of, inputs), strict=True):
                prefixes.append(prefix)
                bar.update(given.size)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return prefixes


def prepare_here(
    inputs: Sequence[Input], recipe: Recipe, folder: Path, workers: int | None, shown: bool = True
) -> list[Path]:
    """Returns the prefix of each input's pair. `shown` turns the progress bar on."""
    cache, workers = Cache(folder, recipe), workers or _core.usable_cores()
    with cache.writing():
        if len(found := [*filter(None, map(cache.find, inputs))]) == len(inputs):
            return found  # This needs no lock, so the cache may be read-only.
        # Ranks that start together have the same inputs. The first takes all the cores.
        with cache.locked([given.name for given in inputs]):
            versions = [given.version() for given in inputs]
            prefixes = _prefixes_of(inputs, cache, workers, shown)
            work = {
                prefix: (given, version)
                for prefix, given, version in zip(prefixes, inputs, versions, strict=True)
                if not is_whole(prefix, recipe)
            }
            with (
                progress_bar(
                    "preparing", [it for it, _ in work.values()], shown and bool(work)
                ) as bar,
                closing(EncoderPool(recipe, workers)) as pool,
                closing(_Pipeline(cache, pool, workers, bar)) as pipeline,
            ):
                for prefix, (given, version) in work.items():
                    pipeline.add(given, prefix, version)
                pipeline.drain()
    return prefixes
