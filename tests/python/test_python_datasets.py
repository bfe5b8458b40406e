import importlib.util
import inspect
import os
import random
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import Made, daemon, eventually, pull, rows_of, run, script

MODULE_GENERATOR = np.random.default_rng()


class Holder(Made):
    __slots__ = ("slotted",)
    of_class = random.Random()

    def __init__(self):
        closed_over = np.random.Generator(np.random.SFC64())
        super().__init__(12, lambda index: closed_over.random())
        self.slotted = np.random.RandomState()
        self.nested = {"deep": [(0, torch.Generator())] + [0] * 5000}
        self.bound = np.random.rand, random.Random().random

    def __getitem__(self, index):
        return np.array(
            [
                random.gauss(0, 1),
                np.random.randn(),
                float(torch.randn(1, dtype=torch.float64)),
                sf.rng().random(),
                sf.rng().random(),
                self.make(index),
                self.slotted.randn(),
                float(torch.rand(1, dtype=torch.float64, generator=self.nested["deep"][0][1])),
                self.of_class.gauss(0, 1),
                MODULE_GENERATOR.random(),
                *(draw() for draw in self.bound),
            ]
        )


def test_every_generator_is_seeded_apart_for_each_sample():
    def draws(workers, batch_size):
        loader = sf.DataLoader(Holder(), batch_size, True, num_workers=workers, seed=0)
        return torch.cat([batch for _ in range(2) for batch in loader])

    expected = draws(0, 1)
    assert len(expected.unique()) == expected.numel()
    assert draws(0, 5).equal(expected)
    assert draws(3, 2).equal(expected)


def test_without_workers_the_callers_generators_and_threads_are_put_back():
    def next_draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed, Holder.of_class.seed):
            seed(1)
        np.random.randn(), random.gauss(0, 1)  # Each has now cached a spare normal draw.
        between()
        return np.random.randn(), random.gauss(0, 1), torch.rand(1), Holder.of_class.random()

    assert next_draws(lambda: list(sf.DataLoader(Holder(), 5, seed=0))) == next_draws(list)
    torch.set_num_threads(2)
    for workers in (0, 1):
        threads = sf.DataLoader(Made(1, lambda _: torch.get_num_threads()), num_workers=workers)
        assert (int(next(iter(threads))), torch.get_num_threads()) == (1, 2)


def test_collate_fn_is_seeded_for_each_batch():
    def draws(workers):
        loader = sf.DataLoader(
            Made(8), 2, num_workers=workers, collate_fn=lambda _: random.random(), seed=0
        )
        return [*loader, *loader]

    assert len(set(draws(0))) == 8
    assert draws(2) == draws(0)


def test_getitems_is_used_only_where_there_is_no_getitem():
    class Both(Made):
        def __getitems__(self, indices):
            raise AssertionError

    class Only(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitems__(self, indices):
            return [index + random.random() for index in indices]

    expected = pull(sf.DataLoader(Both(6, lambda index: index + random.random()), 4, seed=0))
    assert pull(sf.DataLoader(Only(), 3, seed=0)) == expected


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_sees_the_dataset_as_it_is_unless_workers_persist(tmp_path, persistent):
    def init(worker):
        info = torch.utils.data.get_worker_info()
        assert (info.id, info.num_workers, info.seed) == (worker, 2, torch.initial_seed())
        assert sf.get_worker_info() is info
        info.dataset.offset = 100
        (tmp_path / f"{worker}-{os.getpid()}").touch()

    class Changing(Made):
        def __getitem__(self, index):
            return self.offset + self.level

    dataset = Changing(4)
    loader = sf.DataLoader(
        dataset, 4, num_workers=2, worker_init_fn=init, persistent_workers=persistent
    )
    seen = []
    for dataset.level in (1, 2):
        seen += [batch.tolist() for batch in loader]
        expected = 2 if persistent else 2 * dataset.level
        assert eventually(lambda: len(list(tmp_path.iterdir())) == expected)  # noqa: B023
    assert seen == [[101] * 4, [101 if persistent else 102] * 4]
    if not persistent:
        loader.collate_fn, loader.num_workers, dataset.size = sum, 2, 6
        assert (len(loader), list(loader), loader.epoch) == (2, [408, 204], 3)


def test_a_script_with_no_main_guard_runs_once_and_gets_its_own_classes_back(tmp_path):
    (tmp_path / "neighbour.py").write_text("SCALE = 3")
    command = script(
        tmp_path,
        """
        import collections, os, neighbour, torch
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

        (batch,) = DataLoader(Data(), 2, num_workers=2)
        print(type(batch) is Sample, batch.value.tolist(), batch.value.dtype, all(batch.tolerant))
        """,
    )
    expected = "ran\nworker\nworker\nTrue [1.0, 4.0] torch.float64 True\n"
    done = run(command, env={**os.environ, "PYTHONUNBUFFERED": "1"})
    assert (done.stdout, done.stderr) == (expected, "")
    typed = run([sys.executable, "-u", "-"], input=Path(command[1]).read_text(), cwd=tmp_path)
    assert typed.stdout == expected  # As in a notebook, there is no file to import.


def test_attributes_may_have_the_names_of_torchs_odd_modules():
    class Local(Made):
        classes, ops, backends, cudnn = range(4)

        def __getitem__(self, index):
            return torch.tensor([self.classes, self.ops, self.backends, self.cudnn])

    assert next(iter(sf.DataLoader(Local(1), num_workers=1))).tolist() == [[0, 1, 2, 3]]


def test_a_module_loaded_from_a_path_travels_whole(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text("def double(index): return 2 * index")
    spec = importlib.util.spec_from_file_location("a_plugin", tmp_path / "plugin.py")
    monkeypatch.setitem(sys.modules, "a_plugin", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["a_plugin"])
    loader = sf.DataLoader(Made(3, sys.modules["a_plugin"].double), 3, num_workers=1)
    assert next(iter(loader)).tolist() == [0, 2, 4]


def test_what_cannot_be_pickled_is_named_with_the_remedy():
    dataset = Made(4)
    dataset.a_cycle = [dataset]
    dataset.cache = {"fine": 1, "guard": [threading.Lock()]}
    with pytest.raises(sf.Error, match=r"dataset.cache\['guard'\]\[0\], a lock.*worker_init_fn"):
        list(sf.DataLoader(dataset, num_workers=1))
    assert len(list(sf.DataLoader(dataset))) == 4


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

        loader = sf.DataLoader(Made(1), num_workers=8, worker_init_fn=read_all)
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

    assert next(iter(sf.DataLoader(Made(4, read), 4, num_workers=1))).tolist() == [0, 2, 4, 6]
    assert not scratch.any()


class Fussy(Exception):
    def __init__(self, code, *, detail):
        super().__init__(f"code {code}")
        self.detail = detail


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_comes_at_its_turn_with_its_type_index_and_traceback(workers):
    class Local(Exception):
        pass

    def errors():
        return [
            KeyError("k"),
            Local(),
            Fussy(3, detail=4),
            FileNotFoundError(2, "gone", "f.jpg"),
            ValueError(threading.Lock()),
            UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        ]

    def read_the_label(index):
        if index < len(errors()):
            raise errors()[index]
        return index

    for index, error in enumerate(errors()):
        loader = sf.DataLoader(
            Made(99, read_the_label), 1, sampler=[9, 8, index, 7], num_workers=workers
        )
        batches = iter(loader)
        assert [int(next(batches)), int(next(batches))] == [9, 8]
        for _ in range(1 + workers // 2):
            with pytest.raises(type(error), match=f"loading sample {index}") as raised:
                next(batches)
            assert raised.type is type(error)
            assert "read_the_label" in str(raised.getrepr(style="native"))
            assert loader.state_dict()["position"] == "2"
        if isinstance(error, Fussy):
            assert raised.value.detail == 4


@pytest.mark.parametrize("raised_in", ["worker", "trainer"])
def test_a_trainer_may_keep_more_exceptions_than_there_are_slots(raised_in):
    class CannotBeUnpickled:
        def __init__(self, array):
            self.array = array

        def __reduce__(self):
            return fail, (self.array,)

    def fail(array):
        raise ValueError("bad", array)

    def read(index):
        if index == 40:
            return index
        return (fail if raised_in == "worker" else CannotBeUnpickled)(np.full(3, index))

    loader = sf.DataLoader(Made(41, read), None, num_workers=1, persistent_workers=True)
    kept = []
    for index in range(40):
        with pytest.raises(ValueError, match="bad") as raised:
            loader.get_batch(0, index)
        kept.append(raised.value)
    assert [error.args[1].tolist() for error in kept] == [[index] * 3 for index in range(40)]
    assert loader.get_batch(0, 40) == 40


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_in_a_dataset_does_not_end_the_epoch_in_silence(workers):
    with pytest.raises(sf.Error, match="StopIteration"):
        list(sf.DataLoader(Made(2, lambda index: next(iter([]))), num_workers=workers))


def test_an_error_in_worker_init_fn_reaches_the_trainer():
    with pytest.raises(ZeroDivisionError, match="setting up"):
        list(sf.DataLoader(Made(2), num_workers=1, worker_init_fn=lambda worker: 1 / worker))


def test_a_cuda_tensor_in_a_batch_is_named():
    def on_gpu(index):  # This tensor claims to be on a GPU, but needs none.
        with torch._subclasses.FakeTensorMode():
            return torch.empty(2, device="cuda")

    with pytest.raises(sf.Error, match="CUDA tensor"):
        list(sf.DataLoader(Made(2, on_gpu), 2, num_workers=1, collate_fn=list))


def test_without_torch_everything_works_on_numpy(tmp_path, photos):
    bare = tmp_path / "packages"
    bare.mkdir()
    for name in ("numpy", "cloudpickle", "seedfeed"):
        folder = Path(importlib.util.find_spec(name).origin).parent
        for part in folder.parent.glob(f"{name}*"):
            (bare / part.name).symlink_to(part)
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"])
    _, path = script(
        tmp_path,
        f"""
        import importlib.util, random, numpy as np, seedfeed as sf
        assert importlib.util.find_spec("torch") is None

        class Data:
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return {{"x": np.random.rand(2) + random.random(), "index": index}}

        for workers in (0, 2):
            loader = sf.DataLoader(Data(), 6, shuffle=True, num_workers=workers)
            (order,) = loader.batch_sampler
            (batch,) = loader
            assert batch["index"].tolist() == order
            print(batch["x"].tolist())
        images, _ = next(iter(sf.DataLoader(sf.ImageFolder({str(photos)!r}, sf.CenterCrop(4)))))
        assert type(images) is np.ndarray
        assert sf.audit(Data())
        """,
    )
    done = run([tmp_path / "env/bin/python", path], env={**os.environ, "PYTHONPATH": str(bare)})
    dataset = Made(6, lambda index: np.random.rand(2) + random.random())
    with_torch = next(iter(sf.DataLoader(dataset, 6, shuffle=True, seed=0))).tolist()
    assert done.stdout.splitlines() == [str(with_torch)] * 2


def test_a_python_dataset_runs_on_a_shared_daemon(socket):
    expected = pull(sf.DataLoader(Holder(), 5, seed=0), 2)
    with daemon(socket) as process:
        loader = sf.DataLoader(Holder(), 5, num_workers=1, seed=0, socket=socket)
        assert pull(loader, 2) == expected
        assert loader.stats()["daemon_pid"] == process.pid
        assert rows_of(loader.get_batch(0, 1)) == expected[5:10]


def test_a_fingerprint_guards_the_state():
    dataset = Made(4)
    dataset.fingerprint = lambda: "v1"
    state = sf.DataLoader(dataset).state_dict()
    sf.DataLoader(dataset).load_state_dict(state)
    dataset.fingerprint = lambda: "v2"
    with pytest.raises(sf.Error, match="fingerprint"):
        sf.DataLoader(dataset).load_state_dict(state)


def test_a_refused_restore_changes_nothing_even_if_the_dataset_has_grown():
    dataset = Made(12)
    loader = sf.DataLoader(dataset, 4, True, seed=0)
    first, state = next(iter(loader)), loader.state_dict()
    dataset.size = 13
    with pytest.raises(sf.Error, match="12 samples"):
        loader.load_state_dict(state)
    assert (loader.state_dict(), loader.get_batch(0, 0).tolist()) == (state, first.tolist())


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


def test_pin_memory_goes_through_torchs_pinning(monkeypatch):
    class Pinnable:
        def pin_memory(self):
            return "pinned"

    loader = sf.DataLoader(Made(1), collate_fn=lambda _: [Pinnable()], pin_memory=True)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no accelerator"):
        assert type(next(iter(loader))[0]) is Pinnable
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    assert list(loader) == [["pinned"]]


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(int, 1)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"dataset": Endless()}, "IterableDataset"),
        ({"sampler": ["a"]}, "not integers"),
        ({"sampler": [[0, 1]], "batch_size": None}, "not integers"),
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
