"""The orders that common/stream computes: sequential, shuffled, weighted, and a Mix's."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed._orders.order import DatasetIdentity, LoaderOrder, OrderSpec
from seedfeed._orders.sampling import Sampling
from seedfeed._orders.seed_check import SeedCheck
from seedfeed._orders.views import SequentialView, ShuffledView


class BuiltInOrder(LoaderOrder):
    def __init__(self, spec: OrderSpec) -> None:
        sampling = spec.sampling
        ranks = {"rank": sampling.rank, "world_size": sampling.world_size}
        self._seed_check: SeedCheck | None = None
        super().__init__(spec, {**spec.job, "sampler": sampling.spec, **ranks})

    def _fit(self, identity: DatasetIdentity) -> _core.Progress:
        if identity.scan is None:
            self._plan = _core.Plan(self.job, identity.samples)
        else:
            self._plan = _core.Plan.of_source(self.job, identity.scan)
        self._lasting_steps: _core.PlannedSteps | None = None
        return self._new_progress(identity, self._plan.length)

    def job_json(self) -> str:
        if self.identity.scan is None:
            return super().job_json()
        return self.job.json(self.progress.cursor[0])

    def as_sampler(self, dataset: Any) -> Any:
        view = SequentialView if "sequential" in self.sampling.spec else ShuffledView
        return view(self, dataset)

    def count_steps(self, batches: Sized) -> int:
        if not self.progress.running:
            self.refit()
        return self._plan.steps

    def begin_pass(self, across_epochs: bool, with_samples: bool) -> _core.PlannedSteps:
        sampling = self.sampling
        if sampling.world_size > 1:
            self._seed_check = self._seed_check or SeedCheck(
                self.identity[:2], sampling.rank, sampling.world_size
            )
            self._seed_check.look(self.progress.cursor[0])
        steps = self._lasting_steps or _core.PlannedSteps(self._plan, across_epochs, with_samples)
        self._lasting_steps = steps if across_epochs else None
        return steps

    def finish_pass(self) -> None:
        if self._seed_check:
            self._seed_check.look(self.progress.cursor[0])

    def position_of(self, step: int) -> int:
        return self._plan.position_of_step(step)

    @contextmanager
    def step_out_of_turn(
        self, cursor: tuple[int, int, int], with_samples: bool
    ) -> Iterator[_core.Step]:
        plan, position = self._plan, cursor[2]
        if not plan.has_step(position):
            raise ArgumentError(
                f"there is no step at position {position}: an epoch has {plan.steps} steps "
                f"of {plan.global_batch} samples"
            )
        yield plan.step_at(cursor, with_samples)

    # The remaining methods serve the views in views.py.

    def indices(self) -> Iterator[int]:
        plan, (seed, epoch, _) = self._plan, self.progress.saved
        for step in range(plan.steps):
            cursor = seed, epoch, plan.position_of_step(step)
            for index, _visit in plan.step_at(cursor, True).samples:
                yield index

    def count_indices(self) -> int:
        return self._plan.rows_in_epoch

    def seeded_sampling(self) -> Sampling:
        return replace(self.sampling, seed=self.progress.cursor[0])
