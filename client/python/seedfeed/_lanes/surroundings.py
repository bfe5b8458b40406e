"""Makes a process look like one of torch's workers to the lane that is running."""

import struct
from collections.abc import Callable
from typing import Any

from seedfeed import _core
from seedfeed._lanes import threads
from seedfeed._lanes.messages import Plan
from seedfeed._lanes.variables import Names, Replaced, current
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker.generators import comparable
from seedfeed._worker.seeding import Seeder


class LaneInfo:
    """What get_worker_info() returns in a lane. It notes which of its fields have been read."""

    rng = None
    worker_method = "multiprocessing"

    def __init__(self, lane: int, lanes: int, seed: int, dataset: Any) -> None:
        self.seed = seed
        self.lanes = lanes
        self.was_read = self.gave_dataset = False
        self._lane, self._dataset = lane, dataset

    @property
    def id(self) -> int:
        self.was_read = True
        return self._lane

    @property
    def num_workers(self) -> int:
        self.was_read = True
        return self.lanes

    @property
    def dataset(self) -> Any:
        self.gave_dataset = True
        return self._dataset

    def __repr__(self) -> str:
        return f"WorkerInfo(id={self._lane}, num_workers={self.lanes}, seed={self.seed})"


class Surroundings:
    """Holds a lane's worker info, the states of its shared generators, and its global variables.

    `shared` saves and restores the generators that the lanes of a process take turns with.
    """

    def __init__(
        self, shared: Seeder, replaced: Replaced, plan: Plan, lane: int, round_: int, dataset: Any
    ) -> None:
        self._shared, self._replaced = shared, replaced
        self._common_key = plan.seed, plan.epoch, 2**32, round_
        self._key = plan.seed, plan.epoch, lane, plan.rank << 32 | round_
        # As in torch, the seed less the id is the same in all workers, and datasets rely on that.
        base = _core.key_words(*self._common_key, _core.LANE_KIND, 0)[0] >> 2
        self.info = LaneInfo(lane, plan.lanes, base + lane, dataset)
        self.item_seed = _core.key_words(*self._key, _core.LANE_KIND, 0)[3]
        self._variables: list[tuple[Names, dict[Any, Any]]] = []
        self._states: list[Any] = []
        self._at_start: list[Any] = []

    def word(self, number: int) -> int:
        """Returns a numbered seed. One with an even number is the same in every lane and rank."""
        key = self._key if number % 2 else self._common_key
        return _core.key_words(*key, _core.LANE_KIND, 2 + number)[0]

    def seed(self, pristine: list[Any]) -> None:
        """Starts the generators. `pristine` has their states from before any lane ran."""
        self._shared.restore(pristine)
        Seeder(None).seed(*self._key, _core.LANE_KIND)
        if HAVE_TORCH:
            state = torch.get_rng_state()
            struct.pack_into("Q", state.numpy().data, 0, self.info.seed)  # This is initial_seed().
            torch.set_rng_state(state)
        self._states = self._at_start = self._shared.save()

    def __enter__(self) -> None:
        self._shared.restore(self._states)
        threads.show(self.info, self._replaced)
        for names, values in self._variables:
            self._replaced.replace(names, values)

    def __exit__(self, *exception: object) -> None:
        self._variables = [(names, current(names, values)) for names, values in self._variables]
        self._replaced.put_back()
        self._states = self._shared.save()

    def assign(self, names: Names, values: dict[Any, Any]) -> None:
        """Gives variables values that hold only within the lane. Call it within the lane."""
        if values:
            self._replaced.replace(names, values)
            self._variables.append((names, values))

    def keep_own(self, names: Names, outer: dict[Any, Any]) -> None:
        """Does the same for variables that the lane has changed from their `outer` values."""
        if outer:
            self._replaced.note(names, outer)
            self._variables.append((names, outer))

    def call_with_info(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Runs an action that has generators of its own, such as a collate_fn."""
        threads.show(self.info, self._replaced)
        try:
            return action(*arguments)
        finally:
            self._replaced.put_back()

    def drawn_states(self) -> dict[int, Any]:
        """Returns the states that have changed since the start. Call it outside the lane."""
        pairs = enumerate(zip(self._states[:-1], self._at_start, strict=False))
        return {at: now for at, (now, then) in pairs if comparable(now) != comparable(then)}

    def restore_states(self, states: dict[int, Any]) -> None:
        self._states = [states.get(at, it) for at, it in enumerate(self._states)]
