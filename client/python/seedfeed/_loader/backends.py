"""Everything in a loader that differs between a native source and a Python dataset."""

import json
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core, _daemon
from seedfeed._engines.engine import Engine
from seedfeed._engines.inline import InlineEngine
from seedfeed._engines.native import NativeEngine
from seedfeed._engines.start_method import StartMethod
from seedfeed._engines.workers import WorkerEngine
from seedfeed._loader.arguments import Arguments, cache_bytes, check_settings, refuse_if
from seedfeed._orders.order import Order
from seedfeed._torch import HAVE_TORCH
from seedfeed._worker import collate
from seedfeed._worker.fetch import FetchSpec
from seedfeed._worker.serve import Setup, Work
from seedfeed.sources import Source, find_source


class Purpose(NamedTuple):
    """What an engine is opened for."""

    order: Order
    substitutes: NDArray[np.uint64] | None  # It is None if the order's job says which they are.

    def same_as(self, other: "Purpose") -> bool:
        return self.order is other.order and np.array_equal(self.substitutes, other.substitutes)  # type: ignore[arg-type]

    def pool(self) -> _core.SubstitutePool:
        if self.substitutes is not None:
            return _core.SubstitutePool.of(self.substitutes)
        return _core.SubstitutePool.for_job(self.order.job, self.order.spec.dataset.samples)

    def limited(self, request: _core.OpenRequest) -> _core.OpenRequest:
        if self.substitutes is not None:
            request.limit_substitutes(self.pool())
        return request


class Backend(ABC):
    """Checks the arguments for one kind of dataset, describes its job, and opens its engines."""

    default_workers: int
    start_method: StartMethod | None = None
    starts_at_once: bool  # Whether an engine is opened as soon as the loader is made.

    def __init__(self, batched: bool, as_torch: bool) -> None:
        self.batched = batched
        self.as_torch = as_torch

    @abstractmethod
    def check(self, arguments: Arguments) -> None:
        """Raises ArgumentError if an argument is bad, or cannot be honoured for this dataset."""

    @abstractmethod
    def job_fields(self, arguments: Arguments) -> dict[str, Any]:
        """Returns the job's fields that depend on the kind of dataset.

        Its batch_size is what a batch sampler's job is sized for. A larger batch reopens the job.
        """

    @abstractmethod
    def keeps_workers(self, arguments: Arguments) -> bool:
        """Returns whether one set of workers serves every pass."""

    @abstractmethod
    def open(
        self,
        arguments: Arguments,
        purpose: Purpose,
        start: tuple[int, int, int],
        idle: tuple[Engine, Purpose] | None,
    ) -> Engine:
        """Returns an engine for a pass from `start`. It reuses the `idle` one if it can."""

    def rest(self, engine: Engine) -> None:  # noqa: B027
        """Called when the last pass has left an engine whose workers are not kept."""


def _tuning(arguments: Arguments, queues: int) -> dict[str, Any]:
    """Returns the job's timeout and prefetch. `queues` counts Python workers, or else is 1."""
    job: dict[str, Any] = {}
    if arguments.timeout:
        job["timeout"] = float(arguments.timeout)
    if arguments.prefetch_factor is not None:
        job["prefetch"] = int(min(arguments.prefetch_factor * queues, 4096))
    return job


class NativeBackend(Backend):
    starts_at_once = True

    def __init__(self, source: Source, batched: bool, as_torch: bool) -> None:
        super().__init__(batched, as_torch)
        self._source = source
        self.default_workers = min(_core.usable_cores(), 1024)

    def check(self, arguments: Arguments) -> None:
        check_settings(arguments)
        refuse_if(
            not collate.is_default(arguments.collate_fn),
            "collate_fn cannot be used with a native source, whose batches are made whole; apply "
            "it to each batch in the training loop",
        )
        cache_bytes(arguments.cache)

    def job_fields(self, arguments: Arguments) -> dict[str, Any]:
        return {**_tuning(arguments, queues=1), "batch_size": 64}

    def keeps_workers(self, arguments: Arguments) -> bool:
        return True

    def open(
        self,
        arguments: Arguments,
        purpose: Purpose,
        start: tuple[int, int, int],
        idle: tuple[Engine, Purpose] | None,
    ) -> Engine:
        engine = idle and idle[0]
        if not isinstance(engine, NativeEngine):
            client = _daemon.connect(
                arguments.socket,
                max(arguments.num_workers, 1),
                arguments.reconnect_timeout,
                cache_bytes(arguments.cache),
            )
            engine = NativeEngine(client, self.batched, self.as_torch)
        request = _core.OpenRequest.of_source(purpose.order.job, self._source._scan)
        engine.open(purpose.limited(request))
        return engine


class PythonBackend(Backend):
    """Starts workers for each pass, or only once with persistent_workers.

    They get the dataset and the arguments as they are at that time. As on torch's loader, no
    process starts until the first batch is wanted.
    """

    default_workers = 0
    starts_at_once = False
    start_method: StartMethod

    def __init__(self, batched: bool, as_torch: bool) -> None:
        super().__init__(batched, as_torch)
        self.start_method = StartMethod()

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
        return {"batch_size": 4096}

    def keeps_workers(self, arguments: Arguments) -> bool:
        return bool(arguments.persistent_workers) and arguments.num_workers > 0

    def open(
        self,
        arguments: Arguments,
        purpose: Purpose,
        start: tuple[int, int, int],
        idle: tuple[Engine, Purpose] | None,
    ) -> Engine:
        self.check(arguments)
        default_collation = collate.is_default(arguments.collate_fn, self.batched)
        spec = FetchSpec(
            arguments.dataset,
            None if default_collation else arguments.collate_fn,
            arguments.worker_init_fn,
            self.batched,
            self.as_torch,
            replace=arguments.on_error == "replace",
        )
        order, workers = purpose.order, arguments.num_workers
        if workers == 0:
            failures = idle[0].failures if idle and isinstance(idle[0], InlineEngine) else 0
            return InlineEngine(spec, purpose.pool() if spec.replace else None, failures)
        tuning, dataset = _tuning(arguments, workers), order.spec.dataset
        job = order.job.tuned(json.dumps(tuning))

        def request(workers_id: int) -> _core.OpenRequest:
            opening = _core.OpenRequest.of_python(job, dataset.samples, workers, workers_id)
            return purpose.limited(opening)

        engine = idle and idle[0]
        if not isinstance(engine, WorkerEngine):  # An idle engine has a daemon and a template.
            client = _daemon.connect(arguments.socket, 0, arguments.reconnect_timeout)
            engine = WorkerEngine(client, self.start_method)
        elif idle and self.keeps_workers(arguments) and dataset.same_as(idle[1].order.spec.dataset):
            engine.reopen(request)
            return engine
        prefetch = tuning.get("prefetch", 2 * workers)
        setup = Setup(*start[:2], order.spec.sampling.rank, workers, prefetch)
        method = self.start_method.choose(arguments.multiprocessing_context)
        engine.start(request, Work(spec, setup), method)
        return engine

    def rest(self, engine: Engine) -> None:
        if isinstance(engine, WorkerEngine):
            engine.dismiss()


def backend_for(dataset: Any, batched: bool, output: str | None) -> Backend:
    as_torch = HAVE_TORCH and output != "numpy"
    source, _ = find_source(dataset)
    if source is None:
        return PythonBackend(batched, as_torch)
    return NativeBackend(source, batched, as_torch)
