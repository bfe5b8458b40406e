"""The cache of decoded images, and batches that several clients ask for."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seedfeed as sf
from support import AUGMENT, daemon, eventually, noise, pull, rows_of, run, save, settle


@pytest.mark.parametrize(
    "transform",
    [AUGMENT, [sf.CenterCrop(20), sf.ColorJitter(0.5), sf.RandomErasing(1)], sf.Resize((9, 9))],
)
def test_the_cache_changes_no_byte(photos, transform):
    damaged = photos / "class1" / "01.jpg"
    damaged.write_bytes(damaged.read_bytes()[:-300] + b"\xff\xd9")
    source = sf.ImageFolder(photos, transform)
    settle()
    loader = sf.DataLoader(source, 4, True, seed=0, cache="1MB")
    assert pull(loader, 5) == pull(sf.DataLoader(source, 4, True, seed=0), 5)
    assert loader.stats()["cached_images"] >= 22
    assert loader.stats()["cache_hits"] >= 22 * 3


def test_half_the_budget_gives_half_the_hits(tmp_path):
    for i in range(200):
        save(noise(64, 64, i), tmp_path / "a" / f"{i}.png")
    settle()
    source = sf.ImageFolder(tmp_path, AUGMENT)
    loader = sf.DataLoader(source, 10, True, cache=100 * 64 * 64 * 3, prefetch_factor=1)
    pull(loader)
    full = loader.stats()
    pull(loader, 11)
    stats = loader.stats()
    assert stats["cached_images"] == full["cached_images"]
    assert (stats["cache_hits"] - full["cache_hits"]) / 2000 == pytest.approx(0.5, abs=0.025)


def test_a_sweep_over_seeds_decodes_each_photo_once(source, socket):
    settle()
    with daemon(socket, 1, flags=["--cache", "10MiB"]):
        loaders = [sf.DataLoader(source, 4, True, seed=seed, socket=socket) for seed in range(3)]
        for seed, loader in enumerate(loaders):
            assert pull(loader) == pull(sf.DataLoader(source, 4, True, seed=seed))
        assert [loader.stats()["cache_misses"] for loader in loaders] == [23, 0, 0]
        assert loaders[0].stats()["cache_bytes"] == 10 << 20


def test_a_changed_file_is_noticed_even_with_its_size_and_time_kept(tmp_path):
    path = tmp_path / "a" / "0.bmp"
    save(noise(8, 8), path)
    loader = sf.DataLoader(sf.ImageFolder(tmp_path), cache="1MB", output="numpy")
    for seed in range(1, 20):
        before = path.stat()
        save(noise(8, 8, seed), path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        if seed % 5 == 0:
            settle()
        for _ in range(2):
            assert (loader.get_batch(0, 0).image[0].transpose(1, 2, 0) == noise(8, 8, seed)).all()
    assert loader.stats()["cache_hits"] >= 3


def test_workers_killed_while_they_fill_the_cache(tmp_path):
    # Bitmaps decode quickly, so much of a worker's time goes into writing the cache.
    for i in range(60):
        save(noise(700, 700, i), tmp_path / "a" / f"{i}.bmp")
    settle()
    source = sf.ImageFolder(tmp_path, AUGMENT)
    expected, chance = pull(sf.DataLoader(source, 4, seed=0), 2), random.Random(0)
    for _ in range(3):
        loader, rows = sf.DataLoader(source, 2, seed=0, cache="300MB", prefetch_factor=2), []
        for step, batch in enumerate(loader):
            rows += rows_of(batch)
            if step % 3 == 0:
                time.sleep(chance.uniform(0, 0.002))
                os.kill(eventually(lambda: loader.stats()["worker_pids"])[0], signal.SIGKILL)  # noqa: B023
        assert rows + pull(loader, 2) == expected
        assert loader.stats()["cache_hits"] >= 60


def test_a_cache_that_cannot_be_is_refused(source, socket):
    for dataset, options, cause in [
        (source, {"cache": "lots"}, "such as '8GB'"),
        (source, {"cache": "900TB"}, "of memory"),
        (source, {"cache": "1GB", "socket": socket}, "with --cache"),
        (range(3), {"cache": "1GB"}, "Python dataset"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            sf.DataLoader(dataset, **options)


def test_clients_share_batches_and_each_may_write_to_its_own(source, socket):
    expected = pull(sf.DataLoader(source, 4, True, seed=0), 10)
    with daemon(socket):
        loaders = [sf.DataLoader(source, 4, True, seed=0, socket=socket) for _ in range(3)]
        other = sf.DataLoader(source, 4, True, seed=1, socket=socket)
        rows = [[], [], []]
        for _ in range(10):
            for batches in zip(*loaders, other, strict=True):
                for own, batch in zip(rows, batches, strict=False):
                    own += rows_of(batch)
                    batch.image.zero_()
        assert rows == [expected] * 3
        assert sum(loader.stats()["shared_batches"] for loader in loaders) >= 2 * 60
        assert other.stats()["shared_batches"] == 0


def test_one_that_lags_joins_late_or_leaves_costs_nobody_a_batch(source, socket):
    expected = pull(sf.DataLoader(source, 2, True, seed=0), 40)

    def train(seed):
        chance, rows, state = random.Random(seed), [], None
        while len(rows) < len(expected):
            with sf.DataLoader(source, 2, True, seed=0, socket=socket) as loader:
                if state:
                    loader.load_state_dict(state)
                for batch in loader:
                    rows += rows_of(batch)
                    if chance.random() < 0.02:
                        break
                    if chance.random() < 0.1:
                        assert rows_of(loader.get_batch(0, 1)) == expected[2:4]
                state = loader.state_dict()
        return rows

    with daemon(socket, 3), ThreadPoolExecutor(4) as trainers:
        stalled = sf.DataLoader(source, 2, True, seed=0, socket=socket)
        batches = iter(stalled)
        rows = rows_of(next(batches))
        results = [trainers.submit(train, seed) for seed in range(4)]
        for _ in range(10):
            time.sleep(0.03)
            os.kill(eventually(lambda: stalled.stats()["worker_pids"])[-1], signal.SIGKILL)
        assert [result.result() for result in results] == [expected] * 4
        assert rows + [row for it in batches for row in rows_of(it)] + pull(stalled, 40) == expected


def test_a_client_never_gets_batches_of_the_file_that_its_own_replaced(socket, tmp_path):
    with daemon(socket):
        earlier = []
        for value in (0, 0, 1):
            if not earlier or value:
                np.save(tmp_path / "new.npy", np.full(8, value))
                (tmp_path / "new.npy").replace(tmp_path / "x.npy")
            earlier.append(sf.DataLoader(sf.Arrays(x=tmp_path / "x.npy"), 4, seed=0, socket=socket))
            assert [batch.x.tolist() for batch in earlier[-1]] == [[value] * 4] * 2


def test_a_bad_sample_fails_for_each_client_at_its_turn(photos, source, socket):
    (photos / "class0" / "15.jpg").write_bytes(b"")
    with daemon(socket):
        clients = [iter(sf.DataLoader(source, 4, seed=0, socket=socket)) for _ in range(3)]
        assert len({tuple(rows_of(next(batches))) for batches in clients}) == 1
        for batches in clients:
            with pytest.raises(sf.Error, match=r"15.jpg.*empty"):
                next(batches)


def test_files_out_of_the_page_cache_are_read_ahead(tmp_path):
    for i in range(8):
        save(noise(100, 100, i), tmp_path / "a" / f"{i:02}.bmp")
    source, files = sf.ImageFolder(tmp_path), sorted((tmp_path / "a").iterdir())
    os.sync()

    def in_memory(path):
        pages = run(["fincore", "--noheadings", "--output=PAGES", path]).stdout
        return int(pages) > 0

    for path in files:
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if in_memory(files[1]):
        pytest.skip("this file system keeps its files in memory")
    files[0].write_bytes(b"")  # This keeps the first batch's rows from ever being loaded.
    with pytest.raises(sf.Error, match="empty"):
        sf.DataLoader(source, 4, num_workers=1).get_batch(0, 0)
    assert eventually(lambda: all(map(in_memory, files[1:4])))
    assert not any(map(in_memory, files[4:]))
