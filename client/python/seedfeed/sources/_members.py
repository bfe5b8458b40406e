"""Makes a source of anything that a Mix of named sources may hold."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _scanning
from seedfeed._contents import fingerprint_of, is_table, of_indices, of_table
from seedfeed._errors import ArgumentError, length_of
from seedfeed._torch import ConcatDataset, IterableDataset, Subset
from seedfeed.ops._program import NO_PROGRAM
from seedfeed.sources._rows import Part
from seedfeed.sources._source import Source


def _indices_in(dataset: Any) -> list[Any]:
    if not isinstance(dataset, Subset):
        return []
    indices: Any = dataset.indices
    return [
        indices.clone() if hasattr(indices, "clone") else indices,
        *_indices_in(dataset.dataset),
    ]


class NativeSubset(Source):
    """A Subset of a native source, which native workers read."""

    def __init__(self, name: str, subset: Any, source: Source, items: NDArray[np.uint64]) -> None:
        self._name, self._dataset, self._scanned = name, subset, None
        self._source, self._items, self._spec = source, items, source._spec
        self._indices = [copy.copy(it) for it in _indices_in(subset)]

    def _scan_anew(self) -> _core.ScanResult:
        return self._source._scan.subset(self._items)

    def _current_spec(self, with_values: bool = False) -> dict[str, Any]:
        for was, now in zip(self._indices, _indices_in(self._dataset), strict=True):
            if not (
                was == now if type(was) is type(now) in (list, range) else np.array_equal(was, now)
            ):
                raise _core.Error(
                    f"the indices of the source {self._name!r} have changed since its Mix was "
                    "made; make a new Mix"
                )
        spec = self._source._current_spec(with_values)
        return {**spec, "subset": self._items.tolist()} if with_values else spec

    def _parts(self) -> list[Part]:
        return [part._replace(scan=self._scan) for part in self._source._parts()]


def _contents_of(dataset: Any) -> str:
    if isinstance(dataset, Subset) and hasattr(dataset, "indices"):
        return f"{of_indices(dataset.indices)}({_contents_of(dataset.dataset)})"
    if isinstance(dataset, ConcatDataset):
        return " ".join(f"{len(it)}({_contents_of(it)})" for it in dataset.datasets)  # type: ignore[arg-type]
    if isinstance(dataset, Source):
        return dataset._scan.fingerprint
    return of_table(dataset) if is_table(dataset) else fingerprint_of(dataset)


class PythonDataset(Source):
    """Any other map-style dataset. Python workers then read the whole Mix."""

    def __init__(self, name: str, dataset: Any) -> None:
        indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, str | bytes)
        if isinstance(dataset, IterableDataset) or not indexed or not length_of(dataset):
            raise ArgumentError(
                f"the source {name!r} must be a dataset with __getitem__, __len__ and at least one "
                f"sample, not {dataset!r:.80}"
            )
        self._name, self._dataset, self._size, self._scanned = name, dataset, len(dataset), None
        described = {"fingerprint": fingerprint_of(dataset), "contents": _contents_of(dataset)}
        self._spec = {"python_dataset": {"samples": self._size, **described}}

    def _scan_anew(self) -> _core.ScanResult:
        return _scanning.scan_here(self._spec, [])

    def _parts(self) -> list[Part]:
        if len(self._dataset) != self._size:
            raise _core.Error(
                f"the source {self._name!r} had {self._size} samples when its Mix was made, and "
                f"has {len(self._dataset)}; make a new Mix"
            )
        return [Part(self._spec, NO_PROGRAM, self._scan, self._dataset.__getitem__)]
