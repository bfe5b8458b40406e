"""Tests cleanup after a trainer, unusual machines, and the limits on input."""

import ctypes
import gc
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import seedfeed as sf
from support import (
    FIXTURES,
    SEEDFEED,
    Made,
    alive,
    cli,
    daemon,
    descendants,
    eventually,
    pull,
    run,
    save,
    script,
)

TRAINER = """
    import os, subprocess, sys, threading, time, seedfeed as sf

    class Data:
        def __len__(self):
            return 9
        def __getitem__(self, index):
            if index == 2:
                subprocess.run(["sleep", "1000"])
            return index

    native = sf.DataLoader(sf.ImageFolder(sys.argv[1], sf.CenterCrop(4)), num_workers=2)
    python = iter(sf.DataLoader(Data(), num_workers=2, multiprocessing_context=sys.argv[2]))
    held = next(iter(native)), next(python), next(python)
    threading.Thread(target=lambda: list(python), daemon=True).start()
    bystander = os.fork()  # It holds copies of the sockets, and outlives the trainer.
    if bystander == 0:
        os.setsid(), os.close(1), os.close(2), time.sleep(60), os._exit(0)
    print(bystander, flush=True)
    input()
"""


@pytest.mark.parametrize("end", ["exit", "SIGINT", "SIGKILL"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_nothing_is_left_two_seconds_after_the_trainer_ends(tmp_path, photos, end, method):
    (tmp_path / "tmp").mkdir()
    command = script(tmp_path, TRAINER)
    with subprocess.Popen(
        [command[0], "-Wignore", command[1], photos, method],
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as trainer:
        bystander = int(trainer.stdout.readline())
        try:
            # There are two daemons, four workers, a worker's subprocess and the bystander, and
            # either a template or two snapshots.
            expected = 9 if method == "spawn" else 10
            assert eventually(lambda: len(descendants(trainer.pid)) == expected)
            assert eventually(lambda: os.getsid(bystander) == bystander)
            started = set(descendants(trainer.pid)) - {bystander}
            if end == "exit":
                print(file=trainer.stdin, flush=True)
            else:
                os.killpg(trainer.pid, getattr(signal, end))
            status = trainer.wait()
            assert eventually(lambda: not any(map(alive, started)), seconds=2)
        finally:
            os.kill(bystander, signal.SIGKILL)
        errors = trainer.stderr.read()
    assert status == (0 if end == "exit" else -getattr(signal, end))
    assert errors.splitlines()[-1:] == ["KeyboardInterrupt"] * (end == "SIGINT")
    assert errors.count("Traceback") == (end == "SIGINT")
    assert not list((tmp_path / "tmp").iterdir())


def test_a_trainer_may_exit_while_its_threads_are_in_a_dataset_or_a_sampler(tmp_path):
    command = script(
        tmp_path,
        """
        import threading, time, seedfeed as sf

        sf._worker.seeding._PATIENCE = 0.1  # Each thread takes the generators from the one before.
        inside = threading.Semaphore(0)

        def linger():
            inside.release()
            while True:
                time.sleep(0.001)

        class Data:
            def __len__(self):
                return 2
            def __getitem__(self, index):
                return linger() if index == 1 else 1 / 0

        for options in ({"sampler": [1]}, {"sampler": iter(linger, 0)}, {"on_error": "replace"}):
            loader = sf.DataLoader(Data(), **options)
            threading.Thread(target=list, args=[loader], daemon=True).start()
            inside.acquire()
        """,
    )
    assert run(command).stderr == ""


def test_a_trainer_may_exit_while_its_threads_are_receiving_batches(tmp_path, photos):
    command = script(
        tmp_path,
        """
        import sys, threading, seedfeed as sf

        source = sf.ImageFolder(sys.argv[1], sf.Resize((300, 300)))
        receiving = threading.Semaphore(0)

        def pull(loader):
            while True:
                for _ in loader:
                    receiving.release()

        for _ in range(3):
            loader = sf.DataLoader(source, 8, num_workers=1, output="numpy")
            threading.Thread(target=pull, args=[loader], daemon=True).start()
        for _ in range(30):
            receiving.acquire()
        """,
    )
    assert run([*command, photos]).stderr == ""


def test_close_ends_the_daemon_of_an_earlier_epoch():
    loader = sf.DataLoader(Made(2), num_workers=1)
    list(loader)
    pid = loader.stats()["daemon_pid"]
    loader.num_workers = 0
    loader.get_batch(0, 0)
    loader.close()
    assert not alive(pid)


def test_a_loader_that_its_own_sampler_refers_to_is_collected(source):
    class Sampler(list):
        pass

    sampler = Sampler(range(20))
    sampler.loader = sf.DataLoader(source, sampler=sampler)
    next(iter(sampler.loader))
    pid = sampler.loader.stats()["daemon_pid"]
    del sampler
    gc.collect()
    assert not alive(pid)


def test_a_thousand_loaders_leave_nothing(source):
    def usage():
        maps = Path("/proc/self/maps").read_text().count("seedfeed-")
        return len(os.listdir("/proc/self/fd")), maps, len(descendants(os.getpid()))

    before = usage()
    for _ in range(1000):
        with sf.DataLoader(source, num_workers=1) as loader:
            next(iter(loader))
    assert all(now <= then for now, then in zip(usage(), before, strict=True))


def test_a_paused_trainer_is_slow_and_not_dead(tmp_path):
    job = json.loads((FIXTURES / "v1" / "train.json").read_text())
    job["source"]["image_folder"]["root"] = str(FIXTURES / "v1" / "photos")
    (tmp_path / "job.json").write_text(json.dumps({**job, "timeout": 0.5}))
    command = ["run", tmp_path / "job.json", "--epochs", "2000"]
    state = tmp_path / "state"
    with subprocess.Popen(
        [SEEDFEED, *command, "--state", state],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as trainer:
        assert eventually(state.exists)
        # First only the trainer stops, as under a debugger. Then every process stops, as when a
        # scheduler suspends a job.
        for pids in ([trainer.pid], [trainer.pid, *descendants(trainer.pid)]):
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            time.sleep(float(os.environ.get("SEEDFEED_TEST_PAUSE", 2)))
            for pid in pids:
                os.kill(pid, signal.SIGCONT)
        output, errors = trainer.communicate()
    assert (output.split()[-1], errors) == (cli(*command).stdout.split()[-1], "")


def test_an_idle_daemon_uses_no_cpu(source):
    loader = sf.DataLoader(source, 4, timeout=5)
    next(iter(loader))
    pids = [loader.stats()["daemon_pid"], *loader.stats()["worker_pids"]]

    def usage(pid):
        """Returns a process's CPU time in nanoseconds, and its counts of context switches."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
        switches = Path(f"/proc/{pid}/status").read_text().split("\nvoluntary")[1]
        return time.clock_gettime_ns(clock.value), switches

    def unchanged_for_a_while():
        before = list(map(usage, pids))
        time.sleep(0.5)
        return before == list(map(usage, pids))

    assert all(usage(pid)[0] > 0 for pid in pids)
    assert eventually(unchanged_for_a_while)


def test_a_tiny_dev_shm_an_odd_tmpdir_and_few_descriptors(tmp_path, photos):
    command = script(
        tmp_path,
        """
        import sys, numpy as np, torch, seedfeed as sf

        class Data:
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return np.ones(40 << 20, np.uint8)

        native = sf.DataLoader(sf.ImageFolder(sys.argv[1], sf.Resize((1200, 1200))), 23)
        collate = lambda samples: torch.utils.data.default_collate(samples)
        python = sf.DataLoader(Data(), 2, num_workers=2, collate_fn=collate)
        print(len(list(native)), len(list(python)))
        """,
    )
    confine = 'mount -t tmpfs -o size=64m none /dev/shm && ulimit -n 48 && exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    environment = {**os.environ, "TMPDIR": "/no such folder/" + "x" * 200}
    assert (
        run([*unshare, "sh", "-c", confine, "sh", *command, photos], env=environment).stdout
        == "1 4\n"
    )


@pytest.mark.parametrize("limit", range(5, 30, 2))
def test_too_few_descriptors_is_an_error_and_never_a_hang(limit):
    command = [SEEDFEED, "run", FIXTURES / "v1" / "train.json", "--workers", "2"]
    done = subprocess.run(
        ["prlimit", f"--nofile={limit}", *command], capture_output=True, text=True, timeout=60
    )
    assert "digest" in done.stdout or (done.returncode == 1 and "Too many open" in done.stderr)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_a_user_who_is_not_root_is_served_and_no_other():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o777)
        program = shutil.copy(SEEDFEED, folder)
        job = shutil.copytree(FIXTURES / "v1", folder / "v1") / "train.json"
        nobody = {"user": 65534, "group": 65534, "cwd": folder, "executable": program}
        expected = cli("run", job).stdout.split()[-1]
        assert cli("run", job, **nobody).stdout.split()[-1] == expected
        with daemon(folder / "theirs", **nobody), daemon(folder / "ours"):
            assert expected in cli("run", job, "--socket", folder / "theirs", **nobody).stdout
            for socket, user in [("theirs", {}), ("ours", nobody)]:
                refused = cli("run", job, "--socket", folder / socket, **user)
                assert "serves only its own user" in refused.stderr


def test_the_daemon_checks_its_peer_even_if_the_socket_is_opened_up(socket):
    if os.geteuid() != 0:
        pytest.skip("only root can be two users")
    import socket as sockets

    with daemon(socket), sockets.socket(sockets.AF_UNIX) as client:
        socket.chmod(0o666)
        handle = os.open(socket, os.O_PATH)
        os.seteuid(65534)
        try:
            client.connect(f"/proc/self/fd/{handle}")
        finally:
            os.seteuid(0)
            os.close(handle)
        assert b"serves only its own user" in client.recv(1000)


def test_daemon_and_trainer_may_live_in_different_namespaces(socket, source):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a PID namespace")
    with daemon(socket, prefix=unshare) as process:
        loader = sf.DataLoader(source, 4, seed=0, socket=socket)
        assert pull(loader) == pull(sf.DataLoader(source, 4, seed=0))
        assert loader.stats()["daemon_pid"] == 1
        process.kill()


@pytest.mark.parametrize(
    "name",
    ["PIXELS", "SCANS", "FILE_BYTES", "BATCH_BYTES", "PREFETCH_BYTES", "FRAME_BYTES", "JOB_BYTES"],
)
def test_a_limit_is_named_with_how_to_raise_it(monkeypatch, name):
    job = FIXTURES / "v1" / "train.json"
    limit = {"SCANS": "2", "FRAME_BYTES": "20"}.get(name, "200")
    done = cli("run", job, env={**os.environ, f"SEEDFEED_MAX_{name}": limit})
    assert done.returncode == 1
    assert done.stderr.endswith(f"; raise it with SEEDFEED_MAX_{name}\n")


def test_a_native_sample_that_exhausts_memory_is_named_and_never_replaced(tmp_path):
    save(np.zeros((9000, 9000), np.uint8), tmp_path / "a" / "huge.png")
    save(np.zeros((9, 9), np.uint8), tmp_path / "a" / "small.png")
    source = sf.ImageFolder(tmp_path, sf.Resize((4, 4)))
    loader = sf.DataLoader(source, num_workers=1, on_error="replace")
    resource.prlimit(loader.stats()["worker_pids"][0], resource.RLIMIT_AS, (200 << 20, 200 << 20))
    with pytest.raises(sf.Error, match=r"huge.png.*out of memory"):
        loader.get_batch(0, 0)
    assert loader.get_batch(0, 1).image.shape == (1, 3, 4, 4)


def test_a_job_too_large_for_memory_is_refused_at_once(photos):
    with pytest.raises(sf.Error, match="SEEDFEED_MAX_BATCH_BYTES"):
        sf.DataLoader(sf.ImageFolder(photos, sf.Resize((9000, 9000))), 1000)
    with pytest.raises(sf.Error, match="SEEDFEED_MAX_PREFETCH_BYTES"):
        sf.DataLoader(sf.ImageFolder(photos, sf.Resize((5000, 5000))), 100, prefetch_factor=4000)


@pytest.mark.parametrize("name", ["BATCH_BYTES", "PREFETCH_BYTES"])
def test_a_python_batch_past_a_limit_is_refused(monkeypatch, name):
    monkeypatch.setenv(f"SEEDFEED_MAX_{name}", "1000000")
    with pytest.raises(sf.Error, match=f"SEEDFEED_MAX_{name}"):
        list(sf.DataLoader(Made(2, lambda index: np.ones(10**6)), num_workers=1))


def test_connections_past_the_limit_are_refused(socket, source):
    with daemon(socket, env={**os.environ, "SEEDFEED_MAX_CONNECTIONS": "2"}):
        loaders = [sf.DataLoader(source, socket=socket) for _ in range(2)]
        with pytest.raises(sf.Error, match="SEEDFEED_MAX_CONNECTIONS"):
            sf.DataLoader(source, socket=socket)
        assert len(pull(loaders[0])) == 23
