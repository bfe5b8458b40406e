"""contenders.py WORK LOADER PHOTOS SCRATCH: one loader on one work. Prints samples per second.

Each imports only what it needs, since the peers live in environments of their own.
"""

import os
import sys
import tempfile
import time
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np

import peers
from peers import WORKERS

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WARM_SECONDS, TIMED_SECONDS = 1.0, 3.0


def photo_ops(it, work, floats):
    """`it` is seedfeed or torchvision's v2."""
    if work == "evaluation":
        return [it.Resize(256), it.CenterCrop(224)]
    if work != "recipe":
        tail = [*floats, it.Normalize(MEAN, STD)] if work == "float32" else []
        return [it.RandomResizedCrop(224), it.RandomHorizontalFlip(), *tail]
    return [
        it.RandomResizedCrop(176),
        it.RandomHorizontalFlip(),
        it.TrivialAugmentWide(interpolation=2),
        *floats,
        it.Normalize(MEAN, STD),
        it.RandomErasing(0.1),
    ]


def mixes(it):
    return it.RandomChoice(
        [it.MixUp(alpha=0.2, num_classes=1000), it.CutMix(alpha=1.0, num_classes=1000)]
    )


def under_new_names(photos, scratch):
    """A folder that has the photos many times over. Seek points are kept by path."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    for number in range(200):
        (root / str(number)).symlink_to(Path(photos).resolve())
    return root


def native(work, name, photos, scratch, size):
    import seedfeed as sf

    options = {"shuffle": True, "drop_last": True, "cache": "2GB" if work == "cached" else None}
    options["num_workers"] = 1 if name == "seedfeed-1-worker" else WORKERS
    if name == "seedfeed-libjpeg" and "peers-libjpeg" not in sf.__file__:
        sys.exit("it is not installed")
    if work == "tokens":
        return sf.DataLoader(sf.Tokens(scratch / "tokens.bin", 2048, "uint16"), size, **options)
    first = name == "seedfeed-first"
    ops = photo_ops(sf, work, []) + [mixes(sf)] * (work == "recipe")
    source = sf.ImageFolder(under_new_names(photos, scratch) if first else photos, ops)
    loader = sf.DataLoader(source, size, **options)
    for _ in range(0 if first else 4):
        sum(1 for _ in loader)
    return loader


class Long:
    """A dataset with one long epoch, so that no loader pays for starting another."""

    def __init__(self, read, length):
        self.read, self.length = read, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.read(index)


def python_dataset(work, loader, photos, scratch):
    """The dataset, and its collate_fn."""
    import torch
    import torchvision
    from torchvision.transforms import v2

    if work == "python-integers":
        return range(4_000_000), None
    if work == "python-tensors":
        tensors = torch.rand(64, 3, 224, 224)
        return Long(lambda index: tensors[index % 64], 10**6), None
    if work == "inline-tensors":
        return torch.utils.data.TensorDataset(torch.rand(10**5, 32), torch.arange(10**5)), None
    if work.endswith("-arrow"):
        import datasets

        ids = np.random.default_rng(0).integers(0, 50257, (300_000, 128), np.int32)
        columns = {"input_ids": ids, "attention_mask": np.ones_like(ids, np.int8)}
        return datasets.Dataset.from_dict(columns).with_format("torch"), None
    if work == "tokens":
        tokens = np.asarray(np.memmap(scratch / "tokens.bin", np.uint16, "r"))
        windows = (len(tokens) - 1) // 2048

        def window(index):
            start = index % windows * 2048
            return torch.from_numpy(tokens[start : start + 2049].astype(np.int64))

        return Long(window, 10**6), None

    ops = photo_ops(v2, work, [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])
    ops += [v2.PILToTensor()] * (work not in ("float32", "recipe"))
    options = {}
    if loader == "torch-decode_image":
        options["loader"] = lambda path: torchvision.io.decode_image(path, "RGB")
    folder = torchvision.datasets.ImageFolder(photos, v2.Compose(ops), **options)
    mix, stack = mixes(v2), torch.utils.data.default_collate
    collate = (lambda samples: mix(*stack(samples))) if work == "recipe" else None
    return Long(lambda index: folder[index % len(folder)], 100_000), collate


def start(work, loader, photos, scratch):
    """An iterable of batches, and their size."""
    size = {"tokens": 16, "python-integers": 8, "large": 8}.get(
        work, 1024 if "arrow" in work else 64
    )
    if peer := getattr(peers, loader.removesuffix("-pypi"), None):
        return peer(photos, scratch), size
    if loader.startswith("seedfeed") and not work.startswith(("python", "inline")):
        return native(work, loader, photos, scratch, size), size
    import torch

    import seedfeed

    torch.set_num_threads(1)
    kind = seedfeed.DataLoader if loader == "seedfeed" else torch.utils.data.DataLoader
    dataset, collate = python_dataset(work, loader, photos, scratch)
    if work.startswith("inline"):
        return kind(dataset, size, True), size
    depth = 4 if size >= 64 else 16
    options = {"num_workers": WORKERS, "prefetch_factor": depth, "collate_fn": collate}
    return kind(dataset, size, True, **options), size


def pull_for(batches, seconds):
    """Batches are counted in eights, since two workers deliver in bursts."""
    count, begun = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - begun) < seconds:
        count += sum(1 for _ in islice(batches, 8))
    return count / elapsed


if __name__ == "__main__":
    loader, batch_size = start(*sys.argv[1:3], sys.argv[3], Path(sys.argv[4]))
    batches = chain.from_iterable(repeat(loader))
    next(batches)
    pull_for(batches, WARM_SECONDS)  # It also empties whatever was prefetched.
    print(batch_size * pull_for(batches, TIMED_SECONDS), flush=True)
    if sys.argv[2] == "seedfeed-first":
        stats = loader.stats()  # With MixUp, each task loads one row a second time.
        assert stats["seek_decodes"] < 0.2 * stats["samples"], "this was not a first epoch"
    if sys.argv[2] in ("ffcv", "spdl"):
        os._exit(0)  # These loaders' threads would keep the process from exiting.
