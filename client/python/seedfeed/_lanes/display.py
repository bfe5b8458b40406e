"""Shows the progress of a long replay."""

import sys
import time

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 10.0  # A log gets a line this often, and a terminal a bar.
_WIDTH = 24


class ReplayDisplay:
    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS
        self._drawn = False

    def show(self, done: int, total: int) -> None:
        if time.monotonic() < self._due or sys.stderr is None:
            return
        bar = "#" * (_WIDTH * done // max(total, 1))
        line = f"seedfeed: replaying [{bar:<{_WIDTH}}] {done} of {total} batches"
        self._drawn = sys.stderr.isatty()
        print(f"\r{line}" if self._drawn else f"{line}\n", end="", file=sys.stderr, flush=True)
        self._due = time.monotonic() + (0.1 if self._drawn else _SECONDS_BETWEEN_LINES)

    def __enter__(self) -> "ReplayDisplay":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
