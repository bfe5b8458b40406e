"""gpu.py PHOTOS [ROUNDS [FIGURE...]]: the figures that need a GPU or many cores.

The loaders run in turn in this process, and each figure is the median of the rounds.
"""

import os
import statistics
import sys
import tempfile
import time
from itertools import chain, repeat

import torch
import torchvision

import seedfeed as sf
from contenders import Long, photo_ops, python_dataset, under_new_names

CORES = len(os.sched_getaffinity(0))
WORKERS = max(CORES - 2, 1)
BATCH = 256


def timed(loader, use=lambda batch: None, seconds=2.0):
    """Returns batches a second, and the milliseconds that the trainer spends in each next()."""
    batches = chain.from_iterable(repeat(loader))
    use(next(batches))
    for span in (1.0, seconds):  # The first span empties what was prefetched.
        count, waited, begun = 0, 0.0, time.perf_counter()
        while (asked := time.perf_counter()) < begun + span:
            batch = next(batches)
            waited += time.perf_counter() - asked
            use(batch)
            count += 1
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    return count / (time.perf_counter() - begun), 1000 * waited / count


def medians(rounds, contenders):
    """`contenders` maps names to functions that each return some figures."""
    results = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {
        name: [*map(statistics.median, zip(*(it[name] for it in results), strict=True))]
        for name in contenders
    }


def native(photos, work, size, workers, first=False, **options):
    """A loader with long epochs. Unless it is `first`, each photo's seek points are soon known."""
    root = under_new_names(photos, tempfile.gettempdir()) if first else photos
    source = sf.ImageFolder(root, photo_ops(sf, work, []))
    sampler = torch.utils.data.RandomSampler(source, num_samples=len(source) if first else 10**6)
    return sf.DataLoader(source, size, sampler=sampler, num_workers=workers, **options)


def torchs(photos, work, size, workers, **options):
    dataset, _ = python_dataset(work, "torch-decode_image" if work == "uint8" else "", photos, None)
    return torch.utils.data.DataLoader(dataset, size, True, num_workers=workers, **options)


def on_gpu(batch):
    return [field.to("cuda", non_blocking=True) for field in batch]


def scaling(photos, rounds):
    for workers in [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= CORES]:
        found = medians(
            rounds,
            {
                "later": lambda n=workers: timed(native(photos, "uint8", 64, n)),
                "first": lambda n=workers: timed(native(photos, "uint8", 64, n, True), seconds=1),
                "torch": lambda n=workers: timed(torchs(photos, "uint8", 64, n)),
            },
        )
        later, first, theirs = (64 * rate for rate, _ in found.values())
        yield (
            f"{workers:>2} workers: {later:.0f} samples/s, {first:.0f} in a first epoch; "
            f"torch {theirs:.0f}: {later / theirs:.2f}x and {first / theirs:.2f}x"
        )


def hand_over(photos, rounds):
    """Ready samples go to the GPU, so that only the hand-over is measured."""
    for name, shape, size in (("images", (3, 224, 224), 64), ("small", (1024,), 16)):
        tensors = torch.rand(64, *shape)
        dataset = Long(lambda index, tensors=tensors: (tensors[index % 64], index), 10**6)

        def run(kind, dataset=dataset, size=size, **options):
            return timed(kind(dataset, size, num_workers=min(WORKERS, 8), **options), on_gpu)

        found = medians(
            rounds,
            {
                "torch, pinned": lambda: run(torch.utils.data.DataLoader, pin_memory=True),
                "seedfeed, pinned": lambda: run(sf.DataLoader, pin_memory=True),
                "seedfeed, device": lambda: run(sf.DataLoader, device="cuda"),
            },
        )
        for loader, (rate, _) in found.items():
            ratio = rate / found["torch, pinned"][0]
            yield f"{name:<7}{loader:<18}{size * rate:>8.0f} samples/s, {ratio:.2f}x"


def training(photos, rounds):
    """The waiting share is the share of the rate on a batch that stays on the GPU that is lost."""
    torch.backends.cudnn.benchmark = True
    for name in ("resnet50", "resnet18"):
        model = getattr(torchvision.models, name)().to("cuda", memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9, fused=True)

        def step(batch, model=model, optimizer=optimizer):
            images, labels = on_gpu(batch)
            images = images.to(torch.bfloat16, memory_format=torch.channels_last) / 255
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        def run(make, step=step, **options):
            return timed(make(photos, "uint8", BATCH, WORKERS, **options), step, 3)

        resident = [on_gpu(native(photos, "uint8", BATCH, WORKERS).get_batch(0, 0))]
        found = medians(
            rounds,
            {
                "no loader": lambda resident=resident, step=step: timed(resident, step, 3),
                "torch, pinned": lambda: run(torchs, pin_memory=True),
                "seedfeed, pinned": lambda: run(native, pin_memory=True),
                "seedfeed, device": lambda: run(native, device="cuda"),
            },
        )
        for loader, (rate, waited) in found.items():
            lost = 1 - rate / found["no loader"][0]
            yield (
                f"{name} {loader:<18}{BATCH * rate:>7.0f} samples/s, waiting {lost:.1%}, "
                f"{waited:.2f} ms in next()"
            )


FIGURES = {"scaling": scaling, "hand_over": hand_over, "training": training}


def main(photos, rounds="3", *chosen):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for figure in chosen or FIGURES:
            for line in FIGURES[figure](photos, int(rounds)):
                print(f"{figure:<11}{line}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
