"""Tests that iterators are independent, in one thread, in several, and in forks."""

import copy
import gc
import itertools
import json
import multiprocessing
import os
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils import data

import seedfeed as sf
from seedfeed._worker import seeding
from support import Made, alive, eventually, pull, rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*use of fork")

NOISY = Made(23, lambda index: (index, random.random()))


@pytest.fixture(params=["native", "no workers", "workers", "persistent", "custom", "read ahead"])
def make(request, source):
    """Makes loaders of 23 samples in 6 steps, one kind for each way of making batches."""
    kind = request.param

    def make():
        options = {"num_workers": 0 if kind == "no workers" else 2, "seed": 1}
        if kind == "custom":
            options["sampler"] = data.SubsetRandomSampler(range(23))
        if kind == "read ahead":
            options["device"] = "cpu"
        dataset = source if kind == "native" else NOISY
        persistent = kind in ("persistent", "custom", "read ahead")
        return sf.DataLoader(dataset, 4, kind != "custom", persistent_workers=persistent, **options)

    return make


def test_peeks_leave_the_run_as_it_was_and_a_resume_equals_it(make):
    def train(loader, stops):
        rows = []
        while loader.epoch < 3:
            for batch in loader:
                rows += rows_of(batch)
                if loader.batch_info.step in (1, 3):
                    assert len(rows_of(next(iter(loader)))) == 4
                stops.append((json.dumps(loader.state_dict()), len(rows)))
        return rows

    stops = []
    rows = train(make(), stops)
    assert rows == pull(make(), 3)
    resumed = make()
    for state, done in stops[::2]:
        resumed.load_state_dict(state)
        assert train(resumed, []) == rows[done:]


def test_zip_gives_two_whole_epochs_and_resumes_both(make):
    def train(loader, stops):
        pairs = []
        while loader.epoch < 2:
            for left, right in zip(loader, loader, strict=False):
                pairs.append((rows_of(left), rows_of(right)))
                stops.append(loader.state_dict())
        return pairs

    stops = []
    pairs = train(make(), stops)
    assert len(pairs) == 12
    assert [row for left, _ in pairs for row in left] == pull(make(), 2)
    assert len({row for pair in pairs for rows in pair for row in rows}) == 4 * 23
    resumed = make()
    for done in (1, 4, 6, 9, 12):
        resumed.load_state_dict(stops[done - 1])
        assert train(resumed, []) == pairs[done:]
    resumed.load_state_dict(stops[5])
    assert [len(list(zip(resumed, resumed, strict=False))) for _ in range(2)] == [0, 6]


def test_many_live_iterators_never_starve_each_other(source):
    loader = sf.DataLoader(source, 1, num_workers=1, seed=0)
    iterators = [iter(loader) for _ in range(40)]
    labels = [[int(next(it).label) for it in iterators] for _ in range(23)]
    assert labels == [[int(batch.label)] * 40 for batch in sf.DataLoader(source)]


def test_whatever_runs_within_the_loop_leaves_its_state_alone(make):
    loader, outer = make(), []
    for _, batch in enumerate(it for it in loader):
        outer += rows_of(batch)
        place = [loader.state_dict()[name] for name in ("epoch", "position")]
        assert sum(len(rows_of(inner)) for inner in loader) == 23
        kept = iter(loader)
        next(kept), next(kept)
        assert [loader.state_dict()[name] for name in ("epoch", "position")] == place
    assert (outer + pull(loader, 2)) == pull(make(), 2)


def test_a_kept_peek_leaves_the_state_alone_when_the_iterator_is_wrapped():
    class Wrapper:
        def __iter__(self):
            self.batches = iter(loader)
            return self

        def __next__(self):
            return next(self.batches)

    loader = sf.DataLoader(NOISY, 5)
    for step, _ in enumerate(Wrapper()):
        kept = iter(loader)
        next(kept)
        assert (loader.epoch, int(loader.state_dict()["position"])) == (0, min(5 * step + 5, 23))


def test_a_loop_that_was_left_does_not_hold_the_run_back():
    loader = sf.DataLoader(NOISY, 4)
    kept = iter(loader)
    for step, _ in enumerate(kept):
        if step == 2:
            break
    assert (len(list(loader)), loader.batch_info.epoch, loader.epoch) == (6, 1, 2)


def test_peeks_never_call_set_epoch_on_the_running_sampler():
    class ShufflesInPlace(list):
        def set_epoch(self, epoch):
            random.Random(epoch).shuffle(self)

    loader, seen = sf.DataLoader(range(12), 2, sampler=ShufflesInPlace(range(12))), []
    for batch in loader:
        seen += batch.tolist()
        next(iter(loader)), loader.get_batch(3, 0)
    assert sorted(seen) == [*range(12)]


def test_threads_that_share_an_iterator_get_each_batch_once(make):
    loader, expected = make(), pull(make(), 10)
    with ThreadPoolExecutor(3) as pool:
        for epoch in range(10):
            shares = pool.map(lambda it: [*map(rows_of, it)], [iter(loader)] * 3)
            rows = [row for share in shares for rows in share for row in rows]
            assert sorted(rows) == sorted(expected[23 * epoch : 23 * epoch + 23])


def test_loaders_with_no_workers_keep_their_draws_in_threads():
    dataset = Made(60, lambda index: time.sleep(0.0005) or (torch.rand(()), random.random()))

    def epoch(seed):
        sampler = data.SubsetRandomSampler(range(60))
        return pull(sf.DataLoader(dataset, 5, sampler=sampler, seed=seed))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(epoch, range(3))) == [epoch(seed) for seed in range(3)]


def test_a_dataset_that_waits_for_another_threads_loader_is_warned_and_goes_on(monkeypatch):
    monkeypatch.setattr(seeding, "_PATIENCE", 0.05)

    def read(index):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: int(next(iter(sf.DataLoader(Made(1)))))).result()

    with pytest.warns(UserWarning, match="waited for the random generators"):
        assert len(list(sf.DataLoader(Made(1, read)))) == 1


def test_a_copy_after_a_peek_gives_what_the_original_does(source):
    loader = sf.DataLoader(source, 4, True)
    next(iter(loader))
    copies = [copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))]
    expected = [*map(rows_of, loader)]
    assert len(expected) == 6
    assert [[*map(rows_of, it)] for it in copies] == [expected, expected]


def test_a_forked_child_goes_on_with_a_loader_and_its_iterator(make):
    loader, expected = make(), pull(make(), 2)
    batches = iter(loader)
    first = rows_of(next(batches))
    context = multiprocessing.get_context("fork")
    out = context.SimpleQueue()

    def rest():
        return [row for batch in itertools.chain(batches, loader) for row in rows_of(batch)]

    child = context.Process(target=lambda: out.put(rest()), daemon=True)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert first + out.get() == first + rest() == expected


def test_workers_end_with_their_epoch_or_their_iterator():
    loader = sf.DataLoader(Made(8, lambda index: os.getpid()), num_workers=2)
    gc.disable()
    try:
        pids = {*map(int, loader), int(next(iter(loader)))}
        assert eventually(lambda: not any(map(alive, pids)))
    finally:
        gc.enable()


class Forever:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from iter(self.sampler)


class Reusing(sf.DataLoader):
    """Keeps one iterator over a batch sampler that repeats, as YOLOv5's loader does."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        object.__setattr__(self, "batch_sampler", Forever(self.batch_sampler))
        self.iterator = super().__iter__()

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.iterator)


class OwnDistributed(data.DistributedSampler):
    pass


@pytest.mark.parametrize("sampler", [None, data.DistributedSampler, OwnDistributed])
def test_a_subclass_may_keep_one_iterator_over_a_repeating_batch_sampler(sampler):
    def make(kind, workers):
        order = {"sampler": sampler(NOISY, 2, 1)} if sampler else {"shuffle": True}
        return kind(NOISY, 4, num_workers=workers, seed=1, **order)

    def epochs(loader, numbers):
        batches = []
        for epoch in numbers:
            loader.sampler.set_epoch(epoch)
            batches += [[column.tolist() for column in batch] for batch in loader]
        return batches

    whole = epochs(make(Reusing, 0), range(4))
    assert [it[0] for it in whole] == [it[0] for it in epochs(make(sf.DataLoader, 0), range(4))]
    stopped, resumed = make(Reusing, 2), make(Reusing, 3)
    first = epochs(stopped, range(2))
    resumed.load_state_dict(stopped.state_dict())
    assert resumed.epoch == 2
    assert first + epochs(resumed, range(2, 4)) == whole
    stopped.iterator = stopped._get_iterator()  # Ultralytics does this to restart its workers.
    assert [it[0] for it in first + epochs(stopped, range(2, 4))] == [it[0] for it in whole]


@pytest.mark.parametrize(("name", "value"), [("device", "meta"), ("shard_sampler", True)])
def test_assigning_a_newer_argument_warns_and_keeps_the_value(name, value):
    loader = sf.DataLoader(range(2))
    with pytest.warns(UserWarning, match=f"pass {name}= to a new loader") as caught:
        setattr(loader, name, value)
    assert [it.filename for it in caught] == [__file__]
    assert getattr(loader, name) == value
    assert [int(batch) for batch in loader] == [0, 1]


@pytest.mark.filterwarnings("error")
def test_a_subclass_keeps_attributes_named_as_newer_arguments_are():
    class Own(sf.DataLoader):
        def __init__(self, dataset):
            self.device = "anything"
            super().__init__(dataset)
            self.epoch, self.shard_sampler = 7, "mine"

    for loader in (Own(range(2)), copy.deepcopy(Own(range(2)))):
        assert (loader.device, loader.epoch, loader.shard_sampler) == ("anything", 7, "mine")
        assert [int(batch) for batch in loader] == [0, 1]


def test_set_epoch_warns_if_an_extra_iteration_has_used_that_epoch():
    loader = sf.DataLoader(NOISY, 4, True)
    loader.set_epoch(0)
    list(loader), list(loader)
    with pytest.warns(UserWarning, match=r"set_epoch\(1\) repeats"):
        loader.set_epoch(1)


def test_an_iterator_that_is_dropped_in_another_thread_frees_its_workers():
    loader = sf.DataLoader(Made(8, lambda index: os.getpid()), num_workers=1)
    held = [iter(loader)]
    pid = int(next(held[0]))
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    assert eventually(lambda: not alive(pid))
    assert len(list(loader)) == 8
