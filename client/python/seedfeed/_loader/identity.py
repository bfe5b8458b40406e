"""Describes a dataset as it is now, cheaply enough to do so at the start of each epoch."""

from contextlib import suppress
from typing import Any

import numpy as np

from seedfeed._contents import fingerprint_of, is_table, of_indices, of_table
from seedfeed._errors import length_of
from seedfeed._orders.order import DatasetIdentity
from seedfeed._torch import Subset, Tensor
from seedfeed.sources import Source, find_source


class Identifier:
    """Refers to no process, since a loader's run keeps it."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        # For each depth in the dataset, this has what was last seen there and its digest.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._native: DatasetIdentity | None = None
        self._scans: list[Any] = []  # These are the scans that `_native` was made from.

    def __call__(self) -> DatasetIdentity:
        dataset, digests, picks = self._dataset, list[str](), list[Any]()
        while isinstance(dataset, Subset) and hasattr(dataset, "indices"):
            indices, digest = self._of_subset(len(digests), dataset.indices)
            picks.append((indices, length_of(dataset.dataset)))
            digests.append(digest)
            dataset = dataset.dataset
        if is_table(dataset):
            if self._seen.get(-1, (None,))[0] != dataset._fingerprint:
                self._seen[-1] = dataset._fingerprint, of_table(dataset)
            digests.append(self._seen[-1][1])
        source, joined = find_source(dataset)
        if joined is not None:
            digests.append(of_indices(joined.astype(np.int64)))
        contents = "-".join(digests)
        if source is not None and (native := self._of_source(source, contents)):
            parts = tuple(source._parts())
            return native._replace(source=source._current_spec(), parts=parts, picks=tuple(picks))
        fingerprint = fingerprint_of(self._dataset)
        return DatasetIdentity(
            length_of(self._dataset) or 0, fingerprint, contents, picks=tuple(picks)
        )

    def _of_subset(self, depth: int, indices: Any) -> tuple[Any, str]:
        """Returns a Subset's indices, in a form that no later change reaches, and their digest."""
        if type(indices) is not list:
            kept = indices.cpu().numpy() if isinstance(indices, Tensor) else indices
            return kept.copy() if isinstance(kept, np.ndarray) else kept, of_indices(indices)
        # Comparing two lists is many times quicker than converting one to an array.
        with suppress(KeyError, ValueError, RuntimeError):
            if self._seen[depth][0] == indices:
                return self._seen[depth]
        self._seen[depth] = indices[:], of_indices(indices)
        return self._seen[depth]

    def _of_source(self, inner: Source, contents: str) -> DatasetIdentity | None:
        """`inner` is the source that the outermost Subsets hold."""
        scans = [part.scan for part in inner._parts()]
        if self._native is None or (self._native.contents, self._scans) != (contents, scans):
            source, subset = find_source(self._dataset)
            if source is None:
                return None
            samples, scan = len(source if subset is None else subset), source._scan
            self._native = DatasetIdentity(samples, scan.fingerprint, contents, scan, subset)
            self._scans = scans
        return self._native
