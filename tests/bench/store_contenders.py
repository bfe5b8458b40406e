"""store_contenders.py LOADER SCRATCH SERVER_PID PROXY_PID: one loader on one work of stores.py.

It prints samples per second, the microseconds of CPU time that a sample takes in the loader's
processes, in the server and in the proxy, and the requests that it takes.
"""

import os
import sys
import tempfile
import time
from itertools import chain, repeat
from pathlib import Path

from contenders import WARM_SECONDS, pull_for
from peers import WORKERS

sys.path.append(str(Path(__file__).parents[1] / "python"))
from s3_server import PRIVATE, PUBLIC
from support import descendants

TIMED_SECONDS = 5.0
SHARDS, BATCH, SEQ_LEN = 24, 64, 4096
BUCKET = f"s3://{PRIVATE}"


def photos_in(root, scratch, **options):
    import seedfeed as sf

    index = scratch / ("remote.index" if root == BUCKET else "local.index")
    ops = [sf.RandomResizedCrop(224), sf.RandomHorizontalFlip()]
    source = sf.TarShards(f"{root}/shards/*.tar", ops, index=index)
    return sf.DataLoader(source, BATCH, True, num_workers=WORKERS, seed=0, **options)


def seedfeed(name, scratch):
    import seedfeed as sf

    if name in ("tokens", "concat", "best_fit"):
        source = (
            sf.Tokens(f"{BUCKET}/tokens.bin", SEQ_LEN, "uint16")
            if name == "tokens"
            else sf.Packed(sf.Documents(f"{BUCKET}/tokens.idx"), SEQ_LEN, name)
        )
        return sf.DataLoader(source, BATCH, True, num_workers=WORKERS)
    return photos_in(scratch if name == "disk" else BUCKET, scratch)


class Cropped:
    """Decodes and crops as torchvision does at its fastest."""

    def __init__(self):
        from torchvision.transforms import v2

        self.ops = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def __call__(self, sample):
        import torch
        from torchvision.io import decode_image

        encoded = torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8)
        return self.ops(decode_image(encoded, "RGB")), int(sample["cls"])


def webdataset(cache):
    import webdataset as wds

    urls = f"{os.environ['AWS_ENDPOINT_URL']}/{PUBLIC}/shards/{{00..{SHARDS - 1}}}.tar"
    return wds.WebDataset(urls, shardshuffle=SHARDS).shuffle(1000).map(Cropped())


def s3torchconnector(cache):
    """It streams the tars, since its map-style dataset waits for each object in turn."""
    import webdataset as wds
    from s3torchconnector import S3ClientConfig, S3IterableDataset

    shards = S3IterableDataset.from_prefix(
        f"s3://{PUBLIC}/shards/",
        region="us-east-1",
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        transform=lambda it: {"url": it.key, "stream": it},
        s3client_config=S3ClientConfig(force_path_style=True),
        enable_sharding=True,
    )
    samples = wds.tariterators.tar_file_expander, wds.tariterators.group_by_keys
    return wds.DataPipeline(shards, *samples, wds.shuffle(1000), wds.map(Cropped()))


def mosaic(cache):
    from streaming import StreamingDataset

    class Photos(StreamingDataset):
        cropped = Cropped()

        def __getitem__(self, index):
            return self.cropped(super().__getitem__(index))

    os.environ["S3_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
    photos = Photos(remote=f"{BUCKET}/mosaic", local=cache, shuffle=True, batch_size=BATCH)
    # Forked workers would share the connection that fetched the index, and get each other's bytes.
    photos.streams[0]._downloader.clean_up()
    return photos


def litdata(cache):
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no setting for this.
    where = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    return StreamingDataset(
        f"{BUCKET}/litdata", cache, shuffle=True, storage_options=where, transform=Cropped()
    )


def start(name, scratch, cache):
    if name.startswith("seedfeed-"):
        return seedfeed(name.removeprefix("seedfeed-"), scratch)
    import torch

    torch.set_num_threads(1)
    kind = torch.utils.data.DataLoader
    if name == "litdata":
        from litdata import StreamingDataLoader as kind
    return kind(globals()[name](cache), batch_size=BATCH, num_workers=WORKERS, prefetch_factor=4)


def cpu_seconds(pids):
    """Includes the children that the processes have reaped."""
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(ticks) for it in fields for ticks in it[11:15]) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    contender, folder, *others = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as own:
        loader = start(contender, Path(folder), own)
        batches = chain.from_iterable(repeat(loader))
        next(batches)
        pull_for(batches, WARM_SECONDS)

        def clocks():
            ours = [os.getpid(), *descendants(os.getpid())]
            return [time.perf_counter(), *map(cpu_seconds, (ours, others[:1], others[1:]))]

        def requests():
            return loader.stats().get("store_requests", 0) if hasattr(loader, "stats") else 0

        asked, before = requests(), clocks()
        rate = BATCH * pull_for(batches, TIMED_SECONDS)
        seconds, *spent = (after - it for after, it in zip(clocks(), before, strict=True))
        totals = *(1e6 * it for it in spent), requests() - asked
        print(rate, *(it / seconds / rate for it in totals), flush=True)
        if contender in ("seedfeed-disk", "seedfeed-s3"):
            assert loader.stats()["epoch"] == 0, "this was not a first epoch"
        del batches, loader
