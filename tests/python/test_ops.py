"""The ops of training recipes against torchvision. docs/native.md has the tolerances."""

import inspect

import numpy as np
import pytest
import torch
import torchvision
import torchvision.transforms as v1
from PIL import Image
from torchvision.transforms import InterpolationMode, v2

import reference
import seedfeed as sf
from seedfeed import _core
from support import noise, pull, python_reasons, same_distribution, save, whole

NORM = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
PICTURE = np.asarray(Image.fromarray(noise(9, 12) // 2 + 30).resize((75, 53), Image.BICUBIC))


@pytest.fixture
def run(tmp_path):
    """Runs a transform on copies of one picture, labelled 0, 1, 2, 0, ..."""

    def run(transform, pictures=(PICTURE,)):
        np.save(tmp_path / "image.npy", pictures)
        np.save(tmp_path / "label.npy", np.arange(len(pictures), dtype=np.uint8) % 3)
        return sf.Arrays(transform, image=tmp_path / "image.npy", label=tmp_path / "label.npy")

    return run


def error(ours, theirs):
    theirs = np.atleast_3d(theirs).transpose(2, 0, 1) if isinstance(theirs, Image.Image) else theirs
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - np.asarray(theirs))


@pytest.mark.parametrize(
    "picture", [noise(37, 53), noise(37, 53)[..., 0] // 2 + 9], ids=["rgb", "grey"]
)
@pytest.mark.parametrize(
    ("name", "arguments", "levels"),
    [
        ("RandomVerticalFlip", {"p": 1}, 0),
        ("Pad", {"padding": (1, 2, 3, 4), "fill": 9}, 0),
        ("Pad", {"padding": (5, 2), "padding_mode": "reflect"}, 0),
        ("RandomGrayscale", {"p": 1}, 0),
        *[
            ("ColorJitter", {change: (factor, factor)}, 0)
            for change in ("brightness", "contrast", "saturation")
            for factor in (0.0, 0.3, 1.7)
        ],
        ("GaussianBlur", {"kernel_size": 23, "sigma": 2.0}, 1),
        ("GaussianBlur", {"kernel_size": (3, 9), "sigma": 1.3}, 1),
        ("GaussianBlur", {"kernel_size": 5, "sigma": 0.1}, 1),
        ("Identity", {}, 0),
        ("RGB", {}, 0),
        ("Grayscale", {}, 0),
        ("Grayscale", {"num_output_channels": 3}, 0),
        *[("RandomSolarize", {"threshold": it, "p": 1}, 0) for it in (0, 99.5, 128, 256)],
        *[("RandomPosterize", {"bits": it, "p": 1}, 0) for it in (1, 5, 8)],
        *[("RandomAdjustSharpness", {"sharpness_factor": it, "p": 1}, 1) for it in (0, 2.5)],
        ("RandomInvert", {"p": 1}, 0),
        ("RandomEqualize", {"p": 1}, 0),
        ("RandomAutocontrast", {"p": 1}, 1),
    ],
)
def test_an_op_matches_torchvision_with_pillow(run, picture, name, arguments, levels):
    ours = whole(run(getattr(sf, name)(**arguments), [picture])).image[0]
    assert error(ours, getattr(v2, name)(**arguments)(Image.fromarray(picture))).max() <= levels


@pytest.mark.parametrize("hue", [-0.5, -0.1, 0.03, 0.4])
def test_hue_matches_torchvision_on_tensors(run, hue):
    ours = whole(run(sf.ColorJitter(hue=(hue, hue)), [noise(37, 53)])).image[0]
    theirs = v2.functional.adjust_hue(torch.tensor(noise(37, 53)).permute(2, 0, 1), hue)
    assert error(ours, theirs).max() <= 1


def test_colour_jitter_draws_an_order_and_its_factors(run):
    images = whole(run(sf.ColorJitter(0.4, 0.5, 1.2), [PICTURE] * 30), seed=3).image
    for index, ours in enumerate(images):
        draws, order = reference.Draws(3, 0, index, 0, 24), [0, 1, 2, 3]
        for i in (4, 3, 2):
            j = draws.below(i)
            order[i - 1], order[j] = order[j], order[i - 1]
        ranges = {"brightness": (0.6, 1.4), "contrast": (0.5, 1.5), "saturation": (0, 2.2)}
        drawn = {f"{name}_factor": draws.uniform(*ends) for name, ends in ranges.items()}
        drawn.update(fn_idx=order, hue_factor=None)
        assert error(ours, v2.ColorJitter().transform(Image.fromarray(PICTURE), drawn)).max() == 0


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("name", ["TrivialAugmentWide", "RandAugment"])
def test_each_change_of_the_automatic_augments_matches_torchvision(run, name, mode):
    trivial, seen = name == "TrivialAugmentWide", set()
    arguments = {"interpolation": InterpolationMode(mode), "fill": (9, 99, 199)}
    arguments.update({} if trivial else {"num_ops": 1, "magnitude": 17})
    theirs = getattr(v2, name)(**arguments)
    for index, ours in enumerate(whole(run(theirs, [PICTURE] * 300), seed=0).image):
        draws = reference.Draws(0, 0, index, 0, 29 if trivial else 28)
        change, (magnitudes, signed) = list(theirs._AUGMENTATION_SPACE.items())[draws.below(14)]
        drawn_bin, scale = draws.below(31), magnitudes(31, *PICTURE.shape[:2])
        amount = 0.0 if scale is None else float(scale[drawn_bin if trivial else 17])
        amount *= -1 if draws.unit() < 0.5 and signed else 1
        amount -= 1e-6 * (change == "Solarize")  # In float32 a threshold of 102 is a little more.
        expected = theirs._apply_image_or_video_transform(
            Image.fromarray(PICTURE), change, amount, theirs.interpolation, theirs._fill
        )
        # A point that falls on a pixel's very edge may go to either side.
        ties = 0.02 if change in ("ShearX", "ShearY", "Rotate") else 0
        assert (error(ours, expected) > 1).mean() <= ties, (change, amount)
        seen.add(change)
    assert len(seen) == 14


@pytest.mark.parametrize("policy", v2.AutoAugmentPolicy)
def test_each_pair_of_auto_augment_matches_torchvision(run, policy):
    theirs, seen = v2.AutoAugment(policy, InterpolationMode.BILINEAR, (9, 99, 199)), set()
    for index, ours in enumerate(whole(run(theirs, [PICTURE] * 250), seed=0).image):
        draws, expected, made = reference.Draws(0, 0, index, 0, 48), Image.fromarray(PICTURE), []
        seen.add(pair := draws.below(25))
        for change, chance, drawn_bin in theirs._policies[pair]:
            acts, negative = draws.unit() < chance, draws.unit() < 0.5
            magnitudes, signed = theirs._AUGMENTATION_SPACE[change]
            amount = 0.0 if drawn_bin is None else float(magnitudes(10, 53, 75)[drawn_bin])
            amount = -amount if negative and signed else amount - 1e-6 * (change == "Solarize")
            if acts:
                made.append(change)
                expected = theirs._apply_image_or_video_transform(
                    expected, change, amount, theirs.interpolation, theirs._fill
                )
        # A second change may stretch the first one's error of a level, or take it past a threshold.
        levels, share = (1, 0.02) if len(made) < 2 else (8, 0.04)
        assert (error(ours, expected) > levels).mean() <= share, made
    assert len(seen) == 25


def test_photometric_distortion_matches_torchvision_with_the_same_draws(run):
    theirs = v2.RandomPhotometricDistort(hue=(0, 0))
    for index, ours in enumerate(whole(run(theirs, [PICTURE] * 60), seed=0).image):
        draws, drawn, order = reference.Draws(0, 0, index, 0, 55), {}, [0, 1, 2]
        for name in ("brightness", "contrast", "saturation", "hue"):
            acts = draws.unit() < 0.5
            drawn[f"{name}_factor"] = (
                (draws.uniform(*getattr(theirs, name)) or None) if acts else None
            )
        drawn["contrast_before"] = draws.unit() < 0.5
        for i in (3, 2) if draws.unit() < 0.5 else ():
            j = draws.below(i)
            order[i - 1], order[j] = order[j], order[i - 1]
        expected = theirs.transform(
            Image.fromarray(PICTURE), {**drawn, "channel_permutation": order}
        )
        assert error(ours, expected).max() == 0


@pytest.mark.parametrize(
    "theirs",
    [
        v2.RandomSolarize(99, 0.3),
        v2.RandomPosterize(2, 0.7),
        v2.RandomInvert(0.2),
        v2.RandomEqualize(0.4),
        v2.RandomAutocontrast(0.6),
        v2.RandomAdjustSharpness(9, 0.3),
        v2.RandomPhotometricDistort(hue=(-0.2, 0.3)),
        v2.AutoAugment(),
        v2.RandomOrder([v2.RandomInvert(1), v2.RandomPosterize(1, 1), v2.RandomSolarize(99, 1)]),
    ],
    ids=lambda it: type(it).__name__,
)
def test_colours_are_distributed_as_torchvisions(run, theirs):
    small = np.uint8(PICTURE[:12, :16] * (1, 0.7, 0.4))
    source = run(theirs, [small] * 1500)
    assert not python_reasons(source)
    torch.manual_seed(0)
    expected = np.stack([theirs(Image.fromarray(small)) for _ in range(1500)]).transpose(0, 3, 1, 2)
    # With some noise added, rounding cannot move a value that many images share.
    jitter = np.random.default_rng(0).uniform(0, 8, (2, 1500, 3))
    for measure in (np.mean, np.std):
        a, b = (
            np.stack([measure(it, (2, 3)) for it in (whole(source, seed=0).image, expected)])
            + jitter
        )
        assert all(same_distribution(a[:, c], b[:, c]) for c in range(3))


def test_erased_boxes_are_distributed_as_torchvisions(run):
    white = np.full((3000, 20, 30), 255, np.uint8)
    torch.manual_seed(0)
    theirs = np.stack([v2.RandomErasing()(image[None]) for image in torch.tensor(white)])
    measures = [
        [(it == 0).any(axis).sum((1, 2)) for axis in (2, 3)]
        + [(it == 0).any(axis).argmax(2)[:, 0] for axis in (2, 3)]
        for it in (whole(run(sf.RandomErasing(), white), seed=0).image, theirs)
    ]
    assert all(same_distribution(a, b) for a, b in zip(*measures, strict=True))


def test_erasing_writes_its_value_where_it_stands_in_the_pipeline(run):
    floats, erase = sf.ToDtype("float32", scale=True), sf.RandomErasing(1, value=(0.0, 0.5, 1.0))
    norm, flip = sf.Normalize(**NORM), sf.RandomHorizontalFlip(1)
    plain, erased, early, late, noisy = (
        whole(run([floats, *ops]), seed=0).image[0]
        for ops in (
            [],
            [erase],
            [erase, flip, norm],
            [norm, erase, sf.ChannelsLast()],
            [norm, sf.RandomErasing(1, value="random")],
        )
    )
    box = (erased != plain).any(0)
    assert 0.02 < box.mean() < 0.34
    assert (erased[:, box].T == (0, 0.5, 1)).all()
    normalised = v2.Normalize(**NORM)(torch.tensor(erased)).numpy()
    np.testing.assert_allclose(early[..., ::-1], normalised, atol=1e-6)
    np.testing.assert_allclose(late, np.where(box, erased, normalised), atol=1e-6)
    assert same_distribution(noisy[:, box].ravel(), np.random.default_rng(0).normal(size=5000))


@pytest.mark.parametrize("last", [[], [sf.ChannelsLast()]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_each_output_type_rounds_as_torch_does(run, dtype, last):
    pictures = [noise(9, 70, seed) for seed in range(2)]
    norm = sf.Normalize((0.5, 0.456, 0), (1e4, 0.224, 1e-5))  # Subnormals and overflow too.
    (got, _), (exact, _) = (
        sf.DataLoader(run(ops, pictures), 2).get_batch(0, 0)
        for ops in ([norm, sf.ToDtype(dtype), *last], [norm])
    )
    assert torch.equal(got, exact.to(dtype))
    assert got.is_contiguous(memory_format=torch.channels_last) == bool(last)


@pytest.mark.parametrize("last", [[], [sf.ChannelsLast(), sf.ToDtype("float16")]])
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_a_mix_matches_torchvision_whatever_the_workers(run, name, last):
    pictures, floats = [noise(8, 11, seed) for seed in range(150)], [sf.Normalize(**NORM)]
    unmixed = sf.DataLoader(run(floats, pictures), 100, True, seed=0)
    plain = [batch for _ in range(4) for batch in unmixed]
    theirs = getattr(v2, name)(num_classes=3)
    source = run([*floats, theirs, *last], pictures)
    loader = sf.DataLoader(source, 100, True, num_workers=3, seed=0)
    mixed = [batch for _ in range(4) for batch in loader]
    assert sum(bool(labels.max(1).values.min() < 1) for _, labels in mixed) > 4
    for (images, labels), (own, hard) in zip(mixed, plain, strict=True):
        row = int((hard != hard.roll(1)).nonzero()[0])
        drawn = {"labels": hard.long(), "batch_size": len(own)}
        drawn["lam"] = drawn["lam_adjusted"] = float(labels[row, int(hard[row])])
        if name == "CutMix":
            ys, xs = ((images[0] - own[0]).abs() > 0.01).any(0).nonzero().T.tolist()
            drawn["box"] = (min(xs), min(ys), max(xs) + 1, max(ys) + 1) if xs else (0, 0, 0, 0)
            assert drawn["lam"] == pytest.approx(1 - len(xs) / 88)
        assert torch.allclose(
            images.float(), theirs.transform(own, drawn), atol=2e-3 if last else 1e-6
        )
        assert torch.allclose(labels, theirs.transform(drawn["labels"], drawn), atol=1e-6)
    again = [pull(sf.DataLoader(source, 100, True, num_workers=n, seed=0), 2) for n in (1, 4)]
    assert again[0] == again[1]


@pytest.mark.parametrize(("name", "alpha"), [("MixUp", 0.2), ("MixUp", 3.0), ("CutMix", 1.0)])
def test_shares_are_distributed_as_torchvisions(run, name, alpha):
    theirs = getattr(v2, name)(alpha=alpha, num_classes=3)
    loader = sf.DataLoader(run([sf.ToDtype("float32"), theirs], [noise(16, 16)] * 2), 2, seed=0)
    ours = [float(next(iter(loader)).label[0, 0]) for _ in range(2000)]
    torch.manual_seed(0)
    drawn = [theirs.make_params([torch.empty(3, 16, 16)]) for _ in range(2000)]
    shares = [it.get("lam", it.get("lam_adjusted")) for it in drawn]
    assert same_distribution(np.round(ours, 5), np.round(shares, 5))


def test_a_label_past_the_classes_is_named(run):
    with pytest.raises(sf.Error, match=r"sample 2 .*label is 2, but num_classes is 2"):
        whole(run(sf.CutMix(num_classes=2), [PICTURE] * 3))


def test_held_ops_run_as_often_as_asked(run):
    def mark(level):
        return sf.Pad(1, level)

    choice = sf.RandomChoice([mark(1), [mark(9), sf.CenterCrop(1), mark(2)], mark(3)], [1, 3, 0])
    maybe = sf.RandomApply([sf.CenterCrop(1), mark(4)], 0.2)
    corners = whole(run([choice, maybe], np.zeros((4000, 1, 1), np.uint8)), seed=0).image[
        :, 0, 0, 0
    ]
    assert np.bincount(corners) / 4000 == pytest.approx([0, 0.2, 0.6, 0, 0.2], abs=0.025)


@pytest.mark.parametrize("module", [v1, v2])
def test_a_compose_is_taken_as_it_is(photos, module):
    def recipe(it, floats):
        return [
            it.RandomResizedCrop(20, interpolation=InterpolationMode.BICUBIC),
            it.RandomCrop(16, (1, 2, 3, 4)),
            it.RandomApply([it.ColorJitter(0.25, hue=0.1), it.GaussianBlur(3)], 0.8),
            it.RandomChoice([it.RandAugment(), it.TrivialAugmentWide()]),
            *floats,
            it.Normalize(**NORM),
            it.RandomErasing(value="random"),
        ]

    floats = [v1.ToTensor()] if module is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, True)]
    ours, theirs = (
        pull(sf.DataLoader(sf.ImageFolder(photos, transform), 4, seed=0), 2)
        for transform in (recipe(sf, []), module.Compose(recipe(module, floats)))
    )
    assert ours == theirs


@pytest.mark.parametrize("antialias", [False, None, True])
@pytest.mark.parametrize("before", [[], [v2.PILToTensor()]])
def test_antialias_means_what_it_does_at_that_place_in_a_compose(run, before, antialias):
    theirs = v2.Compose([*before, v2.RandomApply([v2.Resize((8, 8), antialias=antialias)], 1)])
    ours = whole(run(theirs, [noise(37, 53)])).image[0]
    assert error(ours, theirs(Image.fromarray(noise(37, 53)))).max() <= 1
    assert not python_reasons(run(theirs))
    assert "nearest-exact" in python_reasons(run([v2.ToImage(), v2.Resize(8, 0)]))


def test_a_pretrained_models_transforms_are_taken(run):
    theirs = torchvision.models.ResNet50_Weights.IMAGENET1K_V2.transforms()
    expected = theirs(Image.fromarray(PICTURE))
    np.testing.assert_allclose(whole(run(theirs)).image[0], expected, atol=1.01 / 255 / 0.224)


def test_every_op_that_cannot_run_natively_is_named(tmp_path):
    class Mine(v2.Resize):
        pass

    save(PICTURE, tmp_path / "a" / "0.png")
    steps = [v2.Resize(8), Mine(3), v2.RandomApply([abs, v2.Pad(-1)]), v2.Pad(1)]
    steps += [v2.Resize(4, InterpolationMode.LANCZOS), v2.ToTensor(), v2.CenterCrop(2)]
    reasons = python_reasons(sf.ImageFolder(tmp_path, v2.Compose(steps))).splitlines()[1:]
    expected = ["Mine", "function abs", "Pad(padding=-1", "'lanczos'", "8-bit pixels"]
    assert [it in reason for it, reason in zip(expected, reasons, strict=True)] == [True] * 5
    with pytest.raises(sf.Error, match=r"(?s)Pad'>: it is a class.*'flip': it cannot be called"):
        sf.ImageFolder(tmp_path, [v2.Pad, abs, "flip"])
    with pytest.raises(sf.Error, match="NumPy lacks"):
        whole(sf.ImageFolder(tmp_path, sf.ToDtype(torch.bfloat16)))


def test_every_op_has_an_exported_class_with_torchvisions_defaults():
    kinds = [it for it in _core.op_messages() if not it.startswith("timm_")]
    assert sorted(getattr(sf, name)._kind for name in sf.ops.__all__) == sorted(kinds)
    for name in set(sf.ops.__all__) - {"ChannelsLast", "Views"}:
        theirs = inspect.signature(getattr(v2, name).__init__).parameters
        ours = inspect.signature(getattr(sf, name)).parameters
        assert [*ours] == [*theirs][1 : 1 + len(ours)], name
        for it in ours.values():
            expected = theirs[it.name].default
            assert it.default == getattr(expected, "value", expected), (name, it.name)
