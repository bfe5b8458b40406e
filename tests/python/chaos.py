"""Kills and stops Seedfeed's processes at random while trainers check every batch.

As a script it is `./run soak`: chaos.py KILLS SECONDS.
"""

import ctypes
import gc
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import seedfeed as sf
from support import (
    AUGMENT,
    SEEDFEED,
    Made,
    alive,
    descendants,
    eventually,
    members_of,
    noise,
    parent_of,
    rows_of,
    save,
)

EPOCHS = 50
PR_SET_CHILD_SUBREAPER = 36
M_MMAP_THRESHOLD = -3


def send(pids, number=signal.SIGKILL):
    """Signals only those that are still our descendants, since a pid may have been reused."""
    sent, ours = 0, set(descendants(os.getpid()))
    for pid in filter(ours.__contains__, pids):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            sent += 1
    return sent


def snapshots_of(workers):
    """Returns the snapshots of forked workers. They make up the process group of their parent."""
    group = os.getpgid(parent_of(workers[0])) if workers else None
    return [] if group in (None, os.getpgid(0)) else members_of(group)


class Killer:
    """Each fault picks workers, a snapshot, a template or the daemon of one of the loaders.

    A burst kills all of a loader's workers. A pause is a stop that is continued, and from any other
    stop the loader must recover by itself.
    """

    def __init__(self, loaders, seed):
        self.loaders, self.chance, self.done = loaders, random.Random(seed), Counter()

    def run(self, signals, seconds, failed):
        while self.done.total() < signals and not failed():
            with suppress(OSError):  # A process has ended while it was being looked at.
                sent = self.strike(self.chance.choice(list(self.loaders)))
                time.sleep(self.chance.uniform(0, 2 * sent * seconds / signals))

    def strike(self, name):
        loader, pick = self.loaders[name], self.chance.choices
        stats = loader.stats()
        workers, daemon = stats["worker_pids"], stats["daemon_pid"]
        victims = {"worker": workers, "daemon": [daemon]}
        if loader.multiprocessing_context:
            victims["template"] = sorted(set(descendants(daemon)) - set(workers))
        elif isinstance(loader.dataset, Made):
            victims["snapshot"] = snapshots_of(workers)
        # A template takes seconds to import, and must have time to do so between faults.
        slow_start = bool(loader.multiprocessing_context)
        (role,) = pick(list(victims), [25 if slow_start else 7, 1, 1][: len(victims)])
        bursts, stops = 8 * (role == "worker"), 2 * (role != "daemon" or not loader.socket)
        (fault,) = pick(["kill", "pause", "burst", "stop"], [70, 20, bursts, stops])
        pids = victims[role] if fault == "burst" or not victims[role] else pick(victims[role])
        sent = send(pids, signal.SIGSTOP if fault in ("pause", "stop") else signal.SIGKILL)
        if fault == "pause":
            time.sleep(self.chance.uniform(0, 0.1))
            send(pids, signal.SIGCONT)
        self.done[name, role, fault] += sent
        return sent

    def count(self, place):
        """Adds up the signals by loader (0), by role (1) or by fault (2)."""
        kinds = sorted({key[place] for key in self.done})
        return {it: sum(n for key, n in self.done.items() if key[place] == it) for it in kinds}


@contextmanager
def restarting_daemon(socket):
    """Runs a shared daemon, and starts it again whenever it dies."""
    running, ended = [], threading.Event()

    def serve():
        while not ended.is_set():
            running.append(subprocess.Popen([SEEDFEED, "serve", "--socket", socket, "--workers=3"]))
            running[-1].wait()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        assert eventually(socket.exists)
        yield
    finally:
        ended.set()
        while thread.is_alive():
            running[-1].send_signal(signal.SIGCONT)
            running[-1].terminate()
            thread.join(1)


def footprint(pid):
    """Private memory in MiB, and open descriptors."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def jobs_of(native, python, socket):
    """Maps each loader's name to its dataset and its options."""
    return {
        "native": (native, {"num_workers": 2}),
        "wide native": (native, {"num_workers": 32}),
        "shared native": (native, {"socket": socket}),
        "python": (python, {"num_workers": 2}),
        "wide python": (python, {"num_workers": 32}),
        "shared python": (python, {"num_workers": 2, "socket": socket}),
        "spawned": (python, {"num_workers": 2, "multiprocessing_context": "spawn"}),
    }


def chaos(jobs, signals, seconds, seed=0, each_epoch=lambda: None):
    """Returns the Killer and the number of batches checked. Raises if one differs or fails."""

    def make(dataset, **options):
        return sf.DataLoader(dataset, 4, True, seed=0, output="numpy", **options)

    def train(name):
        loader, checked = loaders[name], 0
        while not over.is_set():
            epoch = loader.epoch % EPOCHS
            loader.set_epoch(epoch)
            assert [rows_of(batch) for batch in loader] == expected[name][epoch], name
            assert rows_of(held[name]) == expected[name][0][0], name
            checked += len(loader)
            each_epoch()
            # Seven loaders at full speed would leave a new template no time for its imports.
            time.sleep(random.uniform(0, 0.02 * len(loader)))
        return checked

    expected, loaders, over = {}, {}, threading.Event()
    for name, (dataset, options) in jobs.items():
        with make(dataset) as calm:
            expected[name] = [[rows_of(batch) for batch in calm] for _ in range(EPOCHS)]
        loaders[name] = make(dataset, persistent_workers=True, timeout=2, **options)
    held = {name: next(iter(loader)) for name, loader in loaders.items()}
    killer = Killer(loaders, seed)
    try:
        with ThreadPoolExecutor(len(jobs)) as threads:
            trainers = [threads.submit(train, name) for name in jobs]
            try:
                killer.run(signals, seconds, lambda: any(it.done() for it in trainers))
            finally:
                over.set()
        return killer, sum(it.result() for it in trainers)
    finally:
        for loader in loaders.values():
            loader.close()


def recovery_milliseconds(dataset, method, victim):
    """Times a loader with one worker, from a kill to the first batch that is made after it."""
    times = []
    options = {"persistent_workers": True, "multiprocessing_context": method}
    with sf.DataLoader(dataset, 4, num_workers=1, **options) as loader:
        loader.get_batch(0, 0)
        for _ in range(20):
            pid = int(np.ravel(loader.stats()[victim])[0])
            begun = time.perf_counter()
            send([pid])
            assert eventually(lambda: not alive(pid))  # noqa: B023
            loader.get_batch(0, 0)
            times.append(1000 * (time.perf_counter() - begun))
    return f"median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"


def soak(kills, seconds):
    # A killed snapshot's twin and workers stay our descendants, and so can be killed in their turn.
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    # Python rebuilds its table of interned strings as our paths in /proc come and go. Without a
    # fixed threshold, glibc keeps a freed copy of it for each thread, which looks like a leak.
    assert ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20) == 1
    with tempfile.TemporaryDirectory() as folder:
        for i in range(64):
            save(noise(200, 200 + i, i), Path(folder) / "a" / f"{i}.jpg")
        native = sf.ImageFolder(folder, AUGMENT)
        python = Made(64, lambda index: (index, np.random.rand(5000)))
        socket, before = Path(folder) / "socket", footprint(os.getpid())
        usage, zombies, due = [], set(), [0.0]

        def each_epoch():
            if time.monotonic() < due[0]:
                return
            due[0] = time.monotonic() + 1
            usage.append(footprint(os.getpid()))
            # A zombie that has stayed for a second is an orphan, which only we can reap.
            found = {pid for pid in descendants(os.getpid()) if not alive(pid)}
            for pid in found & zombies:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
            zombies.update(found)
            zombies.intersection_update(found)

        with restarting_daemon(socket):
            killer, checked = chaos(jobs_of(native, python, socket), kills, seconds, 0, each_epoch)
        print(f"{checked} batches unchanged through {killer.done.total()} signals")
        print(*map(killer.count, range(3)), sep="\n")
        assert eventually(lambda: not any(map(alive, descendants(os.getpid()))))
        del killer
        gc.collect()
        assert footprint(os.getpid())[1] == before[1]
        print("no process and no descriptor is left")
        tenth = len(usage) // 10
        early, late = np.median(usage[tenth : 2 * tenth], 0), np.median(usage[-tenth:], 0)
        print(f"trainer: {early[0]:.1f} to {late[0]:.1f} MiB, {early[1]:.0f} to {late[1]:.0f} fds")
        assert late[0] < early[0] + 8
        assert late[1] <= early[1]

        # This part keeps one daemon alive. Above, each was killed long before a leak could show.
        with sf.DataLoader(native, 4, num_workers=2) as loader:
            daemon, usage = loader.stats()["daemon_pid"], []
            for _ in range(kills := min(kills, 1000)):
                list(loader)
                usage.append(footprint(daemon))
                send(loader.stats()["worker_pids"][-1:])
            tenth = max(kills // 10, 1)
            early, late = np.median(usage[:tenth], 0), np.median(usage[-tenth:], 0)
        print(f"one daemon through {kills} more kills of its workers:")
        print(f"daemon: {early[0]:.1f} to {late[0]:.1f} MiB, {early[1]:.0f} to {late[1]:.0f} fds")
        assert late[0] < early[0] + 1
        assert late[1] <= early[1]

        for name, dataset in [("native", native), ("python", python), ("spawned", python)]:
            method = "spawn" if name == "spawned" else None
            for role, victim in [("worker", "worker_pids"), ("daemon", "daemon_pid")]:
                print(f"recovery, {name} {role}: {recovery_milliseconds(dataset, method, victim)}")


if __name__ == "__main__":
    soak(int(sys.argv[1]), float(sys.argv[2]))
