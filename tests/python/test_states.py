"""Tests that states survive the tools that store them, and that a restore says what changed."""

import json
import os
import random

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.utils import data

import seedfeed as sf
from support import FIXTURES, Made, pull, run, script

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:torch.distributed is")

NOISY = Made(20, lambda index: (index, random.random()))
ORDERS = {
    "sequential": dict,
    "shuffled": lambda: {"shuffle": True},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(20), 20)},
    "custom": lambda: {"sampler": data.SubsetRandomSampler(range(20))},
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_state_survives_torchs_distributed_checkpoint(tmp_path, order):
    loader, resumed = (sf.DataLoader(NOISY, 4, **ORDERS[order]()) for _ in range(2))
    batches = iter(loader)
    next(batches), next(iter(loader)), next(batches)
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    dcp.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert resumed.state_dict() == loader.state_dict()
    loader.load_state_dict(loader.state_dict())
    assert pull(resumed, 2) == pull(loader, 2)


def test_a_state_of_release_0_1_that_lost_its_empty_mapping_resumes(tmp_path):
    import releases

    stored = json.loads((FIXTURES / "releases/0.1/states.json").read_text())["shuffled"]
    assert stored["state"]["shuffle"] == {}
    dcp.save({"loader": stored["state"]}, checkpoint_id=tmp_path)
    loader = releases.stream_loader("shuffled")
    dcp.load({"loader": loader}, checkpoint_id=tmp_path)
    assert pull(loader, 3) == stored["rows"]


def test_a_state_says_whether_its_order_was_shuffled():
    with pytest.raises(sf.Error, match=r"shuffled.*sequential"):
        sf.DataLoader(NOISY).load_state_dict(sf.DataLoader(NOISY, shuffle=True).state_dict())


def test_other_indices_in_a_subset_draw_a_warning():
    state = sf.DataLoader(data.Subset(NOISY, [1, 2, 3])).state_dict()
    sf.DataLoader(data.Subset(NOISY, range(1, 4))).load_state_dict(state)
    with pytest.warns(UserWarning, match="rows, or their order, have changed"):
        sf.DataLoader(data.Subset(NOISY, [1, 2, 4])).load_state_dict(state)


@pytest.mark.parametrize("steps", [2, 6])
def test_discarding_a_restored_place_always_warns(steps):
    loader = sf.DataLoader(NOISY, 4, True)
    loader.set_epoch(3)
    for _ in zip(range(steps), loader, strict=False):
        pass
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(0)
    with pytest.warns(UserWarning, match=r"set_epoch\(0\) discards the restored state"):
        list(loader)


HASHED = """
    import json, sys, seedfeed as sf

    class Data:
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return hash("seedfeed") % 1000003

    loader = sf.DataLoader(Data(), 2, num_workers=1, seed=0)
    if sys.argv[1] != "fresh":
        loader.load_state_dict(sys.argv[1])
    print(json.dumps([int(next(iter(loader))[0]), hash("seedfeed") % 1000003, loader.state_dict()]))
"""


def test_a_run_from_release_0_1_keeps_its_workers_hash_seed(tmp_path):
    def train(state, hash_seed):
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return json.loads(run([*script(tmp_path, HASHED), state], env=environment).stdout)

    # Release 0.1 gave workers the hash seed 0, and wrote states such as this one.
    in_worker, under_seed_0, state = train("fresh", "0")
    old = {**state, "dataset": state["dataset"].split()[0], "sequential": {}, "position": "0"}
    in_worker, in_trainer, _ = train(json.dumps(state), "random")
    assert in_worker == in_trainer
    in_worker, _, later = train(json.dumps(old), "random")
    assert in_worker == train(json.dumps(later), "random")[0] == under_seed_0


def test_another_start_method_than_the_states_draws_a_warning():
    state = sf.DataLoader(torch.arange(4), multiprocessing_context="spawn").state_dict()
    with pytest.warns(UserWarning, match="started by 'spawn'"):
        sf.DataLoader(torch.arange(4), multiprocessing_context="fork").load_state_dict(state)
