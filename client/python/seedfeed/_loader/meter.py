"""Counts what a loader has handed over, for DataLoader.stats()."""

import time

from seedfeed import _core


class Meter:
    def __init__(self) -> None:
        self._batches = self._samples = self._replaced = 0
        self._waited = 0.0
        self._started: float | None = None

    def start(self) -> None:
        """Starts the clock, unless it is already running."""
        if self._started is None:
            self._started = time.perf_counter()

    def count(self, rows: _core.Rows, waited: float) -> None:
        self._batches += 1
        self._samples += len(rows)
        self._replaced += rows.replaced
        self._waited += waited

    def rates(self) -> dict[str, float]:
        seconds = 0.0 if self._started is None else time.perf_counter() - self._started
        return {
            "wait_seconds": self._waited,
            "wait_share": self._waited / seconds if seconds else 0.0,
            "samples_per_second": self._samples / seconds if seconds else 0.0,
        }

    def counts(self) -> dict[str, int]:
        return {
            "batches": self._batches,
            "samples": self._samples,
            "replaced_samples": self._replaced,
        }
