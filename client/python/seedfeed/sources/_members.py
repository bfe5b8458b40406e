"""Makes a source of anything that a Mix of named sources may hold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _scanning
from seedfeed._errors import ArgumentError, length_of
from seedfeed._torch import IterableDataset
from seedfeed.ops._program import NO_PROGRAM
from seedfeed.sources._rows import Part
from seedfeed.sources._source import Source


class _Member(Source):
    """Stands for a dataset that is no source itself. It refuses a dataset that changes its size."""

    def __init__(self, name: str, dataset: Any) -> None:
        self._name, self._dataset, self._size, self._scanned = name, dataset, len(dataset), None

    def _check_size(self) -> None:
        if len(self._dataset) != self._size:
            raise _core.Error(
                f"the source {self._name!r} had {self._size} samples when its Mix was made, and "
                f"has {len(self._dataset)}; make a new Mix"
            )


class NativeSubset(_Member):
    """A Subset of a native source, which native workers read."""

    def __init__(self, name: str, subset: Any, source: Source, items: NDArray[np.uint64]) -> None:
        super().__init__(name, subset)
        self._source, self._items, self._spec = source, items, source._spec

    def _scan_anew(self) -> _core.ScanResult:
        return self._source._scan.subset(self._items)

    def _current_spec(self, with_values: bool = False) -> dict[str, Any]:
        spec = self._source._current_spec(with_values)
        return {**spec, "subset": self._items.tolist()} if with_values else spec

    def _parts(self) -> list[Part]:
        self._check_size()
        return [part._replace(scan=self._scan) for part in self._source._parts()]


class PythonDataset(_Member):
    """Any other map-style dataset. Python workers then read the whole Mix."""

    def __init__(self, name: str, dataset: Any) -> None:
        indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, str | bytes)
        if isinstance(dataset, IterableDataset) or not indexed or not length_of(dataset):
            raise ArgumentError(
                f"the source {name!r} must be a dataset with __getitem__, __len__ and at least one "
                f"sample, not {dataset!r:.80}"
            )
        super().__init__(name, dataset)
        method = getattr(dataset, "fingerprint", None)
        fingerprint = ascii(str(method())) if callable(method) else ""
        self._spec = {"python_dataset": {"samples": self._size, "fingerprint": fingerprint}}

    def _scan_anew(self) -> _core.ScanResult:
        return _scanning.scan_here(self._spec, [])

    def _parts(self) -> list[Part]:
        self._check_size()
        return [Part(self._spec, NO_PROGRAM, self._scan, self._dataset.__getitem__)]
