"""sf.audit, which finds the fields of a dataset's samples that are not reproducible."""

import hashlib
import os
import pickle
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seedfeed import _core
from seedfeed._errors import ArgumentError, whole_number
from seedfeed._torch import HAVE_TORCH, Tensor, torch
from seedfeed._worker import pickled_dataset
from seedfeed._worker.fetch import Fetcher, FetchSpec, WorkerInfo, set_worker_info
from seedfeed._worker.template import fresh_python
from seedfeed.sources import find_source

# The result of one process. It maps each index to the digest of each of the sample's fields.
_Digests = dict[int, dict[str, str]]

_CAUSES = {
    "unseeded": (
        "an unseeded generator (default_rng() or Random() made in __getitem__), the clock or a "
        "process id; draw from seedfeed.rng(), random, numpy.random or torch instead"
    ),
    "state": (
        "state kept between calls (a counter, a lazily made generator, or a change in place to the "
        "dataset's own data); __getitem__ must remember nothing"
    ),
    "hash": "the order of a set, or hash() of a string; sort it first",
    "worker": "the worker's id or seed from get_worker_info(), which changes with num_workers",
}
_BUILDING_CAUSES = {
    "unseeded": "an unseeded generator or the clock while building the dataset; give it a seed",
    "hash": "the order of a set while building the dataset, as of a file list; sort it first",
}


@dataclass(frozen=True)
class Finding:
    field: str  # Such as "sample[0]['boxes']", or "len(dataset)".
    cause: str
    index: int  # The index of a sample in which the field varies.


@dataclass(frozen=True)
class Report:
    """The result of audit. It is true if there are no findings."""

    findings: tuple[Finding, ...]
    samples: int

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [
            f"{it.field} is not reproducible (index {it.index}). Likely cause: {it.cause}."
            for it in self.findings
        ]
        return "\n".join(lines) or f"The {self.samples} samples checked are reproducible."


def _fields(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, Tensor):
        dense = value.detach().cpu().to_dense().contiguous().reshape(-1)
        yield (
            path,
            f"{value.dtype}{value.shape}".encode() + dense.view(torch.uint8).numpy().tobytes(),
        )
    elif hasattr(value, "__array_interface__") and not np.asarray(value).dtype.hasobject:
        array = np.asarray(value)  # A Pillow image too.
        yield path, f"{array.dtype}{array.shape}".encode() + array.tobytes()
    elif isinstance(value, set | frozenset):
        yield path, repr(sorted(map(repr, value))).encode()
    elif isinstance(value, str | bytes | int | float | None):
        yield path, ascii(value).encode()
    elif depth < 16 and (children := _children(value)) is not None:
        yield path, ascii([suffix for suffix, _ in children]).encode()
        for suffix, child in children:
            yield from _fields(child, path + suffix, depth + 1)
    else:
        yield path, pickle.dumps(value)


def _children(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if hasattr(value, "_fields"):
        return [(f".{name}", item) for name, item in zip(value._fields, value, strict=True)]
    if isinstance(value, list | tuple | np.ndarray):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    return (
        [(f".{name}", item) for name, item in vars(value).items()]
        if hasattr(value, "__dict__")
        else None
    )


def _is_builder(dataset: Any) -> bool:
    indexed = hasattr(type(dataset), "__getitem__") or hasattr(type(dataset), "__getitems__")
    return callable(dataset) and not indexed


def main(folder: str, name: str, count: str, variation: str) -> None:
    """Runs in each of the audit's fresh processes, and writes its digests to a file."""
    with open(Path(folder) / "dataset", "rb") as file:
        dataset = pickled_dataset.unpack(file.fileno())[0]["dataset"]
    dataset = dataset() if _is_builder(dataset) else dataset
    if HAVE_TORCH:
        torch.set_num_threads(1)
    set_worker_info(WorkerInfo(*((1, 3, 1) if variation == "worker" else (0, 1, 0)), dataset))
    size = len(dataset)
    indices = sorted({(size - 1) * place // max(int(count) - 1, 1) for place in range(int(count))})
    indices = indices if size else []
    if variation == "state":  # Loading backwards and twice gives each sample another history.
        indices = indices[::-1] * 2
    fetcher = Fetcher(FetchSpec(dataset, lambda sample: sample, batched=False), np.empty)
    digests: _Digests = {-1: {"len(dataset)": str(size)}}
    for index in indices:
        sample, _ = fetcher.fetch(0, 0, [(index, 0)], lambda row: None)
        digests[index] = {
            path: hashlib.sha256(data).hexdigest() for path, data in _fields(sample, "sample")
        }
    (Path(folder) / name).write_bytes(pickle.dumps(digests))


def _differences(dataset: Any, count: int) -> tuple[dict[str, tuple[str, int]], int]:
    """Runs the dataset in several processes that differ, and compares their samples.

    Returns the fields that vary and the number of samples compared. Each field maps to the first
    variation that changed it, and an index at which it did.
    """
    # Each run differs from the first in one way. A small set often has the same order under two
    # hash seeds, so several are tried.
    runs = [
        ("", 1),
        ("unseeded", 1),
        ("state", 1),
        ("worker", 1),
        *(("hash", n) for n in (2, 3, 4)),
    ]
    with tempfile.TemporaryDirectory(prefix="seedfeed-audit-") as folder:
        with open(Path(folder) / "dataset", "wb") as file:
            file.writelines(
                part.data for part in pickled_dataset.PickledDataset({"dataset": dataset}).parts
            )

        def run(place: int) -> _Digests:
            variation, hash_seed = runs[place]
            done = subprocess.run(
                fresh_python(__name__, folder, str(place), str(count), variation),
                env={**os.environ, "PYTHONHASHSEED": str(hash_seed)},
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode != 0:
                raise _core.Error(f"the dataset failed in a fresh process:\n{done.stderr}")
            digests: _Digests = pickle.loads((Path(folder) / str(place)).read_bytes())
            return digests

        with ThreadPoolExecutor(_core.usable_cores()) as pool:
            first, *others = pool.map(run, range(len(runs)))
    found: dict[str, tuple[str, int]] = {}
    for (variation, _), other in zip(runs[1:], others, strict=True):
        for index in sorted(first.keys() & other.keys()):
            for path, digest in first[index].items():
                if other[index].get(path, digest) != digest:
                    found.setdefault(path, (variation, max(index, 0)))
    return found, len(first) - 1


def audit(dataset: Any, *, samples: int = 16) -> Report:
    """Loads some samples in fresh processes, and names each field that is not reproducible.

    The processes differ in the order of loading, the hash seed and the worker's id. Given a
    function that builds the dataset, each process calls it, so the building is checked too.
    """
    count = whole_number("samples", samples, 1)
    if find_source(dataset)[0] is not None:
        raise ArgumentError("a native source runs no code of yours, so there is nothing to audit")
    found, checked = _differences(dataset, count)
    in_loading = _differences(dataset(), count)[0] if found and _is_builder(dataset) else found
    findings = []
    for path, (variation, index) in found.items():
        if path in in_loading:
            cause = _CAUSES[in_loading[path][0]]
        else:
            cause = _BUILDING_CAUSES.get(variation, _BUILDING_CAUSES["unseeded"])
        findings.append(Finding(path, cause, index))
    return Report(tuple(findings), checked)
