"""Tests how a Python dataset reaches workers that are clean processes."""

import importlib.util
import os
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import Made, eventually, run, script

CleanLoader = partial(sf.DataLoader, multiprocessing_context="spawn")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_script_with_no_main_guard_runs_once_and_gets_its_own_classes_back(tmp_path, method):
    (tmp_path / "neighbour.py").write_text("SCALE = 3")
    command = script(
        tmp_path,
        """
        import collections, os, neighbour, sys, torch
        from PIL import ImageFile
        from seedfeed import DataLoader

        print("ran")
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        torch.set_default_dtype(torch.float64)
        os.environ["OFFSET"] = "1"
        Sample = collections.namedtuple("Sample", "value tolerant")
        transform = lambda x: torch.ones(()) * x * neighbour.SCALE + int(os.environ["OFFSET"])

        class Data:
            def __len__(self):
                return 2
            def __getitem__(self, index):
                print("worker")
                return Sample(transform(index), ImageFile.LOAD_TRUNCATED_IMAGES)

        (batch,) = DataLoader(Data(), 2, num_workers=2, multiprocessing_context=sys.argv[1])
        print(type(batch) is Sample, batch.value.tolist(), batch.value.dtype, all(batch.tolerant))
        """,
    )
    expected = "ran\nworker\nworker\nTrue [1.0, 4.0] torch.float64 True\n"
    done = run([*command, method], env={**os.environ, "PYTHONUNBUFFERED": "1"})
    assert (done.stdout, done.stderr) == (expected, "")
    typed = run(
        [sys.executable, "-u", "-", method], input=Path(command[1]).read_text(), cwd=tmp_path
    )
    assert typed.stdout == expected  # As in a notebook, there is no file to import.


def test_attributes_may_have_the_names_of_torchs_odd_modules():
    class Local(Made):
        classes, ops, backends, cudnn = range(4)

        def __getitem__(self, index):
            return torch.tensor([self.classes, self.ops, self.backends, self.cudnn])

    assert next(iter(CleanLoader(Local(1), num_workers=1))).tolist() == [[0, 1, 2, 3]]


def test_a_module_loaded_from_a_path_travels_whole(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text("def double(index): return 2 * index")
    spec = importlib.util.spec_from_file_location("a_plugin", tmp_path / "plugin.py")
    monkeypatch.setitem(sys.modules, "a_plugin", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["a_plugin"])
    loader = CleanLoader(Made(3, sys.modules["a_plugin"].double), 3, num_workers=1)
    assert next(iter(loader)).tolist() == [0, 2, 4]


def test_what_cannot_be_pickled_is_named_with_the_remedy():
    dataset = Made(4)
    dataset.a_cycle = [dataset]
    dataset.cache = {"fine": 1, "guard": [threading.Lock()]}
    with pytest.raises(sf.Error, match=r"dataset.cache\['guard'\]\[0\], a lock.*worker_init_fn"):
        list(CleanLoader(dataset, num_workers=1))
    assert len(list(CleanLoader(dataset))) == 4


def test_the_blame_falls_on_an_open_file_and_not_on_what_getstate_leaves_out():
    class Careful(Made):
        def __getstate__(self):
            return {**vars(self), "a_lock": None}

    dataset = Careful(4)
    with open(__file__) as file:
        dataset.a_lock, dataset.parts = threading.Lock(), [0, {"text": file}]
        with pytest.raises(sf.Error, match=r"dataset.parts\[1\]\['text'\].*an open file"):
            list(CleanLoader(dataset, num_workers=1))


def test_a_shared_tensor_that_is_copied_draws_a_warning():
    shared = torch.arange(3).share_memory_()
    with pytest.warns(UserWarning, match="shared memory"):
        assert len(list(CleanLoader(Made(3, shared.__getitem__), num_workers=1))) == 3


def proportional_set_size(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


@pytest.mark.parametrize("kind", ["array", "tensor"])
def test_a_gigabyte_costs_a_gigabyte_across_eight_workers(tmp_path, kind):
    def cost(size):
        data = np.ones((size // 1024, 1024), np.uint8)
        parts = [data.T] if kind == "array" else list(torch.from_numpy(data).view(1024, -1))

        def read_all(worker):
            assert all(np.asarray(part).min() == 1 for part in parts)
            (tmp_path / str(os.getpid())).touch()

        loader = CleanLoader(Made(1), num_workers=8, worker_init_fn=read_all)
        list(loader)
        assert eventually(lambda: len(loader.stats()["worker_pids"]) == 8)
        workers = loader.stats()["worker_pids"]
        assert eventually(lambda: all((tmp_path / str(pid)).exists() for pid in workers), 120)
        return sum(map(proportional_set_size, workers))

    assert 0.9 < (cost(2**30) - cost(2**20)) / 2**30 < 1.1


def test_a_mapped_file_is_mapped_again_and_a_workers_writes_stay_its_own(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.seek(2**40)
        file.write(bytes(range(16)))
    view = np.memmap(tmp_path / "huge", np.uint8, "r", offset=5)[2**40 - 5 :: 2]
    scratch = np.zeros(1000)

    def read(index):
        scratch[index] = 1
        return view[index]

    assert next(iter(CleanLoader(Made(4, read), 4, num_workers=1))).tolist() == [0, 2, 4, 6]
    assert not scratch.any()
