"""The cache folder: which pair belongs to an input, and the locks that share out the work."""

import fcntl
import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from seedfeed import _core
from seedfeed._prepare.inputs import Input
from seedfeed._prepare.pair import is_whole
from seedfeed._prepare.recipe import Recipe

_FORMAT = 1  # Raise this if the same input and recipe come to give other bytes.


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


class Cache:
    """A pair's name is the digest of its recipe and of its input's contents.

    Hashing an input takes as long as reading it, so the folder `seen` remembers each result.
    """

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self.folder, self.recipe = folder, recipe
        self._recipe_key = _key(_FORMAT, *recipe)

    def find(self, given: Input) -> Path | None:
        """Returns the prefix of the input's pair, if that is whole and takes no reading to find."""
        prefix = self._remembered(given.version())
        return prefix if prefix and is_whole(prefix, self.recipe) else None

    def prefix_of(self, given: Input) -> Path:
        version, settled = given.version(), given.is_settled()
        if prefix := self._remembered(version):
            return prefix
        name = _key(self._recipe_key, given.unit, given.digest(self.recipe.columns))
        if settled and given.version() == version:
            memo = self._memo(version)
            memo.parent.mkdir(parents=True, exist_ok=True)
            (draft := memo.with_suffix(f".{uuid.uuid4().hex}")).write_text(name)
            os.replace(draft, memo)
        return self.folder / name

    def _memo(self, version: str) -> Path:
        return self.folder / "seen" / _key(self._recipe_key, version)

    def _remembered(self, version: str) -> Path | None:
        with suppress(FileNotFoundError):
            if len(name := self._memo(version).read_text()) == len(self._recipe_key):
                return self.folder / name
        return None

    @contextmanager
    def locked(
        self, names: list[str], before_waiting: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Holds the lock that goes with these names. The kernel frees it if the process dies."""
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        with open(self.folder / "locks" / _key(self._recipe_key, names), "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                before_waiting()
                logging.getLogger("seedfeed").info(
                    "waiting for another process to prepare %s", names[0]
                )
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # A fork may have a copy of the descriptor.

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise _core.Error(
                f"cannot use the cache in {self.folder} ({error}); pass another cache_dir, or set "
                "SEEDFEED_CACHE_DIR"
            ) from error
