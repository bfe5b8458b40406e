"""The engine of a Python dataset with num_workers=0."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker.fetch import Fetcher, FetchSpec, annotated


class InlineEngine:
    """Makes each batch in the trainer, at the moment when it is taken.

    It runs the dataset under the same generators and thread count as a worker would, and then puts
    the trainer's own back.
    """

    across_epochs = False
    needs_samples = True

    def __init__(self, spec: FetchSpec) -> None:
        self._fetcher = Fetcher(spec, np.empty)

    def depth(self) -> int:
        return 0

    def submit(self, requests: list[_core.Request]) -> None:
        """Does nothing, since no batch is made ahead."""

    def take(self, request: _core.Request) -> tuple[Any, _core.Rows]:
        step = request.step
        seed, epoch, _ = step.cursor
        with ExitStack() as borrowed:
            for seeder in self._fetcher.seeders:
                borrowed.enter_context(seeder.borrowed())
            if HAVE_TORCH:
                borrowed.enter_context(torch.enable_grad())  # A worker has gradients enabled.
                if (threads := torch.get_num_threads()) != 1:
                    borrowed.callback(torch.set_num_threads, threads)
                    torch.set_num_threads(1)
            try:
                batch, indices = self._fetcher.fetch(seed, epoch, step.samples, lambda row: None)
            except Exception as error:
                noted = annotated(error, f"Raised while {self._fetcher.doing()}.")
                if noted is error:
                    raise
                raise noted from error
        return batch, _core.Rows(step, indices)

    def drop(self, request: _core.Request) -> None:
        """Does nothing, since no batch is made ahead."""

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
        """Does nothing, since there is no process to end."""
