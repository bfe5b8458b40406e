"""Native pixels against Pillow and torchvision."""

import struct

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode, v2

import seedfeed as sf
from support import noise, real_data, same_distribution, save


def ours(root, transform=None, **options):
    source = sf.ImageFolder(root, transform, **options)
    return [batch.image.copy() for batch in sf.DataLoader(source, None, output="numpy")]


def planes(image):
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.int16) - b)


def test_the_evaluation_pipeline_on_real_photos():
    theirs = torchvision.datasets.ImageFolder(
        real_data("photos"), v2.Compose([v2.Resize(256), v2.CenterCrop(224)])
    )
    source = sf.ImageFolder(theirs.root, [sf.Resize(256), sf.CenterCrop(224)], exif=False)
    assert source.classes == theirs.classes
    loader = sf.DataLoader(source, None, output="numpy")
    worst, means = 0, []
    for (image, label), (expected, expected_label) in zip(loader, theirs, strict=True):
        assert label == expected_label
        error = difference(image, planes(expected))
        worst, means = max(worst, error.max()), [*means, error.mean()]
    print(f"worst pixel {worst}, mean {np.mean(means):.4f}, worst photo's mean {max(means):.4f}")
    assert worst <= 1
    assert np.mean(means) <= 0.001
    assert max(means) <= 0.02


@pytest.mark.parametrize("shape", [(50, 83), (131, 40), (9, 9)])
@pytest.mark.parametrize(
    ("name", "arguments", "levels"),
    [
        ("Resize", {"size": 24}, 1),
        ("Resize", {"size": (70, 13)}, 1),
        ("Resize", {"size": 30, "max_size": 45}, 1),
        ("Resize", {"size": None, "max_size": 45}, 1),
        ("Resize", {"size": (70, 13), "interpolation": InterpolationMode.BICUBIC}, 2),
        ("Resize", {"size": (64, 16), "interpolation": InterpolationMode.NEAREST}, 0),
        ("CenterCrop", {"size": 20}, 0),
        ("CenterCrop", {"size": (60, 43)}, 0),
        ("RandomHorizontalFlip", {"p": 1}, 0),
    ],
)
def test_an_op_matches_torchvision_with_pillow(tmp_path, shape, name, arguments, levels):
    image = Image.fromarray(noise(*shape))
    save(image, tmp_path / "a" / "0.png")
    (got,) = ours(tmp_path, [getattr(sf, name)(**arguments)])
    assert difference(got, planes(getattr(v2, name)(**arguments)(image))).max() <= levels


@pytest.mark.parametrize("mode", [InterpolationMode.BILINEAR, InterpolationMode.BICUBIC])
def test_resizing_without_antialias_matches_torch(tmp_path, mode):
    pixels = noise(50, 83) // 2 + 64
    save(pixels, tmp_path / "a" / "0.png")
    (got,) = ours(tmp_path, [sf.Resize((70, 20), mode, antialias=False)])
    expected = v2.Resize((70, 20), mode, antialias=False)(torch.tensor(pixels).permute(2, 0, 1))
    assert difference(got, expected.numpy()).max() <= 2


def test_padding_and_normalising_match_torchvision(tmp_path):
    image = Image.fromarray(noise(20, 1100))
    save(image, tmp_path / "a" / "0.png")
    crop = {"size": (26, 1104), "padding": (1, 2, 3, 4), "fill": (9, 99, 199)}
    norm = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    (got,) = ours(tmp_path, [sf.RandomCrop(**crop), sf.Normalize(**norm)])
    steps = [v2.RandomCrop(**crop), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, v2.Compose([*steps, v2.Normalize(**norm)])(image), atol=1e-6)


def test_crop_boxes_are_distributed_as_torchvisions(tmp_path):
    height, width, count = 150, 250, 6000
    y, x = np.mgrid[:height, :width].astype(np.uint8)
    save(np.dstack([y, x, x]), tmp_path / "a" / "0.png")
    # Each pixel holds its own coordinates, so the output's corners show where the crop was.
    source = sf.ImageFolder(tmp_path, sf.RandomResizedCrop(256, interpolation="nearest"))
    loader = sf.DataLoader(torch.utils.data.Subset(source, [0] * count), 100, seed=0)
    corners = torch.cat([images[:, :2, [0, -1], [0, -1]].int() for images, _ in loader])
    boxes = torch.cat([corners[..., 0], corners[..., 1] - corners[..., 0] + 1], 1).numpy()
    torch.manual_seed(0)
    crop, image = v2.RandomResizedCrop(8), [torch.empty(3, height, width)]
    theirs = np.array([list(crop.make_params(image).values()) for _ in range(count)])

    def measures(box):
        return [*box.T, box[:, 2] * box[:, 3], box[:, 3] / box[:, 2]]

    for a, b in zip(measures(boxes), measures(theirs), strict=True):
        assert same_distribution(a, b)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        *[
            ("RGB", "0.jpg", {"subsampling": n, "progressive": p})
            for n in (0, 1, 2)
            for p in (0, 1)
        ],
        *[(mode, "0.JPEG", {}) for mode in ("L", "CMYK")],
        *[(mode, "0.png", {}) for mode in ("1", "L", "LA", "P", "RGBA")],
        *[(mode, "0.bmp", {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
        *[(mode, "0.webp", {"lossless": it}) for mode in ("RGB", "RGBA") for it in (False, True)],
        ("RGB", "0.webp", {"save_all": True, "append_images": [Image.new("RGB", (53, 37))]}),
        ("RGB", "png-inside.jpg", {"format": "PNG"}),
        ("RGB", "webp-inside.png", {"format": "WEBP"}),
    ],
)
def test_decoding_matches_pillow(tmp_path, mode, name, options):
    path = tmp_path / "a" / name
    image = Image.fromarray(np.dstack([noise(37, 53), noise(37, 53, 1)[..., 0]]))
    save(
        Image.frombytes(mode, image.size, image.tobytes())
        if mode == "CMYK"
        else image.convert(mode),
        path,
        **options,
    )
    assert difference(ours(tmp_path)[0], planes(Image.open(path))).max() <= (mode == "CMYK")


def test_a_ycck_jpeg_matches_pillow(tmp_path):
    path = tmp_path / "a" / "0.jpg"
    save(Image.frombytes("CMYK", (30, 20), noise(20, 40).tobytes()), path)
    as_cmyk, data = ours(tmp_path)[0], bytearray(path.read_bytes())
    data[data.index(b"Adobe") + 11] = 2  # This byte of the marker selects the colour transform.
    path.write_bytes(data)
    assert difference(ours(tmp_path)[0], planes(Image.open(path))).max() <= 1
    assert difference(ours(tmp_path)[0], as_cmyk).max() > 50


def bitmap(bits, method, pixels, table=b"", height=3, core=False):
    header = struct.pack("<IiiHHI20x", 40, 5, height, 1, bits, method)
    if core:
        header = struct.pack("<IHHHH", 12, 5, height, 1, bits)
    start = 14 + len(header) + len(table)
    return struct.pack("<2sI4xI", b"BM", start + len(pixels), start) + header + table + pixels


RUBBISH = noise(20, 20).tobytes()
BITMAPS = {
    "4 bits": bitmap(4, 0, RUBBISH[:12], RUBBISH[:64]),
    "555": bitmap(16, 0, RUBBISH[:36]),
    "565": bitmap(16, 3, RUBBISH[:36], struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
    "top down": bitmap(24, 0, RUBBISH[:48], height=-3),
    "os2": bitmap(8, 0, RUBBISH[:24], RUBBISH[:768], core=True),
    "rle8": bitmap(8, 1, bytes.fromhex("05070000 000301020300 02090000 05010001"), RUBBISH[:1024]),
    "rle4": bitmap(4, 2, bytes.fromhex("05720000 00041234 01900000 05ab0001"), RUBBISH[:64]),
}


@pytest.mark.parametrize("kind", BITMAPS)
def test_rarer_bitmaps_match_pillow(tmp_path, kind):
    path = tmp_path / "a" / "0.bmp"
    path.parent.mkdir()
    path.write_bytes(BITMAPS[kind])
    assert difference(ours(tmp_path)[0], planes(Image.open(path))).max() <= 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [("0.tiff", "TIFF"), *((f"0.{it}", "truncated") for it in ("gif", "ppm", "webp", "bmp"))],
)
def test_what_cannot_be_decoded_is_named(tmp_path, name, cause):
    path = tmp_path / "a" / name
    save(noise(30, 30), path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(sf.Error, match=f"{name}.*{cause}"):
        ours(tmp_path)


def test_every_png_of_the_suite_matches_pillow(tmp_path):
    files = sorted(real_data("pngsuite").rglob("*.png"))
    (tmp_path / "all").symlink_to(real_data("pngsuite").resolve())
    for got, path in zip(ours(tmp_path), sorted(files, key=lambda it: it.parts[:-1]), strict=True):
        image = Image.open(path)
        if image.mode == "I;16":  # Pillow would clip it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        assert difference(got, planes(image.convert("RGBA"))).max() == 0, path


@pytest.mark.parametrize("name", ["0.jpg", "0.png", "0.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright_before_any_crop(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / "a" / name
    save(noise(40, 71), path, exif=exif)
    expected = v2.CenterCrop((9, 16))(ImageOps.exif_transpose(Image.open(path)))
    assert np.array_equal(ours(tmp_path, sf.CenterCrop((9, 16)))[0], planes(expected))
    assert np.array_equal(ours(tmp_path, exif=False)[0], planes(Image.open(path)))


def test_real_photos_are_turned_upright(tmp_path):
    (tmp_path / "all").symlink_to(real_data("exif").resolve())
    for got, path in zip(ours(tmp_path), sorted(real_data("exif").glob("*.jpg")), strict=True):
        assert np.array_equal(got, planes(ImageOps.exif_transpose(Image.open(path))))
