"""What runs in a Ray actor: it opens the trainer's job on its own daemon, and makes batches."""

import json
import multiprocessing
import os
import threading
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._engines.daemon import DaemonEngine
from seedfeed._engines.workers import WorkerEngine
from seedfeed._loader.assembly import backend_for
from seedfeed._loader.backends import Backend, Purpose
from seedfeed._loader.identity import Identifier
from seedfeed._loader.remote import Description, progress_for
from seedfeed._orders.built_in import BuiltInOrder
from seedfeed._orders.order import OrderSpec
from seedfeed._worker import pickled_dataset


def _difference(trainers: str, own: _core.Progress) -> str:
    """Says how the data here differs from what the trainer's state describes."""
    if json.loads(trainers) == json.loads(own.saved.json()):
        return ""
    try:
        own.restore(trainers)
    except _core.Error as error:
        text = str(error).removeprefix("cannot resume: ").replace("checkpoint", "trainer")
        return f"it sees other data: {text}"
    return "it sees other data"


class Host:
    """Ray calls `make` from several threads at once. A fault is returned as text, not raised."""

    def __init__(self) -> None:
        self._opening = threading.Lock()
        self._number = 0
        self._digest = b""
        self._backend: Backend | None = None
        self._open: tuple[DaemonEngine, Purpose] | None = None
        self._by_value: list[int | bytes] = []

    def open(self, number: int, parts: list[NDArray[np.uint8]], description: Description) -> str:
        with self._opening:
            try:
                return "" if number < self._number else self._open_job(number, parts, description)
            except Exception as error:
                return f"it cannot open the dataset: {type(error).__name__}: {error}"

    def _open_job(self, number: int, parts: list[NDArray[np.uint8]], it: Description) -> str:
        self._number = number
        if it.digest != self._digest:  # A source that has not changed need not be scanned again.
            fd = _core.constant_segment("seedfeed-dataset", parts)
            try:
                self._named, self._originals = pickled_dataset.unpack(fd)
            finally:
                os.close(fd)
            self._digest = it.digest
        identity = Identifier(dataset := self._named["dataset"])()
        if fault := _difference(it.state, progress_for(identity)):
            return fault
        # Ray's threads would not survive a fork, so Python workers are clean processes.
        context = multiprocessing.get_context("spawn")
        arguments: Any = SimpleNamespace(
            **self._named, **it.arguments, multiprocessing_context=context
        )
        self._backend = self._backend or backend_for(dataset, it.batched, arguments.output)
        self._backend.check(arguments)
        order = BuiltInOrder(OrderSpec(it.sampling, it.batching, identity, it.job))
        purpose, idle = Purpose(order, it.substitutes), self._open
        engine = self._backend.open(arguments, purpose, it.start, idle)
        assert isinstance(engine, DaemonEngine)
        if idle is not None and idle[0] is not engine:
            idle[0].close()
        places = {id(value): place for place, value in enumerate(self._originals)}
        own = engine.by_value if isinstance(engine, WorkerEngine) else []
        self._by_value = [places[id(v)] if id(v) in places else cloudpickle.dumps(v) for v in own]
        self._open = engine, purpose
        return ""

    def make(self, number: int, steps: list[tuple[Any, ...]]) -> list[tuple[Any, ...] | str]:
        """Returns a Made for each step. Ray copies their slots into its store, which frees them."""
        if self._open is None or number != self._number:
            return ["it has another job by now"] * len(steps)
        engine = self._open[0]
        requests = [_core.new_request(_core.Step(*it), False) for it in steps]
        engine.submit(requests)
        return [self._answer(engine, it) for it in requests]

    def _answer(self, engine: DaemonEngine, request: _core.Request) -> tuple[Any, ...] | str:
        try:
            return *engine.take_slot(request), self._by_value
        except Exception as error:
            return str(error)
