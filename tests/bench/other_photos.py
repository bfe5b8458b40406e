"""Makes other kinds of JPEG from the benchmark's photos."""

import random
from pathlib import Path

from PIL import Image, ImageOps

LARGE_PHOTOS, TILE, TILES_ON_A_SIDE = 32, (500, 375), 8


def listed(photos):
    return sorted(path for path in Path(photos).glob("*/*") if path.name[0] != ".")


def _save(image, path, quality):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=quality, subsampling="4:2:0")


def subsampled(photos, folder):
    """Saves each photo again as 4:2:0 at quality 85."""
    for path in listed(photos):
        _save(Image.open(path).convert("RGB"), folder / path.parent.name / f"{path.stem}.jpg", 85)


def large(photos, folder):
    """Makes 12-megapixel photos as 4:2:0 at quality 90.

    Each is a mosaic of photos at their own size. An enlarged photo would have no fine detail, and
    so be quicker to decode than a camera's.
    """
    paths, chance = listed(photos), random.Random(0)
    for number in range(LARGE_PHOTOS):
        mosaic = Image.new("RGB", (TILE[0] * TILES_ON_A_SIDE, TILE[1] * TILES_ON_A_SIDE))
        for place, path in enumerate(chance.choices(paths, k=TILES_ON_A_SIDE**2)):
            row, column = divmod(place, TILES_ON_A_SIDE)
            mosaic.paste(ImageOps.fit(Image.open(path), TILE), (column * TILE[0], row * TILE[1]))
        _save(mosaic, folder / "mosaics" / f"{number}.jpg", 90)
