"""Seeds Python's generators from a key (docs/stream.md, "Python datasets")."""

import os
import random
import sys
import threading
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker.generators import KINDS, comparable, global_generators, handle_of
from seedfeed._worker.search import find

_T = TypeVar("_T")

# This holds the current key, as (seed, epoch, index, visit, kind), the generator that rng() made
# for that key if it has been called, the number of calls of native_key, and the keys that
# key_for_call has given.
current_key: list[Any] = [None, None, 0, None]


def rng() -> np.random.Generator:
    """Returns the NumPy generator of the sample being loaded, or of the batch within collate_fn.

    Its draws depend only on the run seed, the epoch, the index and, if the sampler repeats indices,
    which repeat this is. Outside a loader it is seeded from numpy.random, so a dataset that uses it
    can still be indexed by hand.
    """
    if current_key[0] is None:
        return np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
    if current_key[1] is None:
        seed, epoch, index, visit, kind = current_key[0]
        key = np.array([seed, 1 << 32 | kind], np.uint64)
        counter = np.array([0, visit, index, epoch], np.uint64)
        current_key[1] = np.random.Generator(np.random.Philox(key=key, counter=counter))
    generator: np.random.Generator = current_key[1]
    return generator


def native_key() -> tuple[int, int, int, int]:
    """Returns the key for one run of native steps in Python. Each call gives another.

    A sample's first call gets the key that a native worker would have used.
    """
    if current_key[0] is None:
        word = (
            torch.empty((), dtype=torch.int64).random_() if HAVE_TORCH else np.random.randint(2**63)
        )
        return int(word), 0, 0, 0
    (seed, epoch, index, visit, kind), _, calls, _ = current_key
    current_key[2] += 1
    if calls > 0 or kind != _core.SAMPLE_KIND:
        words = _core.key_words(seed, epoch, index, visit, _core.CALL_KIND, calls % 2**32)
        seed = words[kind - _core.SAMPLE_KIND]
    return seed, epoch, index, visit


def key_for_call() -> tuple[int, int, int, int]:
    """Does what native_key does, for native steps that the user's code calls.

    Programs repeat torchvision's draws, for an image and its mask, by seeding torch's generator or
    putting its state back. So a word of that generator tells which calls must have the same key.
    """
    if current_key[0] is None or not HAVE_TORCH:
        return native_key()
    word = int(torch.empty((), dtype=torch.int64).random_())
    seed, epoch, index, visit, kind = current_key[0]
    if torch.initial_seed() != _core.key_words(seed, epoch, index, visit, kind, 0)[2] >> 1:
        return word, 0, 0, 0
    given: dict[int, tuple[int, int, int, int]] = current_key[3] or {}
    current_key[3] = given
    return given.get(word) or given.setdefault(word, native_key())


def _seeded_collators(holder: Any) -> list[Any]:
    """Returns Hugging Face's collators that have a seed, and so make a generator at first use."""
    module = sys.modules.get("transformers.data.data_collator")
    collators = find(holder, (module.DataCollatorForLanguageModeling,)).values() if module else ()
    return [it for it in collators if getattr(it, "seed", None) is not None]


class Seeder:
    """Seeds the global generators of random, NumPy and torch, and those within `holder`."""

    def __init__(self, holder: Any, collates: bool = False) -> None:
        salts = {}
        for collator in _seeded_collators(holder) if collates else ():
            if collator.generator is None:
                collator.generator = collator.get_generator(collator.seed)
            collator._generator_pid = os.getpid()
            salts[id(collator.generator)] = int(collator.seed) % 2**64
        shared = [random._inst, np.random.mtrand._rand]
        shared += [torch.default_generator] if HAVE_TORCH else []
        self._handles = [handle_of(generator) for generator in shared]
        self._seed_shared = [handle.seed for handle in self._handles]
        self._seed_held: list[tuple[int, int, Callable[[int], Any]]] = []
        for path, generator in find(holder, KINDS, global_generators()).items():
            if not isinstance(generator, random.SystemRandom):
                self._handles.append(handle := handle_of(generator))
                # The key is the path, so adding a generator does not change another's draws.
                occurrence = zlib.crc32(path.encode(errors="replace")) | 2
                self._seed_held.append((occurrence, salts.get(id(generator), 0), handle.seed))

    def seed(self, seed: int, epoch: int, index: int, visit: int, kind: int) -> None:
        words = _core.key_words(seed, epoch, index, visit, kind, 0)
        for fill, word in zip(self._seed_shared, words):  # noqa: B905
            fill(word)
        for occurrence, salt, fill in self._seed_held:
            fill(_core.key_words(seed, epoch, index, visit, kind, occurrence)[0] ^ salt)
        current_key[:] = (seed, epoch, index, visit, kind), None, 0, None

    def save(self) -> list[Any]:
        return [*[handle.save() for handle in self._handles], current_key[:]]

    def restore(self, states: list[Any]) -> None:
        for handle, state in zip(self._handles, states):  # noqa: B905
            handle.restore(state)
        current_key[:] = states[-1]

    def has_drawn(self, since: list[Any]) -> bool:
        """Returns whether any generator has been used since `save` returned these states."""
        return [*map(comparable, self.save())] != [*map(comparable, since)]


# A thread waits this many seconds for another thread's sample before it takes the generators.
_PATIENCE = 10.0
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


def _take_turn() -> Any:
    """Returns the lock on the global generators, which this thread then holds.

    The holder may be waiting for this very thread. So a holder that stands still loses its lock.
    """
    while True:
        lock, key = _lock, current_key[0]
        try:
            is_held = lock.acquire(timeout=_PATIENCE)
        except BaseException:
            with suppress(RuntimeError):  # An interrupt may come during the wait, or after it.
                lock.release()
            raise
        if is_held:
            if lock is _lock:
                return lock
            lock.release()
        elif lock is _lock and key is current_key[0]:
            _new_lock()


def cleaning_up(clean_up: Callable[[], None], action: Callable[..., _T], *arguments: Any) -> _T:
    """Runs an action and then a clean-up, which must be safe to run twice.

    Unlike a `finally` clause, this starts the clean-up again if an interrupt comes within it.
    """
    try:
        try:
            return action(*arguments)
        finally:
            clean_up()
    except BaseException:
        clean_up()
        raise


def borrowing(seeders: Iterable[Seeder], action: Callable[..., _T], *arguments: Any) -> _T:
    """Runs an action that seeds generators in the trainer, and then puts their states back.

    The global generators belong to the whole process, so threads take turns.
    """

    def put_back() -> None:
        for seeder, states in saved:
            seeder.restore(states)

    saved: list[tuple[Seeder, list[Any]]] = []
    process, lock = os.getpid(), _take_turn()
    try:
        saved = [(seeder, seeder.save()) for seeder in seeders]
        return cleaning_up(put_back, action, *arguments)
    finally:
        lock.release()
        if lock is not _lock and process == os.getpid():
            warnings.warn(
                f"a sample or a sampler took over {_PATIENCE:g} seconds while another thread's "
                "loader waited for the random generators, so the draws of both may not be "
                "reproducible; give these loaders workers",
                stacklevel=2,
            )
