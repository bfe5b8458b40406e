"""remote.py PHOTOS: what a batch from a Ray actor costs the trainer, beside what making it costs.

The actors are on other nodes than the trainer, so each batch crosses between two object stores.
"""

import os
import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import seedfeed as sf

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support import for_ray

ROUNDS = 5
SECONDS = 3
WARM = 30  # This many batches give every file its seek points.
MOST = 0.15


def datasets(photos):
    from torch.utils.data import ConcatDataset
    from torchvision import datasets
    from torchvision.transforms import v2

    crop = [sf.RandomResizedCrop(224), sf.RandomHorizontalFlip()]
    in_pillow = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    return {
        "uint8": sf.ImageFolder(photos, crop),
        "float32": sf.ImageFolder(photos, [*crop, sf.Normalize([0.5] * 3, [0.25] * 3)]),
        # Actors are checked before each of its epochs, so those are as long as real ones.
        "python-pillow": ConcatDataset([datasets.ImageFolder(photos, in_pillow)] * 1000),
    }


def loader_of(dataset, **options):
    return sf.DataLoader(
        dataset, 64, True, drop_last=True, seed=0, persistent_workers=True, **options
    )


def cost_of_making(dataset):
    """A worker's seconds for a batch, once every file has its seek points."""
    with loader_of(dataset, num_workers=1) as loader:
        batches, seconds = loader.forever(), []
        for _ in range(2):
            sum(1 for _ in islice(batches, WARM))
            seconds.append(loader.stats()["worker_seconds"])
        return (seconds[1] - seconds[0]) / WARM


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def costs_of_receiving(dataset, raylet):
    """Yields the CPU seconds of the trainer and of its node's raylet, for each remote batch.

    All of their time is counted, also what Ray's threads spend in the background.
    """
    with loader_of(dataset, remote_workers=2, num_workers=0) as loader:
        batches = loader.forever()

        def counts():
            made = [it["batches"] for it in loader.stats()["remote_workers"]]
            return time.process_time(), cpu_seconds(raylet), sum(made), min(made)

        while counts()[3] < WARM:
            next(batches)
        for _ in range(ROUNDS):
            before, end = counts(), time.monotonic() + SECONDS
            while time.monotonic() < end:
                next(batches)
            own, store, made, _ = (now - then for now, then in zip(counts(), before, strict=True))
            yield own / made, store / made


def paces(cluster, node):
    """Yields the rate with one local worker, then with two actors, then with a slow third too.

    A batch is a sleep, so that two cores can stand for several machines.
    """

    class Sleeping:
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            time.sleep(float(os.environ.get("PAUSE", 0.02)))
            return index

    for actors in (0, 2, 3):
        if actors == 3:
            cluster.add_node(num_cpus=1, env_vars={"PAUSE": "0.4"}, **node)
        with sf.DataLoader(Sleeping(), num_workers=1, remote_workers=actors) as loader:
            batches = iter(loader)
            while any(
                it["state"] not in ("working", "slow")
                for it in loader.stats().get("remote_workers", ())
            ):
                next(batches)
            begun = time.perf_counter()
            yield sum(1 for _ in islice(batches, 1500)) / (time.perf_counter() - begun)


def main(photos):
    import ray
    import torch
    from ray.cluster_utils import Cluster

    torch.set_num_threads(1)
    chosen = {name: (it, cost_of_making(it)) for name, it in datasets(photos).items()}
    node = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**30}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **node})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, **node)
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        raylet = cluster.head_node.all_processes["raylet"][0].process.pid
        for name, (dataset, making) in chosen.items():
            own, store = map(
                statistics.median, zip(*costs_of_receiving(dataset, raylet), strict=True)
            )
            verdict = "meeting" if own < MOST * making else "MISSING"
            print(
                f"{name}: {1e3 * own:.2f} ms of the trainer's for a batch that takes "
                f"{1e3 * making:.1f} ms to make: {own / making:.1%}, {verdict} under {MOST:.0%}; "
                f"so at most {64 / own:.0f} samples/s. Its raylet takes {1e3 * store:.1f} ms"
            )
        alone, two, three = paces(cluster, node)
        print(
            f"batches of 20 ms: {alone:.0f} a second from a local worker, {two:.0f} with two "
            f"actors too, and {three:.0f} with a third that takes 400 ms"
        )
    finally:
        ray.shutdown()
        cluster.shutdown()


def remote(photos, scratch):
    alone, environment = for_ray(scratch)
    command = [*alone, sys.executable, __file__, photos]
    yield from subprocess.check_output(command, env=environment, text=True).splitlines()


FIGURES = {"remote": remote}

if __name__ == "__main__":
    main(sys.argv[1])
