"""The figures that are not a rate beside a peer's. Each function yields lines to print."""

import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from itertools import chain, islice, repeat
from pathlib import Path

import seedfeed as sf

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support import SEEDFEED, daemon

OPS = (sf.RandomResizedCrop(224), sf.RandomHorizontalFlip())
ROUNDS = 5


def _pull(loader, count):
    for _ in islice(chain.from_iterable(repeat(loader)), count):
        pass


def _tokens(scratch):
    return sf.DataLoader(sf.Tokens(scratch / "tokens.bin", 2048, "uint16"), 16, True, num_workers=2)


def _megabytes(loader):
    """Proportional set size, of the daemon and its workers."""
    stats = loader.stats()
    pids = [stats["daemon_pid"], *stats["worker_pids"]]
    texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(int(text.split("\nPss:")[1].split()[0]) for text in texts) * 1024 / 1e6


def shared(photos, scratch):
    job, socket = scratch / "job.json", scratch / "socket"
    job.write_text(sf.DataLoader(sf.ImageFolder(photos, OPS), 64, True, seed=0).job_json())

    def cpu_seconds(trainers):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with daemon(socket):
            run = [SEEDFEED, "run", job, "--socket", socket, "--epochs", "15"]
            running = [subprocess.Popen(run, stdout=subprocess.PIPE) for _ in range(trainers)]
            assert len({it.communicate()[0].split()[-1] for it in running}) == 1
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    rounds = [(cpu_seconds(1), cpu_seconds(4)) for _ in range(ROUNDS)]
    one, four = map(statistics.median, zip(*rounds, strict=True))
    verdict = "meeting" if four <= 1.4 * one else "MISSING"
    yield f"CPU seconds: one trainer {one:.2f}, four {four:.2f}: {four / one:.2f}x, {verdict} 1.4x"


def coordinator(photos, scratch):
    """Measures the coordinator's CPU time for a task.

    In both jobs a batch is one task, so the figure includes reading and answering a request.
    """
    idle = sf.DataLoader(sf.ImageFolder(photos, OPS), 2, True, num_workers=2)
    for name, loader, count in [("busy", _tokens(scratch), 20_000), ("mostly asleep", idle, 1000)]:
        clock, costs = Path(f"/proc/{loader.stats()['daemon_pid']}/schedstat"), []
        for _ in range(ROUNDS):
            before = int(clock.read_text().split()[0])
            _pull(loader, count)
            costs.append((int(clock.read_text().split()[0]) - before) / count / 1000)
        cost = statistics.median(costs)
        yield f"{name}: {cost:.1f} us for a task, which feeds {8000 / cost:.0f} workers 8 ms tasks"


def next_time(photos, scratch):
    loader, times = _tokens(scratch), []
    batches = iter(loader)
    for _ in range(2000):
        until = time.perf_counter() + 0.0005
        while time.perf_counter() < until:
            os.sched_yield()
        begun = time.perf_counter()
        next(batches)
        times.append(1e6 * (time.perf_counter() - begun))
    program = Path(__file__).parents[2] / "build" / "release" / "bin" / "next_time"
    in_cpp = float(subprocess.check_output([program, SEEDFEED, loader.job_json()]))
    yield f"a ready batch takes {in_cpp:.1f} us in C++, {statistics.median(times):.1f} us in Python"


def memory(photos, scratch):
    for workers in (2, 64):
        with sf.DataLoader(sf.ImageFolder(photos, OPS), 64, True, num_workers=workers) as loader:
            _pull(loader, 60)
            yield f"{workers} workers: {_megabytes(loader):.0f} MB"
            tables = loader.stats()["seek_used_bytes"]
    sizes = [path.stat().st_size for path in Path(photos).glob("*/*")]
    yield f"seek points: {tables / len(sizes):.0f} bytes a photo, or {tables / sum(sizes):.1%}"


def index(photos, scratch):
    """Measures the index's memory for file names like ImageNet's.

    Every class is a link to the same folder, so there is no need to create a million files.
    """
    (scratch / "class").mkdir()
    photo = shutil.copy(min(Path(photos).glob("*/*"), key=os.path.getsize), scratch)
    for i in range(1300):
        os.link(photo, scratch / "class" / f"n01440764_{i:05}.JPEG")
    for classes, workers in [(1000, 2), (1000, 16), (10_000, 2)]:
        (root := scratch / f"{classes}-{workers}").mkdir()
        for i in range(classes):
            (root / f"n{i:08}").symlink_to(scratch / "class")
        begun, before = time.perf_counter(), _shared_megabytes()
        source = sf.ImageFolder(root, sf.Resize((8, 8)))
        seconds, size = time.perf_counter() - begun, _shared_megabytes() - before
        with sf.DataLoader(source, 1000, True, num_workers=workers) as loader:
            _pull(loader, 20)
            yield (
                f"{len(source)} files: scanned in {seconds:.1f} s to an index of {size:.0f} MB; "
                f"with it {workers} workers and their daemon take {_megabytes(loader):.0f} MB"
            )
        del source, loader


def _shared_megabytes():
    links = [it for it in Path("/proc/self/fd").iterdir() if "seedfeed-index" in str(it.resolve())]
    return sum(link.stat().st_size for link in links) / 1e6


def cold(photos, scratch):
    """A first and a later epoch, with the photos in the page cache and out of it."""
    source, socket = sf.ImageFolder(photos, OPS), scratch / "socket"
    # With a sampler of the trainer's own, the loader prefetches nothing past the epoch's end.
    order = random.Random(0).sample(range(len(source)), len(source))

    def epoch(evict):
        for path in Path(photos).glob("*/*"):
            with path.open("rb") as file:
                if evict:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                else:
                    file.read()
        with sf.DataLoader(source, 64, sampler=order, socket=socket) as loader:
            begun = time.perf_counter()
            _pull(loader, len(loader))
            rate, stats = len(source) / (time.perf_counter() - begun), loader.stats()
        return (
            rate,
            stats["stage_seconds"]["read"] / stats["worker_seconds"],
            stats["storage_bytes"],
        )

    def two_epochs(evict):
        with daemon(socket):
            return epoch(evict), epoch(evict)

    rounds = [(*two_epochs(True), *two_epochs(False)) for _ in range(ROUNDS)]
    names = ("cold, first", "cold, later", "warm, first", "warm, later")
    for name, results in zip(names, zip(*rounds, strict=True), strict=True):
        rate, share, read = map(statistics.median, zip(*results, strict=True))
        yield f"{name}: {rate:.0f} samples/s, {read / 1e6:.0f} MB from storage, {share:.1%} reading"


FIGURES = {it.__name__: it for it in (shared, coordinator, next_time, memory, index, cold)}
