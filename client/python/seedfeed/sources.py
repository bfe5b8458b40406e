"""The native sources."""

import inspect
import json
import keyword
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _scanning
from seedfeed._errors import ArgumentError, absolute, dtype_name, real_number, whole_number
from seedfeed._torch import Subset
from seedfeed.ops._compose import native_ops, transform_spec

__all__ = ["Arrays", "ImageFolder", "ImageList", "Mix", "TarShards", "Tokens"]

_Path: TypeAlias = str | os.PathLike[str]

# Assigning one of these changes what one of torchvision's datasets gives.
_TORCHVISION_INPUTS = frozenset({"transforms", "target_transform", "loader", "samples", "imgs"})
_TORCHVISIONS = _TORCHVISION_INPUTS | {
    "transform",
    "root",
    "data",
    "targets",
    "labels",
    "classes",
    "class_to_idx",
}


def _warn_of_no_effect(kind: type, name: str) -> None:
    warnings.warn(
        f"a native {kind.__name__} has no setting {name!r}, so assigning it does not change its "
        "samples",
        stacklevel=3,
    )


def _text(name: str, value: Any) -> str:
    """Checks that a value can go into a job's JSON. Names that a scan finds need not be UTF-8."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise ArgumentError(f"{name} must be text or a path, not {value!r}")
    try:
        return os.fsencode(value).decode()
    except UnicodeError:
        raise ArgumentError(f"{name} must be UTF-8, and {value!r} is not") from None


def _path(name: str, value: Any) -> str:
    return _text(name, absolute(_text(name, value)))


def _patterns(paths: _Path | Iterable[_Path]) -> dict[str, Any]:
    many = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else paths
    patterns = [_text("a path", path) for path in many]
    if not all(map(os.path.isabs, patterns)):
        return {"paths": patterns, "root": _path("root", ".")}
    return {"paths": patterns}


def _image_options(classes: Sequence[str] | None, exif: bool) -> dict[str, Any]:
    options: dict[str, Any] = {} if exif else {"exif": False}
    if classes is not None:
        if isinstance(classes, str) or len(classes) == 0:
            raise ArgumentError(f"classes must be a list of names, not {classes!r}")
        options["classes"] = [_text("a class", name) for name in classes]
    return options


class Source:
    """A dataset that native workers read. A source lists its files once, when it is made."""

    def __init__(self, kind: dict[str, Any], transform: Any = None) -> None:
        self._spec = kind
        self._set_transform(transform)
        if transform is None and vars(self).get("transform") is not None:
            warnings.warn(
                "the workers do not run a transform that is assigned before the source's __init__; "
                "pass it as an argument",
                stacklevel=3,
            )
        self._scanned: _core.ScanResult | None = None
        # This scans now, so that a bad path is an error where the user wrote it.
        for warning in self._scan.warnings:
            warnings.warn(warning, stacklevel=3)

    def _set_transform(self, transform: Any) -> None:
        self._ops = tuple(native_ops(transform))
        # A copy of this source may share the dict, so it is replaced and not changed.
        self._spec = {**self._spec, "transform": transform_spec(self._ops)}

    @property
    def transform(self) -> Any:
        """The ops, as a tuple, or None. A new transform holds from each loader's next epoch."""
        if "transform" in vars(self):  # A subclass has stored the one that it was given.
            return vars(self)["transform"]
        return self._ops or None

    @transform.setter
    def transform(self, transform: Any) -> None:
        self._set_transform(transform)
        vars(self).pop("transform", None)

    def _current_spec(self) -> dict[str, Any]:
        """Returns the source as a job has it."""
        return self._spec

    @property
    def _scan(self) -> _core.ScanResult:
        """The result of the scan. A source that has been unpickled scans again at its first use."""
        if self._scanned is None:
            self._scanned = self._scan_anew()
        return self._scanned

    def _scan_anew(self) -> _core.ScanResult:
        return _scanning.scan(self._spec)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuses, or warns of, an assignment that would not reach the workers."""
        if name.startswith("_"):
            return object.__setattr__(self, name, value)
        ours = next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)
        subclassed = ours is not type(self)
        if subclassed and self._is_being_made():
            if name == "transform" and "_spec" not in vars(self):
                return vars(self).update(transform=value)
            if name in _TORCHVISION_INPUTS and value is not None:
                _warn_of_no_effect(ours, name)
            return object.__setattr__(self, name, value)
        arguments = inspect.signature(ours).parameters
        fields = (it["name"] for it in self._spec.get("arrays", {}).get("fields", ()))
        if name == "transform" and name in arguments:
            pass
        elif name in {*arguments, *_TORCHVISIONS, *fields}:
            raise ArgumentError(
                f"{name} cannot be assigned on a native {ours.__name__}, whose workers would not "
                "see it; make a new source"
            )
        elif not subclassed and name not in vars(self):
            _warn_of_no_effect(ours, name)
        return object.__setattr__(self, name, value)

    def _is_being_made(self) -> bool:
        return any(
            frame.f_code.co_name == "__init__" and any(it is self for it in frame.f_locals.values())
            for frame, _ in traceback.walk_stack(sys._getframe(1))
        )

    def __len__(self) -> int:
        return self._scan.samples

    def __getitem__(self, index: int) -> NoReturn:
        raise ArgumentError(
            f"a native {type(self).__name__} is read only by seedfeed.DataLoader, as it is or in a "
            "Subset; to look at a sample, use the loader's get_batch"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scanned": None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {json.dumps(self._current_spec(), ensure_ascii=False)}>"


class _Labelled(Source):
    @property
    def classes(self) -> list[str]:
        """The class names, by label."""
        return [os.fsdecode(name) for name in self._scan.classes]


class ImageFolder(_Labelled):
    """Images at root/class/name.jpg, numbered in torchvision's order.

    Its batches are (image, label). `transform` is a list of ops or a torchvision Compose. `classes`
    fixes the numbering, as a validation folder that lacks some classes needs. Photos are turned
    upright by their EXIF orientation, unless `exif=False`.
    """

    def __init__(
        self,
        root: _Path,
        transform: Any = None,
        classes: Sequence[str] | None = None,
        *,
        exif: bool = True,
    ) -> None:
        folder = {"root": _path("root", root), **_image_options(classes, exif)}
        super().__init__({"image_folder": folder}, transform)


class ImageList(_Labelled):
    """The images that a CSV or TSV file lists, under a header that names `path` and `label`.

    Paths are relative to `root`, else to the file. Integer labels stay as they are, and any others
    are numbered in sorted order. With `label=None` there are no labels.
    The other arguments are as in ImageFolder.
    """

    def __init__(
        self,
        csv: _Path,
        transform: Any = None,
        root: _Path | None = None,
        path: str = "path",
        label: str | None = "label",
        *,
        classes: Sequence[str] | None = None,
        exif: bool = True,
    ) -> None:
        columns = {"path": _text("path", path), "label": _text("label", label or "")}
        manifest = {"csv": _path("csv", csv), **columns, **_image_options(classes, exif)}
        if root is not None:
            manifest["root"] = _path("root", root)
        super().__init__({"image_list": manifest}, transform)


class TarShards(_Labelled):
    """WebDataset shards, read at random. `paths` is a list, a glob or a brace pattern.

    `image` and `label` list the extensions to look for. The other arguments are as in ImageList.
    """

    def __init__(
        self,
        paths: _Path | Iterable[_Path],
        transform: Any = None,
        image: str = "jpg;jpeg;png;webp",
        label: str | None = "cls",
        *,
        classes: Sequence[str] | None = None,
        exif: bool = True,
    ) -> None:
        members = {"image": _text("image", image), "label": _text("label", label or "")}
        shards = {**_patterns(paths), **members, **_image_options(classes, exif)}
        super().__init__({"tar_shards": shards}, transform)


class Arrays(Source):
    """The rows of .npy files of one length. Each keyword is a field of the batch.

    A transform applies to `image`, which must then be uint8 of shape (N, H, W) or (N, H, W, C).
    """

    def __init__(self, transform: Any = None, **npy_paths: _Path) -> None:
        for name in npy_paths:
            if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                raise ArgumentError(f"{name!r} cannot be the name of a batch's field")
        arrays = [{"name": name, "path": _path(name, path)} for name, path in npy_paths.items()]
        super().__init__({"arrays": {"fields": arrays}}, transform)


class Tokens(Source):
    """Windows of `seq_len + 1` tokens, as int64, that start every `stride` and stay in one file.

    `paths` is as in TarShards. A raw file needs `dtype`, unless a Megatron index is beside it.
    """

    def __init__(
        self,
        paths: _Path | Iterable[_Path],
        seq_len: int,
        dtype: Any = None,
        stride: int | None = None,
    ) -> None:
        tokens = {**_patterns(paths), "seq_len": whole_number("seq_len", seq_len, 1, 2**31)}
        if dtype is not None:
            tokens["dtype"] = dtype_name(dtype)
        if stride is not None:
            tokens["stride"] = whole_number("stride", stride, 1, 2**31)
        super().__init__({"tokens": tokens})


class Mix(_Labelled):
    """Draws from native sources in proportion to `weights`. An epoch has `length` samples.

    No sample of a source comes again until all of that source's samples have come, even if that
    takes several epochs. Indices run through the sources in turn, so len() counts the samples of
    all of them. That count is also the default `length`.
    """

    _sources: Sequence[Source] = ()  # A Mix that release 0.1 pickled has only its job.

    def __init__(
        self, sources: Sequence[Source], weights: Sequence[float], length: int | None = None
    ) -> None:
        sources = list(sources)
        for source in sources:
            if not isinstance(source, Source):
                raise ArgumentError(f"a Mix takes whole native sources, not {source!r:.200}")
        mix: dict[str, Any] = {
            "sources": [source._spec for source in sources],
            "weights": [real_number("a weight", weight, 0) for weight in weights],
        }
        if length is not None:
            mix["length"] = whole_number("length", length, 1, 2**48)
        self._sources = sources
        super().__init__({"mix": mix})
        _scanning.end_scans()

    def _current_spec(self) -> dict[str, Any]:
        if not self._sources:
            return self._spec
        sources = [source._spec for source in self._sources]
        return {**self._spec, "mix": {**self._spec["mix"], "sources": sources}}

    def _scan_anew(self) -> _core.ScanResult:
        if not self._sources:
            return super()._scan_anew()
        parts = [source._scan for source in self._sources]
        return _core.ScanResult.join(_scanning.job_of(self._spec), parts)


def find_source(dataset: Any) -> tuple[Source | None, NDArray[np.uint64] | None]:
    """Returns the native source within any Subsets, and the source's samples that they pick.

    The source is None for a Python dataset. The samples are None if there is no Subset.
    """
    if isinstance(dataset, Source):
        return dataset, None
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
