"""The engines of a Python dataset: in the trainer, or in workers."""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedfeed import _core
from seedfeed._engines import Cursor, Engine, FedEngine, Made, Samples
from seedfeed._fetch import Fetcher, Recipe, annotated
from seedfeed._order import Order
from seedfeed._shipping import Shipment
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._transport import read_slot


def fresh_python(module: str, *arguments: str) -> list[str]:
    """The command that runs a module's main() in this interpreter, with this import path."""
    start = (
        "import json, sys; sys.path[:], sys.argv[:], arguments = json.loads(sys.argv[1]); "
        f"from {module} import main; main(*arguments)"
    )
    path = [os.fspath(entry) for entry in sys.path]
    return [
        sys.executable,
        *["-O"] * sys.flags.optimize,
        "-c",
        start,
        json.dumps([path, sys.argv, arguments]),
    ]


class InlineEngine(Engine):
    """Runs the dataset in the caller, and puts the caller's generators and thread count back."""

    def __init__(self, recipe: Recipe, plan: _core.Plan) -> None:
        self._fetcher = Fetcher(recipe, np.empty)
        self._plan = plan

    def step(self, at: Cursor) -> Made:
        return self.take((at, self._plan.deal(*at), self._plan.valid_rows(at[2])))

    def peek(self, at: Cursor) -> Made:
        return self.step(at)

    def submit(self, at: Cursor, samples: Samples, urgent: bool = False) -> Any:
        return at, samples, len(samples)

    def take(self, ticket: tuple[Cursor, Samples, int]) -> Made:
        (seed, epoch, _), samples, valid_rows = ticket
        with ExitStack() as borrowed:
            for seeder in self._fetcher.seeders:
                borrowed.enter_context(seeder.borrowed())
            if HAVE_TORCH:
                borrowed.enter_context(torch.enable_grad())  # As a worker has it.
                if (threads := torch.get_num_threads()) != 1:
                    borrowed.callback(torch.set_num_threads, threads)
                    torch.set_num_threads(1)
            try:
                batch, indices = self._fetcher.fetch(seed, epoch, samples, lambda row: None)
            except Exception as error:
                noted = annotated(error, f"Raised while {self._fetcher.doing()}.")
                if noted is error:
                    raise
                raise noted from error
        valid = bytes(
            row < valid_rows and index == samples[row][0] for row, index in enumerate(indices)
        )
        return batch, np.array(indices, np.int64).tobytes() + valid

    def drop(self, ticket: Any) -> None:
        """Nothing is made before it is taken."""

    def prefetch(self) -> int:
        return 1

    def stats(self) -> dict[str, Any]:
        return {
            "daemon_pid": None,
            "worker_pids": [],
            "worker_restarts": 0,
            "daemon_restarts": 0,
            "worker_seconds": 0.0,
            "verdict": "all loading is done while the trainer waits; set num_workers to end that",
        }

    def close(self) -> None:
        """There is no process to end."""


class WorkerEngine(FedEngine):
    def __init__(self, feed: _core.Feed) -> None:
        super().__init__(feed)
        self._by_value: list[Any] = []
        self._modules: list[str] | None = None

    def open(
        self, recipe: Recipe, order: Order, tuning: dict[str, Any], workers: int, persistent: bool
    ) -> None:
        """Replaces the workers with ones that have the dataset as it is now."""
        seed, epoch, _ = order.progress.upcoming
        shipment = Shipment(
            {
                "dataset": recipe.dataset,
                "collate_fn": recipe.collate_fn,
                "worker_init_fn": recipe.worker_init_fn,
                "recipe": replace(recipe, dataset=None, collate_fn=None, worker_init_fn=None),
                "start": (seed, epoch, order.sampling.rank, workers),
                "prefetch": tuning.get("prefetch", 2 * workers),
            }
        )
        if self._modules is None:  # The same command each time keeps the same template.
            self._modules = shipment.modules
        environment = {"PYTHONHASHSEED": "0", **os.environ}
        if not environment["PYTHONHASHSEED"].isdigit():
            environment["PYTHONHASHSEED"] = "0"
        self._by_value = shipment.by_value
        assert order.dataset is not None
        self._feed.open_python(
            order.job.tuned(json.dumps(tuning)),
            order.dataset[0],
            persistent,
            workers,
            [os.fsencode(word) for word in fresh_python("seedfeed._worker", *self._modules)],
            [os.fsencode(f"{name}={value}") for name, value in environment.items()],
            os.getcwdb(),
            shipment.parts,
        )

    def _read(self, rows: int, slot: NDArray[np.uint8], offsets: list[int], copy: bool) -> Any:
        return read_slot(slot, offsets[0], copy, self._by_value)
