"""forever(), skip() and a batch size that changes, under every kind of order and engine."""

import random
from itertools import islice

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import Made

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SAMPLES = 23


class Counting:
    """A sampler with a state of its own, whose order follows from how often it has been run."""

    def __init__(self):
        self.runs = 0

    def __iter__(self):
        self.runs += 1
        return iter(random.Random(self.runs).sample(range(SAMPLES), SAMPLES))

    def state_dict(self):
        return {"runs": self.runs}

    def load_state_dict(self, state):
        self.runs = state["runs"]


def drawing():
    return Made(SAMPLES, lambda index: (index + 100 * random.randrange(10**6),))


def native():
    return sf.Arrays(x=np.arange(SAMPLES))


KINDS = {
    "native": lambda: {"dataset": native(), "shuffle": True, "num_workers": 1},
    "inline": lambda: {"dataset": drawing(), "shuffle": True},
    "workers": lambda: {"dataset": drawing(), "shuffle": True, "num_workers": 1},
    "persistent": lambda: {"dataset": drawing(), "num_workers": 1, "persistent_workers": True},
    "device": lambda: {"dataset": native(), "shuffle": True, "num_workers": 1, "device": "cpu"},
    "custom": lambda: {
        "dataset": native(),
        "sampler": torch.utils.data.SubsetRandomSampler(range(SAMPLES)),
        "num_workers": 1,
    },
    "stateful": lambda: {"dataset": drawing(), "sampler": Counting()},
    "stateful ahead": lambda: {"dataset": native(), "sampler": Counting(), "num_workers": 1},
    "endless": lambda: {
        "dataset": sf.Mix({"a": native()}, {"a": 1}),
        "shuffle": True,
        "num_workers": 1,
    },
}


def make(kind, size=3, **options):
    return sf.DataLoader(batch_size=size, seed=1, **KINDS[kind](), **options)


def epochs_of(loader, count):
    return [[batch[0].tolist() for batch in islice(loader, 200)] for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_any_run_of_skips_ramps_and_resumes_stays_on_the_stream(kind):
    epochs = [sum(it, []) for it in epochs_of(make(kind, 5), 1 if kind == "endless" else 40)]  # noqa: RUF017
    rng, loader, size, epoch, at = random.Random(kind), make(kind), 3, 0, 0
    batches = loader.forever()

    def step():
        nonlocal epoch, at
        epoch, at = (epoch + 1, 0) if at >= len(epochs[epoch]) else (epoch, at)
        at += size
        return epochs[epoch][at - size : at]

    for _ in range(45):
        move = rng.choice(["take", "take", "take", "skip", "ramp", "again", "resume"])
        if move == "take":
            assert next(batches)[0].tolist() == step()
        elif move == "skip":
            loader.skip(count := rng.choice([0, 1, 2, 3, 8, 17]))
            for _ in range(count):
                step()
        elif move == "ramp":
            loader.batch_size = size = rng.randrange(1, 6)
        elif move == "again":
            batches = loader.forever()
        else:
            state, loader = loader.state_dict(), make(kind, size)
            loader.load_state_dict(state)
            batches = loader.forever()
    assert next(batches)[0].tolist() == step()


@pytest.mark.parametrize("kind", ["native", "inline", "custom"])
def test_a_loop_over_one_epoch_goes_on_after_a_skip_or_a_ramp(kind):
    first, second = epochs_of(make(kind), 2)
    loader, seen = make(kind), []
    for batch in loader:
        seen.append(batch[0].tolist())
        if len(seen) == 1:
            loader.skip(2)
        elif len(seen) == 2:
            loader.batch_size = 6
            assert (len(loader), loader.batch_sampler.batch_size) == (4, 6)
        else:
            loader.batch_size = 3
            loader.skip(4)
    assert seen == [first[0], first[3], first[4] + first[5]]
    loader.set_epoch(1)
    assert epochs_of(loader, 1) == [second[2:]]


def test_skipping_loads_nothing_and_passes_a_bad_batch():
    loaded = []
    loader = sf.DataLoader(
        Made(10, lambda index: loaded.append(index) or 1 // (index - 4) * 0 + index), 2
    )
    loader.skip(5 * 10**9 + 1)
    batches = loader.forever()
    assert (next(batches).tolist(), loaded, loader.epoch) == ([2, 3], [2, 3], 10**9)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    loader.skip(1)
    assert next(batches).tolist() == [6, 7]
    loader.skip(1)
    assert next(batches).tolist() == [0, 1]


def test_ranks_skip_and_ramp_alike_and_drop_last_holds():
    ranks = []
    for rank in range(2):
        loader = sf.DataLoader(range(SAMPLES), 2, drop_last=True, rank=rank, world_size=2)
        loader.skip(6)
        batches = loader.forever()
        ranks.append([next(batches).tolist()])
        loader.batch_size = 7
        ranks[-1] += [next(batches).tolist()[0], next(batches).tolist()[0]]
    assert ranks == [[[4, 6], 8, 0], [[5, 7], 9, 1]]


def test_an_empty_epoch_is_an_error_and_not_a_hang():
    loader = sf.DataLoader(range(3), 4, drop_last=True)
    with pytest.raises(sf.Error, match="no steps"):
        next(loader.forever())
    with pytest.raises(sf.Error, match="no steps"):
        loader.skip(1)


def test_a_batch_size_that_cannot_be_is_refused_and_the_run_goes_on():
    source = sf.Arrays(x=np.arange(6000).reshape(6, 1000))
    batches = iter(loader := sf.DataLoader(source, 2))
    next(batches)
    for size, message in [(0, "whole number"), (None, "whole number"), (2**24, "over the limit")]:
        with pytest.raises(sf.Error, match=message):
            loader.batch_size = size
    assert (loader.batch_size, next(batches).x[:, 0].tolist()) == (2, [2000, 3000])
    for options in ({"batch_size": None}, {"batch_sampler": [[0]]}):
        with pytest.raises(sf.Error, match="batch_size cannot be changed"):
            sf.DataLoader(range(3), **options).batch_size = 2


def test_a_sampler_under_way_is_not_run_again_for_a_skip_or_a_ramp():
    loader = sf.DataLoader(range(40), 2, sampler=iter(range(40)), num_workers=1, drop_last=True)
    batches = loader.forever()
    assert next(batches).tolist() == [0, 1]
    loader.skip(3)
    loader.batch_size = 14
    assert next(loader.forever()).tolist() == [*range(8, 22)]
    loader.batch_size = 9
    assert [next(batches).tolist() for _ in range(2)] == [[*range(22, 31)], [*range(31, 40)]]


def test_forever_within_a_loop_takes_a_step_of_that_loop():
    loader = sf.DataLoader(range(6))
    assert [(int(it), int(next(loader.forever()))) for it in loader] == [(0, 1), (2, 3), (4, 5)]


def test_a_skip_reaches_into_an_epoch_whose_dataset_has_changed():
    subset = torch.utils.data.Subset(native(), range(4))
    batches = (loader := sf.DataLoader(subset)).forever()
    next(batches)
    subset.indices = range(10, 20)
    loader.skip(8)
    assert next(batches).x.tolist() == [15]


def test_a_peek_leaves_a_mix_with_no_end_where_it_was():
    (expected,) = epochs_of(make("endless"), 1)
    batches = (loader := make("endless")).forever()
    next(batches)
    state = loader.state_dict()
    assert [next(iter(loader)).x.tolist() for _ in range(2)] == expected[1:3]
    assert loader.state_dict()["position"] == state["position"]
    loader.skip(1)
    assert next(batches).x.tolist() == expected[2]
    next(iter(loader := make("endless", rank=0, world_size=2)))
    with pytest.warns(UserWarning, match="may drift"):
        next(iter(loader))


def test_a_ramp_between_two_iterators_holds_for_a_skip_and_for_get_batch():
    next(iter(loader := sf.DataLoader(range(10), 5)))
    loader.batch_size = 2
    assert loader.get_batch(0, 1).tolist() == [2, 3]
    loader.skip(4)
    assert next(loader.forever()).tolist() == [2, 3]
