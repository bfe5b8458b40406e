"""Python steps and collate_fn on native sources."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import Subset, default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

import seedfeed as sf
from support import AUGMENT, Made, daemon, noise, pull, pull_records, save, settle, whole

NORM = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)


def unchanged(*inputs):
    return inputs if len(inputs) > 1 else inputs[0]


def rows(dataset, workers=0, **options):
    return pull_records(sf.DataLoader(dataset, 4, True, num_workers=workers, seed=0, **options), 2)


@pytest.mark.parametrize(
    ("before", "kind", "dtype"),
    [
        ([], Image.Image, "uint8"),
        (AUGMENT, Image.Image, "uint8"),
        ([v2.RandomCrop(9), v2.PILToTensor()], torch.Tensor, "uint8"),
        ([v2.ToImage(), v2.RandomCrop(9)], tv_tensors.Image, "uint8"),
        (
            [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.ToPureTensor()],
            torch.Tensor,
            "float32",
        ),
        ([*AUGMENT, sf.Normalize(*NORM)], torch.Tensor, "float32"),
    ],
)
def test_a_python_step_gets_what_torchvision_would_give_it(photos, before, kind, dtype):
    seen = []
    source = sf.ImageFolder(photos, [*before, lambda image: seen.append(image) or image])
    batch = next(iter(sf.DataLoader(source, num_workers=0)))
    assert (type(seen[0]), np.asarray(seen[0]).dtype) == (kind, dtype)
    assert (type(batch.image), batch.image.shape[:2], batch._fields) == (
        torch.Tensor,
        (1, 3),
        ("image", "label"),
    )


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, None), (1, "spawn")])
def test_a_step_that_changes_nothing_leaves_the_native_stream(photos, workers, context):
    def datasets(*steps):
        source = sf.ImageFolder(photos, [*AUGMENT, *steps])
        yield Subset(source, [9, 3, 3, 20, 1])
        yield sf.Mix([source, sf.Images(source.paths[:5], AUGMENT)], [1, 3], length=14)

    for native, mixed in zip(datasets(), datasets(unchanged), strict=True):
        assert rows(mixed, workers, multiprocessing_context=context) == rows(native)


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_a_batch_keeps_its_structure_beside_a_python_step(photos, output):
    paths = sf.ImageFolder(photos).paths[:3]
    columns = {"text": ["a", "b", "c"], "ids": [[1], [], [2, 3]], "y": np.float32([1, 2, 3])}

    def described(value):
        if isinstance(value, list | tuple):
            return type(value).__name__, [*map(described, value)]
        array = np.asarray(value)
        return (
            type(value),
            array.dtype,
            array.shape,
            array.strides if array.size > 99 else (),
            array.tobytes(),
        )

    for transform, options in [
        ([*AUGMENT, sf.Normalize(*NORM), sf.ChannelsLast()], {}),
        ([sf.Resize(9)], {"ragged": True}),
        ([sf.Views([AUGMENT, sf.CenterCrop(4)])], {}),
    ]:
        for size in (3, None):
            native, mixed = (
                sf.DataLoader(
                    sf.Images(paths, [*transform, *it], **options, **columns),
                    size,
                    num_workers=1,
                    seed=0,
                    output=output,
                ).get_batch(0, 0)
                for it in ([], [unchanged])
            )
            assert described(mixed) == described(native)


def test_ops_after_a_python_step_still_run(photos):
    def expected(*steps):
        return whole(sf.ImageFolder(photos, [*AUGMENT, *steps]), seed=0).image

    norm, floats = sf.Normalize(*NORM), sf.ToDtype("float32", True)
    np.testing.assert_allclose(
        expected(ImageOps.invert, sf.Pad(1), norm), expected(sf.RandomInvert(1), sf.Pad(1), norm)
    )
    np.testing.assert_allclose(
        expected(floats, unchanged, sf.RandomVerticalFlip(1), norm),
        expected(sf.RandomVerticalFlip(1), norm),
        atol=1e-6,
    )
    plain, inverted = expected(), expected(sf.RandomInvert(1))
    for holder in (
        sf.RandomApply([ImageOps.invert]),
        sf.RandomChoice([ImageOps.invert, sf.Identity()]),
        v2.RandomApply([unchanged, sf.RandomInvert(1)]),
    ):
        images = expected(holder)
        kept = (images == plain).all((1, 2, 3))
        assert 3 < kept.sum() < 20
        assert np.array_equal(images[~kept], inverted[~kept])
    views = expected(unchanged, sf.Views([sf.RandomCrop(8)] * 2))
    assert [it.shape for it in views] == [(23, 3, 8, 8)] * 2
    assert not np.array_equal(*views)


def test_each_view_may_end_in_python_steps(photos):
    def views(*steps):
        return whole(
            sf.ImageFolder(photos, [sf.Views([AUGMENT, [*AUGMENT, *steps]]), v2.ToImage()]), seed=0
        ).image

    assert np.array_equal(views(ImageOps.invert), views(sf.RandomInvert(1)))


def test_python_steps_get_masks_and_boxes_as_torchvisions_do():
    picture, flip = noise(9, 12), v2.RandomHorizontalFlip(1)
    boxes = {"boxes": [[[0, 0, 5, 5], [6, 2, 6.5, 9]]], "label": [[7, 8]]}
    for fields, steps in [
        ({"mask": [picture[..., 0]]}, [flip]),
        (boxes, [flip, v2.SanitizeBoundingBoxes()]),
        (boxes, [sf.Pad(2), sf.Normalize(*NORM)]),
    ]:
        native, mixed = (
            whole(sf.Arrays([*it, *steps], image=[picture], **fields)) for it in ([], [unchanged])
        )
        for ours, theirs in zip(mixed, native, strict=True):
            assert type(ours) is type(theirs)
            np.testing.assert_allclose(ours, theirs, atol=1e-6)
    for step in (lambda image: image, lambda image, target: image):
        with pytest.raises(sf.Error, match=r"step <lambda> must take and return \(image, target\)"):
            whole(sf.Arrays(step, image=[picture], **boxes))


def test_collate_fn_gets_the_samples_of_the_native_stream(source, photos):
    def collate(samples):
        assert type(samples[0].label) is int
        return default_collate(samples)

    assert rows(source, 2, collate_fn=collate) == rows(source)
    for transform, kind in [
        (None, Image.Image),
        (v2.CenterCrop(4), Image.Image),
        (sf.CenterCrop(4), torch.Tensor),
    ]:
        loader = sf.DataLoader(
            sf.ImageFolder(photos, transform), 2, collate_fn=lambda it: type(it[0][0])
        )
        assert next(iter(loader)) is kind
    assert loader.stats()["steps"] == {
        "native": ["CenterCrop"],
        "python": ["collate_fn"],
        "reasons": [],
    }


def test_a_subclass_may_have_a_getitem_of_its_own(photos):
    class Indexed(sf.ImageFolder):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    images, _, indices = next(
        iter(sf.DataLoader(Subset(Indexed(photos, AUGMENT), [0, 1, 7]), 3, seed=0))
    )
    assert indices.tolist() == [0, 1, 7]
    assert np.array_equal(images[:2], whole(sf.ImageFolder(photos, AUGMENT), seed=0).image[:2])


def test_stats_say_which_steps_run_where_and_a_job_names_them_all(photos):
    steps = [v2.RandomCrop(20), v2.ElasticTransform(5, 1), v2.RandomInvert(), ImageOps.mirror]
    loader = sf.DataLoader(sf.ImageFolder(photos, steps), 2, num_workers=1)
    said = loader.stats()["steps"]
    assert (said["native"], said["python"]) == (
        ["RandomCrop"],
        ["ElasticTransform", "RandomInvert", "mirror"],
    )
    assert len(said["reasons"]) == 2
    with pytest.raises(sf.Error, match=r"(?s)cannot run Python.*ElasticTransform.*mirror"):
        loader.job_json()
    pull(loader)
    assert "image_folder" in loader.stats()["source"]
    with pytest.warns(UserWarning, match="transform"):
        sf.DataLoader(sf.ImageFolder(photos, steps[:3]), 2).load_state_dict(loader.state_dict())


def test_a_blend_beside_python_is_refused_by_name(photos):
    with pytest.raises(sf.Error, match=r"(?s)MixUp and CutMix.*unchanged"):
        sf.ImageFolder(photos, [*AUGMENT, unchanged, sf.CutMix()])
    blended = sf.ImageFolder(photos, [*AUGMENT, sf.CutMix()])
    for attempt in (lambda: sf.DataLoader(blended, collate_fn=list), lambda: blended[0]):
        with pytest.raises(sf.Error, match="MixUp and CutMix"):
            attempt()
    assert len(blended.paths) == 23


def test_a_bad_file_is_replaced_as_natively_but_a_changed_one_is_not(photos):
    (photos / "class0" / "03.jpg").write_bytes(b"junk")
    native, mixed = (sf.ImageFolder(photos, [*AUGMENT, *it]) for it in ([], [unchanged]))
    assert np.array_equal(*(whole(it, seed=0, on_error="replace").image for it in (native, mixed)))
    with pytest.raises(sf.Error, match=r"03.jpg: the file is not an image"):
        whole(mixed)
    save(noise(40, 40), photos / "class0" / "06.jpg")
    with pytest.raises(sf.Error, match=r"06.jpg.*has been replaced"):
        whole(mixed, on_error="replace")


@pytest.mark.parametrize("ops", [sf, v2])
@pytest.mark.parametrize("plain", [np.asarray, lambda it: it])
def test_ops_still_move_what_a_step_returns_as_plain_arrays(ops, plain):
    def unmarked(image, target):
        return plain(image), {key: plain(it + 0) for key, it in target.items()}

    fields = {"image": [noise(9, 12)], "mask": [noise(9, 12, 1)[..., 0]], "boxes": [[1, 2, 3, 4]]}
    steps = [
        ops.RandomHorizontalFlip(1),
        ops.Pad(2),
        sf.ToDtype({"image": "float32", "mask": "int64"}),
    ]
    mixed, native = (whole(sf.Arrays([*it, *steps], **fields)) for it in ([unmarked], []))
    for ours, theirs in zip(mixed, native, strict=True):
        assert np.array_equal(ours[0], theirs[0])
        assert ours[0].dtype == theirs[0].dtype


def test_a_step_that_drops_boxes_must_drop_their_labels():
    def first_box(image, target):
        return image, {**target, "boxes": target["boxes"][:1]}

    source = sf.Arrays(first_box, image=[noise(9, 9)], boxes=[[[0, 0, 5, 5]] * 2], label=[[1, 2]])
    with pytest.raises(sf.Error, match="left 1 boxes, but 2 of 'labels'"):
        whole(source)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("mixed", [True, False])
def test_seek_points_and_the_cache_outlast_the_python_workers(tmp_path, workers, mixed):
    for number in range(8):
        save(noise(90, 120, number), tmp_path / f"{number}.jpg")
    settle()
    source = sf.Images(tmp_path, [*AUGMENT, unchanged])
    compose = sf.Compose(AUGMENT)
    dataset = source if mixed else Made(8, lambda index: [compose(source.paths[index])])
    streams = []
    for cache, counter in [(None, "seek_decodes"), ("8MB", "cache_hits")]:
        loader = sf.DataLoader(dataset, 4, num_workers=workers, seed=0, cache=cache)
        streams.append(pull(loader, 3))
        assert loader.stats()[counter] == 16
    assert loader.stats()["cached_images"] == 8
    assert (
        streams[0] == streams[1] == pull(sf.DataLoader(sf.Images(tmp_path, AUGMENT), 4, seed=0), 3)
    )


def test_python_workers_share_a_running_daemons_cache(source, socket):
    settle()
    with daemon(socket, flags=["--cache=8MB"]):
        pull(sf.DataLoader(source, 4, socket=socket))
        loader = sf.DataLoader(source, 4, socket=socket, collate_fn=lambda it: default_collate(it))
        pull(loader)
        assert (loader.stats()["cache_hits"], loader.stats()["cache_misses"]) == (23, 0)


def test_generators_in_python_steps_are_keyed(photos):
    own = np.random.default_rng()

    def jitter(image):
        return image + random.random() + torch.rand(()) + own.random()

    source = sf.ImageFolder(photos, [sf.Resize((2, 2)), sf.ToDtype("float32"), jitter])
    assert rows(source) == rows(source, 3)
    assert len(set(rows(source))) == 46
    assert not sf.audit(source).findings
