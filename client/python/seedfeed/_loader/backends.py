"""Everything in a loader that differs between a native source and a Python dataset."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _daemon
from seedfeed._engines.engine import Engine
from seedfeed._engines.inline import InlineEngine
from seedfeed._engines.native import NativeEngine
from seedfeed._engines.start_method import StartMethod
from seedfeed._engines.workers import WorkerEngine
from seedfeed._errors import length_of
from seedfeed._loader.arguments import Arguments, cache_bytes, check_settings, refuse_if
from seedfeed._orders.order import DatasetIdentity, LoaderOrder
from seedfeed._torch import HAVE_TORCH
from seedfeed._worker import collate
from seedfeed._worker.fetch import FetchSpec
from seedfeed._worker.serve import Setup, Work
from seedfeed.sources import Source, find_source


class Backend(ABC):
    """Checks the arguments for one kind of dataset, describes its job, and owns its engine."""

    default_workers: int
    subset: NDArray[np.uint64] | None = None
    # The order keeps this function, so it must not refer to the backend and its processes.
    identify: Callable[[], DatasetIdentity]

    def __init__(self, batched: bool, as_torch: bool) -> None:
        self.batched = batched
        self.as_torch = as_torch
        self._engine: Engine | None = None

    @abstractmethod
    def check(self, arguments: Arguments) -> None:
        """Raises ArgumentError if an argument is bad, or cannot be honoured for this dataset."""

    @abstractmethod
    def job_fields(self, arguments: Arguments) -> dict[str, Any]:
        """Returns the job's fields that depend on the kind of dataset."""

    @abstractmethod
    def start(self, arguments: Arguments, order: LoaderOrder) -> None:
        """Called once, when the loader is made."""

    @abstractmethod
    def engine(self, arguments: Arguments, order: LoaderOrder, refresh: bool) -> Engine:
        """Returns the engine. With `refresh`, workers that do not persist are started afresh."""

    @abstractmethod
    def workers_are_fixed(self, arguments: Arguments) -> bool:
        """Returns whether it is too late to change the arguments that configure the workers."""

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def _tuning(self, arguments: Arguments, expected_rows: int, queues: int) -> dict[str, Any]:
        """Returns the job's batch_size, timeout and prefetch.

        A batch sampler's job is sized for `expected_rows`, and a larger batch reopens the job.
        The prefetch is prefetch_factor times `queues`, which counts Python workers, or else is 1.
        """
        rows = arguments.batch_size or (expected_rows if self.batched else 1)
        job: dict[str, Any] = {"batch_size": int(rows)}
        if arguments.timeout:
            job["timeout"] = float(arguments.timeout)
        if arguments.prefetch_factor is not None:
            job["prefetch"] = int(min(arguments.prefetch_factor * queues, 4096))
        return job


class NativeBackend(Backend):
    """Opens the job once, when the loader is made, and keeps it for all epochs."""

    def __init__(
        self, source: Source, subset: NDArray[np.uint64] | None, batched: bool, as_torch: bool
    ) -> None:
        super().__init__(batched, as_torch)
        self._source = source
        self.subset = subset
        self.default_workers = min(_core.usable_cores(), 1024)
        samples = len(source if subset is None else subset)
        self.identify = partial(DatasetIdentity, samples, source._scan.fingerprint, source._scan)

    def check(self, arguments: Arguments) -> None:
        check_settings(arguments)
        refuse_if(
            not collate.is_default(arguments.collate_fn),
            "collate_fn cannot be used with a native source, whose batches are made whole; apply "
            "it to each batch in the training loop",
        )
        cache_bytes(arguments.cache)

    def job_fields(self, arguments: Arguments) -> dict[str, Any]:
        return {**self._tuning(arguments, expected_rows=64, queues=1), "source": self._source._spec}

    def start(self, arguments: Arguments, order: LoaderOrder) -> None:
        client = _daemon.connect(
            arguments.socket,
            max(arguments.num_workers, 1),
            arguments.reconnect_timeout,
            cache_bytes(arguments.cache),
        )
        scan = self._source._scan
        self._engine = NativeEngine(client, order.job, scan, self.batched, self.as_torch)

    def engine(self, arguments: Arguments, order: LoaderOrder, refresh: bool) -> Engine:
        assert self._engine is not None
        return self._engine

    def workers_are_fixed(self, arguments: Arguments) -> bool:
        return True


def _identify(dataset: Any) -> DatasetIdentity:
    method = getattr(dataset, "fingerprint", None)
    fingerprint = ascii(str(method())) if callable(method) else ""
    return DatasetIdentity(length_of(dataset) or 0, fingerprint)


class PythonBackend(Backend):
    """Starts an engine for each epoch, or only once with persistent_workers.

    The engine gets the dataset and the arguments as they are at that time.
    """

    default_workers = 0

    def __init__(self, dataset: Any, batched: bool, as_torch: bool) -> None:
        super().__init__(batched, as_torch)
        self.identify = partial(_identify, dataset)
        self._method = StartMethod()

    def check(self, arguments: Arguments) -> None:
        check_settings(arguments)
        refuse_if(
            cache_bytes(arguments.cache),
            "cache holds the decoded images of a native source, and cannot serve a Python dataset",
        )
        refuse_if(
            arguments.num_workers == 0 and arguments.timeout > 0,
            "timeout needs num_workers above 0: only a worker can be killed and replaced",
        )

    def job_fields(self, arguments: Arguments) -> dict[str, Any]:
        return self._tuning(arguments, expected_rows=4096, queues=max(arguments.num_workers, 1))

    def start(self, arguments: Arguments, order: LoaderOrder) -> None:
        """Does nothing: as on torch's loader, no process starts until the first batch is wanted."""

    def engine(self, arguments: Arguments, order: LoaderOrder, refresh: bool) -> Engine:
        if self._engine is not None and (self.workers_are_fixed(arguments) or not refresh):
            return self._engine
        self.check(arguments)
        order.refit()
        default_collation = collate.is_default(arguments.collate_fn, self.batched)
        spec = FetchSpec(
            arguments.dataset,
            None if default_collation else arguments.collate_fn,
            arguments.worker_init_fn,
            self.batched,
            self.as_torch,
            replace=arguments.on_error == "replace",
        )
        # If the new engine fails to start, the next call must not return the old one.
        previous, self._engine = self._engine, None
        if arguments.num_workers == 0:
            self._engine = InlineEngine(spec)
        else:
            self._engine = self._start_workers(arguments, order, spec, previous)
        return self._engine

    def _start_workers(
        self, arguments: Arguments, order: LoaderOrder, spec: FetchSpec, engine: Engine | None
    ) -> WorkerEngine:
        """Reuses the previous epoch's engine if it had workers, to keep its daemon and template."""
        if not isinstance(engine, WorkerEngine):
            client = _daemon.connect(arguments.socket, 0, arguments.reconnect_timeout)
            engine = WorkerEngine(client, self._method)
        tuning, workers = self.job_fields(arguments), arguments.num_workers
        seed, epoch, _ = order.progress.upcoming
        setup = Setup(
            seed, epoch, order.sampling.rank, workers, tuning.get("prefetch", 2 * workers)
        )
        method = self._method.choose(arguments.multiprocessing_context)
        engine.start(
            order.job.tuned(json.dumps(tuning)), order.identity.samples, Work(spec, setup), method
        )
        return engine

    def workers_are_fixed(self, arguments: Arguments) -> bool:
        return bool(arguments.persistent_workers) and isinstance(self._engine, WorkerEngine)


def backend_for(dataset: Any, batched: bool, output: str | None) -> Backend:
    as_torch = HAVE_TORCH and output != "numpy"
    source, subset = find_source(dataset)
    if source is None:
        return PythonBackend(dataset, batched, as_torch)
    return NativeBackend(source, subset, batched, as_torch)
