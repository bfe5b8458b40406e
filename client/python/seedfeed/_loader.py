"""The DataLoader."""

import json
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from seedfeed import _arguments, _collate, _core, _daemon, _torch
from seedfeed._engines import Engine, NativeEngine
from seedfeed._errors import ArgumentError, whole_number
from seedfeed._fetch import Recipe, fingerprint_of
from seedfeed._info import BatchInfo
from seedfeed._iterator import LoaderIterator
from seedfeed._order import Order, batches_of, view_of
from seedfeed._passes import DrawnPass, PlannedPass
from seedfeed._python_engines import InlineEngine, WorkerEngine
from seedfeed._ranks import SeedCheck
from seedfeed._samplers import choose_seed, length_of, recognise
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed.sources import find_source

if TYPE_CHECKING:
    from typing_extensions import Self

T_co = TypeVar("T_co", covariant=True)

# Changing one of these on a live loader could only be ignored, so it is refused.
_FIXED = frozenset(
    {"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"}
    | {"shuffle", "seed", "rank", "world_size", "generator", "output", "socket", "on_error"}
    | {"reconnect_timeout", "cache"}
)
_FIXED_WHILE_WORKERS_LAST = frozenset({"num_workers", "collate_fn", "timeout", "prefetch_factor"})


class DataLoader(_torch.DataLoader[T_co]):
    """Delivers a dataset's batches: torch's DataLoader, with a guarantee.

    A sample is a pure function of (dataset, seed, epoch, index), and an epoch's order one of
    (sampler, seed, epoch). Workers, ranks, batch size, crashes and resumes change only the speed.
    A batch stays valid and writable for as long as anything refers to it.

    `dataset` is any map-style dataset or a native source. Beside torch's arguments:

    Args:
        seed: The run seed. Unset: a DistributedSampler's; else 0 for several ranks or without
            torch; else drawn once from `generator` or torch's default one.
        rank, world_size: Which share of each step to give. Unset: a DistributedSampler's, or all.
        num_workers: Unset: 0 for a Python dataset, the usable cores for a native source.
        timeout: Seconds without progress before a worker is killed and its task redone; 0 is never.
        output: "torch" or "numpy". Unset: torch where it is installed.
        socket: A running daemon. Unset: SEEDFEED_SOCKET's, or else a private one, as "" is.
        cache: Memory for decoded images in a private daemon, such as "8GB".
        on_error: "raise" at a bad sample's turn, or "replace" it with another, marked invalid.
        reconnect_timeout: Seconds to wait for a running daemon that has gone to come back.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        output: str | None = None,
        socket: str | os.PathLike[str] | None = None,
        cache: int | str | None = None,
        on_error: str = "raise",
        reconnect_timeout: float = 30,
    ) -> None:
        _arguments.check_order(dataset, batch_size, shuffle, sampler, batch_sampler, drop_last)
        source, subset = find_source(dataset)
        self._source = source
        self._batched = batch_size is not None
        self._as_torch = HAVE_TORCH and output != "numpy"
        self._given_samplers = (sampler, batch_sampler)
        if num_workers is None:
            num_workers = min(_core.usable_cores(), 1024) if source else 0
        self.dataset = dataset
        self.batch_size = None if batch_sampler is not None else batch_size
        self.shuffle = shuffle
        self.num_workers = num_workers
        self.collate_fn = collate_fn or _collate.default_for(self._batched, self._as_torch)
        self.pin_memory = pin_memory
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self._multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.pin_memory_device = pin_memory_device
        self.in_order = in_order
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self.output = output
        self.socket = socket
        self.cache = cache
        self.on_error = on_error
        self.reconnect_timeout = reconnect_timeout
        _arguments.check_settings(self, native=source is not None)

        sampling = recognise(
            length_of(dataset), bool(shuffle), sampler, batch_sampler, rank, world_size
        )
        job = {**self._tuning(), "drop_last": bool(drop_last), "on_error": on_error}
        if source is not None:
            job["source"] = source._spec
        run_seed = choose_seed(seed, sampling, generator)
        self._order = order = Order(sampling, job, subset, run_seed, fixed_seed=seed is not None)
        self._fit()
        view: Any = sampler if sampling.custom is not None else view_of(order, dataset)
        self.sampler = view if sampler is None else sampler
        if batch_sampler is not None:
            self.sampler = getattr(batch_sampler, "sampler", None)  # type: ignore[assignment]
        elif batch_size is not None:
            batch_sampler = batches_of(view, int(batch_size), bool(drop_last))
        self.batch_sampler = batch_sampler

        self._engine: Engine | None = None
        self._pass: PlannedPass | DrawnPass | None = None
        self._info: BatchInfo | None = None
        self._seed_check: SeedCheck | None = None
        self._pin = False
        self._closed = False
        self._batches = self._samples = self._replaced = 0
        self._waited = 0.0
        self._started: float | None = None
        if source is not None:
            budget = _arguments.cache_bytes(cache)
            feed = _daemon.connect(socket, max(num_workers, 1), reconnect_timeout, budget)
            self._engine = NativeEngine(
                feed, order.job, source._index, self._batched, self._as_torch
            )
        self._built = True

    # Workers are always started afresh, so no start method can matter.
    @property
    def multiprocessing_context(self) -> Any:
        return self._multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        self._multiprocessing_context = context

    _dataset_kind = 0  # Map-style, to code that reads torch's private attribute.

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and "_built" in self.__dict__:
            lasting = self._source is not None or (self.persistent_workers and self._engine)
            if name in _FIXED or (lasting and name in _FIXED_WHILE_WORKERS_LAST):
                raise ArgumentError(f"{name} cannot be changed on this loader; make a new one")
        object.__setattr__(self, name, value)

    def __len__(self) -> int:
        """The steps in an epoch."""
        if self._order.sampling.custom is not None:
            return len(self.batch_sampler if self._batched else self.sampler)  # type: ignore[arg-type]
        if self._source is None and not self._in_epoch():
            self._fit()
        return self._order.plan.steps

    def __iter__(self) -> LoaderIterator:  # type: ignore[override]
        """At its first next() it takes the next epoch, or a restored one, and ends older ones."""
        return LoaderIterator(self)

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one that comes next."""
        return self._order.progress.saved[1]

    def set_epoch(self, epoch: int) -> None:
        """Picks the next iterator's epoch. A restored position that lies in it is kept."""
        self._order.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON values that count the batches handed over. It is the same on every rank."""
        progress = self._order.progress
        state: dict[str, Any] = json.loads(progress.state(*progress.saved))
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any] | str) -> None:
        """Goes on from a state, or its JSON. If it raises, nothing has changed."""
        try:
            text = state_dict if isinstance(state_dict, str) else json.dumps(dict(state_dict))
            text.encode()
        except (TypeError, ValueError) as error:
            raise _core.Error(f"cannot resume: the state is not Seedfeed's: {error}") from None
        self._fit()
        warning = self._order.progress.restore(text)
        self._end_pass()
        if warning:
            warnings.warn(warning, stacklevel=2)

    @property
    def batch_info(self) -> BatchInfo | None:
        """The epoch, step, position, indices, valid rows and state of the last batch iterated."""
        return self._info

    def get_batch(self, epoch: int, step: int | None = None, *, position: int | None = None) -> Any:
        """Any batch, at once, leaving the loader's position alone."""
        order = self._order
        if (step is None) == (position is None):
            raise ArgumentError("get_batch needs either a step or a position")
        engine = self._start_engine(refresh=not self._in_epoch())
        if position is None:
            stride = self.batch_size or 1
            if order.sampling.custom is None:
                stride = order.plan.global_batch
            position = whole_number("step", step, 0, 2**48) * stride
        at = (
            order.progress.cursor[0],
            whole_number("epoch", epoch),
            whole_number("position", position),
        )
        if order.sampling.custom is not None:
            try:
                return self._pinned(self._draw(engine, at).peek()[0])
            finally:
                if order.relay:
                    order.relay.quietly(self.epoch)
        if not order.plan.has_step(position):
            raise ArgumentError(
                f"there is no step at position {position}: an epoch has {order.plan.steps} steps "
                f"of {order.plan.global_batch} samples"
            )
        return self._pinned(engine.peek(at)[0])

    def stats(self) -> dict[str, Any]:
        """Rates, waits, time by stage, process ids, and a verdict (docs/daemon.md)."""
        seconds = 0.0 if self._started is None else time.perf_counter() - self._started
        return {
            "wait_seconds": self._waited,
            "wait_share": self._waited / seconds if seconds else 0.0,
            "samples_per_second": self._samples / seconds if seconds else 0.0,
            **self._start_engine(refresh=False).stats(),
            "batches": self._batches,
            "samples": self._samples,
            "replaced_samples": self._replaced,
        }

    def job_json(self) -> str:
        """A native job as the JSON that `seedfeed run` and the C++ client read."""
        if self._source is None or self._order.sampling.custom is not None:
            raise _core.Error("only a native source in a built-in order can be written as a job")
        return self._order.job.json(self._order.progress.cursor[0])

    def close(self) -> None:
        """Ends the workers and a private daemon. Batches and the state remain."""
        self._closed = True
        if self._engine is not None:
            self._engine.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same arguments and place, and processes of its own."""
        arguments = {name: value for name, value in vars(self).items() if name[0] != "_"}
        arguments["sampler"], arguments["batch_sampler"] = self._given_samplers
        if arguments["batch_sampler"] is not None:
            arguments["batch_size"] = 1
        return _rebuild, (type(self), arguments, self.state_dict())

    def _tuning(self) -> dict[str, Any]:
        """The job's fields that a Python dataset's loader may change between epochs."""
        # With a batch sampler this is the largest batch foreseen: a larger one reopens the job.
        foreseen = 1 if not self._batched else 64 if self._source else 4096
        job: dict[str, Any] = {"batch_size": int(self.batch_size or foreseen)}
        if self.timeout:
            job["timeout"] = float(self.timeout)
        if self.prefetch_factor is not None:
            workers = 1 if self._source else max(self.num_workers, 1)
            job["prefetch"] = int(min(self.prefetch_factor * workers, 4096))
        return job

    def _fit(self) -> None:
        index = self._source._index if self._source else None
        fingerprint = index.fingerprint if index else fingerprint_of(self.dataset)
        self._order.fit(length_of(self.dataset) or 0, fingerprint, index)

    def _in_epoch(self) -> bool:
        return self._pass is not None

    def _start_engine(self, refresh: bool) -> Engine:
        """With `refresh`, a Python dataset's workers see it as it is now."""
        if self._closed:
            raise _core.Error("the loader is closed")
        self._pin = bool(self.pin_memory) and torch.accelerator.is_available()
        engine = self._engine
        lasting = self._source is not None or (self.persistent_workers and self.num_workers > 0)
        if engine is not None and (lasting or not refresh):
            return engine
        _arguments.check_settings(self, native=False)
        self._fit()
        recipe = Recipe(
            self.dataset,
            None if _collate.is_default(self.collate_fn, self._batched) else self.collate_fn,
            self.worker_init_fn,
            self._batched,
            self._as_torch,
            replace=self.on_error == "replace",
        )
        self._engine = None
        if self.num_workers == 0:
            self._engine = InlineEngine(recipe, self._order.plan)
            return self._engine
        if not isinstance(engine, WorkerEngine):
            engine = WorkerEngine(_daemon.connect(self.socket, 0, self.reconnect_timeout))
        engine.open(recipe, self._order, self._tuning(), self.num_workers, self.persistent_workers)
        self._engine = engine
        return engine

    def _draw(self, engine: Engine, at: tuple[int, int, int]) -> DrawnPass:
        if self._order.relay:
            self._order.relay.quietly(at[1])
        return DrawnPass(self._order, engine, at, self.batch_size or 1, self.drop_last)

    def _pinned(self, batch: Any) -> Any:
        if not self._pin:
            return batch
        return torch.utils.data._utils.pin_memory.pin_memory(batch)  # type: ignore[no-untyped-call]

    def _end_pass(self) -> None:
        ended, self._pass = self._pass, None
        if ended is not None:
            ended.close()

    def _begin(self) -> PlannedPass | DrawnPass:
        self._end_pass()
        if self._started is None:
            self._started = time.perf_counter()
        engine = self._start_engine(refresh=True)
        order, sampling = self._order, self._order.sampling
        if self.pin_memory and not self._pin:
            warnings.warn("pin_memory is set, but there is no accelerator to pin for", stacklevel=3)
        if warning := order.progress.begin():
            warnings.warn(warning, stacklevel=3)
        if sampling.custom is not None:
            self._pass = self._draw(engine, order.progress.cursor)
            return self._pass
        if sampling.world_size > 1:
            self._seed_check = self._seed_check or SeedCheck(
                order.dataset, sampling.rank, sampling.world_size
            )
            self._seed_check.look(order.progress.cursor[0])
        self._pass = PlannedPass(order, engine)
        return self._pass


def _rebuild(kind: type[DataLoader[Any]], arguments: dict[str, Any], state: Any) -> DataLoader[Any]:
    loader = kind.__new__(kind)
    known = DataLoader.__init__.__annotations__
    vars(loader).update({name: value for name, value in arguments.items() if name not in known})
    DataLoader.__init__(
        loader, **{name: value for name, value in arguments.items() if name in known}
    )
    loader.load_state_dict(state)
    return loader
