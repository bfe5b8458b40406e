"""The sources that join others, and the search for a source within torch's wrappers."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _scanning
from seedfeed._errors import ArgumentError, real_number, whole_number
from seedfeed._torch import ConcatDataset, Subset
from seedfeed.ops._program import NO_PROGRAM, Program
from seedfeed.sources._arguments import text
from seedfeed.sources._listing import listed
from seedfeed.sources._members import NativeSubset, PythonDataset
from seedfeed.sources._rows import Part, SourceRows
from seedfeed.sources._source import Labelled, Source
from seedfeed.sources._stages import stages_of


class _Join(Labelled):
    _kind: str
    _sources: Sequence[Source] = ()  # A Mix that release 0.1 pickled has only its job.

    def _program_for(self, transform: Any) -> Program:
        return NO_PROGRAM

    def _current_spec(self, with_values: bool = False) -> dict[str, Any]:
        if not self._sources:
            return self._spec
        sources = [source._current_spec(with_values) for source in self._sources]
        return {**self._spec, self._kind: {**self._spec[self._kind], "sources": sources}}

    def _scan_anew(self) -> _core.ScanResult:
        if not self._sources:
            return super()._scan_anew()
        parts = [source._scan for source in self._sources]
        return _core.ScanResult.join(_scanning.job_of(self._spec), parts)

    def _parts(self) -> list[Part]:
        return [part for source in self._sources for part in source._parts()] or super()._parts()


class Mix(_Join):
    """Draws from sources in proportion to `weights`. An epoch has `length` samples.

    No sample of a source comes again until all of that source's samples have come, even if that
    takes several epochs. Indices run through the sources in turn, so len() counts the samples of
    all of them.

    If `sources` maps names to sources, `weights` maps names to weights, or maps the count of
    samples at which each stage starts to such weights. The sources may then be Subsets and Python
    datasets too, and with no `length` the Mix has no end. A resume may change any stage that lies
    ahead, and add sources.

    If both are lists, the sources must be native, and the default `length` is len().
    """

    _kind = "mix"

    def __init__(
        self,
        sources: Sequence[Source] | Mapping[str, Any],
        weights: Sequence[float] | Mapping[str, float] | Mapping[int, Mapping[str, float]],
        length: int | None = None,
    ) -> None:
        mix: dict[str, Any]
        if isinstance(sources, Mapping):
            names = [text("a source's name", name) for name in sources]
            mix = {"names": names, "stages": stages_of(names, weights)}
            sources = [*map(_member, names, sources.values())]
        else:
            sources = list(sources)
            for source in sources:
                if not isinstance(source, Source):
                    raise ArgumentError(
                        f"a Mix takes whole native sources, not {source!r:.200}, unless they are "
                        "in a dict that names them"
                    )
            if isinstance(weights, Mapping):
                raise ArgumentError("weights by name or in stages need the sources in a dict")
            mix = {"weights": [real_number("a weight", weight, 0) for weight in weights]}
        mix["sources"] = [source._spec for source in sources]
        if length is not None:
            mix["length"] = whole_number("length", length, 1, 2**48)
        self._sources = sources
        super().__init__({"mix": mix})
        for source in sources if "names" in mix and length is None else ():
            for own in getattr(source, "_sources", [getattr(source, "_source", source)]):
                own._mixed_without_end = True
        _scanning.end_scans()

    def _sample(self, item: int) -> Any:
        if "names" in self._spec["mix"]:
            warnings.warn(
                "reading a Mix by index ignores its weights; they apply only if "
                "seedfeed.DataLoader is given the Mix itself, as it is under a Trainer that has "
                "TrainerMixin",
                stacklevel=3,
            )
        # A source's transform may have been assigned since the last sample.
        made, parts = vars(self).setdefault("_made", {}), self._parts()
        if made.get("parts") != parts:
            made.update(parts=parts, rows=SourceRows(parts, omits=omits_fields(self._spec)))
        return made["rows"][item]

    def _sliced(self, part: slice) -> NoReturn:
        raise ArgumentError(
            "a Mix cannot be sliced, since its weights would not apply; slice its sources"
        )

    @listed
    def paths(self) -> list[str]:
        """The paths of each source in turn."""
        return self._joined("paths")

    @listed
    def targets(self) -> list[Any]:
        """Each sample's label."""
        return self._joined("targets")

    @listed
    def samples(self) -> list[tuple[str, int]]:
        """Each sample's path and label."""
        return self._joined("samples")

    def _joined(self, name: str) -> list[Any]:
        if not self._sources:
            raise AttributeError(f"a Mix that release 0.1 pickled has no {name}")
        return [it for source in self._sources for it in getattr(source, name)]


class Concat(_Join):
    """What a ConcatDataset of sources becomes. It is made often, so it scans only when it must."""

    _kind = "concat"

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources, self._scanned = sources, None
        self._spec = {"concat": {"sources": [source._spec for source in sources]}}
        self._set_transform(None)

    def __len__(self) -> int:
        return sum(map(len, self._sources))


def omits_fields(spec: Mapping[str, Any]) -> bool:
    """Returns whether a source leaves out the fields that only some of its parts have."""
    return "weights" in spec.get("mix", ())


def _member(name: str, dataset: Any) -> Source:
    if isinstance(dataset, Source):
        return dataset
    source, items = find_source(dataset)
    joined = source._sources if isinstance(source, Concat) else [source]
    if any(isinstance(it, Mix) for it in joined):
        raise ArgumentError(f"the source {name!r} holds a Mix; list all the sources in one")
    if source is None:
        return PythonDataset(name, dataset)
    if items is None:
        return source
    if isinstance(source, Concat):
        raise ArgumentError(
            f"the source {name!r} has both a Subset and a ConcatDataset; use slices within the "
            "ConcatDataset, or name each Subset as a source"
        )
    own_getitem = source._parts()[0].own_getitem
    return (
        PythonDataset(name, dataset) if own_getitem else NativeSubset(name, dataset, source, items)
    )


def _find_joined(dataset: Any) -> tuple[Source | None, NDArray[np.uint64] | None]:
    sources, picks, first = list[Source](), list[Any](), 0
    for part in dataset.datasets:
        source, subset = find_source(part)
        if source is None:
            return None, None
        sources += source._sources if isinstance(source, Concat) else [source]
        picks.append((first, len(source), subset))
        first += len(source)
    if all(subset is None for _, _, subset in picks):
        return Concat(sources), None
    items = [
        np.uint64(first) + (np.arange(size, dtype=np.uint64) if it is None else it)
        for first, size, it in picks
    ]
    return Concat(sources), np.concatenate(items)


def find_source(dataset: Any) -> tuple[Source | None, NDArray[np.uint64] | None]:
    """Returns the native source within Subsets and ConcatDatasets, and the samples that they pick.

    The source is None for a Python dataset. The samples are None if there is no Subset.
    """
    if isinstance(dataset, Source):
        return dataset, None
    if type(dataset) is ConcatDataset:
        return _find_joined(dataset)
    if type(dataset) is not Subset:
        return None, None
    source, inner = find_source(dataset.dataset)
    if source is None:
        return None, None
    size = len(source if inner is None else inner)
    picked = np.asarray(dataset.indices)
    if picked.ndim != 1 or picked.size == 0 or picked.dtype.kind not in "iu":
        raise ArgumentError("a Subset of a native source needs one or more integer indices")
    picked = picked.astype(np.int64)
    if (outside := picked[(picked < -size) | (picked >= size)]).size:
        raise ArgumentError(
            f"the Subset has index {outside[0]}, but its dataset has {size} samples"
        )
    return source, (picked % size).astype(np.uint64) if inner is None else inner[picked]
