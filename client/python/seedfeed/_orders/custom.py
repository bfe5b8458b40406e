"""The order of a sampler or batch sampler that is not built in, and so runs in the trainer."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any

from seedfeed import _core
from seedfeed._errors import ArgumentError
from seedfeed._orders.order import DatasetIdentity, LoaderOrder, OrderSpec
from seedfeed._orders.sampler_steps import SamplerSteps


class CustomOrder(LoaderOrder):
    def __init__(self, spec: OrderSpec) -> None:
        self._batch_size = None if spec.sampling.custom_batches else spec.job["batch_size"]
        super().__init__(spec, spec.job)

    def _fit(self, identity: DatasetIdentity) -> _core.Progress:
        sampling = self.sampling
        role = "batch sampler" if sampling.custom_batches else "sampler"
        name = f"the {role} {type(sampling.custom).__name__}"  # Stored states hold this text.
        return self._new_progress(identity, None, (name, sampling.world_size))

    def as_sampler(self, dataset: Any) -> Any:
        return self.sampling.custom

    def count_steps(self, batches: Sized) -> int:
        return len(batches)

    def begin_pass(self, across_epochs: bool, with_samples: bool) -> SamplerSteps:
        """Ignores both arguments: these steps always list their samples, and end with the epoch."""
        return self._steps_from(self.progress.cursor)

    def finish_pass(self) -> None:
        """Does nothing: the next pass starts the sampler again."""

    def position_of(self, step: int) -> int:
        return step * int(self._batch_size or 1)

    @contextmanager
    def step_out_of_turn(
        self, cursor: tuple[int, int, int], with_samples: bool
    ) -> Iterator[_core.Step]:
        try:
            steps = self._steps_from(cursor).list_from(cursor, 1, due=True)
            if not steps:
                raise ArgumentError(f"there is no step at position {cursor[2]}")
            yield steps[0]
        finally:
            self._set_samplers_epoch(self.progress.saved[1])

    def _steps_from(self, start: tuple[int, int, int]) -> SamplerSteps:
        self._set_samplers_epoch(start[1])
        drop_last = self._spec.job["drop_last"]
        return SamplerSteps(
            self.sampling, self.identity.samples, self._batch_size, drop_last, start
        )

    def _set_samplers_epoch(self, epoch: int) -> None:
        if self._relay:
            self._relay.set_sampler_only(epoch)
