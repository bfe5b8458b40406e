"""The engine of a Python dataset with workers."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._engines.daemon import DaemonEngine
from seedfeed._worker import process
from seedfeed._worker.fetch import FetchSpec
from seedfeed._worker.hand_over import read_slot
from seedfeed._worker.pickled_dataset import PickledDataset


class WorkerEngine(DaemonEngine):
    def __init__(self, client: _core.DaemonClient, persistent: bool) -> None:
        super().__init__(client)
        self.across_epochs = persistent
        self._by_value: list[Any] = []
        self._modules: list[str] | None = None

    def open(self, job: _core.Job, samples: int, spec: FetchSpec, setup: process.Setup) -> None:
        """Replaces the workers with new ones, which have the dataset as it is now."""
        pickled = PickledDataset(process.pack(spec, setup))
        # The daemon keeps its template, and so its imports, as long as the command is the same. So
        # the command always names the first epoch's modules.
        if self._modules is None:
            self._modules = pickled.modules
        environment = {"PYTHONHASHSEED": "0", **os.environ}
        if not environment["PYTHONHASHSEED"].isdigit():
            environment["PYTHONHASHSEED"] = "0"
        self._by_value = pickled.by_value
        self._client.open_python(
            job,
            samples,
            setup.workers,
            [os.fsencode(word) for word in process.fresh_python(process.__name__, *self._modules)],
            [os.fsencode(f"{name}={value}") for name, value in environment.items()],
            os.getcwdb(),
            pickled.parts,
        )

    def _read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any:
        return read_slot(slot, offsets[0], copy, self._by_value)
