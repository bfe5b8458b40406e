"""Tests that a custom sampler is sharded and resumed exactly, or else that the user is told."""

import json
import os
import random
import signal

import numpy as np
import pytest
import torch
from torch.utils import data

import seedfeed as sf
from support import Made, pull, rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NOISY = Made(40, lambda index: (index, random.random()))


def state_after(loader, steps):
    batches = iter(loader)
    for _ in range(steps):
        next(batches)
    return json.loads(json.dumps(loader.state_dict()))


def indices_of(loader):
    return [int(index) for _ in loader for index in loader.batch_info.indices]


class Buckets:
    def __init__(self, size):
        self._size = size

    def __iter__(self):
        order = random.sample(range(37), 37)
        return (order[at : at + self._size] for at in range(0, 37, self._size))


def test_a_sampler_is_dealt_to_the_ranks_and_resumes_at_any_world_size():
    def make(size, **ranks):
        sampler = data.SubsetRandomSampler(range(37))
        return sf.DataLoader(NOISY, size, sampler=sampler, seed=0, shard_sampler=True, **ranks)

    expected = pull(make(6))
    for rank in range(2):
        loader = make(3, rank=rank, world_size=2)
        assert (len(loader), pull(loader)) == (7, expected[rank::2])
        assert loader.batch_info.valid.tolist() == [rank == 0]
    states = [state_after(make(3, rank=rank, world_size=2), 2) for rank in range(2)]
    assert states[0] == states[1]
    for rank in range(3):
        resumed = make(4, rank=rank, world_size=3)
        resumed.load_state_dict(states[0])
        assert pull(resumed) == expected[12:][rank::3]


def test_a_batch_samplers_batches_are_dealt_to_the_ranks():
    def batches(state=None, **ranks):
        loader = sf.DataLoader(NOISY, batch_sampler=Buckets(4), seed=0, shard_sampler=True, **ranks)
        if state:
            loader.load_state_dict(state)
        return [rows_of(it) if loader.batch_info.valid.all() else None for it in loader], loader

    expected, _ = batches()
    for rank in range(3):
        assert batches(rank=rank, world_size=3)[0] == [*expected, None, None][rank::3]
    loader = batches(rank=0, world_size=2)[1]
    loader.set_epoch(0)
    assert batches(state_after(loader, 2), rank=1, world_size=3)[0] == expected[5::3]


def test_ranks_beside_a_sampler_that_may_not_shard_draw_a_warning():
    ranks = {"rank": 0, "world_size": 2}
    with pytest.warns(UserWarning, match="shard_sampler=True"):
        sf.DataLoader(NOISY, sampler=range(40), **ranks)
    sf.DataLoader(NOISY, sampler=range(0, 40, 2), shard_sampler=False, **ranks)
    sharded = data.BatchSampler(data.DistributedSampler(NOISY, 2, 0), 2, False)
    sf.DataLoader(NOISY, batch_sampler=sharded, **ranks)
    with pytest.raises(sf.Error, match="would lose samples"):
        sf.DataLoader(NOISY, batch_sampler=sharded, shard_sampler=True)
    with pytest.raises(sf.Error, match="this order does not"):
        sf.DataLoader(NOISY, shard_sampler=False, **ranks)


class Sharded:
    def __init__(self, world_size):
        self.world_size = world_size

    def __iter__(self):
        return iter(range(0, 40, self.world_size))


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        (lambda n: {"sampler": Sharded(n)}, "world_size was 2 .* is 4"),
        (lambda n: {"sampler": range(0, 40, n)}, "length was 20 .* is 10"),
        (lambda n: {"batch_sampler": data.BatchSampler(range(40), n, False)}, "batch_size was 2"),
        (lambda n: {"batch_sampler": Buckets(n)}, "held 6 indices.* now holds 12"),
    ],
)
def test_a_resume_that_would_skip_or_repeat_is_refused(arguments, change):
    saved = sf.DataLoader(NOISY, seed=0, **arguments(2))
    state, resumed = state_after(saved, 3), sf.DataLoader(NOISY, **arguments(4))
    with pytest.raises(sf.Error, match=f"skipped or repeated.*{change}"):
        resumed.load_state_dict(state)
        next(iter(resumed))
    list(saved)
    resumed.load_state_dict(saved.state_dict())
    assert pull(resumed, 3)


def test_a_state_from_an_epochs_last_batch_allows_another_batch_size():
    def make(size):
        return sf.DataLoader(NOISY, batch_sampler=data.BatchSampler(range(40), size, False))

    resumed = make(4)
    resumed.load_state_dict(state_after(make(8), 5))
    assert [len(list(resumed)), len(list(resumed))] == [0, 10]


def test_a_sampler_that_replays_otherwise_draws_a_warning():
    class Unseeded:
        def __iter__(self):
            return iter(np.random.default_rng().permutation(40))

    resumed = sf.DataLoader(NOISY, 8, sampler=Unseeded())
    resumed.load_state_dict(state_after(sf.DataLoader(NOISY, 8, sampler=Unseeded()), 3))
    with pytest.warns(UserWarning, match="gave other indices"):
        assert len(list(resumed)) == 2


class Stateful:
    def __len__(self):
        return 40

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


class CountsItsEpochs(Stateful):
    """Its state has no position, and its seed is new in each process."""

    def __init__(self):
        self.seed, self.epochs = os.urandom(4), 0

    def __iter__(self):
        self.epochs += 1
        return iter(np.random.default_rng([*self.seed, self.epochs]).permutation(40))


class KeepsItsPlace(Stateful):
    """Only its state has the order of the epoch under way."""

    def __init__(self):
        self.order, self.place = None, (0,)

    def __iter__(self):
        if self.order is None:
            self.order = torch.from_numpy(np.random.default_rng().permutation(40))
        while self.place[0] < 40:
            self.place = (self.place[0] + 1,)
            yield int(self.order[self.place[0] - 1])
        self.__init__()


class SkipsOnce(Stateful):
    """A loaded count makes the next iteration skip, as in torchdata's samplers."""

    yielded = skip = 0

    def state_dict(self):
        return {"yielded": self.yielded}

    def load_state_dict(self, state):
        self.skip = state["yielded"]

    def __iter__(self):
        self.yielded, self.skip = self.skip, 0
        for index in range(self.yielded, 40):
            self.yielded += 1
            yield index


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [CountsItsEpochs, KeepsItsPlace, SkipsOnce])
def test_a_samplers_own_state_resumes_it_at_every_step(kind, workers):
    loader = sf.DataLoader(NOISY, 8, sampler=kind(), num_workers=workers)
    indices, stops = [], []
    for _ in range(2):
        for _ in loader:
            indices += loader.batch_info.indices.tolist()
            again = loader.get_batch(loader.epoch, loader.batch_info.step)[0].tolist()
            assert again == indices[-8:] or kind is KeepsItsPlace
            stops.append((json.dumps(loader.state_dict()), len(indices)))
        stops.append((json.dumps(loader.state_dict()), len(indices)))
    for state, done in stops[:-1]:
        resumed = sf.DataLoader(NOISY, 5, sampler=kind())
        resumed.load_state_dict(state)
        rest = []
        while resumed.epoch < 2:
            rest += indices_of(resumed)
        # The order of an epoch that had not begun is new, for the sampler that has no seed.
        known = -done % 40 if kind is KeepsItsPlace else 80
        assert (rest[:known], sorted(rest)) == (indices[done:][:known], sorted(indices[done:]))


def test_what_training_adds_to_a_samplers_state_in_mid_epoch_is_kept():
    class Curriculum(Stateful):
        level = 0

        def __iter__(self):
            return iter(range(self.level, 40))

    sampler, fresh = Curriculum(), Curriculum()
    loader, resumed = (sf.DataLoader(NOISY, 8, sampler=it) for it in (sampler, fresh))
    batches = iter(loader)
    next(batches)
    sampler.level = 30
    resumed.load_state_dict(loader.state_dict())
    assert [indices_of(resumed), indices_of(resumed)] == [[*range(8, 40)], [*range(30, 40)]]


def test_a_samplers_state_that_is_not_plain_is_left_out_with_a_warning():
    sampler = CountsItsEpochs()
    sampler.odd = object()
    with pytest.warns(UserWarning, match="holds a object"):
        json.dumps(sf.DataLoader(NOISY, sampler=sampler).state_dict())


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("raised", [KeyboardInterrupt, TimeoutError])
def test_one_signal_inside_a_sampler_is_raised_once(raised, workers):
    class Signalled:
        signals = 1

        def __iter__(self):
            for place in range(20):
                if place == 11 and self.signals:
                    self.signals -= 1
                    signal.raise_signal(signal.SIGUSR1)
                yield random.randrange(40)

    def handler(number, frame):
        raise raised

    sampler, rows, interrupts = Signalled(), [], 0
    batches = iter(sf.DataLoader(NOISY, 2, sampler=sampler, num_workers=workers, seed=0))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        while len(rows) < 20 and interrupts < 2:
            try:
                rows += rows_of(next(batches))
            except raised:
                interrupts += 1
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (interrupts, rows) == (1, pull(sf.DataLoader(NOISY, 2, sampler=sampler, seed=0)))


def test_a_samplers_state_is_kept_if_the_rest_of_its_epoch_is_passed_over():
    loader, resumed = (sf.DataLoader(NOISY, 8, sampler=CountsItsEpochs()) for _ in range(2))
    resumed.load_state_dict(state_after(loader, 2))
    resumed.set_epoch(1)
    with pytest.warns(UserWarning, match="discards"):
        assert indices_of(resumed) == indices_of(loader)


@pytest.mark.parametrize("kind", [CountsItsEpochs, SkipsOnce])
def test_a_batchs_state_stays_right_once_the_next_epoch_has_begun(kind):
    loader, resumed = (sf.DataLoader(NOISY, 8, sampler=kind()) for _ in range(2))
    infos = [loader.batch_info for _ in range(2) for _ in loader]
    resumed.load_state_dict(infos[2].state)
    rest = [int(index) for info in infos[3:] for index in info.indices]
    assert indices_of(resumed) + indices_of(resumed) == rest


def test_one_ranks_state_suits_a_rank_that_has_a_longer_share():
    class Uneven(list):
        world_size = 2

    resumed = sf.DataLoader(NOISY, 2, sampler=Uneven(range(10, 40)))
    resumed.load_state_dict(state_after(sf.DataLoader(NOISY, 2, sampler=Uneven(range(10))), 2))
    assert indices_of(resumed) == [*range(14, 40)]
