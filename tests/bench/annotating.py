"""Makes masks and COCO files for the benchmarks, and measures the scan of a large COCO file.

annotating.py LOADER FOLDER prints a line when it is about to scan, and then the seconds that took.
"""

import json
import mmap
import subprocess
import sys
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

import seedfeed as sf
from other_photos import listed
from scale import ROUNDS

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


def resident_megabytes(pid):
    """Adds up the resident memory of a process and of all that it has started."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/children"))
        return pages * mmap.PAGESIZE / 1e6 + sum(map(resident_megabytes, children.split()))
    return 0


def coco_scan(photos, scratch):
    def run(loader):
        command = [sys.executable, __file__, loader, scratch / "coco"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            child.stdout.readline()
            before = peak = resident_megabytes(child.pid)
            while child.poll() is None:
                peak = max(peak, resident_megabytes(child.pid))
                time.sleep(0.01)
            return float(child.stdout.read()), peak - before

    write_large(scratch / "coco")
    loaders = "pycocotools", "seedfeed", "seedfeed-masks"
    medians = np.median([[run(it) for it in loaders] for _ in range(ROUNDS)], 0)
    yield f"a file of {(scratch / 'coco' / 'coco.json').stat().st_size / 1e6:.0f} MB"
    for loader, figures in zip(loaders, medians, strict=True):
        verdict = "meeting" if (figures < medians[0]).all() else "MISSING"
        judged = f", {verdict} less of both" * (loader != "pycocotools")
        yield f"{loader:<20}{figures[0]:>6.2f} s, {figures[1]:>5.0f} MB more{judged}"


def scan(loader, folder):
    print("scanning", flush=True)
    begun = time.perf_counter()
    if loader == "pycocotools":
        with redirect_stdout(None):
            count = len(COCO(folder / "coco.json").imgs)
    else:
        count = len(sf.Coco(folder, folder / "coco.json", masks=loader == "seedfeed-masks"))
    assert count == IMAGES
    print(time.perf_counter() - begun)


FIGURES = {"coco_scan": coco_scan}

if __name__ == "__main__":
    scan(sys.argv[1], Path(sys.argv[2]))
