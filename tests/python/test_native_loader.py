import copy
import gc
import json
import os
import pickle
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
import xxhash
from torch.utils.data import DistributedSampler, Subset

import seedfeed as sf
from support import AUGMENT, alive, cli, daemon, mapping_of, noise, pull, rows_of, save


def test_the_same_rows_for_any_workers_batch_size_and_prefetch(source):
    expected = pull(sf.DataLoader(source, 4, True, seed=1), 2)
    assert len(set(expected)) == 46
    for workers, batch, prefetch in [(0, 1, 1), (1, 23, None), (2, 7, 30), (3, 64, 2), (8, 2, 3)]:
        loader = sf.DataLoader(
            source, batch, True, num_workers=workers, prefetch_factor=prefetch, seed=1
        )
        assert pull(loader, 2) == expected
    assert not set(expected) & set(pull(sf.DataLoader(source, 4, True, seed=2), 2))


def test_ranks_interleave_to_one_rank(source):
    expected = pull(sf.DataLoader(source, 4, True, seed=0))
    for rank in range(3):
        loader = sf.DataLoader(source, 2, True, rank=rank, world_size=3)
        assert (len(loader), pull(loader)) == (4, expected[rank::3])
        assert loader.batch_info.valid.tolist() == [True, rank < 2]
        assert loader.stats()["replaced_samples"] == 0
        trimmed = DistributedSampler(source, 3, rank, drop_last=True)
        assert pull(sf.DataLoader(source, 2, sampler=trimmed)) == expected[:21][rank::3]


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_batches_are_writable_views_of_shared_memory(source, output):
    batch = next(iter(sf.DataLoader(source, 4, output=output)))
    assert batch._fields == ("image", "label")
    assert isinstance(batch.image, torch.Tensor if output == "torch" else np.ndarray)
    assert [(tuple(it.shape), str(it.dtype).split(".")[-1]) for it in batch] == [
        ((4, 3, 16, 16), "uint8"),
        ((4,), "int64"),
    ]
    assert all("seedfeed-slots" in mapping_of(field) for field in batch)
    batch.image[:] = 7
    assert (pickle.loads(pickle.dumps(batch)).image == 7).all()


def test_a_view_of_a_view_keeps_its_slot(source):
    loader = sf.DataLoader(source, 2, seed=0)
    corner = next(iter(loader)).image[1, :, :4]
    before = corner.clone()
    pull(loader, 20)
    assert torch.equal(corner, before)


def test_python_and_cpp_exchange_jobs_and_states(source, tmp_path):
    loader = sf.DataLoader(source, 5, True, seed=3)
    expected = pull(sf.DataLoader(source, 5, True, seed=3), 3)
    job, state = tmp_path / "job.json", tmp_path / "state.json"
    job.write_text(loader.job_json())
    whole = cli("run", job, "--epochs", 3).stdout.splitlines()[-1]

    assert cli("run", job, "--state", state).returncode == 0
    first = json.loads(state.read_text())
    loader.load_state_dict(first)
    assert pull(loader, 2) == expected[23:46]

    digest = cli("run", job, "--epochs", 2).stdout.split()[-1]
    state.write_text(json.dumps({**loader.state_dict(), "digest": digest}))
    assert cli("run", job, "--epochs", 3, "--state", state).stdout.splitlines()[-1] == whole


def test_python_gets_the_bytes_that_cpp_digests(source, tmp_path):
    loader = sf.DataLoader(source, 5, True, seed=3, output="numpy")
    total = 0
    for images, labels in loader:
        info = loader.batch_info
        for row, index in enumerate(info.indices):
            chain = 0
            for part in (
                *np.int64([info.epoch, info.position + row, index]),
                images[row],
                labels[row],
            ):
                chain = xxhash.xxh3_64_intdigest(part.tobytes(), chain)
            total += chain
    (tmp_path / "job.json").write_text(loader.job_json())
    assert cli("run", tmp_path / "job.json").stdout.endswith(f"digest {total % 2**64:016x}\n")


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_resume_at_every_step(source, drop_last):
    loader = sf.DataLoader(source, 4, True, drop_last=drop_last)
    rows, stops = [], []
    for _ in range(2):
        for batch in loader:
            rows += rows_of(batch)
            assert loader.batch_info.state == loader.state_dict()
            stops.append((json.dumps(loader.state_dict()), len(rows)))
        stops.append((json.dumps(loader.state_dict()), len(rows)))
    for number, (state, done) in enumerate(stops):
        batch_size = 4 if drop_last else 1 + number
        resumed = sf.DataLoader(source, batch_size, True, num_workers=3, drop_last=drop_last)
        resumed.load_state_dict(json.loads(state))
        assert pull(resumed, 2) == rows[done:]


def test_the_epoch_rules(source):
    loader = sf.DataLoader(source, 10, seed=0)
    older, unused = iter(loader), iter(loader)
    next(older)
    assert (loader.epoch, loader.batch_info.step) == (0, 0)
    for _ in loader:
        last = loader.state_dict()
    assert (loader.batch_info.epoch, loader.epoch) == (1, 2)
    assert (len(list(older)), loader.batch_info.epoch, loader.epoch) == (2, 0, 2)
    next(unused)
    assert loader.batch_info.epoch == 2

    loader.load_state_dict(last)
    assert (list(unused), loader.epoch, list(loader), loader.epoch) == ([], 1, [], 2)
    loader.sampler.set_epoch(9)
    assert len(list(loader)) == 3
    assert (loader.batch_info.epoch, loader.batch_info.step, loader.batch_info.position) == (
        9,
        2,
        20,
    )
    with pytest.raises(AttributeError):
        loader.batch_info.epoch = 0


def test_several_ranks_are_warned_of_an_abandoned_epoch(source):
    loader = sf.DataLoader(source, 2, rank=0, world_size=2)
    next(iter(loader))
    with pytest.warns(UserWarning, match="abandoned"):
        next(iter(loader))


def test_get_batch_replays_and_leaves_the_position(source):
    expected = pull(sf.DataLoader(source, 5, True, seed=0), 2)
    loader = sf.DataLoader(source, 5, True, seed=0)
    rows = []
    for batch in loader:
        assert rows_of(loader.get_batch(1, 4)) == expected[43:]
        assert rows_of(loader.get_batch(0, position=3)) == expected[3:8]
        rows += rows_of(batch)
    assert rows == expected[:23]
    with pytest.raises(sf.Error, match="5 steps"):
        loader.get_batch(0, 5)


def test_the_seed_follows_torch_and_a_restore(source):
    def seed(**arguments):
        return sf.DataLoader(source, shuffle=True, **arguments).state_dict()["seed"]

    torch.manual_seed(4)
    first, second = seed(), seed()
    assert first != second
    assert seed(generator=torch.Generator().manual_seed(4)) == first
    assert seed(rank=1, world_size=2) == "0"
    state = sf.DataLoader(source, seed=77).state_dict()
    loader = sf.DataLoader(source)
    loader.load_state_dict(state)
    assert json.loads(loader.job_json())["seed"] == "77"
    with pytest.raises(sf.Error, match=r"seed 77.*seed 78"):
        sf.DataLoader(source, seed=78).load_state_dict(state)


def test_a_dataset_may_move_but_not_change(photos, source):
    state = sf.DataLoader(source).state_dict()
    moved = shutil.move(photos, photos.with_name("moved"))
    sf.DataLoader(sf.ImageFolder(moved, AUGMENT)).load_state_dict(state)
    with pytest.warns(UserWarning, match="transform has changed"):
        sf.DataLoader(sf.ImageFolder(moved, sf.Resize((8, 8)))).load_state_dict(state)
    save(noise(9, 9), moved / "class0" / "00.png")
    with pytest.raises(sf.Error, match=r"its files have other sizes$"):
        sf.DataLoader(sf.ImageFolder(moved, AUGMENT)).load_state_dict(state)


@pytest.mark.parametrize("state", [{}, None, [1], {"model": torch.ones(1)}, {"epoch": 3}, "{"])
def test_a_foreign_state_is_refused(source, state):
    with pytest.raises(sf.Error, match="cannot resume"):
        sf.DataLoader(source).load_state_dict(state)


def test_subsets_and_any_sampler(photos):
    source = sf.ImageFolder(photos, sf.Resize((8, 8)))
    rows = pull(sf.DataLoader(source, 4))
    nested = Subset(Subset(source, range(5, 20)), torch.tensor([3, -1, 0]))
    assert pull(sf.DataLoader(nested, 2)) == [rows[8], rows[19], rows[5]]
    assert pull(sf.DataLoader(source, 2, sampler=[4, 4, 9])) == [rows[4], rows[4], rows[9]]
    batches = [[1], [2] * 200, [3, 4]]
    expected = [rows[index] for batch in batches for index in batch]
    assert pull(sf.DataLoader(source, batch_sampler=batches)) == expected
    with pytest.raises(sf.Error, match="no sample 23 among 23"):
        pull(sf.DataLoader(source, sampler=[23]))


def test_a_folder_is_numbered_as_torchvision_numbers_it(tmp_path):
    names = ["b/z.png", "b/a/y.PNG", "b/a-b/x.png", "b/a/c/w.png", "B/é.png", "B/Z.png", "é/1.png"]
    for level, name in enumerate(names):
        save(np.full((2, 2, 3), level, np.uint8), tmp_path / name)
    (tmp_path / "b" / "notes.txt").write_text("not an image")
    theirs = torchvision.datasets.ImageFolder(tmp_path)
    save(noise(2, 2), tmp_path / ".cache" / "0.png")
    (tmp_path / "b" / "._z.png").write_text("left by macOS")
    (tmp_path / "b" / "a" / "loop").symlink_to(tmp_path / "b")
    source = sf.ImageFolder(tmp_path)
    images, labels = next(iter(sf.DataLoader(source, 99)))
    assert (source.classes, labels.tolist()) == (theirs.classes, theirs.targets)
    assert images[:, 0, 0, 0].tolist() == [image.getpixel((0, 0))[0] for image, _ in theirs]

    shared = sf.ImageFolder(tmp_path, classes=["é", "absent", "b", "B"])
    assert next(iter(sf.DataLoader(shared, 99))).label.tolist() == [3, 3, 2, 2, 2, 2, 0]
    with pytest.raises(sf.Error, match="/B has images but is not in classes"):
        sf.ImageFolder(tmp_path, classes=["b", "é"])


def test_a_name_that_is_not_utf8_loads_and_is_named(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    save(noise(4, 4), folder / "0.png")
    (folder / "1.png").write_text("broken")
    source = sf.ImageFolder(tmp_path)
    assert source.classes == [folder.name]
    with pytest.raises(sf.Error, match=r"sample 1 .*caf\\xe9/1.png"):
        pull(sf.DataLoader(source))


def test_bad_input_is_named(tmp_path, photos, source):
    (tmp_path / "empty" / "cats").mkdir(parents=True)
    for attempt, message in [
        (lambda: sf.ImageFolder(tmp_path / "missing"), "missing: No such file"),
        (lambda: sf.ImageFolder(tmp_path / "empty" / "cats"), "no class folders"),
        (lambda: sf.ImageFolder(tmp_path / "empty"), "cats has no images"),
        (lambda: sf.ImageFolder(photos, [7]), "7: it cannot be called"),
        (lambda: sf.Resize("large"), "Resize's size"),
        (lambda: sf.DataLoader(sf.ImageFolder(photos, sf.RandomCrop(8, (1, 2, 3)))), "padding"),
        (lambda: pull(sf.DataLoader(sf.ImageFolder(photos), 4)), "03.jpg.* 33x57 .* 30x60"),
        (lambda: pull(sf.DataLoader(sf.ImageFolder(photos, sf.RandomCrop(31)))), "pad_if_needed"),
        (lambda: sf.DataLoader(source, socket=tmp_path / "none"), "no daemon is serving"),
        (lambda: sf.DataLoader(source, collate_fn=list).job_json(), "collate_fn"),
        (lambda: sf.DataLoader(source, 0), "batch_size"),
        (lambda: sf.DataLoader(source, rank=2, world_size=2), "2 and 2"),
        (lambda: sf.DataLoader(source, world_size=2), "needs rank"),
        (lambda: setattr(sf.DataLoader(source), "num_workers", 3), "num_workers"),
    ]:
        with pytest.raises(sf.Error, match=message):
            attempt()


def test_a_running_daemon_does_the_work(source, socket, monkeypatch):
    expected = pull(sf.DataLoader(source, 4, True, seed=0))
    with daemon(socket, workers=3) as process:
        given = sf.DataLoader(source, 4, True, seed=0, socket=socket)
        monkeypatch.setenv("SEEDFEED_SOCKET", str(socket))
        for loader in (given, sf.DataLoader(source, 4, True, seed=0)):
            assert pull(loader) == expected
            assert (loader.stats()["daemon_pid"], len(loader.stats()["worker_pids"])) == (
                process.pid,
                3,
            )


def test_a_private_daemon_ends_with_its_loader(source):
    with sf.DataLoader(source) as loader:
        stats = loader.stats()
    assert not any(map(alive, [stats["daemon_pid"], *stats["worker_pids"]]))
    with pytest.raises(sf.Error, match="closed"):
        next(iter(loader))
    gc.disable()
    try:
        loader = sf.DataLoader(source)
        next(iter(loader))
        pid = loader.stats()["daemon_pid"]
        del loader
        assert not alive(pid)
    finally:
        gc.enable()


def test_a_wait_releases_the_gil_and_ctrl_c_ends_it(source):
    loader = sf.DataLoader(source, 4, num_workers=1, seed=0)
    (worker,) = loader.stats()["worker_pids"]
    os.kill(worker, signal.SIGSTOP)
    batches = iter(loader)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    os.kill(worker, signal.SIGCONT)
    assert rows_of(next(batches)) == rows_of(loader.get_batch(0, 0))


def test_another_thread_can_close_a_waiting_loader(source):
    loader = sf.DataLoader(source, 4, num_workers=1)
    (worker,) = loader.stats()["worker_pids"]
    os.kill(worker, signal.SIGSTOP)
    threading.Timer(0.2, loader.close).start()
    with pytest.raises(sf.Error, match="closed"):
        next(iter(loader))


def test_threads_that_share_an_iterator_never_hang_or_damage_the_loader(source):
    loader = sf.DataLoader(source, 1, True, seed=0, num_workers=2)
    with ThreadPoolExecutor(3) as pool:
        for epoch in range(100, 200):
            loader.set_epoch(epoch)
            batches = iter(loader)
            next(batches, None)
            list(pool.map(lambda it: sum(1 for _ in it), [batches] * 3))
    loader.set_epoch(0)
    rows = [row for batch in loader for row in rows_of(batch)]
    assert rows == pull(sf.DataLoader(source, 1, True, seed=0))


def test_an_error_is_not_repeated_from_the_prefetch_once_its_cause_is_mended(photos, source):
    expected = pull(sf.DataLoader(source, 12, seed=0), 2)[23:]
    path = photos / "class0" / "03.jpg"
    good = path.read_bytes()
    path.write_bytes(b"")
    loader = sf.DataLoader(source, 12, seed=0, prefetch_factor=4)
    with pytest.raises(sf.Error, match="empty"):
        next(iter(loader))
    time.sleep(0.3)  # This gives the workers time to fail the next epoch's batch too.
    path.write_bytes(good)
    loader.set_epoch(1)
    assert pull(loader, 2) == expected


def test_a_copy_continues_from_the_same_place(source):
    loader = sf.DataLoader(source, 4, True)
    batches = iter(loader)
    next(batches)
    copies = [copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))]
    rest = [row for batch in batches for row in rows_of(batch)]
    assert [pull(it) for it in copies] == [rest, rest]
