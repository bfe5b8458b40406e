"""The seek points that a daemon keeps for JPEGs. They change the speed, and nothing else."""

import io
import os
import random
import signal
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import seedfeed as sf
from support import AUGMENT, cli, daemon, eventually, noise, pull, rows_of, save, settle

FILES = 16


@pytest.fixture
def jpegs(tmp_path):
    """JPEGs of each sampling and EXIF orientation, some with restart markers."""
    for i in range(FILES):
        exif = Image.Exif()
        exif[274] = 1 + i % 8
        image = Image.fromarray(noise(70 + i, 110 - i, i)).convert("L" if i == 5 else "RGB")
        options = {"subsampling": i % 3, "exif": exif, "restart_marker_blocks": i // 8 * 3}
        save(image, tmp_path / "jpegs" / "a" / f"{i:02}.jpg", **options)
    settle()
    return tmp_path / "jpegs"


def decodes_with_points(source, socket, seed, **options):
    """Runs one epoch in a job of its own. Returns its rows and how many decodes used points."""
    with sf.DataLoader(source, len(source), seed=seed, socket=socket, **options) as loader:
        return rows_of(loader.get_batch(0, 0)), loader.stats()["seek_decodes"]


def without_points(source, seed):
    """A new daemon has no points."""
    rows, used = decodes_with_points(source, None, seed)
    assert used == 0
    return rows


def seek_segment(pid):
    links = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # The daemon has closed another descriptor meanwhile.
            links += [link] if "-seek" in os.readlink(link) else []
    (link,) = links
    return link


@pytest.mark.parametrize("exif", [True, False])
def test_a_later_decode_has_pillows_pixels(jpegs, exif):
    source = sf.ImageFolder(jpegs, sf.CenterCrop((30, 40)), exif=exif)
    loader = sf.DataLoader(source, FILES, output="numpy")
    loader.get_batch(0, 0)
    images = loader.get_batch(1, 0).image
    assert loader.stats()["seek_decodes"] == FILES
    for got, path in zip(images, sorted(jpegs.glob("*/*")), strict=True):
        image = Image.open(path)
        pixels = np.asarray((ImageOps.exif_transpose(image) if exif else image).convert("RGB"))
        top, left = round((len(pixels) - 30) / 2), round((pixels.shape[1] - 40) / 2)
        assert (got.transpose(1, 2, 0) == pixels[top : top + 30, left : left + 40]).all()


@pytest.mark.parametrize("kind", ["folder", "shards", "mix"])
def test_jobs_share_the_points_that_any_worker_has_found(jpegs, socket, kind):
    with tarfile.open(jpegs.parent / "shard.tar", "w") as shard:
        for path in sorted(jpegs.glob("*/*")):
            shard.add(path, path.name)
    settle()
    folder = sf.ImageFolder(jpegs, AUGMENT)
    shards = sf.TarShards(jpegs.parent / "shard.tar", AUGMENT, label=None)
    source = {"folder": folder, "shards": shards, "mix": sf.Mix([folder, shards], [1, 1])}[kind]
    with daemon(socket, 3):
        for seed in range(3):
            expected = (without_points(source, seed), len(source) * (seed > 0))
            assert decodes_with_points(source, socket, seed) == expected


@pytest.mark.parametrize(("budget", "least", "most"), [(1, 0, 0), (9000, 4, 12)])
def test_past_the_budget_files_are_decoded_without(jpegs, socket, budget, least, most):
    source = sf.ImageFolder(jpegs, AUGMENT)
    with daemon(socket, env={**os.environ, "SEEDFEED_MAX_SEEK_BYTES": str(budget)}):
        decodes_with_points(source, socket, 0)
        rows, used = decodes_with_points(source, socket, 1)
        assert sf.DataLoader(source, socket=socket).stats()["seek_used_bytes"] <= budget
    assert rows == without_points(source, 1)
    assert least <= used <= most


def test_a_limit_on_the_size_of_files_only_lowers_the_budget(jpegs, socket):
    source = sf.ImageFolder(jpegs, AUGMENT)
    with daemon(socket, prefix=["prlimit", "--fsize=10000000"]) as process:
        decodes_with_points(source, socket, 0)
        assert decodes_with_points(source, socket, 1)[1] == FILES
        assert sf.DataLoader(source, socket=socket).stats()["seek_bytes"] <= 10_000_000
        process.terminate()
        assert "`ulimit -f` leaves seek points 10000000 bytes" in process.stderr.read()


def test_files_that_miss_a_full_image_cache_get_points(jpegs):
    source = sf.ImageFolder(jpegs, AUGMENT)
    loader = sf.DataLoader(source, FILES, seed=0, num_workers=1, cache=150_000)
    loader.get_batch(1, 0)
    assert rows_of(loader.get_batch(0, 0)) == without_points(source, 0)
    stats = loader.stats()
    assert 0 < stats["cache_hits"] == stats["cached_images"] < FILES
    assert stats["seek_decodes"] == FILES - stats["cache_hits"]


@pytest.mark.parametrize("kind", ["folder", "shard"])
def test_points_are_not_used_for_another_version_of_a_file(tmp_path, kind):
    # These versions have one size, time and scan. They differ in one step of quantisation.
    path = image = tmp_path / "a" / "0.jpg"
    save(noise(64, 64), image)
    data = bytearray(image.read_bytes())
    source = sf.ImageFolder(tmp_path)
    if kind == "shard":
        # The scan samples only parts of a large shard, and the image lies between them.
        path, padding = tmp_path / "shard.tar", tmp_path / "padding"
        with tarfile.open(path, "w") as shard:
            for name, size in [("0.before", 10_000), ("0.jpg", None), ("0.after", 4_000_000)]:
                padding.write_bytes(bytes(size) if size else data)
                shard.add(padding, name)
        source = sf.TarShards(path, label=None)
    start, place = path.read_bytes().index(data), data.index(b"\xff\xdb") + 6
    loader = sf.DataLoader(source, num_workers=1, output="numpy")
    for step in range(1, 20):
        before, data[place] = path.stat(), step
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), data, start)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        if step % 5 == 0:
            settle()
        for _ in range(2):
            got = loader.get_batch(0, 0).image[0].transpose(1, 2, 0)
            assert (got == np.asarray(Image.open(io.BytesIO(data)))).all()
    assert loader.stats()["seek_decodes"] >= 3


def test_an_irregular_file_is_marked_once_and_gets_no_points(tmp_path):
    path = tmp_path / "a" / "0.jpg"
    save(noise(64, 64), path)
    path.write_bytes(path.read_bytes()[:-2] + b"left over\xff\xd9")
    settle()
    loader, used = sf.DataLoader(sf.ImageFolder(tmp_path)), set()
    for epoch in range(3):
        loader.get_batch(epoch, 0)
        used.add(loader.stats()["seek_used_bytes"])
    assert len(used) == 1
    assert 0 < used.pop() < 100
    assert loader.stats()["seek_decodes"] == 0


def test_an_irregular_file_gives_the_same_result_each_time(jpegs, socket):
    short, loud, cut = sorted(jpegs.glob("*/*"))[:3]
    short.write_bytes(short.read_bytes()[:-300] + b"\xff\xd9")
    cut.write_bytes(cut.read_bytes()[:-300])
    # These quantisation steps put the coefficients of the noisy lower half out of range.
    pixels = np.concatenate([np.full((64, 64, 3), 128, np.uint8), noise(64, 64)])
    save(pixels, loud, quality=100, subsampling=0)
    data = loud.read_bytes()
    start = data.index(b"\xff\xdb") + 5
    loud.write_bytes(data[:start] + b"\x40" * 64 + data[start + 64 :])
    settle()
    source = sf.ImageFolder(jpegs, sf.RandomCrop(16))
    with daemon(socket):
        for seed in range(12):
            expected = decodes_with_points(source, None, seed, on_error="replace")[0]
            assert decodes_with_points(source, socket, seed, on_error="replace")[0] == expected
        with pytest.raises(sf.Error, match=r"02\.jpg.*truncated"):
            decodes_with_points(source, socket, 0)


def test_damaged_tables_change_no_pixel_and_are_made_again(jpegs, socket):
    source, chance = sf.ImageFolder(jpegs, AUGMENT), random.Random(0)
    with daemon(socket, env={**os.environ, "SEEDFEED_MAX_SEEK_BYTES": "200000"}) as process:
        decodes_with_points(source, socket, 0)
        with seek_segment(process.pid).open("r+b", buffering=0) as segment:
            filled = segment.read().rstrip(b"\0")
            for place in chance.sample(range(len(filled) - 10_000, len(filled)), 10):
                os.pwrite(segment.fileno(), bytes([filled[place] ^ 1]), place)
        rows, used = decodes_with_points(source, socket, 1)
        assert rows == without_points(source, 1)
        assert FILES - 10 <= used < FILES
        assert decodes_with_points(source, socket, 2)[1] == FILES


def test_points_outlive_workers_that_are_killed_while_they_find_them(tmp_path):
    for i in range(60):
        save(noise(200, 200, i), tmp_path / "a" / f"{i}.jpg")
    settle()
    source, chance = sf.ImageFolder(tmp_path, AUGMENT), random.Random(0)
    loader, rows = sf.DataLoader(source, 2, seed=0, prefetch_factor=2), []
    for step, batch in enumerate(loader):
        rows += rows_of(batch)
        if step % 3 == 0:
            time.sleep(chance.uniform(0, 0.002))
            os.kill(eventually(lambda: loader.stats()["worker_pids"])[0], signal.SIGKILL)
    assert rows + pull(loader, 2) == pull(sf.DataLoader(source, 4, seed=0), 2)
    assert loader.stats()["seek_decodes"] >= 60


def test_only_the_rows_of_a_crop_are_read_or_read_ahead(tmp_path, socket):
    paths = [tmp_path / "a" / f"{i}.jpg" for i in range(24)]
    for path in paths:
        save(noise(2000, 200), path, quality=95)
    settle()
    total = sum(path.stat().st_size for path in paths)
    source = sf.ImageFolder(tmp_path, sf.RandomCrop(100))

    def cold_epoch(seed):
        """Returns the bytes that the worker asked for, and those that came from storage."""
        for path in paths:
            with path.open() as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with sf.DataLoader(source, len(paths), seed=seed, socket=socket) as loader:
            counts = Path(f"/proc/{eventually(lambda: loader.stats()['worker_pids'])[0]}/io")
            before = int(counts.read_text().split()[1])
            loader.get_batch(0, 0)
            return int(counts.read_text().split()[1]) - before, loader.stats()["storage_bytes"]

    with daemon(socket, 1):
        first, later = cold_epoch(0), cold_epoch(1)
    assert first[0] >= total
    assert later[0] < 0.15 * total
    if first[1] < total:
        pytest.skip("the temporary folder's files cannot be evicted from memory")
    # A crop has 5% of the rows. Reading other rows ahead would double what comes from storage.
    assert later[1] < 0.09 * total


def test_the_status_shows_the_points_and_their_use(jpegs, socket):
    with daemon(socket):
        loader = sf.DataLoader(sf.ImageFolder(jpegs, AUGMENT), FILES, socket=socket)
        loader.get_batch(0, 0)
        loader.get_batch(1, 0)
        text = cli("status", "--socket", socket).stdout
    assert f"{FILES} of its decodes used seek points" in text
    assert "; seek points 0.0 MB of " in text
