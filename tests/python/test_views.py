"""Views gives several images of each sample, from one decode."""

import warnings

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import reference
import seedfeed as sf
from support import AUGMENT, noise, save, settle, whole


def test_each_view_has_its_own_draws_and_the_ops_around_it_are_shared(tmp_path):
    picture, crop = noise(20, 30), sf.RandomCrop(8)
    for number in range(6):
        save(picture, tmp_path / "a" / f"{number}.png")
    views = sf.Views([crop, [crop, sf.RandomInvert(1)], v2.Compose([v2.Resize((4, 5))])])
    source = sf.ImageFolder(tmp_path, [sf.RandomHorizontalFlip(), views, sf.RandomHorizontalFlip()])
    batch = whole(source, seed=5)
    assert [it.shape for it in batch.image] == [(6, 3, 8, 8), (6, 3, 8, 8), (6, 3, 4, 5)]
    for row in range(6):
        shared = picture[:, ::-1] if reference.flips((5, 0, row, 0)) else picture
        for view in (0, 1):
            draws = reference.Draws(5, 0, row, 0, 17, view)
            top, left = draws.below(13), draws.below(23)
            expected = shared[top : top + 8, left : left + 8] ^ 255 * view
            flipped = reference.flips((5, 0, row, 0), 1 + view)
            assert np.array_equal(
                batch.image[view][row].transpose(1, 2, 0),
                expected[:, ::-1] if flipped else expected,
            )


@pytest.mark.parametrize(
    "before",
    [[], [sf.Resize(40)], [sf.RandomInvert(1)], [sf.RandomVerticalFlip(), sf.CenterCrop(28)]],
)
def test_the_first_view_is_what_its_transform_gives_alone(photos, before):
    spoiling = [sf.RandomSolarize(0, 1), sf.CenterCrop(9)]  # It changes its pixels in place.
    alone = whole(sf.ImageFolder(photos, [*before, *AUGMENT]), seed=1).image
    source = sf.ImageFolder(photos, [*before, sf.Views([spoiling, AUGMENT])])
    assert np.array_equal(whole(source, seed=1).image[1], alone)


def test_ten_views_take_one_decode(tmp_path):
    for number in range(8):
        save(noise(90, 120, number), tmp_path / "a" / f"{number}.jpg")
    settle()
    loader = sf.DataLoader(
        sf.ImageFolder(tmp_path, sf.Views([AUGMENT] * 10)), 8, num_workers=1, prefetch_factor=1
    )
    first = loader.get_batch(0, 0)
    again = loader.get_batch(0, 0)
    assert all(map(torch.equal, first.image, again.image))
    assert len({it.numpy().tobytes() for it in first.image}) == 10
    assert loader.stats()["seek_decodes"] == 8


def test_each_view_has_its_own_masks_and_boxes():
    picture = noise(20, 30)
    views = sf.Views([[], [sf.CenterCrop((20, 10)), sf.SanitizeBoundingBoxes()]])
    fields = {"boxes": [[[0, 0, 5, 5], [12, 2, 16, 9]]], "label": [[7, 8]], "id": ["x"]}
    batch = whole(sf.Arrays(views, image=[picture], mask=[picture[..., 0]], **fields))
    assert all(np.array_equal(a, b[:, 0]) for a, b in zip(batch.mask, batch.image, strict=True))
    assert [it[0].tolist() for it in batch.label] == [[7, 8], [8]]
    assert (batch.boxes[1][0].tolist(), batch.id) == ([[2, 2, 6, 9]], ["x"])


def test_a_nested_list_draws_a_warning(photos):
    colour = [sf.RandomInvert()]
    for nested in [
        [[*AUGMENT], [sf.RandomCrop(8)]],
        [v2.Compose(AUGMENT)] * 2,
        [sf.Pad(1), [colour, colour]],
    ]:
        with pytest.warns(UserWarning, match=r"seedfeed.Views\(") as caught:
            sf.ImageFolder(photos, nested)
        assert [it.filename for it in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sf.ImageFolder(photos, [AUGMENT, colour])
        sf.ImageFolder(photos, sf.Views([AUGMENT, AUGMENT]))


def test_what_views_cannot_do_is_refused(photos):
    views = sf.Views([AUGMENT] * 2)
    for make, cause in [
        (lambda: sf.ImageFolder(photos, [views, views]), "one Views"),
        (lambda: sf.ImageFolder(photos, sf.RandomApply([views])), "one Views"),
        (lambda: sf.ImageFolder(photos, [views, sf.CutMix()]), "cannot blend Views"),
        (lambda: sf.ImageFolder(photos, sf.Views([])), "number of views"),
        (lambda: sf.ImageFolder(photos, sf.Views([AUGMENT, sf.Resize(0)])), r"view 1: op 1 .*size"),
        (lambda: sf.Views(sf.Pad(1)), "needs a list"),
        (
            lambda: sf.Mix([sf.ImageFolder(photos, it) for it in (views, AUGMENT)], [1, 1]),
            "same number of Views",
        ),
    ]:
        with pytest.raises(sf.Error, match=cause):
            sf.DataLoader(make(), 2)
