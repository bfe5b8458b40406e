"""Makes masks and COCO files for the benchmarks, and measures the scan of a large COCO file.

annotating.py LOADER FOLDER prints the seconds that the scan takes, and the growth of the peak
memory in MB.
"""

import json
import resource
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from other_photos import listed

# COCO's train2017 has about as many of each, and about 24 points in a polygon.
IMAGES, ANNOTATIONS, POINTS = 118_000, 860_000, 24


def outline(chance, width, height):
    """Returns the corners of a rough ellipse within an image."""
    radius = chance.uniform(0.05, 0.35, 2) * (width, height)
    centre = chance.uniform(radius, (width, height) - radius)
    angles = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1) * chance.uniform(0.7, 1, (POINTS, 1))
    return (centre + circle * radius).round(2)


def annotation(number, image, corners):
    low, size = corners.min(0), np.ptp(corners, 0).round(2)
    return {
        "segmentation": [corners.ravel().tolist()],
        "area": float(size.prod()),
        "iscrowd": 0,
        "image_id": image,
        "bbox": [*low.tolist(), *size.tolist()],
        "category_id": number % 80 + 1,
        "id": number,
    }


def write_coco(path, images, annotations):
    categories = [{"id": it, "name": f"class {it}"} for it in range(1, 81)]
    text = json.dumps({"images": images, "annotations": annotations, "categories": categories})
    path.write_text(text)


def annotated(photos, folder):
    """Gives each photo seven made-up objects, as a palette PNG and in coco.json."""
    folder.mkdir(exist_ok=True)
    chance, images, annotations = np.random.default_rng(0), [], []
    for number, path in enumerate(listed(photos)):
        width, height = Image.open(path).size
        name = str(path.relative_to(photos))
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        mask = Image.new("P", (width, height))
        mask.putpalette(chance.bytes(768))
        for value in range(1, 8):
            corners = outline(chance, width, height)
            annotations.append(annotation(len(annotations), number, corners))
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), value)
        mask.save(folder / f"{number}.png")
    write_coco(folder / "coco.json", images, annotations)


def write_large(folder):
    folder.mkdir()
    chance = np.random.default_rng(0)
    images = [
        {"id": it, "file_name": f"{it:012}.jpg", "width": 640, "height": 480}
        for it in range(IMAGES)
    ]
    for image in images:
        (folder / image["file_name"]).write_bytes(b"The scan reads no image.")
    owners = chance.integers(0, IMAGES, ANNOTATIONS).tolist()
    annotations = [annotation(*it, outline(chance, 640, 480)) for it in enumerate(owners)]
    write_coco(folder / "coco.json", images, annotations)


def coco_scan(photos, scratch):
    from scale import ROUNDS

    def run(what):
        command = [sys.executable, __file__, what, scratch / "coco"]
        return [float(it) for it in subprocess.check_output(command).split()]

    run("write")  # A child would inherit this process's peak memory, so another one writes.
    loaders = "pycocotools", "seedfeed", "seedfeed-masks"
    medians = np.median([[run(it) for it in loaders] for _ in range(ROUNDS)], 0)
    yield f"a file of {(scratch / 'coco' / 'coco.json').stat().st_size / 1e6:.0f} MB"
    for loader, figures in zip(loaders, medians, strict=True):
        verdict = "meeting" if (figures < medians[0]).all() else "MISSING"
        judged = f", {verdict} less of both" * (loader != "pycocotools")
        yield f"{loader:<20}{figures[0]:>6.2f} s, {figures[1]:>5.0f} MB more{judged}"


def scan(loader, folder):
    from pycocotools.coco import COCO

    import seedfeed as sf

    def peak():
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return max(resource.getrusage(it).ru_maxrss for it in whose) * 1024 / 1e6

    before, begun = peak(), time.perf_counter()
    if loader == "pycocotools":
        with redirect_stdout(None):
            count = len(COCO(folder / "coco.json").imgs)
    else:
        count = len(sf.Coco(folder, folder / "coco.json", masks=loader == "seedfeed-masks"))
    assert count == IMAGES
    print(time.perf_counter() - begun, peak() - before)


FIGURES = {"coco_scan": coco_scan}

if __name__ == "__main__":
    if sys.argv[1] == "write":
        write_large(Path(sys.argv[2]))
    else:
        scan(sys.argv[1], Path(sys.argv[2]))
