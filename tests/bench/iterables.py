"""iterables.py WORK LOADER PHOTOS SCRATCH: samples per second over whole epochs of an iterable.

An epoch's time includes starting the workers and filling every shuffle buffer.
"""

import io
import sys
import tarfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np

SHARDS = 16
SECONDS = 6


def make_parquet(photos, scratch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    words = np.random.default_rng(0).integers(0, 50_000, (SHARDS, 8192, 40))
    for number, rows in enumerate(words):
        texts = [" ".join(map(str, row)) for row in rows.tolist()]
        table = pa.table({"text": texts, "label": rows[:, 0]})
        pq.write_table(table, scratch / f"stream-{number:02}.parquet", row_group_size=1024)


def make_webdataset(photos, scratch):
    files = cycle(sorted(Path(photos).rglob("*.[jJ][pP]*[gG]")))
    for number in range(SHARDS):
        with tarfile.open(scratch / f"stream-{number:02}.tar", "w") as archive:
            for row, path in enumerate(islice(files, 256)):
                for suffix, data in (("jpg", path.read_bytes()), ("cls", b"%d" % row)):
                    member = tarfile.TarInfo(f"{number}-{row}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def parquet(scratch):
    import datasets

    # The library sleeps for 5 s when a worker ends. Seedfeed's lanes do not, so nor does the peer.
    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    files = sorted(map(str, scratch.glob("stream-*.parquet")))
    stream = datasets.load_dataset(
        "parquet", data_files=files, split="train", streaming=True, cache_dir=str(scratch / "hf")
    )
    return stream.shuffle(seed=0, buffer_size=1000).map(
        lambda row: {"ids": np.array(row["text"].split(), np.int64)}, remove_columns="text"
    )


def webdataset(scratch):
    import webdataset as wds
    from torchvision.transforms import v2

    crop = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    shards = sorted(map(str, scratch.glob("stream-*.tar")))
    pipeline = wds.WebDataset(shards, shardshuffle=SHARDS).shuffle(100).decode("pil")
    return pipeline.to_tuple("jpg", "cls").map_tuple(crop, int)


def ready(shape, count):
    import torch

    class Ready(torch.utils.data.IterableDataset):
        def __init__(self):
            self.tensor = torch.rand(shape)

        def __iter__(self):
            info = torch.utils.data.get_worker_info()
            return ((self.tensor, item) for item in range(info.id, count, info.num_workers))

    return Ready()


DATASETS = {
    "stream-parquet": parquet,
    "stream-webdataset": webdataset,
    "stream-tensors": lambda scratch: ready((3, 224, 224), 2**14),
    "stream-small": lambda scratch: ready((128,), 2**19),
}

if __name__ == "__main__":
    import torch

    import seedfeed

    torch.set_num_threads(1)
    kind = seedfeed.DataLoader if sys.argv[2] == "seedfeed" else torch.utils.data.DataLoader
    loader = kind(DATASETS[sys.argv[1]](Path(sys.argv[4])), 64, num_workers=2, prefetch_factor=4)
    samples, begun = 0, time.perf_counter()
    while time.perf_counter() - begun < SECONDS:
        samples += sum(len(it["label"] if isinstance(it, dict) else it[1]) for it in loader)
    print(samples / (time.perf_counter() - begun))
