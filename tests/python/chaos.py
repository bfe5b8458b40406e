"""Kills Seedfeed's processes at random while a trainer checks every batch.

As a script it is `./run soak`: chaos.py KILLS SECONDS.
"""

import ctypes
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import seedfeed as sf
from support import (
    AUGMENT,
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


def kill(pid):
    """Kills a process only if it is still our descendant, since its pid may have been reused."""
    with suppress(OSError):
        if pid in descendants(os.getpid()):
            os.kill(pid, signal.SIGKILL)
            return True
    return False


def snapshots_of(workers):
    """Returns the snapshots of forked workers. They make up the process group of their parent."""
    group = os.getpgid(parent_of(workers[0])) if workers else None
    return [] if group in (None, os.getpgid(0)) else members_of(group)


class Killer(threading.Thread):
    """Each kill picks a worker, a snapshot, a template or the daemon of one of the loaders."""

    def __init__(self, loaders, kills, seconds, seed):
        super().__init__(daemon=True)
        self.loaders, self.kills, self.pause = loaders, kills, seconds / kills
        self.chance, self.done = random.Random(seed), Counter()

    def run(self):
        while self.done.total() < self.kills:
            time.sleep(self.chance.uniform(0, 2 * self.pause))
            name = self.chance.choice(list(self.loaders))
            stats = self.loaders[name].stats()
            with suppress(OSError):
                workers, daemon = stats["worker_pids"], stats["daemon_pid"]
                victims = {"worker": workers, "daemon": [daemon]}
                if name == "python":
                    victims["snapshot"] = snapshots_of(workers)
                elif name == "spawned":
                    victims["template"] = sorted(set(descendants(daemon)) - set(workers))
                (role,) = self.chance.choices(list(victims), [7, 1.5, 1.5][: len(victims)])
                if victims[role] and kill(self.chance.choice(victims[role])):
                    self.done[f"{name} {role}"] += 1


def footprint(pid):
    """Private memory in MiB, and open descriptors."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def chaos(datasets, kills, seconds, seed=0, each_epoch=lambda: None):
    """Returns the kills by kind and the batches checked. Raises if one batch differs."""

    def make(name, workers):
        options = {"persistent_workers": workers > 0, "seed": 0, "output": "numpy"}
        options["multiprocessing_context"] = "spawn" if name == "spawned" else None
        return sf.DataLoader(datasets[name], 4, True, num_workers=workers, **options)

    expected = {}
    for name in datasets:
        with make(name, 0) as calm:
            expected[name] = [[rows_of(batch) for batch in calm] for _ in range(EPOCHS)]
    loaders = {name: make(name, 2) for name in datasets}
    held = {name: next(iter(loader)) for name, loader in loaders.items()}
    killer, checked = Killer(loaders, kills, seconds, seed), 0
    killer.start()
    while killer.is_alive():
        for name, loader in loaders.items():
            epoch = loader.epoch % EPOCHS
            loader.set_epoch(epoch)
            assert [rows_of(batch) for batch in loader] == expected[name][epoch]
            assert rows_of(held[name]) == expected[name][0][0]
            checked += len(loader)
        each_epoch()
    assert killer.done.total() == kills
    for loader in loaders.values():
        loader.close()
    return killer.done, checked


def recovery_milliseconds(dataset, method, victim):
    """Times a loader with one worker, from a kill to the first batch that is made after it."""
    times = []
    options = {"persistent_workers": True, "multiprocessing_context": method}
    with sf.DataLoader(dataset, 4, num_workers=1, **options) as loader:
        loader.get_batch(0, 0)
        for _ in range(20):
            pid = int(np.ravel(loader.stats()[victim])[0])
            begun = time.perf_counter()
            kill(pid)
            assert eventually(lambda: not alive(pid))  # noqa: B023
            loader.get_batch(0, 0)
            times.append(1000 * (time.perf_counter() - begun))
    return f"median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"


def soak(kills, seconds):
    # A killed snapshot's twin and workers stay our descendants, and so can be killed in their turn.
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    with tempfile.TemporaryDirectory() as folder:
        for i in range(64):
            save(noise(200, 200 + i, i), Path(folder) / "a" / f"{i}.jpg")
        datasets = {
            "native": sf.ImageFolder(folder, AUGMENT),
            "python": Made(64, lambda index: (index, np.random.rand(5000))),
        }
        datasets["spawned"] = datasets["python"]
        usage = []
        done, checked = chaos(
            datasets, kills, seconds, each_epoch=lambda: usage.append(footprint(os.getpid()))
        )
        print(f"{checked} batches unchanged through {dict(sorted(done.items()))}")
        tenth = len(usage) // 10
        early, late = np.median(usage[tenth : 2 * tenth], 0), np.median(usage[-tenth:], 0)
        print(f"trainer: {early[0]:.1f} to {late[0]:.1f} MiB, {early[1]:.0f} to {late[1]:.0f} fds")
        assert late[0] < early[0] + 8
        assert late[1] <= early[1]

        # This part keeps one daemon alive. Above, each was killed long before a leak could show.
        with sf.DataLoader(datasets["native"], 4, num_workers=2) as loader:
            daemon, usage = loader.stats()["daemon_pid"], []
            for _ in range(kills):
                list(loader)
                usage.append(footprint(daemon))
                kill(loader.stats()["worker_pids"][-1])
            tenth = max(kills // 10, 1)
            early, late = np.median(usage[:tenth], 0), np.median(usage[-tenth:], 0)
        print(f"one daemon through {kills} more kills of its workers:")
        print(f"daemon: {early[0]:.1f} to {late[0]:.1f} MiB, {early[1]:.0f} to {late[1]:.0f} fds")
        assert late[0] < early[0] + 1
        assert late[1] <= early[1]

        for name, dataset in datasets.items():
            method = "spawn" if name == "spawned" else None
            for role, victim in [("worker", "worker_pids"), ("daemon", "daemon_pid")]:
                print(f"recovery, {name} {role}: {recovery_milliseconds(dataset, method, victim)}")


if __name__ == "__main__":
    soak(int(sys.argv[1]), float(sys.argv[2]))
