"""vision.py WORK LOADER PHOTOS SCRATCH: one loader on one vision recipe. Prints samples per second.

Both loaders get the same torchvision or timm transform, which ends in normalised floats.
"""

import random
import sys
from contextlib import redirect_stdout
from itertools import chain, repeat
from pathlib import Path

import torch
import torchvision
from PIL import Image, ImageFilter
from torchvision import tv_tensors
from torchvision.transforms import v2

import seedfeed as sf
from contenders import MEAN, STD, TIMED_SECONDS, WARM_SECONDS, Long, pull_for
from other_photos import listed
from peers import WORKERS

BATCH = 16
FLOATS = [
    v2.ToImage(),
    v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
    v2.Normalize(MEAN, STD),
]


def pillow_blur(image):
    """Stands in for torchvision's slow blur, as in the code of MoCo and DINO."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def view(name, size, scale, jitter, blur, solarize=0.0, interpolation=2):
    blurring = v2.GaussianBlur(size // 20 * 2 + 1, (0.1, 2.0))
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale, interpolation=interpolation),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(*jitter)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([pillow_blur if name == "torch-pillow-blur" else blurring], blur),
            *[v2.RandomSolarize(128, solarize)] * (solarize > 0),
            *FLOATS,
        ]
    )


def transforms(work, name):
    """Returns the transform of each view."""
    if work == "compose":
        return [v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *FLOATS])]
    if work == "deit":
        import timm.data

        options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        return [timm.data.create_transform(224, True, interpolation="bicubic", **options)]
    if work == "simclr":
        return [view(name, 224, (0.08, 1), (0.8, 0.8, 0.8, 0.2), 0.5)] * 2
    if work == "dino":
        jitter = 0.4, 0.4, 0.2, 0.1
        large = [view(name, 224, (0.4, 1), jitter, *it, 3) for it in ((1.0, 0.0), (0.1, 0.2))]
        return large + [view(name, 96, (0.05, 0.4), jitter, 0.5, 0.0, 3)] * 8
    if work == "segmentation":
        fill = {tv_tensors.Mask: 255, "others": 0}
        steps = [
            v2.RandomShortestSize(list(range(256, 1025, 16))),
            v2.RandomCrop(512, pad_if_needed=True, fill=fill),
            v2.RandomHorizontalFlip(),
        ]
        return [v2.Compose(steps + FLOATS)]
    steps = [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut((123, 117, 104)),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
    ]
    return [v2.Compose(steps + FLOATS)]


def masks_of(paths, scratch):
    return [scratch / "annotated" / f"{number}.png" for number in range(len(paths))]


def ours(work, name, photos, scratch):
    (first, *others), paths = transforms(work, name), listed(photos)
    if name == "seedfeed-made-in-call":
        dataset = Long(lambda index: sf.Compose(first)(paths[index % len(paths)]), 100_000)
    elif work == "compose":
        compose = sf.Compose(first)
        dataset = Long(lambda index: compose(paths[index % len(paths)]), 100_000)
    elif work == "segmentation":
        dataset = sf.Images(paths, first, mask=masks_of(paths, scratch))
    elif work == "detection":
        dataset = sf.Coco(photos, scratch / "annotated" / "coco.json", first)
    else:
        dataset = sf.ImageFolder(photos, sf.Views([first, *others]) if others else first)
    loader = sf.DataLoader(dataset, BATCH, True, num_workers=WORKERS, prefetch_factor=4)
    batches = chain.from_iterable(repeat(loader))
    for _ in range((6 if work == "compose" else 1) * len(paths) // BATCH):  # This finds the points.
        next(batches)
    return batches


def theirs(work, name, photos, scratch):
    views, paths, collate = transforms(work, name), listed(photos), None
    masks = masks_of(paths, scratch)

    def decode(path):
        if name.startswith("torch-pillow"):
            return Image.open(path).convert("RGB")
        return tv_tensors.Image(torchvision.io.decode_image(path, "RGB"))

    def read(index):
        image = decode(paths[index % len(paths)])
        if work == "segmentation":
            return views[0](image, tv_tensors.Mask(Image.open(masks[index % len(paths)])))
        return [it(image) for it in views]

    dataset = Long(read, 100_000)
    if work == "detection":
        with redirect_stdout(sys.stderr):
            coco = torchvision.datasets.CocoDetection(
                photos, scratch / "annotated" / "coco.json", transforms=views[0]
            )
        coco._load_image = lambda it: decode(Path(photos, coco.coco.imgs[it]["file_name"]))
        coco = torchvision.datasets.wrap_dataset_for_transforms_v2(coco, ("boxes", "labels"))
        dataset, collate = Long(lambda index: coco[index % len(coco)], 100_000), list
    options = {"num_workers": WORKERS, "prefetch_factor": 4, "collate_fn": collate}
    return iter(torch.utils.data.DataLoader(dataset, BATCH, True, **options))


if __name__ == "__main__":
    torch.set_num_threads(1)
    start = ours if sys.argv[2].startswith("seedfeed") else theirs
    stream = start(*sys.argv[1:4], Path(sys.argv[4]))
    next(stream)
    pull_for(stream, WARM_SECONDS)
    print(BATCH * pull_for(stream, TIMED_SECONDS), flush=True)
