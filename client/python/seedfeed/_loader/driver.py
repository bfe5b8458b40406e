"""Joins a loader's order, prefetcher and engine."""

import json
import time
import warnings
from collections.abc import Mapping
from typing import Any

from seedfeed import _core
from seedfeed._engines.engine import Engine
from seedfeed._errors import ArgumentError, length_of, whole_number
from seedfeed._loader.arguments import Arguments
from seedfeed._loader.backends import Backend
from seedfeed._loader.batch_info import BatchInfo
from seedfeed._loader.meter import Meter
from seedfeed._orders.built_in import BuiltInOrder
from seedfeed._orders.custom import CustomOrder
from seedfeed._orders.order import LoaderOrder, OrderSpec
from seedfeed._orders.sampler_steps import SamplerSteps
from seedfeed._orders.sampling import choose_seed, recognise
from seedfeed._torch import torch


def _make_order(arguments: Arguments, backend: Backend) -> LoaderOrder:
    sampling = recognise(
        length_of(arguments.dataset),
        bool(arguments.shuffle),
        arguments.sampler,
        arguments.batch_sampler,
        arguments.rank,
        arguments.world_size,
    )
    job = backend.job_fields(arguments)
    job.update(drop_last=bool(arguments.drop_last), on_error=arguments.on_error)
    seed = choose_seed(arguments.seed, sampling, arguments.generator)
    fixed_seed = arguments.seed is not None
    spec = OrderSpec(sampling, job, backend.subset, backend.identify, seed, fixed_seed)
    return BuiltInOrder(spec) if sampling.custom is None else CustomOrder(spec)


class Driver:
    """Does the work of one DataLoader.

    The order says which samples make each step, the backend provides an engine that makes batches,
    and the prefetcher keeps that engine busy with the order's next steps.
    """

    def __init__(self, arguments: Arguments, backend: Backend) -> None:
        backend.check(arguments)
        self.backend = backend
        self.order = _make_order(arguments, backend)
        self.batch_info: BatchInfo | None = None
        self._prefetcher = _core.Prefetcher()
        # The steps and the engine that the prefetcher's requests belong to.
        self._prefetching: tuple[_core.PlannedSteps | SamplerSteps, Engine] | None = None
        self._meter = Meter()
        self._pin = False
        self._closed = False
        backend.start(arguments, self.order)

    def begin_pass(self, arguments: Arguments) -> int:
        """Ends the running pass and starts another. Returns the number that identifies it."""
        self._end_pass()
        self._meter.start()
        engine = self._engine(arguments, refresh=True)
        if arguments.pin_memory and not self._pin:
            warnings.warn("pin_memory is set, but there is no accelerator to pin for", stacklevel=3)
        try:
            if warning := self.order.progress.begin():
                warnings.warn(warning, stacklevel=3)
            steps = self.order.begin_pass(engine.across_epochs, engine.needs_samples)
        except BaseException:
            self._end_pass()
            raise
        if self._prefetching and self._prefetching[0] is not steps:
            self._drop_prefetched()
        self._prefetching = steps, engine
        return self.order.progress.current_pass

    def next_batch(self, pass_number: int, started: float) -> tuple[Any, BatchInfo, int] | None:
        """Returns a pass's next batch, its info and the position after it, or None at its end.

        The loader's position does not move. `started` is when the trainer began to wait.
        """
        progress = self.order.progress
        if progress.current_pass != pass_number:
            return None
        self._check_open()
        assert self._prefetching is not None
        taken = self._prefetcher.next(progress, *self._prefetching)
        if taken is None:
            if not self.order.progress.running:  # Another thread may have begun a new pass.
                self._end_pass()
                self.order.finish_pass()
            return None
        (batch, rows), cursor, step, after = taken
        batch = self._pinned(batch)
        self._meter.count(rows, time.perf_counter() - started)
        return batch, BatchInfo(progress, cursor, after, step, rows), after

    def get_batch(
        self, arguments: Arguments, epoch: int, step: int | None, position: int | None
    ) -> Any:
        if (step is None) == (position is None):
            raise ArgumentError("get_batch needs either a step or a position")
        order = self.order
        engine = self._engine(arguments, refresh=not order.progress.running)
        if position is None:
            position = order.position_of(whole_number("step", step, 0, 2**48))
        seed = order.progress.cursor[0]
        cursor = seed, whole_number("epoch", epoch), whole_number("position", position)
        with order.step_out_of_turn(cursor, engine.needs_samples) as wanted:
            batch, _ = _core.take_out_of_turn(wanted, engine)
        return self._pinned(batch)

    def state(self) -> dict[str, Any]:
        progress = self.order.progress
        state: dict[str, Any] = json.loads(progress.state(*progress.saved))
        return state

    def restore(self, state: Mapping[str, Any] | str) -> None:
        try:
            text = state if isinstance(state, str) else json.dumps(dict(state))
            text.encode()  # This refuses lone surrogates, which the C++ parser cannot be given.
        except (TypeError, ValueError) as error:
            raise _core.Error(f"cannot resume: the state is not Seedfeed's: {error}") from None
        warning = self.order.restore(text)
        self._end_pass()
        if warning:
            warnings.warn(warning, stacklevel=3)

    def stats(self, arguments: Arguments) -> dict[str, Any]:
        # A daemon's rates replace the meter's, since they leave out the wait for the first batch.
        rates = self._meter.rates()
        return {**rates, **self._engine(arguments, refresh=False).stats(), **self._meter.counts()}

    def close(self) -> None:
        self._closed = True
        self.backend.close()

    def _check_open(self) -> None:
        if self._closed:
            raise _core.Error("the loader is closed")

    def _engine(self, arguments: Arguments, refresh: bool) -> Engine:
        self._check_open()
        self._pin = bool(arguments.pin_memory) and torch.accelerator.is_available()
        return self.backend.engine(arguments, self.order, refresh)

    def _pinned(self, batch: Any) -> Any:
        if not self._pin:
            return batch
        return torch.utils.data._utils.pin_memory.pin_memory(batch)  # type: ignore[no-untyped-call]

    def _end_pass(self) -> None:
        """Ends the running pass. Prefetched batches stay only if a later pass might use them."""
        self.order.progress.end_pass()
        if self._prefetching and not self._prefetching[1].across_epochs:
            self._drop_prefetched()

    def _drop_prefetched(self) -> None:
        if self._prefetching:
            self._prefetcher.clear(self._prefetching[1])
            self._prefetching = None
