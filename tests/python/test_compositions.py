"""A composition of torchvision's transforms gives torchvision's result, wherever its steps run."""

import random
import re
from collections import Counter

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from PIL import Image
from torch import nn
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms._presets import ImageClassification

import seedfeed as sf
from support import noise, python_reasons, save, whole

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

PICTURE = Image.fromarray(noise(41, 56) // 2 + 60)
MEAN, STD = (0.4, 0.5, 0.6), (0.5, 0.5, 0.5)
METHODS = [*InterpolationMode, Image.NEAREST, Image.BILINEAR, Image.BICUBIC, Image.LANCZOS, 0, 2]
FLOATS = [torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.uint8]


def any_op(chance, depth=0):
    """Returns an op whose draws make no difference, and its tolerance in levels."""
    tv, pick = chance.choice([v1, v2, v2]), chance.choice
    size = pick([(19, 23), (30, 17), (48, 60), 21, [21]])
    how = {"interpolation": pick(METHODS), "antialias": pick([True, False, None])}
    exact = [
        v2.ToImage,
        v2.ToImage,
        v2.ToPureTensor,
        v2.Identity,
        tv.ToTensor,
        tv.ToTensor,
        tv.PILToTensor,
        lambda: v2.ToDtype(pick(FLOATS), scale=pick([True, False])),
        lambda: v2.ToDtype(torch.float32, scale=True),
        lambda: tv.ConvertImageDtype(pick(FLOATS)),
        lambda: tv.Normalize(MEAN, STD),
        lambda: tv.CenterCrop(size),
        lambda: tv.Pad(pick([2, (1, 3), [1, 2, 3, 4]]), pick([0, 99]), pick(["constant", "edge"])),
        lambda: tv.RandomHorizontalFlip(pick([0, 1])),
        lambda: tv.RandomVerticalFlip(1),
    ]
    rounded = [
        lambda: tv.Resize(size, **how),
        lambda: tv.Resize(size, **how),
        lambda: tv.RandomResizedCrop((20, 20), (9, 9), (0.01, 100 / 99), **how),
        lambda: ImageClassification(crop_size=15, resize_size=18, mean=MEAN, std=STD, **how),
        lambda: tv.RandomGrayscale(1),
        lambda: tv.ColorJitter(**{pick(["brightness", "contrast", "saturation"]): (0.7, 0.7)}),
        lambda: tv.GaussianBlur(3, 1.0),
    ]
    if depth == 0 and chance.random() < 0.15:
        ops, tolerances = zip(*(any_op(chance, 1) for _ in range(2)), strict=True)
        holder = pick(
            [
                lambda: tv.Compose([*ops]),
                lambda: tv.RandomApply([*ops], pick([0.0, 1.0])),
                lambda: tv.RandomChoice([*ops], pick([[0, 1], [1, 0]])),
                lambda: nn.Sequential(*ops),
            ]
        )
        return holder(), sum(tolerances)
    return (pick(exact)(), 0) if chance.random() < 0.6 else (pick(rounded)(), 3)


@pytest.fixture
def ties(monkeypatch):
    """Notes each of Pillow's nearest resizes in which a pixel's centre falls between two pixels.

    Pillow's rounding errors choose the side there, and Seedfeed always takes the later pixel.
    """
    found, resize = [], Image.Image.resize

    def watched(image, size, resample=None, *rest, **options):
        for old, new in zip(image.size, size, strict=True) if resample == Image.NEAREST else ():
            found.extend(i for i in range(new) if (2 * i + 1) * old % (2 * new) == 0)
        return resize(image, size, resample, *rest, **options)

    monkeypatch.setattr(Image.Image, "resize", watched)
    return found


def test_every_composition_matches_torchvision(tmp_path, ties):
    save(PICTURE, tmp_path / "a" / "0.png")
    source = sf.ImageFolder(tmp_path)
    loader, outcomes = sf.DataLoader(source, None, num_workers=1), Counter()
    for seed in range(3000):
        chance = random.Random(seed)
        ties.clear()
        try:
            made = [any_op(chance) for _ in range(chance.randint(1, 4))]
            ops, tolerances = zip(*made, strict=True)
            theirs = v1.Compose(ops)(PICTURE)
        except Exception:  # torchvision gives this no meaning.
            continue
        source.transform = ops
        in_python = bool(python_reasons(source))
        ours = source[0].image if in_python else loader.get_batch(0, 0).image
        if in_python:
            assert isinstance(ours, Image.Image) == isinstance(theirs, Image.Image), (seed, ops)
            ours = v1.PILToTensor()(ours) if isinstance(theirs, Image.Image) else ours
        if isinstance(theirs, Image.Image):  # A batch cannot hold one, so Seedfeed converts it.
            theirs = v1.PILToTensor()(theirs)
            if ours.is_floating_point():
                continue
        outcomes["in Python" if in_python else "native"] += 1
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (seed, ops)
        if ties:
            continue
        ours, theirs = ours.double(), theirs.double()
        level = 1 if theirs.abs().max() > 5 else 1 / 255
        rounding = theirs.abs().max() / 100 if "16" in repr([vars(op) for op in ops]) else 1e-4
        allowed = (sum(tolerances) * level + rounding) * (2 if "std" in repr(ops) else 1)
        assert (ours - theirs).abs().max() <= allowed, (seed, ops)
    assert outcomes["native"] > outcomes["in Python"] > 500


class Inverting(nn.Sequential):
    def forward(self, image):
        return 255 - super().forward(image)


class Twice(v1.Compose):
    def __iter__(self):
        return iter(self.transforms)

    def __call__(self, image):
        return super().__call__(super().__call__(image))


class OwnFlip(sf.RandomHorizontalFlip):
    def __call__(self, image):
        return image


def hooked(op):
    op.register_forward_hook(lambda module, arguments, image: 255 - image)
    return op


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (Inverting(v2.CenterCrop(4)), "of its own"),
        (v2.RandomApply([hooked(v2.RandomVerticalFlip(1))]), "of its own"),
        (Twice([v2.Pad(1)]), "of its own"),
        (OwnFlip(), "of its own"),
        ([v2.ToImage(), v2.Resize(8, Image.NEAREST)], "nearest-exact"),
        ([v2.ToImage(), sf.RandomApply([v2.Resize(8, 0)])], "nearest-exact"),
        ([v2.ToDtype(torch.float32), v2.ToTensor()], "ToDtype.* passes over"),
        ([v2.ToImage(), v2.ToTensor()], "ToTensor.* passes over"),
    ],
)
def test_what_would_differ_natively_runs_in_python(photos, transform, cause):
    source = sf.ImageFolder(photos, transform)
    assert re.search(cause, python_reasons(source))
    assert sf.DataLoader(source, num_workers=0).stats()["steps"]["python"]


@pytest.mark.parametrize("python", [[], [lambda image: image]], ids=["native", "after python"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda of, ops: of(ops),
        lambda of, ops: v1.Compose(of(ops)),
        lambda of, ops: sf.RandomApply([of(ops)], 1),
        lambda of, ops: sf.RandomChoice(of([[sf.RandomInvert(1), *ops], of(ops)]), of([0, 1])),
        lambda of, ops: sf.RandomOrder(of(ops)),
        lambda of, ops: sf.Views(of([of(ops)])),
    ],
)
def test_generators_in_a_transform_give_what_lists_give(wrap, python):
    def results(of):
        def make():
            return of([*python, wrap(of, [sf.CenterCrop(4)])])

        compose = sf.Compose(make())
        batch = whole(sf.Arrays(make(), image=[PICTURE] * 8), seed=0)
        return batch.image, compose(PICTURE), compose(v1.PILToTensor()(PICTURE))

    for ours, expected in zip(results(iter), results(list), strict=True):
        assert 4 in np.shape(expected)
        assert np.array_equal(ours, expected)


def test_a_set_is_refused(photos):
    with pytest.raises(sf.Error, match="no order"):
        sf.ImageFolder(photos, {sf.CenterCrop(4), sf.Pad(1)})


def test_a_plain_subclass_of_sequential_and_a_harmless_order_still_run(photos):
    class Named(nn.Sequential):
        pass

    scale = v2.ToDtype(torch.float32, scale=True)
    expected = whole(sf.ImageFolder(photos, [v2.CenterCrop(4), v2.ToImage(), scale])).image
    for rest in [v2.ToImage(), v2.ToTensor(), scale], [scale, v2.ToTensor()], [scale]:
        source = sf.ImageFolder(photos, Named(v2.CenterCrop(4), *rest))
        assert np.array_equal(whole(source).image, expected)
