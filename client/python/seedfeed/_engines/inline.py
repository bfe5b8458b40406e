"""The engine of a Python dataset with num_workers=0."""

import json
from typing import Any

import numpy as np

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker.faults import from_signal_handler
from seedfeed._worker.fetch import FetchSpec, Task, annotated
from seedfeed._worker.seeding import borrowing, cleaning_up


class InlineEngine:
    """Makes each batch in the trainer, at the moment when it is taken.

    It runs the dataset under the same generators and thread count as a worker would, and then puts
    the trainer's own back.
    """

    across_epochs = False
    needs_samples = True

    def __init__(
        self,
        spec: FetchSpec,
        substitutes: _core.SubstitutePool | None,
        failures: int,
        caches: _core.LocalCaches,
        could_be_native: bool,
    ) -> None:
        self._fetcher = spec.fetcher(np.empty, lambda row: None)
        self._substitutes = substitutes
        self._caches = caches
        self._could_be_native = could_be_native
        self.failures = failures  # The count of failed batches, which includes earlier epochs'.

    def depth(self) -> int:
        return 0

    def submit(self, requests: list[_core.Request]) -> None:
        """Does nothing, since no batch is made ahead."""

    def take(self, request: _core.Request) -> tuple[Any, _core.Rows]:
        step, fetcher = request.step, self._fetcher
        task = Task(*step.cursor[:2], step.samples, step.objects, self._substitutes)
        made = fetcher.fetch_without_drawing(task) or borrowing(fetcher.seeders, self._fetch, task)
        return made[0], _core.Rows(step, made[1])

    def _fetch(self, task: Task) -> tuple[Any, list[int]]:
        # A worker has one thread, and has gradients enabled.
        threads = torch.get_num_threads() if HAVE_TORCH else 1
        disabled = HAVE_TORCH and not torch.is_grad_enabled()

        def as_a_worker() -> tuple[Any, list[int]]:
            if threads != 1:
                torch.set_num_threads(1)
            if disabled:
                torch.set_grad_enabled(True)
            return self._fetcher.fetch(task)

        def put_back() -> None:
            _core.use_caches(caches)
            if threads != 1:
                torch.set_num_threads(threads)
            if disabled:
                torch.set_grad_enabled(False)

        caches = _core.use_caches(self._caches)
        try:
            return cleaning_up(put_back, as_a_worker)
        except Exception as error:
            if from_signal_handler(error):
                raise
            self.failures += 1
            noted = annotated(error, f"Raised while {self._fetcher.doing()}.")
            if noted is error:
                raise
            raise noted from error

    def drop(self, request: _core.Request) -> None:
        """Does nothing, since no batch is made ahead."""

    def dismiss(self) -> None:
        """Frees what the pass has left, such as an iterable dataset's buffers."""
        vars(self).pop("_fetcher", None)

    def stats(self) -> dict[str, Any]:
        advice = "seedfeed.native(dataset) would run this dataset in C++, so give the loader that"
        return {
            **self._caches.stats(),
            **json.loads(self._caches.store_status()),
            "daemon_pid": None,
            "worker_pids": [],
            "worker_restarts": 0,
            "daemon_restarts": 0,
            "failed_batches": self.failures,
            "worker_seconds": 0.0,
            "verdict": "all loading is done while the trainer waits; "
            + (advice if self._could_be_native else "set num_workers to end that"),
        }

    def close(self) -> None:
        """Does nothing, since there is no process to end."""
