"""Iterable datasets of each kind that people write, and ways to read them."""

import io
import json
import math
import random
import tarfile
import time
from itertools import count, islice

import numpy as np
import torch
from torch.utils.data import ChainDataset, IterableDataset, get_worker_info

import seedfeed as sf

# Most of these tests ask for more workers than some of their datasets can use.
QUIET = "ignore:the dataset does not look|this rank has"


class Iterating(IterableDataset):
    """A dataset whose items are those of `make(self)`."""

    def __init__(self, make, **attributes):
        self.make = make
        vars(self).update(attributes)

    def __iter__(self):
        return iter(self.make(self))


def share(items):
    info = get_worker_info()
    return islice(items, info.id, None, info.num_workers) if info else items


def draws():
    return [random.random(), np.random.rand(), torch.rand(()).item(), sf.rng().random()]


def through_buffer(items, size=10):
    buffer = []
    for item in items:
        buffer.append(item)
        if len(buffer) == size:
            yield buffer.pop(random.randrange(size))
    yield from buffer


def numbers(size=100):
    return Iterating(lambda it: share(range(size)))


def augmented(items):
    return (np.array([it, *draws()]) for it in items)


def split_range(worker):
    """This is the way of torch's documentation."""
    info = get_worker_info()
    dataset = info.dataset
    each = math.ceil((dataset.end - dataset.start) / info.num_workers)
    dataset.start += worker * each
    dataset.end = min(dataset.start + each, dataset.end)


class Counting(IterableDataset):
    """It has an exact state, and writes a byte to `log` for each item."""

    def __init__(self, size, log=None):
        self.size, self.log, self.done = size, log, 0

    def __iter__(self):
        info = get_worker_info()
        for item in range(info.id, self.size, info.num_workers)[self.done :]:
            self.done += 1
            if self.log:
                with open(self.log, "a") as file:
                    file.write(".")
            yield np.array([item, *draws()])

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class Buffered(Counting):
    """Its state leaves its buffer out."""

    def __iter__(self):
        return through_buffer(super().__iter__())


def clocked():
    def make(it):
        generator = random.Random(time.time_ns())
        return (np.array([item, generator.random()]) for item in share(range(400)))

    return Iterating(make)


def write_parquet(folder, files=8, rows=50):
    import pyarrow as pa
    import pyarrow.parquet as pq

    for file in range(files):
        ids = range(file * rows, (file + 1) * rows)
        table = pa.table({"id": ids, "text": [f"row {it}" for it in ids]})
        pq.write_table(table, folder / f"{file:02}.parquet", row_group_size=20)


def hugging_face(folder, shuffled=True, pattern="*.parquet"):
    import datasets

    files = sorted(map(str, folder.glob(pattern)))
    stream = datasets.load_dataset(
        "parquet", data_files=files, split="train", streaming=True, cache_dir=str(folder / "hf")
    )
    stream = stream.shuffle(seed=3, buffer_size=16) if shuffled else stream
    return stream.map(lambda row: {"size": len(row["text"])})


def write_shards(folder, files=16, rows=25):
    for file in range(files):
        with tarfile.open(folder / f"{file:02}.tar", "w") as archive:
            for number in range(file * rows, (file + 1) * rows):
                member, data = tarfile.TarInfo(f"{number}.cls"), str(number).encode()
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def web_dataset(folder, pattern="*.tar", seed=None, shardshuffle=False, **options):
    import webdataset as wds

    shards = sorted(map(str, folder.glob(pattern)))
    pipeline = wds.WebDataset(shards, shardshuffle=shardshuffle, seed=seed, **options)
    return pipeline.shuffle(16, initial=8, seed=seed).decode().to_tuple("cls")


# Each takes the folder of files, and returns a dataset and the loader's arguments.
KINDS = {
    "generator": lambda folder: (Iterating(lambda it: augmented(through_buffer(range(400)))), {}),
    "worker_info": lambda folder: (
        Iterating(lambda it: augmented(through_buffer(share(range(400))))),
        {},
    ),
    "worker_init_fn": lambda folder: (
        Iterating(lambda it: augmented(range(it.start, it.end)), start=0, end=400),
        {"worker_init_fn": split_range},
    ),
    "exact_state": lambda folder: (Counting(400), {"lanes": 4}),
    "inexact_state": lambda folder: (Buffered(400), {"lanes": 4}),
    "hugging_face": lambda folder: (hugging_face(folder), {}),
    "webdataset": lambda folder: (web_dataset(folder), {}),
    "chain": lambda folder: (
        ChainDataset(
            [
                Iterating(lambda it: augmented(range(30))),
                Iterating(lambda it: augmented(share(range(30, 370)))),
                Iterating(lambda it: augmented(range(370, 400))),
            ]
        ),
        {},
    ),
    "endless": lambda folder: (Iterating(lambda it: augmented(share(count()))), {}),
}


def plain(batch):
    if isinstance(batch, dict):
        return {name: plain(it) for name, it in batch.items()}
    if isinstance(batch, list | tuple):
        return [*map(plain, batch)]
    return batch.tolist() if hasattr(batch, "tolist") else batch


def read(batches, most=None):
    return [*map(plain, islice(batches, most))]


def ids_in(batches):
    """The number of each item in batches that `read` has returned."""
    found = []
    for batch in batches:
        if isinstance(batch, dict):
            found += batch["id"]
        elif isinstance(batch[0], list):
            found += batch[0] if isinstance(batch[0][0], int) else [int(row[0]) for row in batch]
        else:
            found += batch
    return found


def for_any_workers(dataset, size=4, workers=(0, 2), **options):
    """Returns two epochs' batches, which must not depend on the workers."""
    runs = []
    for number in workers:
        with sf.DataLoader(dataset, size, num_workers=number, seed=1, **options) as loader:
            runs.append([read(loader, 120), read(loader, 120)])
    assert all(it == runs[0] for it in runs)
    return runs[0]


def through_json(state):
    return json.loads(json.dumps(state))


def state_after(steps, dataset, size=4, **options):
    with sf.DataLoader(dataset, size, seed=1, **options) as loader:
        return read(loader, steps), through_json(loader.state_dict())


def resumed(state, dataset, size=4, **options):
    loader = sf.DataLoader(dataset, size, **options)
    loader.load_state_dict(state)
    return loader
