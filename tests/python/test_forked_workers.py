"""Tests that forked workers see the trainer as torch's do, and survive what torch's do not."""

import collections
import logging
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import types
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import (
    Made,
    alive,
    daemon,
    eventually,
    members_of,
    parent_of,
    pull,
    run,
    script,
)

LINES = [f"ligne {number}: déjà vu {'é' * number}" for number in range(400)]


def test_settings_registries_and_log_handlers_reach_the_workers(tmp_path, monkeypatch):
    from omegaconf import OmegaConf

    settings = types.ModuleType("a_settings_module")
    monkeypatch.setitem(sys.modules, settings.__name__, settings)
    OmegaConf.register_resolver("twice", lambda value: 2 * value, replace=True)
    log = logging.Logger("data")
    log.addHandler(handler := logging.FileHandler(tmp_path / "log", "w"))

    def read(index):
        log.warning("sample %d", index)
        side = sys.modules["a_settings_module"].side
        return OmegaConf.create({"side": f"${{twice:{side}}}"}).side

    loader = sf.DataLoader(Made(20, read), 10, num_workers=2)
    for settings.side in (3, 4):
        assert torch.cat(list(loader)).tolist() == [2 * settings.side] * 20
    handler.close()
    logged = collections.Counter((tmp_path / "log").read_text().splitlines())
    assert logged == {f"sample {index}": 2 for index in range(20)}


def text_file(folder, opened):
    (folder / "text").write_text("\n".join(LINES), encoding="utf-8")
    file = opened(open(folder / "text", encoding="utf-8"))  # noqa: SIM115
    starts = [(file.tell(), file.readline())[0] for _ in LINES]
    return lambda index: (file.seek(starts[index]), file.readline().rstrip("\n"))[1]


def temporary_file(folder, opened):
    file = opened(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    spans = [(file.tell(), file.write(line.encode())) for line in LINES]

    def read(index):
        file.seek(spans[index][0])
        time.sleep(0.0002)  # Another worker seeks meanwhile.
        return file.read(spans[index][1]).decode()

    return read


def zip_file(folder, opened):
    with zipfile.ZipFile(folder / "zip", "w") as made:
        for index, line in enumerate(LINES):
            made.writestr(str(index), line * 100)
    archive = opened(zipfile.ZipFile(folder / "zip"))
    return lambda index: archive.read(str(index)).decode()[: len(LINES[index])]


def hdf5_file(folder, opened):
    import h5py

    with h5py.File(folder / "h5", "w") as made:
        made["lines"] = LINES
    lines = opened(h5py.File(folder / "h5"))["lines"]
    return lambda index: lines[index].decode()


def lmdb_file(folder, opened):
    import lmdb

    with lmdb.open(str(folder)) as made, made.begin(write=True) as transaction:
        for index, line in enumerate(LINES):
            transaction.put(b"%d" % index, line.encode())
    database = opened(lmdb.open(str(folder), readonly=True, lock=False))

    def read(index):
        with database.begin() as transaction:
            return transaction.get(b"%d" % index).decode()

    return read


def sqlite_file(folder, opened):
    database, lock = opened(closing(sqlite3.connect(folder / "db"))), threading.Lock()
    database.execute("create table lines (number integer primary key, line)")
    database.executemany("insert into lines values (?, ?)", enumerate(LINES))
    database.commit()

    def read(index):
        with lock:
            return database.execute(f"select line from lines where number={index}").fetchone()[0]

    return read


@pytest.mark.parametrize(
    "make", [text_file, temporary_file, zip_file, hdf5_file, lmdb_file, sqlite_file]
)
def test_four_workers_read_one_open_file_through_a_kill_and_a_rename(tmp_path, make):
    (tmp_path / "data").mkdir()
    with ExitStack() as stack:
        read = make(tmp_path / "data", stack.enter_context)
        assert read(7) == LINES[7]
        loader, got = sf.DataLoader(Made(400, read), 4, True, num_workers=4), {}
        for step, batch in enumerate(loader):
            got.update(zip(loader.batch_info.indices.tolist(), batch, strict=True))
            assert read(step) == LINES[step]  # The trainer moves its own offset all the while.
            if step == 5:
                (tmp_path / "data").rename(tmp_path / "renamed")
                os.kill(loader.stats()["worker_pids"][0], signal.SIGKILL)
    assert got == dict(enumerate(LINES))


@pytest.mark.parametrize("kind", ["value", "tensor", "manager", "mapped file"])
def test_persistent_workers_see_each_write_to_shared_memory(tmp_path, kind):
    with ExitStack() as stack:
        shared = {
            "value": lambda: multiprocessing.Array("q", 1),
            "tensor": lambda: torch.zeros(1, dtype=torch.long).share_memory_(),
            "manager": lambda: stack.enter_context(multiprocessing.Manager()).list([0]),
            "mapped file": lambda: np.memmap(tmp_path / "file", np.int64, "w+", shape=1),
        }[kind]()
        dataset = Made(16, lambda index: int(shared[0]))
        with sf.DataLoader(dataset, 2, num_workers=2, persistent_workers=True) as loader:
            for shared[0] in range(3):
                assert torch.cat(list(loader)).tolist() == [shared[0]] * 16
                time.sleep(0.1)  # A worker that ran ahead would now read the old value.


def test_a_class_made_in_a_function_comes_back_as_the_trainers_own():
    class Local(collections.namedtuple("Local", "index")):
        guard = threading.Lock()

    def read(index):
        return Local(index), collections.namedtuple("MadeInTheWorker", "index")(index)

    ((ours, theirs),) = sf.DataLoader(Made(2, read), 2, num_workers=1)
    assert (type(ours), type(theirs).__name__) == (Local, "MadeInTheWorker")
    assert ours.index.tolist() == theirs.index.tolist() == [0, 1]


def changing_trainer():
    """Returns a loader whose samples show the trainer's state, its iterator and its processes."""
    level = [1]
    loader = sf.DataLoader(Made(200, lambda _: level[0]), num_workers=2, timeout=5)
    batches = iter(loader)
    assert int(next(batches)) == 1
    level[0] = 2
    assert eventually(lambda: len(loader.stats()["worker_pids"]) == 2)
    workers = loader.stats()["worker_pids"]
    group = os.getpgid(parent_of(workers[0]))  # The snapshots share a process group.
    assert len(members_of(group)) == 2
    return loader, batches, workers, group


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("fate", ["killed in turn", "stopped", "daemon killed"])
def test_replacements_see_the_trainer_as_it_was_when_the_epoch_began(fate):
    loader, batches, workers, group = changing_trainer()
    if fate == "killed in turn":
        for pid in members_of(group):
            os.kill(pid, signal.SIGKILL)
            assert eventually(lambda: len(set(members_of(group)) - {pid}) == 2)  # noqa: B023
    elif fate == "stopped":
        os.kill(parent_of(workers[0]), signal.SIGSTOP)
    for pid in [loader.stats()["daemon_pid"]] if fate == "daemon killed" else workers:
        os.kill(pid, signal.SIGKILL)
    assert [int(batch) for batch in batches] == [1] * 199
    loader.close()
    assert eventually(lambda: not members_of(group))


def test_losing_both_snapshots_at_once_draws_a_warning_and_the_run_goes_on():
    _, batches, workers, group = changing_trainer()
    os.killpg(group, signal.SIGKILL)
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    with pytest.warns(UserWarning, match="both snapshots"):
        assert len(list(batches)) == 199


def test_a_signal_to_the_whole_job_runs_the_trainers_handler_only_in_the_trainer(tmp_path):
    before = signal.signal(signal.SIGUSR1, lambda *_: (tmp_path / str(os.getpid())).touch())
    try:
        _, batches, workers, group = changing_trainer()
        for pid in [os.getpid(), *members_of(group), *workers]:
            os.kill(pid, signal.SIGUSR1)
        assert [int(batch) for batch in batches] == [1] * 199
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert [path.name for path in tmp_path.iterdir()] == [str(os.getpid())]


def test_a_worker_holds_no_other_loaders_descriptors(source):
    def descriptors(_):
        links = Path("/proc/self/fd").iterdir()
        return sum(it.is_socket() or "seedfeed-slots" in os.path.realpath(it) for it in links)

    alone = int(next(iter(sf.DataLoader(Made(1, descriptors), num_workers=1))))
    others = [iter(sf.DataLoader(it, num_workers=1)) for it in (source, Made(9), Made(9))]
    assert len(list(map(next, others))) == 3
    assert int(next(iter(sf.DataLoader(Made(1, descriptors), num_workers=1)))) == alone


def test_a_daemon_in_another_pid_namespace_kills_a_hung_worker_and_gets_its_stack(socket):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a PID namespace")

    def dawdle(index):
        time.sleep(1000)

    with daemon(socket, prefix=unshare) as process:
        loader = sf.DataLoader(Made(1, dawdle), num_workers=1, timeout=0.3, socket=socket)
        with pytest.raises(sf.Error, match=r"(?s)3 tries.*sample 0.*in dawdle"):
            list(loader)
        process.kill()


def test_forking_while_a_batch_is_held_restarts_no_worker():
    loader = sf.DataLoader(np.ones((40, 100)), num_workers=1, persistent_workers=True)
    workers = set()
    for _ in loader:
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        workers.update(loader.stats()["worker_pids"])
    assert len(workers) == 1
    loader.close()
    assert not any(map(alive, workers))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_working_directory_may_be_deleted(tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    loader = sf.DataLoader(range(4), 4, num_workers=1, multiprocessing_context=method)
    first = pull(loader)
    tmp_path.rmdir()
    assert pull(loader, 2) == first


THREAD_POOLS = {
    "OpenMP": """
        import torch
        def work(index):
            torch.set_num_threads(2)
            return int((torch.ones(300, 3000) * index).sum())
    """,
    "OpenCV": """
        import cv2, numpy as np
        cv2.setNumThreads(2)
        def work(index):
            return int(cv2.resize(np.full((900, 900, 3), index, np.uint8), (1500, 1500)).sum())
    """,
    "Polars": """
        import polars as pl
        frame = pl.DataFrame({"a": range(100_000)}).with_columns(b=pl.col("a") % 7)
        def work(index):
            return frame.filter(pl.col("b") == index).group_by("b").agg(pl.col("a").sum())["a"][0]
    """,
    "tokenizers": """
        import os, tokenizers
        os.environ["TOKENIZERS_PARALLELISM"] = "true"
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 1, "?": 0}, "?"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        def work(index):
            return sum(sum(it.ids) for it in tokenizer.encode_batch(["a b " * index] * 200))
    """,
}
AFTER_THREADS = """
        import seedfeed as sf

        class Data:
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return work(index)

        expected = [work(index) for index in range(6)]
        loader = sf.DataLoader(Data(), None, num_workers=2)
        assert [*loader, *loader] == expected * 2
"""


@pytest.mark.parametrize("library", THREAD_POOLS)
def test_a_trainer_may_use_a_thread_pool_before_its_dataset_does(tmp_path, library):
    errors = run(script(tmp_path, THREAD_POOLS[library] + AFTER_THREADS)).stderr
    assert errors.count("goes on with clean processes") == (library in ("Polars", "tokenizers"))


def test_a_deadlock_in_a_dataset_that_cannot_be_pickled_is_raised_with_its_stack():
    def wait_for_the_lock(index):
        with lock:
            return index

    with (lock := threading.Lock()), pytest.raises(sf.Error) as raised:
        list(sf.DataLoader(Made(2, wait_for_the_lock), num_workers=1))
    assert raised.match(r"(?s)waits for ever.*cannot send.*a lock.*in wait_for_the_lock")


def test_a_dataset_that_needs_cuda_goes_on_in_clean_processes(monkeypatch):
    def use_cuda(index):
        if torch.cuda._is_in_bad_fork():
            torch.cuda._lazy_init()  # This raises torch's own error, with or without a GPU.
        return index

    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    loader = sf.DataLoader(Made(6, use_cuda), 2, num_workers=2, on_error="replace")
    with pytest.warns(UserWarning, match="uses CUDA.*clean processes"):
        assert torch.cat(list(loader)).tolist() == [0, 1, 2, 3, 4, 5]
