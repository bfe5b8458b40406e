"""Deaths, hangs and bad samples."""

import ctypes
import errno
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference
import seedfeed as sf
from chaos import chaos, jobs_of, restarting_daemon
from support import Made, daemon, descendants, eventually, pull, rows_of, run, script

NOISY = Made(24, lambda index: (index, np.random.rand(3)))
CLEAN = {"multiprocessing_context": "spawn"}


def test_random_kills_stops_and_bursts_leave_the_stream_unchanged(source, socket):
    jobs = jobs_of(source, NOISY, socket)
    del jobs["spawned"]
    with restarting_daemon(socket):
        killer, checked = chaos(jobs, signals=600, seconds=12, seed=1)
    assert killer.done.total() >= 600
    assert all(killer.count(1)[role] for role in ("worker", "daemon", "snapshot"))
    assert all(killer.count(2)[fault] for fault in ("kill", "pause", "burst"))
    assert checked > 0


class InBatches(Made):
    def __getitems__(self, indices):
        return [self.make(index) for index in indices]


@pytest.mark.parametrize(
    ("kind", "options"),
    [(Made, {}), (InBatches, {}), (Made, CLEAN)],
    ids=["fork", "whole", "clean"],
)
def test_a_burst_that_gives_each_worker_time_to_take_up_the_sample_is_no_error(kind, options):
    def slow_at_first(index):
        time.sleep(1.5 * (index == 0))
        return index

    loader = sf.DataLoader(
        kind(4, slow_at_first), num_workers=32, persistent_workers=True, **options
    )
    assert eventually(lambda: len(loader.stats()["worker_pids"]) == 32, 60)
    with ThreadPoolExecutor(1) as trainer:
        batches = trainer.submit(lambda: [int(batch) for batch in loader])
        for pid in loader.stats()["worker_pids"]:  # A task goes to the first idle worker.
            time.sleep(0.04)
            os.kill(pid, signal.SIGKILL)
        assert batches.result() == [0, 1, 2, 3]


@pytest.mark.parametrize("victim", ["worker", "template", "template and workers", "daemon"])
def test_a_job_in_clean_processes_survives_each_death(victim):
    loader = sf.DataLoader(NOISY, 2, True, num_workers=2, prefetch_factor=1, seed=0, **CLEAN)
    held = []
    for step, batch in enumerate(loader):
        held.append(batch)
        if step == 2:
            assert eventually(lambda: len(loader.stats()["worker_pids"]) == 2)
            daemon_pid, workers = loader.stats()["daemon_pid"], loader.stats()["worker_pids"]
            assert eventually(lambda: len(descendants(daemon_pid)) == 3)  # noqa: B023
            template = list(set(descendants(daemon_pid)) - set(workers))
            victims = {"worker": workers[:1], "template": template, "daemon": [daemon_pid]}
            for pid in victims.get(victim, template + workers):
                os.kill(pid, signal.SIGKILL)
    rows = [row for batch in held for row in rows_of(batch)] + pull(loader, 2)
    assert rows == pull(sf.DataLoader(NOISY, 2, True, seed=0), 2)


def test_a_template_killed_again_and_again_while_it_imports_is_started_again():
    loader = sf.DataLoader(NOISY, 2, num_workers=1, persistent_workers=True, seed=0, **CLEAN)
    killed = set()
    daemon_pid = loader.stats()["daemon_pid"]
    while len(killed) < 5:
        for pid in eventually(lambda: set(descendants(daemon_pid)) - killed):
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
    assert pull(loader) == pull(sf.DataLoader(NOISY, 2, seed=0))


SLOW_FORKS = """
    import os, signal, time
    import seedfeed as sf

    def slow_fork():  # A large trainer takes this long to fork.
        os.write(2, b"<fork>")
        time.sleep(0.3)

    os.register_at_fork(before=slow_fork)
    loader = sf.DataLoader(range(4), 2, num_workers=16, persistent_workers=True, timeout=2)
    for _ in range(4):
        os.kill(pid := loader.stats()["daemon_pid"], signal.SIGKILL)
        while loader.stats()["daemon_pid"] == pid:
            pass
    print([batch.tolist() for batch in loader])
"""


def test_slow_snapshots_skip_the_forks_that_dead_daemons_asked_for(tmp_path):
    done = run(script(tmp_path, SLOW_FORKS))
    assert done.stdout == "[[0, 1], [2, 3]]\n"
    assert 1 <= done.stderr.count("<fork>") < 3 * 16  # The five daemons asked for 80.


STOPPED_AT_BIRTH = """
    import ctypes, os, signal, sys
    from pathlib import Path
    sys.path.insert(0, sys.argv[1])
    import seedfeed as sf
    from chaos import PR_SET_CHILD_SUBREAPER
    from support import alive, descendants, eventually

    # The kernel sends SIGHUP to a stopped orphan, which would hide the fault. It does not if the
    # trainer adopts orphans, as a container's first process does.
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    loader = sf.DataLoader(sf.ImageFolder(sys.argv[2], sf.ops.Resize((8, 8))), num_workers=1)
    for _ in range(10):
        loader.get_batch(0, 0)
        daemon, (old,) = loader.stats()["daemon_pid"], loader.stats()["worker_pids"]
        os.kill(old, signal.SIGKILL)
        while not (new := set(descendants(daemon)) - {old}):
            pass
        (worker,) = new
        while b"\\0worker\\0" not in Path(f"/proc/{worker}/cmdline").read_bytes():
            pass
        os.kill(worker, signal.SIGSTOP)
        os.kill(daemon, signal.SIGKILL)
        if not eventually(lambda: not alive(worker), 5):
            os.kill(worker, signal.SIGKILL)
            sys.exit("the worker outlived its daemon")
    print("none left")
"""


def test_a_worker_that_is_stopped_as_it_starts_dies_with_its_daemon(tmp_path, photos):
    command = [*script(tmp_path, STOPPED_AT_BIRTH), os.path.dirname(__file__), photos]
    assert run(command).stdout == "none left\n"


def test_a_python_job_reconnects_to_a_shared_daemon_or_gives_up(socket):
    loader = sf.DataLoader(NOISY, 2, num_workers=1, seed=0, socket=socket, reconnect_timeout=0.3)
    batches, rows = iter(loader), []
    with daemon(socket) as first:
        rows += rows_of(next(batches))
        first.kill()
    with pytest.raises(sf.Error, match="reconnect_timeout"):
        rows.extend(row for batch in batches for row in rows_of(batch))
    with daemon(socket):
        rows.extend(row for batch in batches for row in rows_of(batch))
    assert rows == pull(sf.DataLoader(NOISY, 2, seed=0))


def hanging(marker=None):
    """Sample 5 hangs: every time, or while the marker exists, which it then removes."""

    def wait_for_the_database(index):
        if index == 5 and (marker is None or marker.exists()):
            if marker:
                marker.unlink()
            time.sleep(1000)
        return index, random.random()

    return Made(8, wait_for_the_database)


def test_a_hung_worker_is_killed_and_its_task_redone(tmp_path, capfd):
    (tmp_path / "hang").touch()
    loader = sf.DataLoader(hanging(tmp_path / "hang"), 2, num_workers=2, timeout=1, seed=0)
    assert pull(loader) == pull(sf.DataLoader(hanging(tmp_path / "hang"), 2, seed=0))
    log = capfd.readouterr().err
    assert "no progress for 1 s on sample 5" in log
    assert "in wait_for_the_database" in log


def test_a_sample_that_always_hangs_is_named_with_its_stack():
    loader = sf.DataLoader(hanging(), 2, num_workers=1, timeout=0.5, on_error="replace")
    with pytest.raises(sf.Error, match=r"(?s)3 tries.*sample 5.*in wait_for_the_database"):
        list(loader)
    assert loader.state_dict()["position"] == "4"


def test_a_slow_batch_of_quick_samples_is_no_timeout():
    loader = sf.DataLoader(Made(20, lambda _: time.sleep(0.1) or 0), 20, num_workers=1, timeout=1)
    assert (len(list(loader)), loader.stats()["worker_restarts"]) == (1, 0)


def test_with_no_timeout_a_stall_is_logged_once(monkeypatch, capfd):
    def dawdle(index):
        time.sleep(3 * index)
        return index

    monkeypatch.setenv("SEEDFEED_MAX_STALL_SECONDS", "1")
    assert len(list(sf.DataLoader(Made(2, dawdle), num_workers=1))) == 2
    log = capfd.readouterr().err
    assert (log.count("no progress for 1 s on sample 1"), log.count("in dawdle")) == (1, 1)


def test_a_stopped_template_is_replaced_at_the_timeout():
    loader = sf.DataLoader(NOISY, 2, num_workers=1, timeout=1, seed=0, **CLEAN)
    rows = pull(loader)
    stats = loader.stats()
    assert eventually(lambda: len(descendants(stats["daemon_pid"])) == 2)
    (template,) = set(descendants(stats["daemon_pid"])) - set(stats["worker_pids"])
    os.kill(template, signal.SIGSTOP)
    assert rows + pull(loader, 2) == pull(sf.DataLoader(NOISY, 2, seed=0), 2)


@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        (lambda: ctypes.string_at(0), r"SIGSEGV on sample 5(.|\n)*string_at"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "want of memory on sample 5"),
        (lambda: os._exit(3), "status 3 on sample 5"),
    ],
)
def test_a_sample_that_always_kills_is_named_after_three_tries(crash, cause):
    dataset = Made(8, lambda index: crash() if index == 5 else index)
    loader, seen = sf.DataLoader(dataset, 2, num_workers=2, on_error="replace"), []
    batches = iter(loader)
    with pytest.raises(sf.Error, match=f"3 tries.*{cause}"):
        seen.extend(batch.tolist() for batch in batches)
    assert seen == [[0, 1], [2, 3]]
    assert eventually(lambda: len(loader.stats()["worker_pids"]) == 2)
    assert loader.stats()["worker_restarts"] == 3


def test_stacks_are_shown_though_the_trainer_has_reset_faulthandlers_signals(tmp_path):
    code = """
        import ctypes, faulthandler, signal, time, pytest, seedfeed as sf
        faulthandler.enable()
        faulthandler.register(signal.SIGURG)
        for number in (signal.SIGSEGV, signal.SIGURG):
            signal.signal(number, signal.SIG_DFL)  # Lightning does this at the end of a fit.
        def crash(batch): ctypes.string_at(0)
        def hang(batch): time.sleep(60)
        for fault, timeout in ((crash, 0), (hang, 0.3)):
            with pytest.raises(sf.Error, match=f"line .* in {fault.__name__}"):
                list(sf.DataLoader(range(1), num_workers=1, collate_fn=fault, timeout=timeout))
    """
    run(script(tmp_path, code))


def test_workers_that_die_in_setting_up_cause_an_error_and_no_storm():
    loader = sf.DataLoader(NOISY, num_workers=1, worker_init_fn=lambda _: os._exit(7))
    with pytest.raises(sf.Error, match="status 7 while setting up"):
        list(loader)
    time.sleep(2)
    assert loader.stats()["worker_restarts"] < 16


def test_a_template_that_cannot_start_causes_an_error(monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    with pytest.raises(sf.Error, match=r"cannot start a worker.*status 1"):
        list(sf.DataLoader(NOISY, num_workers=2, **CLEAN))


def test_bad_files_are_raised_or_replaced_by_their_key(photos):
    source = sf.ImageFolder(photos, sf.Resize((8, 8)))
    good = pull(sf.DataLoader(source, 4))
    files = sorted(photos.rglob("*.*"))
    files[1].write_bytes(b"")
    files[2].write_bytes(files[2].read_bytes()[:-200])
    files[9].write_text("not an image")
    files[20].unlink()
    causes = {1: "empty", 2: "truncated", 9: "not an image", 20: "No such file"}
    loader = sf.DataLoader(source)
    for index, cause in causes.items():
        with pytest.raises(sf.Error, match=f"sample {index} .*{files[index].name}.*{cause}"):
            loader.get_batch(0, index)

    def stand_in(index):
        candidates = reference.substitutes((5, 0, index, 0), 23) if index in causes else [index]
        return next(it for it in candidates if it not in causes)

    for workers, batch_size in [(1, 23), (3, 4)]:
        loader = sf.DataLoader(source, batch_size, num_workers=workers, on_error="replace", seed=5)
        got = []
        for batch in loader:
            info = loader.batch_info
            got += zip(info.indices.tolist(), info.valid.tolist(), rows_of(batch), strict=True)
        assert got == [(stand_in(i), i not in causes, good[stand_in(i)]) for i in range(23)]
        assert loader.stats()["replaced_samples"] == 4

    for file in files:
        file.write_bytes(b"")
    with pytest.raises(sf.Error, match="no good substitute was found in 32 tries"):
        loader.get_batch(0, 0)
    photos.rename(photos.with_name("unmounted"))
    with pytest.raises(sf.Error, match=r"cannot open .*photos: No such file or directory$"):
        loader.get_batch(0, 0)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_python_datasets_bad_samples_are_replaced_but_passing_faults_are_not(workers):
    def read(index):
        if index == 11:
            raise OSError(errno.EIO, "the disk stumbled")
        return 1 / (index % 4), index

    loader = sf.DataLoader(Made(11, read), 11, num_workers=workers, on_error="replace", seed=0)
    ((_, indices),) = loader
    expected = [
        next(it for it in [i, *reference.substitutes((0, 0, i, 0), 11)] if it % 4)
        for i in range(11)
    ]
    assert indices.tolist() == loader.batch_info.indices.tolist() == expected
    assert loader.batch_info.valid.tolist() == [i % 4 != 0 for i in range(11)]
    assert loader.stats()["replaced_samples"] == 3
    with pytest.raises(OSError, match="stumbled"):
        list(sf.DataLoader(Made(12, read), sampler=[11], num_workers=workers, on_error="replace"))


@pytest.mark.parametrize("kind", ["native", "python"])
def test_a_trainer_may_fork_run_subprocesses_and_keep_thousands_of_batches(source, kind):
    dataset = source if kind == "native" else NOISY
    loader = sf.DataLoader(dataset, 1, True, num_workers=2, persistent_workers=True, seed=0)
    kept = list(loader)
    descriptors = len(os.listdir("/proc/self/fd"))
    while loader.epoch < 100:
        for batch in loader:
            kept.append(batch)
            if len(kept) % 500 == 0:
                subprocess.run("true", check=True)
                if (child := os.fork()) == 0:
                    try:
                        same = rows_of(loader.get_batch(0, 0)) == rows_of(kept[0])
                        loader.close()
                        os._exit(not same)
                    finally:
                        os._exit(1)
                assert os.waitpid(child, 0)[1] == 0
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert [rows_of(batch)[0] for batch in kept] == pull(
        sf.DataLoader(dataset, 8, True, seed=0), 100
    )
    assert loader.stats()["daemon_restarts"] == 0
