"""The native sources."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _daemon
from seedfeed._errors import ArgumentError
from seedfeed._ops import Op, transform_spec
from seedfeed._torch import Subset


def _text(name: str, value: Any) -> str:
    """Jobs are JSON, so what they name must be Unicode. The files within a folder need not be."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise ArgumentError(f"{name} must be text or a path, not {value!r}")
    try:
        return os.fsencode(value).decode()
    except UnicodeError:
        raise ArgumentError(f"{name} must be UTF-8, and {value!r} is not") from None


class Source:
    """Samples that the daemon's workers read with no Python. They are listed once, here."""

    def __init__(self, kind: dict[str, Any], transform: Op | Iterable[Op] | None) -> None:
        self._spec = {**kind, "transform": transform_spec(transform)}
        self._scanned: _core.Index | None = None
        len(self)

    @property
    def _index(self) -> _core.Index:
        if self._scanned is None:
            with closing(_daemon.connect()) as feed:
                self._scanned = feed.scan(_core.Job(json.dumps({"source": self._spec})))
        return self._scanned

    def __len__(self) -> int:
        return self._index.samples

    def __getitem__(self, index: int) -> NoReturn:
        raise ArgumentError(
            f"a native {type(self).__name__} is read only by seedfeed.DataLoader, as it is or in a "
            "Subset; to look at a sample, use the loader's get_batch"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scanned": None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {json.dumps(self._spec, ensure_ascii=False)}>"


class ImageFolder(Source):
    """Images at root/class/name.jpg, numbered as torchvision numbers them.

    Its batches are (image, label). `classes` fixes the numbering, as a validation folder that lacks
    some classes needs. Photos are turned upright by their EXIF orientation, unless `exif=False`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Op | Iterable[Op] | None = None,
        classes: Sequence[str] | None = None,
        *,
        exif: bool = True,
    ) -> None:
        folder: dict[str, Any] = {"root": _text("root", os.path.abspath(_text("root", root)))}
        if classes is not None:
            if isinstance(classes, str) or len(classes) == 0:
                raise ArgumentError(f"classes must be a list of names, not {classes!r}")
            folder["classes"] = [_text("a class", name) for name in classes]
        if not exif:
            folder["exif"] = False
        super().__init__({"image_folder": folder}, transform)

    @property
    def classes(self) -> list[str]:
        """The class names, by label."""
        return [os.fsdecode(name) for name in self._index.classes]


def find_source(dataset: Any) -> tuple[Source | None, NDArray[np.uint64] | None]:
    """The native source beneath any Subsets, and which of its samples they pick."""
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
