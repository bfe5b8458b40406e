"""The sources and transforms whose streams tests/fixtures/samples pins.

To record the entries that the folder does not have yet, run this file. It changes no other.
"""

import hashlib
import json
import os
import random
from collections import namedtuple

import numpy as np
from timm.data import create_transform
from torch.utils.data import Subset

import seedfeed as sf
from support import FIXTURES, cli, pull_records, record_missing

FOLDER = FIXTURES / "samples"
FILES = FOLDER / "files"
SQUARE = sf.RandomResizedCrop(12)
SSD = [
    sf.RandomPhotometricDistort(),
    sf.RandomZoomOut(9),
    sf.RandomIoUCrop(),
    sf.SanitizeBoundingBoxes(),
]


def images(transform, **options):
    return sf.Images(FILES, transform, **options)


def moved(*transform):
    """Has each image's mask and two boxes go through the ops too."""
    boxes = [[[1, 2, 15, 17.5], [9, 3, 19, 8]]] * 6
    return sf.Images(FILES, transform, mask=FOLDER / "masks", boxes=boxes, ragged=True)


def coco(transform, **options):
    return sf.Coco(FILES, FILES / "coco.json", transform, masks=True, **options)


def timms(**options):
    return images(create_transform(16, **options))


def scribble(image, target):
    target["labels"] += random.randrange(100)
    shift = int(sf.rng().integers(256))
    return image.point(lambda level: (level + shift) % 256), target


class Twice:
    """A Python dataset that calls one Compose twice."""

    transform, paths = sf.Compose(SQUARE), sorted(FILES.glob("?.*[fgm]"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return Pair(self.transform(self.paths[index]), self.transform(self.paths[index]))


Pair = namedtuple("Pair", ["first", "second"])

NATIVE = {
    "formats": lambda: images(None, ragged=True, mask=FOLDER / "masks"),
    "images": lambda: images(
        SQUARE,
        label=[*"bacabc"],
        y=np.eye(6, 2),
        text=[*"uvwxyé"],
        ids=[[1] * it for it in range(6)],
    ),
    "manifest": lambda: sf.ImageList(
        FILES / "list.csv",
        SQUARE,
        path="{id}.{type}",
        label="type",
        columns={"y": ["a", "b"], "n": "b", "text": "says", "mask": "../masks/{id}.png"},
    ),
    "shards": lambda: sf.TarShards(
        FILES / "0.tar",
        SQUARE,
        label=None,
        columns={"text": "txt", "score": "json:meta.score", "boxes": "json:a"},
    ),
    "arrays": lambda: sf.Arrays(
        sf.RandomCrop(4, 1),
        image=np.arange(150, dtype=np.uint8).reshape(6, 5, 5),
        mask=np.arange(150).reshape(6, 5, 5),
    ),
    "coco": lambda: coco(SSD),
    "coco without crowds": lambda: coco(sf.Resize((9, 9)), crowds=False),
    "concat": lambda: Subset(coco(SSD)[::-2] + coco(SSD), [8, 0, 1, 5, 2]),
    "mix": lambda: sf.Mix([coco(SSD)[:3], coco(None)], [2, 1]),
    "views": lambda: moved(
        sf.RandomHorizontalFlip(), sf.Views([SQUARE, SQUARE, sf.Resize(7)]), sf.ColorJitter(0.3)
    ),
    "rotation": lambda: moved(
        sf.RandomRotation(200, "bilinear", True, fill={"image": 9, "mask": 255})
    ),
    "affine": lambda: moved(sf.RandomAffine(20, (0.1, 0.2), (0.8, 1.2), (-9, 9, -5, 5), "bicubic")),
    "perspective": lambda: moved(sf.RandomPerspective(0.6, 0.9)),
    "scale jitter": lambda: moved(
        sf.ScaleJitter((30, 20)), sf.RandomCrop(16, pad_if_needed=True, fill=7)
    ),
    "shortest size": lambda: moved(
        sf.RandomShortestSize([9, 14], 18, "nearest-exact"),
        sf.ToDtype({"image": "float32", "mask": "int64"}),
    ),
    "random resize": lambda: moved(sf.RandomResize(9, 30), sf.CenterCrop(12)),
    "channels": lambda: moved(sf.Grayscale(), sf.Identity(), sf.RandomInvert(), sf.RGB()),
    "changes": lambda: moved(
        sf.RandomOrder(
            [
                sf.RandomSolarize(99),
                sf.RandomPosterize(3),
                sf.RandomEqualize(),
                sf.RandomAutocontrast(),
                sf.RandomAdjustSharpness(2),
            ]
        )
    ),
    "auto augment": lambda: moved(*map(sf.AutoAugment, ("imagenet", "cifar10", "svhn"))),
    "timm training": lambda: timms(
        is_training=True,
        auto_augment="rand-m9-n6-mstd0.5-inc1",
        interpolation="random",
        re_prob=0.8,
        re_mode="pixel",
        re_count=2,
    ),
    "timm policy": lambda: timms(
        is_training=True, auto_augment="original", re_prob=0.8, re_mode="rand"
    ),
    "timm evaluation": lambda: timms(crop_mode="border", crop_border_pixels=2),
}
MIXED = {
    "python step": lambda: coco([*SSD, scribble]),
    "op after python": lambda: images([lambda image: image, SQUARE, SQUARE]),
    "compose": Twice,
}
STREAMS = NATIVE | MIXED


def loader_of(name, size=2, **options):
    return sf.DataLoader(STREAMS[name](), size, True, seed=14, **options)


def digest(rows):
    return hashlib.sha1("".join(rows).encode()).hexdigest()[:16]


def record(name):
    """Records a stream's digest, a state from within it and, if it is native, its job."""
    loader = loader_of(name)
    next(iter(loader))
    entry = {"rows": digest(pull_records(loader_of(name), 3)), "state": loader.state_dict()}
    if name in NATIVE:
        job = FOLDER / f"{name.replace(' ', '_')}.json"
        text = loader.job_json().replace(str(FOLDER), ".").replace(f'"{os.getcwd()}"', '"."')
        job.write_text(json.dumps(json.loads(text)) + "\n")
        entry["digest"] = cli("run", job, "--epochs=3").stdout.split()[-1]
    return entry


if __name__ == "__main__":
    record_missing(FOLDER / "streams.json", STREAMS, record)
