"""Decides whether a loader's workers are forks of the trainer or clean processes."""

import multiprocessing
from typing import Any

from seedfeed._errors import ArgumentError

FORK = "fork"
SPAWN = "spawn"  # This stands for "forkserver" too.
# A state from release 0.1 names no method. Its run had clean processes, or else no workers at all.
SPAWN_IF_POSSIBLE = "spawn if possible"


def as_context(context: Any) -> Any:
    """Returns the multiprocessing_context argument as a context object, or None."""
    if isinstance(context, str) and context in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context(context)
    if context is not None and not hasattr(context, "get_start_method"):
        raise ArgumentError(
            "multiprocessing_context must be 'fork', 'spawn', 'forkserver' or a context of "
            f"multiprocessing, not {context!r}"
        )
    return context


def requested(context: Any) -> str | None:
    """Returns the method that the user has asked for, in the argument or for the whole process."""
    if context is not None:
        return FORK if context.get_start_method() == FORK else SPAWN
    # Merely using multiprocessing sets the platform's default, so that is no sign of a choice.
    default = multiprocessing.get_all_start_methods()[0]
    return None if multiprocessing.get_start_method(True) in (None, default, FORK) else SPAWN


class StartMethod:
    """One loader's start method. A run keeps its method, since samples may depend on it."""

    def __init__(self) -> None:
        self._of_run: str | None = None  # The method of a restored state.
        self._fork_failed = False

    def choose(self, context: Any) -> str:
        return SPAWN if self._fork_failed else requested(context) or self._of_run or FORK

    def to_save(self, context: Any) -> str | None:
        method = self.choose(context)
        return None if method == SPAWN_IF_POSSIBLE else method

    def restore(self, saved: str | None, context: Any) -> list[str]:
        """Takes up a state's method, and returns any warning."""
        asked = requested(context)
        self._of_run = saved if saved in (FORK, SPAWN) else SPAWN_IF_POSSIBLE
        if not asked or self._of_run in (asked, SPAWN_IF_POSSIBLE):
            return []
        return [
            f"the checkpoint's workers were started by {saved!r}, but these are started by "
            f"{asked!r}; samples that depend on the trainer's settings or on its hash seed will "
            "differ"
        ]

    def settle(self, method: str) -> None:
        """Records the method that a state from release 0.1 turned out to allow."""
        self._of_run = method

    def give_up_forking(self) -> None:
        self._fork_failed = True
