"""Geometric ops on images, masks and boxes, within the tolerances of docs/native.md."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.ops import box_iou
from torchvision.transforms import InterpolationMode, functional, v2

import reference
import seedfeed as sf
from support import noise, python_reasons, same_distribution, whole

HEIGHT, WIDTH = 53, 75
PICTURE = np.asarray(Image.fromarray(noise(9, 12) // 2 + 30).resize((WIDTH, HEIGHT), Image.BICUBIC))
MASK = noise(HEIGHT, WIDTH)[..., 0] % 200
BOXES = np.float32([[3.5, 4, 40, 30.25], [30, 20, 75, 53], [60.5, 2, 64, 7], [10, 35, 22, 50]])
BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
FILL = {tv_tensors.Mask: 255, "others": (9, 99, 199)}


def scenes(transform, count, boxes=True):
    """Runs a transform natively on copies of one scene, and returns a sample for each."""
    arrays = {"image": [PICTURE] * count, "mask": [MASK] * count}
    arrays.update({"boxes": [BOXES] * count, "label": [np.arange(4)] * count} if boxes else {})
    source = sf.Arrays(transform, **arrays)
    assert not python_reasons(source)
    return [*sf.DataLoader(source, None, seed=0, num_workers=1, output="numpy")]


def scene():
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH))
    return Image.fromarray(PICTURE), tv_tensors.Mask(MASK.copy()), boxes


# These functions turn the draws that docs/stream.md specifies into torchvision's parameters.


def resized_crop(op, draws):
    top, left, height, width = reference.crop_box(draws, HEIGHT, WIDTH, op.scale, op.ratio)
    return {"top": top, "left": left, "height": height, "width": width}


def padded_crop(op, draws):
    top, left = draws.below(2 * 70 - HEIGHT - 70 + 1), draws.below(WIDTH - 40 + 1)
    place = {"top": top, "left": left, "height": 70, "width": 40}
    return {**place, "needs_crop": True, "needs_pad": True, "padding": [0, 17, 0, 17]}


def rotation(op, draws):
    return {"angle": draws.uniform(*op.degrees)}


def affine(op, draws):
    angle = draws.uniform(*op.degrees)
    shift = [
        round(draws.uniform(-1, 1) * (a * b))
        for a, b in zip(op.translate, (WIDTH, HEIGHT), strict=True)
    ]
    scale, shear = (
        draws.uniform(*op.scale),
        [draws.uniform(*op.shear[:2]), draws.uniform(*op.shear[2:])],
    )
    return {"angle": angle, "translate": shift, "scale": scale, "shear": shear}


def perspective(op, draws):
    draws.unit()
    corners = [[0, 0], [WIDTH - 1, 0], [WIDTH - 1, HEIGHT - 1], [0, HEIGHT - 1]]
    moved = [
        [
            abs(at - draws.below(int(op.distortion_scale * (side // 2)) + 1))
            for at, side in zip(it, (WIDTH, HEIGHT), strict=True)
        ]
        for it in corners
    ]
    return {"coefficients": functional._get_perspective_coeffs(corners, moved)}


def scale_jitter(op, draws):
    factor = min(op.target_size[1] / HEIGHT, op.target_size[0] / WIDTH) * draws.uniform(
        *op.scale_range
    )
    return {"size": (int(HEIGHT * factor), int(WIDTH * factor))}


def shortest_size(op, draws):
    factor = min(op.min_size[draws.below(len(op.min_size))] / HEIGHT, op.max_size / WIDTH)
    return {"size": (int(HEIGHT * factor), int(WIDTH * factor))}


def random_resize(op, draws):
    return {"size": [op.min_size + draws.below(op.max_size - op.min_size)]}


def zoom_out(op, draws):
    draws.unit()
    factor = draws.uniform(*op.side_range)
    across, down = int(WIDTH * factor) - WIDTH, int(HEIGHT * factor) - HEIGHT
    left, top = int(across * draws.unit()), int(down * draws.unit())
    return {"padding": [left, top, across - left, down - top]}


def iou_crop(op, draws):
    centres = (BOXES[:, :2] + BOXES[:, 2:]) / 2
    while (least := op.options[draws.below(len(op.options))]) < 1:
        for _ in range(op.trials):
            width, height = (
                int(it * draws.uniform(op.min_scale, op.max_scale)) for it in (WIDTH, HEIGHT)
            )
            if not op.min_aspect_ratio <= width / height <= op.max_aspect_ratio:
                continue
            left, top = int((WIDTH - width) * draws.unit()), int((HEIGHT - height) * draws.unit())
            crop = torch.tensor([[left, top, left + width, top + height]])
            within = torch.tensor(
                ((crop[:, :2].numpy() < centres) & (centres < crop[:, 2:].numpy())).all(1)
            )
            if (within & (box_iou(torch.tensor(BOXES), crop)[:, 0] >= least)).any():
                place = {"top": top, "left": left, "height": height, "width": width}
                return {**place, "is_within_crop_area": within}
    return {}


def nothing(op, draws):
    return {}


# Each case has the op, its kind, its parameters, the image's tolerance in levels, and the share of
# pixels that may lie on an edge and take the other side.
CASES = [
    (v2.RandomResizedCrop((31, 40)), 16, resized_crop, 1, 0),
    (v2.RandomCrop((70, 40), pad_if_needed=True, fill=FILL), 17, padded_crop, 0, 0),
    (v2.RandomHorizontalFlip(1), 18, nothing, 0, 0),
    (v2.RandomVerticalFlip(1), 22, nothing, 0, 0),
    (v2.Resize((97, 33)), 19, nothing, 1, 0),
    (v2.Resize(29, BICUBIC), 19, nothing, 2, 0),
    (v2.Resize((31, 97), InterpolationMode.NEAREST_EXACT), 19, nothing, 0, 0),
    (v2.CenterCrop((20, 91)), 20, nothing, 0, 0),
    (v2.Pad((1, 2, 3, 4), 7), 23, nothing, 0, 0),
    (v2.RandomRotation(180, fill=FILL), 37, rotation, 0, 0.02),
    (v2.RandomRotation((10, 700), BILINEAR, expand=True, fill=7), 37, rotation, 1, 0.02),
    (v2.RandomRotation(30, BILINEAR, center=(10, 40)), 37, rotation, 1, 0.02),
    *[(v2.RandomRotation((it, it), expand=True), 37, rotation, 0, 0) for it in (0, 90, 180, -90)],
    (v2.RandomAffine(40, (0.1, 0.3), (0.5, 2), (-20, 9, 0, 30), fill=FILL), 38, affine, 0, 0.02),
    (v2.RandomAffine(9, (0, 0), (1, 1), (0, 9, 0, 0), BICUBIC, center=(0, 9)), 38, affine, 1, 0.02),
    (v2.RandomPerspective(0.6, 1, fill=FILL), 39, perspective, 1, 0.02),
    (v2.ScaleJitter((90, 40)), 51, scale_jitter, 1, 0),
    (v2.RandomShortestSize([20, 31, 90], 100), 52, shortest_size, 1, 0),
    (v2.RandomResize(20, 90), 62, random_resize, 1, 0),
    (v2.RandomZoomOut(FILL, p=1), 53, zoom_out, 0, 0),
    (v2.RandomIoUCrop(), 54, iou_crop, 0, 0),
]


@pytest.mark.parametrize("case", CASES, ids=lambda it: type(it[0]).__name__)
def test_an_op_moves_images_masks_and_boxes_as_torchvision_does(case):
    op, kind, parameters, levels, ties = case
    for index, ours in enumerate(scenes(op, 40)):
        drawn = parameters(op, reference.Draws(0, 0, index, 0, kind))
        image, mask, boxes = (op.transform(it, drawn) for it in scene())
        pixels = ours.image.transpose(1, 2, 0).astype(int)
        assert (pixels.shape, ours.mask.shape) == (np.shape(image), mask.shape), drawn
        assert (np.abs(pixels - np.asarray(image)) > levels).mean() <= ties, drawn
        assert (ours.mask != mask.numpy()).mean() <= ties, drawn
        # With `expand`, torchvision's own boxes are up to a pixel from its image.
        np.testing.assert_allclose(ours.boxes, boxes, atol=1 if getattr(op, "expand", 0) else 1e-3)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_a_mask_is_padded_as_its_image_is_but_boxes_are_refused(mode):
    op = v2.Pad((9, 0, 30, 4), padding_mode=mode)
    assert np.array_equal(scenes(op, 1, boxes=False)[0].mask, op(tv_tensors.Mask(MASK.copy())))
    with pytest.raises(sf.Error, match="with boxes, padding_mode must be 'constant'"):
        scenes(op, 1)


def test_a_chain_of_moves_gives_what_making_each_in_turn_gives():
    chance = np.random.default_rng(0)
    makers = [
        lambda: v2.Resize([*map(int, chance.integers(25, 90, 2))]),
        # If it pads by an odd amount, torchvision's own boxes are a pixel from its image.
        lambda: v2.CenterCrop([int(it + 2 * chance.integers(-2, 9)) for it in expected[1].shape]),
        lambda: v2.Pad([*map(int, chance.integers(0, 9, 4))], int(chance.integers(200, 256))),
        lambda: v2.RandomHorizontalFlip(1),
        lambda: v2.RandomVerticalFlip(1),
        lambda: v2.RandomRotation((90, 90), expand=True),
        lambda: v2.RandomInvert(1),
    ]
    for _ in range(40):
        chain, expected = [], scene()
        for choice in chance.integers(0, len(makers), 6):
            chain.append(makers[choice]())
            expected = chain[-1](*expected)
        (ours,), (_, mask, boxes) = scenes(chain, 1), expected
        assert np.array_equal(ours.mask, mask), chain
        np.testing.assert_allclose(ours.boxes, boxes, atol=1e-3)


def test_the_automatic_augments_move_masks_and_boxes_too():
    square = np.zeros((60, 40, 40), np.uint8)
    square[:, 12:28, 14:26] = 255
    op = sf.RandAugment(1, 9, fill={"image": 0, "mask": 0})
    batch = whole(sf.Arrays(op, image=square, mask=square, boxes=[[14, 12, 26, 28]] * 60), seed=0)
    moved = [it for it in range(60) if not np.array_equal(batch.mask[it], square[0])]
    assert len(moved) > 10
    for row in moved:
        assert (batch.image[row, 0] != batch.mask[row]).mean() < 0.01
        ys, xs = batch.mask[row].nonzero()
        around = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        np.testing.assert_allclose(batch.boxes[row][0], around, atol=1)


@pytest.mark.parametrize(
    "op",
    [
        v2.RandomRotation((-20, 70), expand=True),
        v2.RandomAffine(30, (0.1, 0.2), (0.6, 1.3), (-10, 20, -5, 5)),
        v2.RandomAffine(0, shear=25),
        v2.RandomPerspective(0.7, 0.8),
        v2.ScaleJitter((60, 40)),
        v2.RandomShortestSize([20, 30, 40, 90], 100),
        v2.RandomResize(20, 24),
        v2.RandomZoomOut(side_range=(1, 2), p=0.7),
        v2.RandomIoUCrop(),
    ],
    ids=lambda it: type(it).__name__,
)
def test_moves_are_distributed_as_torchvisions(op):
    torch.manual_seed(0)
    theirs = [op(scene()[0], scene()[2]) for _ in range(1200)]
    measured = [
        [[*it.image.shape[1:], *it.boxes[[0, 3]].flat] for it in scenes(op, 1200)],
        [[image.height, image.width, *boxes.numpy()[[0, 3]].flat] for image, boxes in theirs],
    ]
    if getattr(op, "expand", False):
        measured = [np.array(it)[:, :2] for it in measured]
    for a, b in zip(*(np.round(np.array(it, float), 2).T for it in measured), strict=True):
        assert same_distribution(a, b)


def test_sanitizing_drops_what_torchvision_drops_with_all_that_belongs_to_it():
    chain = [v2.CenterCrop((40, 50)), v2.SanitizeBoundingBoxes(min_size=2, min_area=200)]
    image, _, boxes = scene()
    _, target = v2.Compose(chain)(image, {"boxes": boxes, "labels": torch.arange(4)})
    assert target["labels"].tolist() == [0, 1]
    per_box = {"boxes": [BOXES, []], "label": [[0, 1, 2, 3], []], "area": [[5.0, 6, 7, 8], []]}
    batch = whole(sf.Arrays(chain, image=[PICTURE] * 2, **per_box, other=[[1, 2], [3]]))
    np.testing.assert_allclose(batch.boxes[0], target["boxes"])
    assert [it.tolist() for it in batch.label] == [[0, 1], []]
    assert [it.tolist() for it in batch.area] == [[5, 6], []]
    assert [it.tolist() for it in batch.other] == [[1, 2], [3]]
    assert batch.boxes[1].shape == (0, 4)


@pytest.mark.parametrize("python", [[], [lambda image, target: (image, target)]])
@pytest.mark.parametrize("ops", [sf, v2])
def test_every_column_of_the_boxes_is_filtered_though_all_rows_have_as_many(python, ops):
    chain = [*python, ops.CenterCrop((40, 50)), ops.SanitizeBoundingBoxes(min_area=200), sf.RGB()]
    columns = {"boxes": [BOXES] * 2, "area": [[5, 6, 7, 8]] * 2, "target": [[1, 2]] * 2}
    batch = whole(sf.Arrays(chain, image=[PICTURE] * 2, **columns))
    assert [it.tolist() for it in batch.area] == [[5, 6]] * 2
    assert (batch.boxes[0].shape, batch.target.shape) == ((2, 4), (2, 2))


def test_boxes_in_other_units_are_converted_or_doubted():
    boxes = tv_tensors.BoundingBoxes([[10, 10, 20, 30]], format="XYWH", canvas_size=(HEIGHT, WIDTH))
    for column in (boxes, [boxes]):
        assert whole(sf.Arrays(image=[PICTURE], boxes=column)).boxes[0].tolist() == [
            [10, 10, 30, 40]
        ]
    with pytest.warns(UserWarning, match="boxes must be in pixels"):
        sf.Arrays(image=[PICTURE], boxes=[BOXES / 100])
    with pytest.warns(UserWarning, match="no op moves the column 'masks'"):
        sf.Arrays(sf.Pad(1), image=[PICTURE], masks=[MASK])


def test_a_pair_that_cannot_work_is_refused_by_name():
    images = [PICTURE] * 2
    for transform, fields, cause in [
        (sf.RandomIoUCrop(), {}, "random_iou_crop.*needs a source that has boxes"),
        (sf.CutMix(num_classes=2), {"mask": [MASK] * 2, "label": [0, 1]}, "cannot blend masks"),
        (sf.ScaleJitter((9, 9)), {}, "random sizes.*ragged=True"),
        (sf.Pad(1, {"mask": -100}), {"mask": [MASK] * 2}, "uint8 cannot hold the fill -100"),
        (sf.RandomApply([sf.Grayscale()]), {}, "some images would have 3 channels and others 1"),
        (sf.RandomOrder([sf.RGB(), sf.Grayscale(), sf.RGB()]), {}, "changes the channels"),
        (sf.Pad(1, 128), {"mask": [MASK > 9] * 2}, "bool cannot hold the fill 128"),
        (sf.Pad(1), {"mask": [MASK[:9]] * 2}, r"each mask is uint8\[9, 75\], but must be 53x75"),
        (sf.Pad(1), {"boxes": [[0, 0, 78, 9]] * 2}, r"\(78, 9\) reaches outside its image"),
        (sf.Pad(1), {"boxes": [[9, 9, 3, 20]] * 2}, "negative or unknown size"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            whole(sf.Arrays(transform, image=images, **fields))
    ignoring = [sf.Pad(1, {"mask": -100}), sf.ToDtype({"image": "float32", "mask": "int64"})]
    assert whole(sf.Arrays(ignoring, image=images, mask=[MASK] * 2)).mask[0, 0, 0] == -100
