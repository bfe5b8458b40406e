"""Warns ranks that have different seeds, since shuffled ranks would then overlap."""

import warnings
from collections import Counter
from contextlib import suppress

from seedfeed._torch import HAVE_TORCH, torch

_loaders: Counter[str] = Counter()


class SeedCheck:
    """Compares the ranks' seeds through torch.distributed's store. It never waits for a rank."""

    def __init__(self, dataset: tuple[int, str], rank: int, world_size: int) -> None:
        name = f"seedfeed/{dataset}/{world_size}"
        _loaders[name] += 1  # Ranks start their loaders in the same order.
        self._key = f"{name}/{_loaders[name]}"
        self._rank = rank
        # look() acts three times: at the first epoch's start and end, and at the second's start, in
        # case this rank was far ahead.
        self._looks_left = 3

    def look(self, seed: int) -> None:
        """Publishes this rank's seed if no rank has yet, and warns if any two ranks differ."""
        self._looks_left -= 1
        if self._looks_left < 0 or not HAVE_TORCH:
            return
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return
        store = torch.distributed.distributed_c10d._get_default_store()
        mine, complaint = f"rank {self._rank} has seed {seed}", self._key + "/complaint"
        with suppress(RuntimeError):  # The store raises this if the rank that hosts it has exited.
            first = store.compare_set(self._key, "", mine).decode()
            if first.split()[1] != str(self._rank) and first.split()[-1] != str(seed):
                store.set(complaint, f"{first}, but {mine}")
            if store.check([complaint]):
                self._looks_left = 0
                warnings.warn(
                    f"the ranks disagree on the seed: {store.get(complaint).decode()}. Shuffled, "
                    "they will overlap and miss samples. Give every rank the same seed; each "
                    "sample is still augmented in its own way",
                    stacklevel=7,  # This points at the user's loop.
                )
