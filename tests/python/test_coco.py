"""Coco, against torchvision's CocoDetection and pycocotools."""

import json

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from torchvision import datasets
from torchvision.transforms import v2

import seedfeed as sf
from support import noise, python_reasons, save, whole

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def runs_of(mask):
    changes = np.flatnonzero(np.diff(np.r_[0, mask.T.flat]))
    return np.diff(np.r_[0, changes, mask.size]).tolist()


def any_segmentation(chance, height, width):
    kind, blobs = chance.integers(8), np.uint8(chance.random((height, width)) < chance.random())
    if kind == 0:
        return {"size": [height, width], "counts": runs_of(blobs)}
    if kind == 1:
        blobs[:, width // 3 :] = blobs[0, 0]
        return {
            "counts": coco_mask.encode(np.asfortranarray(blobs))["counts"].decode(),
            "size": [height, width],
        }
    # Polygons cross themselves, leave the image, repeat corners, and fall on halves and tenths.
    corners = [
        chance.uniform(-0.2, 1.2, (chance.integers(3, 9), 2)) * (width, height)
        for _ in range(chance.integers(1, 4))
    ]
    return [np.r_[it, it[-1:]].round(chance.integers(3)).ravel().tolist() for it in corners]


def coco_file(root, images=12):
    chance = np.random.default_rng(0)
    file = {"info": {"images": [{"id": 1}]}, "annotations": [], "images": []}
    for number in chance.permutation(images).tolist():
        height, width = 20 + number % 12 * 3, 70 - number % 12 * 2
        save(noise(height, width, number), root / f"{number}.png")
        file["images"].append(
            {"id": 3 * number + 8, "file_name": f"{number}.png", "height": height, "width": width}
        )
        for _ in range(number % 6):
            x, y = (chance.random(2) * (width / 2, height / 2)).round(2).tolist()
            annotation = {"image_id": 3 * number + 8, "category_id": [1, 2, 5][chance.integers(3)]}
            annotation.update(
                bbox=[x, y, width / 2.1, height / 3], iscrowd=int(chance.random() < 0.2)
            )
            annotation.update(
                segmentation=any_segmentation(chance, height, width), attributes={"id": [0]}
            )
            file["annotations"].append({**annotation, "id": 100 + len(file["annotations"])})
    chance.shuffle(file["annotations"])
    file["categories"] = [
        {"id": id, "name": name} for id, name in ((1, "cat"), (5, "é"), (2, "dog"))
    ]
    return file


def written(root, file, **options):
    (root / "a.json").write_text(json.dumps(file, **options))
    return root, root / "a.json"


def torchvisions(root, transform):
    dataset = datasets.CocoDetection(root, root / "a.json", transforms=transform)
    return datasets.wrap_dataset_for_transforms_v2(
        dataset, ("image_id", "boxes", "labels", "masks")
    )


@pytest.mark.parametrize(
    "transform",
    [
        [],
        [
            v2.Resize((41, 33)),
            v2.RandomHorizontalFlip(1),
            v2.CenterCrop((20, 50)),
            v2.SanitizeBoundingBoxes(5),
        ],
    ],
    ids=["as stored", "moved"],
)
def test_samples_equal_torchvisions_with_pycocotools(tmp_path, transform):
    source = sf.Coco(
        *written(tmp_path, coco_file(tmp_path, 240)), [v2.ToImage(), *transform], masks=True
    )
    assert not python_reasons(source)
    batch, theirs = whole(source), torchvisions(tmp_path, None)
    assert batch._fields == ("image", "boxes", "label", "masks")
    assert source.ids == theirs.ids
    for row, (image, target) in enumerate(map(theirs.__getitem__, range(240))):
        if "boxes" not in target:
            assert (batch.boxes[row].shape, batch.label[row].shape) == ((0, 4), (0,))
            assert batch.masks[row].shape == (0, *batch.image[row].shape[1:])
            continue
        image, target = v2.Compose([v2.ToImage(), *transform])(image, target)
        assert np.abs(batch.image[row].astype(int) - image.numpy()).max() <= bool(transform)
        np.testing.assert_allclose(batch.boxes[row], target["boxes"], atol=1e-4)
        assert np.array_equal(batch.label[row], target["labels"])
        assert np.array_equal(batch.masks[row], target["masks"]), row


def test_images_are_a_list_unless_the_transform_fixes_their_size(tmp_path):
    source = sf.Coco(*written(tmp_path, coco_file(tmp_path)))
    image, boxes, label = next(iter(sf.DataLoader(source, 4)))
    assert [it.shape for it in image] == [(3, 20 + 3 * row, 70 - 2 * row) for row in range(4)]
    assert [(it.dtype, it.shape) for it in boxes] == [(torch.float32, (row, 4)) for row in range(4)]
    assert label[3].dtype == torch.int64
    assert source.classes == ["N/A", "cat", "dog", "N/A", "N/A", "é"]
    assert (source.class_to_idx["dog"], source.paths[1]) == (2, str(tmp_path / "1.png"))
    assert not hasattr(source, "targets")
    source.transform = sf.Resize((8, 9))
    assert whole(source).image.shape == (12, 3, 8, 9)


def test_a_file_as_other_tools_save_it_gives_the_same_samples(tmp_path):
    file = coco_file(tmp_path)

    def loaded():
        batch = whole(sf.Coco(tmp_path, tmp_path / "a.json", masks=True))
        return [it.tolist() for field in batch for it in field]

    written(tmp_path, file)
    expected = loaded()
    for encoding in ("utf-8-sig", "utf-16"):
        text = json.dumps(file, indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
        (tmp_path / "a.json").write_bytes(text.encode(encoding))
        assert loaded() == expected
    for image in file["images"]:
        image.update(width=float(image["width"]), height=str(image["height"]), license=None)
    for annotation in file["annotations"]:
        annotation.update(
            image_id=str(annotation["image_id"]),
            iscrowd=bool(annotation["iscrowd"]),
            area=float("nan"),
        )
    written(tmp_path, file)
    assert loaded() == expected
    for entry, key in [
        *((it, "id") for it in file["images"]),
        *((it, "image_id") for it in file["annotations"]),
    ]:
        entry[key] = f"x{int(entry[key]):03}"
        entry.pop("width", None)
    written(tmp_path, file)
    assert loaded() == expected
    assert sf.Coco(tmp_path, tmp_path / "a.json").ids[:2] == ["x008", "x011"]


def test_crowds_are_kept_unless_they_are_turned_off(tmp_path):
    file = coco_file(tmp_path)
    for crowds in (True, False):
        kept = [it for it in file["annotations"] if crowds or not it["iscrowd"]]
        batch = whole(sf.Coco(*written(tmp_path, file), crowds=crowds, masks=True))
        assert sum(map(len, batch.boxes)) == sum(map(len, batch.masks)) == len(kept) > 0
    assert len(kept) < len(file["annotations"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 999}, "the annotation with id 7 is for the image 999, which is not among"),
        (
            {"bbox": [60, 5, 30, 5]},
            r"id 7, of 0.png: .* to \(90, 10\) reaches outside .* 70 wide.*clip",
        ),
        ({"bbox": [5, 5, -1, 5]}, "id 7, of 0.png: .* negative"),
        ({"bbox": [1, 2, 3]}, r"entry 0 of 'annotations' \(id 7\): it needs a bbox of 4 numbers"),
        ({"bbox": [1, 2, 3, "wide"]}, "bbox has 'wide', which is not a number"),
        ({"bbox": [1, 2, 3, float("nan")]}, "bbox has the number nan"),
        ({"category_id": None}, "no category_id"),
        ({"segmentation": []}, "no segmentation, which masks=True needs"),
        ({"segmentation": [1, 2, 3, 4, 5, 6]}, "neither a list of polygons nor run lengths"),
        ({"segmentation": [[1, 2, 3, 4, 5]]}, "5 coordinates, which is odd"),
        ({"segmentation": {"counts": [3, 4]}}, "cover 7 pixels, but its image is 20x70"),
        ({"segmentation": {"size": [70, 20], "counts": [1400]}}, "for a mask 70 high, but .* 20"),
        ({"segmentation": {"counts": "a b"}}, "run lengths are damaged"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, change, cause):
    good = {
        "id": 7,
        "image_id": 8,
        "category_id": 1,
        "bbox": [1, 1, 2, 2],
        "segmentation": [[0, 0, 3, 0, 3, 3]],
    }
    file = {**coco_file(tmp_path, 1), "annotations": [{**good, **change}]}
    with pytest.raises(sf.Error, match=f"a.json: .*{cause}"):
        sf.Coco(*written(tmp_path, file), masks=True)


def test_a_box_is_cut_if_it_is_nearly_inside_or_with_clip(tmp_path):
    file = coco_file(tmp_path, 1)
    for bbox, clip in [([-1, 0, 72, 21.5], False), ([-9, -9, 500, 500], True)]:
        file["annotations"] = [{"image_id": 8, "category_id": 1, "bbox": bbox}]
        assert whole(sf.Coco(*written(tmp_path, file), clip=clip)).boxes[0].tolist() == [
            [0, 0, 70, 20]
        ]


def test_a_bad_file_or_image_is_named(tmp_path):
    file = coco_file(tmp_path, 3)
    for text, cause in [
        (json.dumps(file)[:-30], "not JSON at byte"),
        ("", "not JSON"),
        (json.dumps(file["annotations"]), "it is a list"),
        (json.dumps({**file, "images": file["images"] * 2}), "two images have the id 8"),
        (json.dumps({"images": [{"id": 4}]}), r"entry 0 of 'images' \(id 4\): it has no file_name"),
        (json.dumps({"images": [{"id": 4, "file_name": "x.jpg"}]}), "x.jpg; is root right"),
    ]:
        (tmp_path / "a.json").write_text(text)
        with pytest.raises(sf.Error, match=cause):
            sf.Coco(tmp_path, tmp_path / "a.json")
    (tmp_path / "1.png").unlink()
    save(noise(66, 26), tmp_path / "2.png")
    loader = sf.DataLoader(sf.Coco(*written(tmp_path, file)))
    for step, cause in [
        (1, r"1.png.*No such file"),
        (2, "is 66x26, but the annotations say 26x66.*exif"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            loader.get_batch(0, step)
