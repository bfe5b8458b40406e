"""The figures for many sources, and for a job beside one whose mount hangs."""

import os
import resource
import shutil
import statistics
import sys
import threading
import time
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path

import numpy as np

import seedfeed as sf
from scale import OPS, ROUNDS, daemon

sys.path.append(str(Path(__file__).parents[1] / "python"))
from hung_mount import OPEN, READ, mirrored


def many_sources(photos, scratch):
    """Measures the CPU time to make 1,000 sources of 16 files, their Mix and its first batch."""
    (folder := scratch / "sources").mkdir()
    for number in range(16_000):
        (folder / str(number // 16)).mkdir(exist_ok=True)
        np.arange(4097, dtype=np.uint16).tofile(folder / str(number // 16) / f"{number}.bin")

    def cpu_seconds():
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(sum(resource.getrusage(it)[:2]) for it in whose)

    times = []
    for _ in range(ROUNDS):
        before = cpu_seconds()
        parts = [sf.Tokens(folder / str(it) / "*.bin", 128, "uint16") for it in range(1000)]
        with sf.DataLoader(sf.Mix(parts, [1] * 1000), 16, True, num_workers=2) as loader:
            next(iter(loader))
        times.append(cpu_seconds() - before)
    seconds = statistics.median(times)
    yield f"{seconds:.2f} CPU seconds, {'meeting' if seconds < 2 else 'MISSING'} 2"


def _rate(loader, seconds):
    begun, samples = time.perf_counter(), 0
    for images, _ in chain.from_iterable(repeat(loader)):
        samples += len(images)
        if (elapsed := time.perf_counter() - begun) > seconds:
            return samples / elapsed


def _pull_through_errors(loader, over):
    while not over.is_set():
        with suppress(sf.Error):
            list(loader)


def hung_mount(photos, scratch):
    """Compares a job's rate alone with its rate beside a sick job."""
    socket, over = scratch / "hung.socket", threading.Event()
    shutil.copytree(min(Path(photos).glob("*/")), scratch / "mirrored" / "class")
    if os.geteuid() != 0:
        yield "not measured, since only root can mount the mirror"
        return
    faults = [
        ("reads hang", {"hold": [READ]}, 0),
        ("opens hang, timeout=1", {"hold": [OPEN]}, 1),
        ("each read takes 0.1 s", {"hold": [READ], "seconds": 0.1}, 0),
    ]
    for number, (name, fault, timeout) in enumerate(faults):
        with (
            mirrored(scratch / "mirrored", mount := scratch / f"sick{number}") as rules,
            daemon(socket),
        ):
            healthy = sf.DataLoader(sf.ImageFolder(photos, OPS), 16, True, socket=socket)
            _rate(healthy, 1)
            alone = _rate(healthy, 5)
            sick = sf.DataLoader(sf.ImageFolder(mount, OPS), 4, socket=socket, timeout=timeout)
            rules(**fault)
            over.clear()
            (thread := threading.Thread(target=_pull_through_errors, args=(sick, over))).start()
            _rate(healthy, 1)
            share = _rate(healthy, 5) / alone
            over.set()
            for loader in sick, healthy:
                loader.close()
            thread.join()
            rules()
        verdict = "meeting" if share >= 0.5 else "MISSING"
        yield f"{name}: {share:.2f} of its rate alone, {verdict} 0.5"


FIGURES = {it.__name__: it for it in (many_sources, hung_mount)}
