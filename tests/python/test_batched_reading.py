"""Tests __getitems__, and the datasets that are read without a seed for each sample."""

import random

import numpy as np
import pytest
import torch
from torch.utils import data

import seedfeed as sf
from support import Made, pull

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Batched(data.Dataset):
    def __init__(self, read=lambda index: index):
        self.read, self.calls = read, []

    def __len__(self):
        return 12

    def __getitems__(self, indices):
        self.calls.append(indices)
        return [*map(self.read, indices)]


def test_getitems_gets_the_whole_batch_even_through_subsets():
    dataset = Batched()
    nested = data.Subset(data.Subset(dataset, range(2, 12)), [4, 3, 2, 1, 0])
    assert [batch.tolist() for batch in sf.DataLoader(nested, 3)] == [[6, 5, 4], [3, 2]]
    assert dataset.calls == [[6, 5, 4], [3, 2]]


HELD = np.random.default_rng()
DRAWS = {
    "random": random.random,
    "numpy": np.random.rand,
    "torch": lambda: float(torch.rand(())),
    "rng": lambda: sf.rng().random(),
    "held": HELD.random,
}


@pytest.mark.parametrize("draw", DRAWS)
def test_samples_that_draw_do_not_depend_on_their_batch(draw):
    class Each(Batched):
        __getitems__ = None

        def __getitem__(self, index):
            return self.read(index)

    def read(index, draw=DRAWS[draw]):
        return index + (draw() if index % 5 == 3 else 0.0)

    expected = pull(sf.DataLoader(Each(read), 4, seed=0), 2)
    for size, workers in [(1, 0), (3, 0), (12, 0), (3, 2)]:
        assert pull(sf.DataLoader(Batched(read), size, num_workers=workers, seed=0), 2) == expected


def test_an_inherited_getitems_never_passes_over_a_getitem():
    class Doubled(Batched):
        def __getitem__(self, index):
            return 2 * index

    class Wrapper:
        inner = Batched()
        __getitem__ = Doubled.__getitem__

        def __len__(self):
            return 12

        def __getattr__(self, name):
            return getattr(self.inner, name)

    for dataset in (Doubled(), Wrapper()):
        assert next(iter(sf.DataLoader(dataset, 3))).tolist() == [0, 2, 4]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_finished_batch_and_padded_samples_are_kept_though_they_drew(workers):
    class Finished(Batched):
        def __getitems__(self, indices):
            return {"x": torch.tensor(indices) + torch.rand(len(indices))}

    class Padded(Batched):
        def __getitems__(self, indices):
            return [torch.rand(max(indices) + 1) for _ in indices]

    loader = sf.DataLoader(Finished(), 4, num_workers=workers, collate_fn=lambda it: it)
    assert torch.cat([batch["x"] for batch in loader]).int().tolist() == [*range(12)]
    shapes = [batch.shape for batch in sf.DataLoader(Padded(), 6, num_workers=workers)]
    assert shapes == [(6, 6), (6, 12)]


def test_the_bad_sample_of_a_whole_batch_is_named_or_replaced():
    dataset = Batched(lambda index: 1 // (index - 2) * 0 + index)
    with pytest.raises(ZeroDivisionError, match="loading sample 2"):
        list(sf.DataLoader(dataset, 4))
    loader = sf.DataLoader(dataset, 4, on_error="replace")
    assert next(iter(loader)).tolist() == loader.batch_info.indices.tolist() == dataset.calls[-1]
    assert loader.batch_info.valid.tolist() == [True, True, False, True]


def test_a_getitems_that_fails_where_getitem_works_draws_a_warning():
    class Both(Made):
        def __getitems__(self, indices):
            raise NotImplementedError

    with pytest.warns(UserWarning, match="__getitems__ raised NotImplementedError"):
        assert next(iter(sf.DataLoader(Both(3), 3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_tensor_dataset_gives_torchs_batches(workers):
    columns = [
        torch.rand(3, 9).T,
        torch.arange(9),
        torch.rand(9, 2, 2).bfloat16(),
        torch.ones(9) > 0,
    ]
    for extra in ([], [torch.ones(9, 0)], [torch.ones(9, 2).to(torch.uint16)]):
        whole = data.TensorDataset(*columns, *extra)
        for dataset in (whole, data.Subset(whole, [5, -1, 0]), data.Subset(whole, torch.arange(4))):
            ours, theirs = (
                sf.DataLoader(dataset, 2, num_workers=workers),
                data.DataLoader(dataset, 2),
            )
            torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)
    with pytest.raises(IndexError, match="loading sample 9"):
        list(sf.DataLoader(whole, 2, sampler=[0, 9], num_workers=workers))


def test_a_finished_batchs_bad_sample_is_named_or_replaced():
    class Finished(Batched):
        def __getitems__(self, indices):
            return {"x": [1 // (index - 2) * 0 + index for index in indices]}

    with pytest.raises(ZeroDivisionError, match="loading sample 2"):
        list(sf.DataLoader(Finished(), 4, collate_fn=dict))
    loader = sf.DataLoader(Finished(), 4, collate_fn=dict, on_error="replace")
    assert next(iter(loader))["x"] == loader.batch_info.indices.tolist()
