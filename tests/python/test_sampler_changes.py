"""Tests samplers that change between epochs, and indices that are not numbers."""

import dataclasses
import os
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import seedfeed as sf
from support import Made, pull

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def indices_of(loader):
    return [int(index) for _ in loader for index in loader.batch_info.indices]


@pytest.mark.parametrize("options", [*WORKERS, "native"], ids=str)
def test_weights_counts_and_the_batch_size_are_read_at_each_epoch(options, source):
    dataset, options = (source, {}) if options == "native" else (Made(23), options)
    sampler = data.WeightedRandomSampler([1.0] + [0] * 22, 8)
    loader = sf.DataLoader(dataset, 4, sampler=sampler, **options)
    assert indices_of(loader) == [0] * 8
    sampler.weights[:2] = torch.tensor([0, 1])
    assert indices_of(loader) == [1] * 8
    sampler.weights, sampler.num_samples = np.eye(23)[2], 200
    assert (len(loader), indices_of(loader)) == (50, [2] * 200)
    loader.batch_sampler.batch_size = 150
    assert [len(loader.batch_info.indices) for _ in loader] == [150, 50]
    loader.batch_sampler.drop_last = True
    assert (len(loader), len(list(loader))) == (1, 1)
    loader.batch_sampler.sampler = range(22, -1, -1)
    loader.batch_sampler.drop_last = False
    assert indices_of(loader) == [*range(22, -1, -1)]


def test_persistent_workers_stay_when_only_the_order_changes():
    sampler = data.WeightedRandomSampler([1, 1], 4)
    dataset = Made(2, lambda index: os.getpid())
    loader = sf.DataLoader(dataset, 4, sampler=sampler, num_workers=1, persistent_workers=True)
    before = torch.cat(list(loader))
    sampler.weights[0] = 3
    assert torch.cat(list(loader)).equal(before)


@pytest.mark.parametrize("options", [*WORKERS, "native"], ids=str)
def test_a_subsets_indices_are_read_at_each_epoch(options, photos):
    native = sf.ImageFolder(photos, sf.Resize((4, 4)))
    dataset, options = (native, {}) if options == "native" else (Made(23), options)
    rows, subset = pull(sf.DataLoader(dataset, 4)), data.Subset(dataset, [0, 1, 2])
    loader = sf.DataLoader(subset, 2, **options)
    assert pull(loader, 1) == rows[:3]
    subset.indices[1] = 9
    assert pull(loader, 2) == [rows[0], rows[9], rows[2]]
    subset.indices = np.arange(10, 15)
    assert (len(loader), pull(loader, 3)) == (3, rows[10:15])


def test_a_change_does_not_disturb_the_epoch_under_way():
    sampler = data.WeightedRandomSampler([1, 0], 4)
    loader, seen = sf.DataLoader(Made(2), sampler=sampler), []
    for batch in loader:
        sampler.weights = torch.tensor([0.0, 1.0])
        seen.append((int(batch), int(next(iter(loader)))))
    assert seen == [(0, 1)] * 4


class Wrapper(data.DistributedSampler):
    """Shards another sampler, as Lightning's wrapper does."""

    def __iter__(self):
        drawn = list(self.dataset)
        return (drawn[place] for place in super().__iter__())


def test_a_distributed_samplers_seed_counts_and_is_read_at_each_epoch():
    def wrapped(seed):
        sampler = Wrapper(data.WeightedRandomSampler([1] * 50, 50), 2, 0, False, seed)
        return indices_of(sf.DataLoader(Made(50), 5, sampler=sampler))

    assert wrapped(1) == wrapped(1) != wrapped(2)
    sampler = data.DistributedSampler(Made(50), 2, 0, seed=1)
    loader = sf.DataLoader(Made(50), 5, sampler=sampler)
    fixed = sf.DataLoader(Made(50), 5, sampler=sampler, seed=1)
    sampler.seed = 2
    assert indices_of(loader) == indices_of(sf.DataLoader(Made(50), 5, sampler=sampler))
    with pytest.warns(UserWarning, match="no effect beside seed="):
        list(fixed)


def test_the_sampler_attribute_yields_every_index_and_refuses_what_it_cannot_honour():
    loader = sf.DataLoader(Made(23), 4, True, drop_last=True)
    order = list(loader.sampler)
    assert (sorted(order), len(loader.sampler)) == ([*range(23)], 23)
    assert indices_of(loader) == order[:20]
    with pytest.raises(sf.Error, match="replacement"):
        loader.sampler.replacement = True
    with pytest.raises(sf.Error, match="sampler cannot be changed"):
        loader.sampler = range(3)
    object.__setattr__(loader, "sampler", range(3))
    with pytest.warns(UserWarning, match="no effect"):
        len(loader)


@dataclasses.dataclass
class Cut:
    name: str
    seconds: float


class Echo:
    """Has no length, and returns its index with a draw."""

    def __getitem__(self, key):
        if key == "bad":
            raise ValueError
        return key, random.random()


KEYS = [(1, 224), "a", 5, [1, 2], Cut("x", 1.5), -3, 2**70, None, slice(1, 3), "a"]


@pytest.mark.parametrize("method", [None, "fork", "spawn"])
def test_an_index_may_be_any_value_that_can_be_pickled(method):
    class Local(Cut):
        pass

    def make(size, workers):
        options = {"num_workers": workers, "multiprocessing_context": method, "seed": 0}
        return sf.DataLoader(Echo(), size, sampler=keys, collate_fn=list, **options)

    keys = [*KEYS, *([] if method == "spawn" else [Local("y", 2)])]
    loader, rows = make(3, 2 if method else 0), []
    for batch in loader:
        assert list(loader.batch_info.indices) == [key for key, _ in batch]
        rows += batch
        if len(rows) == 3:
            state = loader.state_dict()
    assert [key for key, _ in rows] == keys
    assert len({draw for _, draw in rows}) == len(keys)
    resumed = make(2, 0)
    resumed.load_state_dict(state)
    assert [row for batch in resumed for row in batch] == rows[3:]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sampler_of_lists_reads_whole_batches_as_on_torchs_loader(workers):
    values = torch.arange(10) * 2
    for sampler in (data.BatchSampler(range(10), 3, False), torch.arange(10).split(3)):
        ours, theirs = (
            [batch.tolist() for batch in kind(values, None, sampler=sampler, num_workers=workers)]
            for kind in (sf.DataLoader, data.DataLoader)
        )
        assert ours == theirs == [[0, 2, 4], [6, 8, 10], [12, 14, 16], [18]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_index_that_is_no_number_is_named_or_replaced_by_its_neighbour(workers):
    options = {"batch_sampler": [["a", "bad", "c"]], "num_workers": workers}
    with pytest.raises(ValueError, match="loading sample 'bad'"):
        list(sf.DataLoader(Echo(), **options))
    loader = sf.DataLoader(Echo(), on_error="replace", **options)
    ((names, _),) = loader
    assert list(names) == list(loader.batch_info.indices) == ["a", "c", "c"]
    assert loader.batch_info.valid.tolist() == [True, False, True]


def test_indices_that_cannot_be_used_are_refused_by_name(source):
    with pytest.raises(sf.Error, match=r"\(1, 2\).*native source"):
        list(sf.DataLoader(source, sampler=[(1, 2)]))
    with pytest.raises(sf.Error, match="cannot be pickled"):
        list(sf.DataLoader(Echo(), sampler=[(it for it in ())]))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_negative_index_reaches_the_dataset_as_it_is(workers):
    loader = sf.DataLoader(Made(5), 3, sampler=[3, -1, np.int64(-2)], num_workers=workers)
    assert next(iter(loader)).tolist() == [3, -1, -2]
    assert loader.batch_info.indices.tolist() == [3, 4, 3]
