"""Problems that users report with PyTorch's loader, each solved by changing only the import."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DistributedSampler, get_worker_info

from seedfeed import DataLoader
from support import (
    REPOSITORY,
    Made,
    alive,
    descendants,
    eventually,
    noise,
    pull,
    run,
    script,
    torchrun,
)


class SeededPerSample(Made):
    def __getitem__(self, index):
        torch.manual_seed(self.seeds[index])
        return torch.rand(2)


@pytest.mark.parametrize("reseeded", [False, True])
def test_the_batches_do_not_depend_on_num_workers(reseeded):
    def four_epochs(workers):
        torch.manual_seed(0)
        dataset = SeededPerSample(30) if reseeded else Made(30, lambda index: torch.rand(2))
        loader = DataLoader(dataset, 4, shuffle=True, drop_last=True, num_workers=workers)
        batches = []
        for _ in range(4):
            dataset.seeds = torch.randint(2**31, (30,))
            for batch in loader:
                batches.append(batch)
                assert not reseeded or batch[0].equal(
                    torch.rand(
                        2,
                        generator=torch.Generator().manual_seed(
                            int(dataset.seeds[loader.batch_info.indices[0]])
                        ),
                    )
                )
        return torch.stack(batches)

    expected = four_epochs(0)
    assert (len(expected), len(expected.view(-1, 2).unique(dim=0))) == (28, 112)
    for workers in (1, 2, 4, 8):
        assert four_epochs(workers).equal(expected)


def test_numpy_draws_never_repeat_and_repeat_exactly_on_a_rerun():
    def draws():
        torch.manual_seed(0)
        dataset = Made(64, lambda index: (np.random.randint(2**62), get_worker_info().id))
        loader = DataLoader(dataset, 2, num_workers=4)
        batches = [batch for _ in range(5) for batch in loader]
        assert {int(worker) for _, ids in batches for worker in ids} <= {0, 1, 2, 3}
        return torch.cat([values for values, _ in batches]).tolist()

    first = draws()
    assert len(set(first)) == 320
    assert draws() == first


def test_a_run_stopped_by_ctrl_c_continues_with_the_very_next_batch(tmp_path):
    command = script(
        tmp_path,
        """
        import json, os, sys, time, torch
        from seedfeed import DataLoader

        class Data:
            def __len__(self):
                return 40
            def __getitem__(self, index):
                while index == int(sys.argv[1]):
                    time.sleep(1)
                return torch.rand(1) + index

        torch.manual_seed(0)
        loader = DataLoader(Data(), 4, shuffle=True, num_workers=2)
        if os.path.exists("state"):
            loader.load_state_dict(torch.load("state"))
        try:
            for epoch in range(loader.epoch, 2):
                for batch in loader:
                    print(batch.flatten().tolist(), flush=True)
        except KeyboardInterrupt:
            torch.save(loader.state_dict(), "state")
            raise
        """,
    )
    expected = run([*command, "-1"], cwd=tmp_path).stdout.splitlines()
    stall = 5
    with subprocess.Popen(
        [*command, str(int(json.loads(expected[stall])[0]))],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        before = [process.stdout.readline().strip() for _ in range(stall)]
        started = descendants(process.pid)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        errors = process.communicate()[1]
    assert (errors.count("Traceback"), errors.count("KeyboardInterrupt")) == (1, 1)
    assert len(started) >= 3
    assert eventually(lambda: not any(map(alive, started)), seconds=2)
    assert before + run([*command, "-1"], cwd=tmp_path).stdout.splitlines() == expected


def test_two_runs_of_torchvision_transforms_side_by_side_are_identical():
    from torchvision import transforms

    steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    transform = transforms.Compose([*steps, transforms.ToTensor()])
    dataset = Made(40, lambda index: transform(Image.fromarray(noise(32, 32))))
    loaders = []
    for _ in range(2):
        torch.manual_seed(1)
        loaders.append(DataLoader(dataset, 8, shuffle=True, num_workers=2))
    pairs = list(zip(*loaders, strict=True))
    assert all(left.equal(right) for left, right in pairs)
    assert len(torch.cat([left for left, _ in pairs]).unique(dim=0)) > 25


def test_two_ranks_are_reproducible_disjoint_and_together_equal_to_one():
    dataset = Made(41, lambda index: (index, np.random.rand()))

    def epochs(rank, ranks, batch_size, workers):
        sampler = DistributedSampler(dataset, ranks, rank, seed=5)
        loader = DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers)
        rows = []
        for epoch in (0, 7, 7):
            sampler.set_epoch(epoch)
            rows.append(pull(loader, epoch + 1))
        return rows

    one = epochs(0, 1, 8, 0)
    assert one[0] != one[1] == one[2]
    for rank in (0, 1):
        assert epochs(rank, 2, 4, 2) == [rows[rank::2] for rows in one]


def test_under_torchrun_ranks_that_disagree_on_the_seed_are_told(tmp_path):
    _, path = script(
        tmp_path,
        """
        import json, warnings, numpy as np, torch.distributed as dist
        from torch.utils.data import DistributedSampler
        from seedfeed import DataLoader

        class Data:
            def __len__(self):
                return 40
            def __getitem__(self, index):
                return index + np.random.rand() / 2

        dist.init_process_group("gloo")
        rank, results = dist.get_rank(), []
        for seed in (0, rank):
            sampler = DistributedSampler(Data(), seed=seed)
            loader = DataLoader(Data(), 4, sampler=sampler, num_workers=1)
            with warnings.catch_warnings(record=True) as told:
                warnings.simplefilter("always")
                values = []
                for batch in loader:
                    values += batch.tolist()
                    dist.barrier()
            results.append({"values": values, "told": [str(it.message) for it in told]})
        if rank == 0:  # A loader that only one rank runs must not wait for the other.
            list(DataLoader(Data(), 4, sampler=DistributedSampler(Data())))
        dist.barrier()
        open(f"{rank}.json", "w").write(json.dumps(results))
        dist.destroy_process_group()
        """,
    )
    run(torchrun(2, path), cwd=tmp_path)
    dataset = Made(40, lambda index: index + np.random.rand() / 2)
    one = torch.cat(list(DataLoader(dataset, 8, shuffle=True, seed=0))).tolist()
    for rank in (0, 1):
        agreed, disagreed = json.loads((tmp_path / f"{rank}.json").read_text())
        assert agreed == {"values": one[rank::2], "told": []}
        (message,) = disagreed["told"]
        assert "rank 0 has seed 0" in message
        assert "rank 1 has seed 1" in message


@pytest.mark.slow
def test_a_cnn_ends_with_the_same_weights_whatever_the_workers_and_stops(tmp_path):
    def train(*flags):
        example = REPOSITORY / "client/examples/python/fashion_mnist.py"
        return run([sys.executable, example, "--samples", "2000", *flags]).stdout.splitlines()

    *_, last_epoch, weights = train("--workers", "0")
    assert int(last_epoch.split()[2]) > 1000  # Of the 2,000 images, guessing would get 200 right.
    assert train("--workers", "2")[-1] == train("--workers", "4")[-1] == weights
    saved = ("--checkpoint", tmp_path / "saved")
    assert train("--workers", "2", "--stop-after", "45", *saved)[-1] == "stopped in epoch 1"
    assert train("--workers", "3", *saved)[-1] == weights
    assert len({train("--loader", "torch", "--workers", n)[-1] for n in "024"}) == 3
