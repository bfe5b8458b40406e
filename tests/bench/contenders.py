"""contenders.py WORK LOADER PHOTOS: runs one loader on one work, and prints samples per second.

Each imports only what it needs, since the peers live in an environment of their own.
"""

import sys
import time
from itertools import chain, islice, repeat

WORKERS = 2
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WARM_SECONDS, TIMED_SECONDS = 1.0, 4.0


def endless(loader):
    return chain.from_iterable(repeat(loader))


def native(photos, normalise):
    import seedfeed as sf

    ops = [sf.RandomResizedCrop(224), sf.RandomHorizontalFlip()]
    source = sf.ImageFolder(photos, ops + [sf.Normalize(MEAN, STD)] * normalise)
    return endless(sf.DataLoader(source, 64, True, num_workers=WORKERS, drop_last=True))


def dali(photos):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=64, num_threads=WORKERS, device_id=None, prefetch_queue_depth=4)
    def pipeline():
        files, labels = fn.readers.file(file_root=photos, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, device="cpu", random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3)
        )
        images = fn.resize(images, size=(224, 224), interp_type=types.INTERP_TRIANGULAR)
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels

    built = pipeline()
    built.build()
    return iter(built.run, None)


def python_loader(loader, dataset, batch_size):
    """One long epoch, so that no loader pays for starting another."""
    import torch

    import seedfeed

    kind = seedfeed.DataLoader if loader == "seedfeed" else torch.utils.data.DataLoader
    torch.set_num_threads(1)
    return iter(kind(dataset, batch_size, True, num_workers=WORKERS, prefetch_factor=4))


class Long:
    def __init__(self, read, length):
        self.read, self.length = read, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.read(index)


def torchvision_folder(photos, pillow, normalise):
    import torch
    import torchvision
    from torchvision.transforms import v2

    ops = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
    ops += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)] * normalise
    options = {} if pillow else {"loader": lambda path: torchvision.io.decode_image(path, "RGB")}
    folder = torchvision.datasets.ImageFolder(
        photos, v2.Compose([*ops, v2.ToPureTensor()]), **options
    )
    return Long(lambda index: folder[index % len(folder)], 100_000)


def start(work, loader, photos):
    """An endless iterator, and its batch size."""
    if work in ("uint8", "float32"):
        if loader == "seedfeed":
            return native(photos, work == "float32"), 64
        if loader == "dali":
            return dali(photos), 64
        dataset = torchvision_folder(photos, loader == "torch-pillow", work == "float32")
        return python_loader(loader, dataset, 64), 64
    if work == "python-pillow":
        return python_loader(loader, torchvision_folder(photos, True, False), 64), 64
    if work == "python-tensors":
        import torch

        tensors = torch.rand(64, 3, 224, 224)
        return python_loader(loader, Long(lambda index: tensors[index % 64], 10**6), 64), 64
    return python_loader(loader, range(4_000_000), 8), 8


def pull_for(batches, seconds):
    """Batches are counted in eights, since two workers deliver in bursts."""
    count, begun = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - begun) < seconds:
        count += sum(1 for _ in islice(batches, 8))
    return count / elapsed


if __name__ == "__main__":
    batches, batch_size = start(*sys.argv[1:])
    next(batches)
    pull_for(batches, WARM_SECONDS)  # It also empties whatever was prefetched.
    print(batch_size * pull_for(batches, TIMED_SECONDS))
