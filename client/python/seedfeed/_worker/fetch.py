"""Loads and collates the samples of one batch, in a worker or in the trainer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seedfeed import _core
from seedfeed._errors import length_of
from seedfeed._torch import HAVE_TORCH, Dataset, Subset, torch
from seedfeed._worker.collate import Allocate, Collator, default_for
from seedfeed._worker.faults import is_reproducible
from seedfeed._worker.seeding import Seeder


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: Any = None


def get_worker_info() -> Any:
    """Returns a worker's id, num_workers, seed and dataset, or None outside a worker."""
    return _worker_info


def set_worker_info(info: WorkerInfo) -> None:
    global _worker_info
    _worker_info = info
    if HAVE_TORCH:
        worker = torch.utils.data._utils.worker
        _worker_info = worker._worker_info = worker.WorkerInfo(**vars(info))


@dataclass(frozen=True)
class FetchSpec:
    dataset: Any
    collate_fn: Callable[[Any], Any] | None = None  # None means the default collation.
    worker_init_fn: Callable[[int], None] | None = None
    batched: bool = True
    as_torch: bool = False
    replace: bool = False


def _reader(dataset: Any) -> Callable[[int], Any]:
    inner = dataset
    while type(inner) is Subset:
        inner = inner.dataset
    own = getattr(type(inner), "__getitem__", None)
    if own in (None, vars(Dataset).get("__getitem__")) and hasattr(inner, "__getitems__"):
        # Samples are read one at a time, since each has its own seed.
        return lambda index: dataset.__getitems__([index])[0]
    return dataset.__getitem__  # type: ignore[no-any-return]


class Fetcher:
    def __init__(self, spec: FetchSpec, allocate: Allocate) -> None:
        self._spec = spec
        self._read = _reader(spec.dataset)
        self.seeder = Seeder(spec.dataset)
        self._batch_seeder = Seeder(spec.collate_fn) if spec.collate_fn else None
        self._collate = spec.collate_fn or (
            Collator(allocate, spec.as_torch) if spec.batched else default_for(False, spec.as_torch)
        )
        self._doing: int | list[int] = 0

    @property
    def seeders(self) -> list[Seeder]:
        return [self.seeder, *([self._batch_seeder] if self._batch_seeder else [])]

    def fetch(
        self, seed: int, epoch: int, samples: list[tuple[int, int]], working: Callable[[int], None]
    ) -> tuple[Any, list[int]]:
        """Returns the batch, and the index of the sample in each row.

        `working` is called with each row's number before it is loaded, and with -1 before
        collation.
        """
        reseed, read, kind = self.seeder.seed, self._read, _core.SAMPLE_KIND
        loaded, indices = [], []
        for row, (index, visit) in enumerate(samples):
            working(row)
            self._doing = index
            reseed(seed, epoch, index, visit, kind)
            try:
                sample = read(index)
            except Exception as error:
                if not (self._spec.replace and is_reproducible(error)):
                    raise
                index, sample = self._substitute((seed, epoch, index, visit), error)
            loaded.append(sample)
            indices.append(index)
        working(-1)
        self._doing = indices
        if self._batch_seeder:
            self._batch_seeder.seed(seed, epoch, *samples[0], _core.BATCH_KIND)
        return self._collate(loaded if self._spec.batched else loaded[0]), indices

    def _substitute(self, key: tuple[int, int, int, int], fault: Exception) -> tuple[int, Any]:
        """Returns the index and the sample that replace a bad one, or else raises its `fault`."""
        sample = None

        def try_load(index: int) -> bool:
            nonlocal sample
            self.seeder.seed(*key, _core.SAMPLE_KIND)
            try:
                sample = self._read(index)
            except Exception as error:
                if is_reproducible(error):
                    return False
                self._doing = index
                raise
            return True

        index = _core.load_substitute(*key, length_of(self._spec.dataset) or 0, try_load)
        if index is None:
            raise fault
        return index, sample

    def doing(self) -> str:
        """Says what the last fetch was doing when it raised, for an error message."""
        if isinstance(self._doing, int):
            return f"loading sample {self._doing}"
        more = ", ..." if len(self._doing) > 32 else ""
        return f"collating samples {', '.join(map(str, self._doing[:32]))}{more}"


class _Verbatim(str):
    """A string whose repr is itself. KeyError shows a repr, which would escape the newlines."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def annotated(error: BaseException, note: str) -> BaseException:
    """Adds `note` to an exception's message, or to its notes if it formats its own message."""
    if isinstance(error, StopIteration):  # It would silently end the trainer's loop.
        return _core.Error(f"the dataset raised StopIteration\n\n{note}")
    message = f"{error}\n\n{note}".lstrip()
    if isinstance(error, OSError) and error.strerror:
        error.strerror = f"{error.strerror} ({note})"
    elif len(error.args) <= 1:
        before, error.args = error.args, (_Verbatim(message),)
        if note not in str(error):
            error.args = before
    if note not in str(error):
        vars(error).setdefault("__notes__", []).append(note)
    return error
