"""Tests that DataLoader honours torch's arguments, or refuses them."""

import inspect

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import Made


def test_it_takes_torchs_arguments_in_torchs_order():
    theirs = inspect.signature(torch.utils.data.DataLoader.__init__).parameters
    ours = inspect.signature(sf.DataLoader.__init__).parameters
    assert [(it.name, it.kind) for it in ours.values()][: len(theirs)] == [
        (it.name, it.kind) for it in theirs.values()
    ]
    loader = sf.DataLoader(Made(4), 2, multiprocessing_context="spawn", in_order=False)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert all(hasattr(loader, name) for name in ours if name != "self")
    assert (loader.seed, loader.rank, loader.output) == (None, None, None)


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(int, 1)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"dataset": Endless(), "shuffle": True}, "iterable dataset has its own order"),
        ({"dataset": Endless(), "sampler": [0]}, "iterable dataset has its own order"),
        ({"dataset": Endless(), "lanes": 0}, "lanes"),
        ({"dataset": Endless(), "length": 1.5}, "length"),
        ({"dataset": Endless(), "remote_workers": 1}, "remote_workers cannot serve an iterable"),
        ({"dataset": Endless.__iter__}, "function is no dataset"),
        ({"remote_workers": -1}, "remote_workers must be"),
        ({"remote_options": {}}, "remote_options needs remote_workers"),
        ({"lanes": 2}, "lanes and length are for an iterable"),
        ({"device": "abacus"}, "abacus"),
        ({"device": "cpu", "output": "numpy"}, "device needs torch"),
        ({"shard_sampler": "yes"}, "shard_sampler"),
        ({"sampler": [0], "shuffle": True}, "shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "batch_sampler"),
        ({"batch_size": None, "drop_last": True}, "drop_last"),
        ({"num_workers": -1}, "num_workers"),
        ({"timeout": 5}, "timeout"),
        ({"prefetch_factor": 0, "num_workers": 1}, "prefetch_factor"),
        ({"generator": np.random.default_rng()}, "generator"),
        ({"pin_memory": True, "pin_memory_device": "xpu"}, "pin_memory_device"),
        ({"output": "jax"}, "output"),
        ({"seed": 1.5}, "seed"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(arguments, name):
    with pytest.raises(sf.Error, match=name) as raised:
        list(sf.DataLoader(**{"dataset": Made(4), **arguments}))
    assert isinstance(raised.value, ValueError)
