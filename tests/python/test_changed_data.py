"""Data that changes or vanishes under a run, or between a checkpoint and its resume."""

import io
import itertools
import json
import os
import random
import resource
import shutil
import signal
import tarfile

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import Subset, WeightedRandomSampler

import seedfeed as sf
from hung_mount import mirrored
from support import (
    FIXTURES,
    Made,
    daemon,
    descendants,
    eventually,
    noise,
    pull,
    rows_of,
    save,
    whole,
)

KINDS = ["tar", "npy", "tokens", "folder", "manifest"]


def write(folder, kind, version=0, side=8):
    """Writes 40 samples, and returns the last file that holds any. Versions have the same size."""
    folder.mkdir(exist_ok=True)
    images = [noise(side, side, seed + 1000 * version) for seed in range(40)]
    if kind in ("npy", "tokens"):
        np.save(path := folder / "x.npy", images if kind == "npy" else np.ravel(images))
        return path
    if kind != "tar":
        for number, image in enumerate(images):
            save(image, path := folder / "a" / f"{number:02}.bmp")
        rows = "".join(f"a/{number:02}.bmp,0\n" for number in range(40))
        (folder / "list.csv").write_text("path,label\n" + rows)
        return path
    with tarfile.open(path := folder / "x.tar", "w") as shard:
        for number, image in enumerate(images):
            Image.fromarray(image).save(encoded := io.BytesIO(), "BMP")
            member = tarfile.TarInfo(f"{number}.bmp")
            member.size = encoded.tell()
            shard.addfile(member, io.BytesIO(encoded.getvalue()))
    return path


def read(folder, kind):
    return {
        "tar": lambda: sf.TarShards(folder / "x.tar", image="bmp", label=None),
        "npy": lambda: sf.Arrays(x=folder / "x.npy"),
        "tokens": lambda: sf.Tokens(folder / "x.npy", 31),
        "folder": lambda: sf.ImageFolder(folder),
        "manifest": lambda: sf.ImageList(folder / "list.csv"),
    }[kind]()


@pytest.mark.parametrize("side", [8, 64])
@pytest.mark.parametrize("how", ["renamed", "renamed with its time", "overwritten"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_reads_the_version_that_it_scanned_or_raises(tmp_path, kind, how, side):
    old, new = write(tmp_path / "data", kind, 0, side), write(tmp_path / "new", kind, 1, side)
    source = sf.Mix([read(tmp_path / "data", kind)], [1])
    loader = sf.DataLoader(source, len(source), num_workers=1, on_error="replace", output="numpy")
    expected = rows_of(loader.get_batch(0, 0))
    if how == "renamed with its time":
        shutil.copystat(old, new)
    old.write_bytes(new.read_bytes()) if how == "overwritten" else new.rename(old)
    if how != "overwritten" and kind in KINDS[:3]:  # The worker still has the old file open.
        assert rows_of(loader.get_batch(0, 0)) == expected
        os.kill(loader.stats()["worker_pids"][0], signal.SIGKILL)
        assert eventually(lambda: loader.stats()["worker_restarts"])
    for _ in range(2):
        with pytest.raises(sf.Error, match=f"{old.name}.*replaced, written to or touched"):
            loader.get_batch(0, 0)


def test_one_changed_value_in_a_large_file_is_noticed(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(2_000_000, np.int32))
    loader = sf.DataLoader(sf.Arrays(x=tmp_path / "x.npy"), 4, num_workers=1)
    loader.get_batch(0, 0)
    np.load(tmp_path / "x.npy", "r+")[20_000] = 1
    with pytest.raises(sf.Error, match="since it was listed"):
        loader.get_batch(0, 5000)


@pytest.mark.parametrize("kind", KINDS)
def test_new_permissions_and_links_are_no_change(tmp_path, kind):
    path = write(tmp_path / "data", kind, side=64)
    source = read(tmp_path / "data", kind)
    expected = rows_of(whole(source))
    path.chmod(0o400)
    os.link(path, tmp_path / "backup")
    assert rows_of(whole(source)) == expected


def test_an_image_that_was_reported_as_bad_may_be_mended(tmp_path):
    path = write(tmp_path, "folder")
    good = path.read_bytes()
    path.write_bytes(good[:-50])
    loader = sf.DataLoader(sf.ImageFolder(tmp_path), 8, num_workers=3)
    with pytest.raises(sf.Error, match=r"39.bmp.*truncated"):
        list(loader)
    path.write_bytes(good)
    for _ in range(2):
        assert [it for batch in loader for it in rows_of(batch)] == pull(
            sf.DataLoader(sf.ImageFolder(tmp_path), 8)
        )


def test_mending_one_image_does_not_excuse_its_neighbour(tmp_path):
    path = write(tmp_path, "folder")
    loader = sf.DataLoader(sf.ImageFolder(tmp_path), 2, num_workers=1)
    path.write_bytes(b"")
    with pytest.raises(sf.Error, match="empty"):
        loader.get_batch(0, 19)
    write(tmp_path, "folder", version=1)
    with pytest.raises(sf.Error, match=r"38.bmp.*since it was listed"):
        loader.get_batch(0, 19)


@pytest.mark.parametrize("kind", ["tar", "tokens"])
def test_a_stale_file_is_opened_again(tmp_path, kind):
    write(tmp_path / "data", kind)
    with (
        mirrored(tmp_path / "data", tmp_path / "nfs") as rules,
        sf.DataLoader(read(tmp_path / "nfs", kind), 40, num_workers=1) as loader,
    ):
        expected = rows_of(loader.get_batch(0, 0))
        rules(stale=True)
        assert rows_of(loader.get_batch(0, 0)) == expected
        assert loader.stats()["worker_restarts"] == 0


def test_a_worker_keeps_to_its_descriptors_however_many_files_its_jobs_have(tmp_path, socket):
    parts = []
    for number in range(70):
        for file in range(16):
            np.save(tmp_path / f"{number}-{file}.npy", np.full(9, 16 * number + file))
        parts.append(sf.Tokens([tmp_path / f"{number}-{file}.npy" for file in range(16)], 8))
    arrays = [sf.Arrays(x=path) for path in sorted(tmp_path.glob("*.npy"))[:300]]

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    with daemon(socket, 1, preexec_fn=limit) as served:
        mixes = [sf.Mix(parts, [1] * 70), sf.Mix(arrays, [1] * 300)] * 3
        loaders = [
            sf.DataLoader(mix, 64, True, seed=seed, socket=socket) for seed, mix in enumerate(mixes)
        ]
        firsts = [sorted(int(row.flatten()[0]) for (it,) in each for row in it) for each in loaders]
        assert firsts == [list(range(1120)), firsts[1]] * 3
        assert len(firsts[1]) == 2700
        (worker,) = descendants(served.pid)
        for loader in loaders:
            loader.close()
        assert eventually(lambda: len(os.listdir(f"/proc/{worker}/fd")) < 12)


@pytest.mark.parametrize("leaves", ["nothing", "an empty folder", "empty class folders"])
@pytest.mark.parametrize("kind", ["Mix", "manifest", "links", "manifest scanned later"])
def test_an_unmounted_folder_is_raised_and_never_replaced(tmp_path, kind, leaves):
    for name in "here", "mount":
        write(tmp_path / name, "folder")
    paths = [f"{tmp_path}/{name}/a/{i:02}.bmp" for i in range(40) for name in ("here", "mount")]
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(f"{it},0\n" for it in paths))
    (tmp_path / "links" / "a").mkdir(parents=True)
    for path in (tmp_path / "mount" / "a").iterdir():
        (tmp_path / "links" / "a" / path.name).symlink_to(path)
    folders = [tmp_path / "here", tmp_path / ("links" if kind == "links" else "mount")]
    source = sf.Mix([sf.ImageFolder(it) for it in folders], [1, 1])
    if kind == "manifest":
        source = sf.ImageList(tmp_path / "list.csv")
    shutil.rmtree(tmp_path / "mount")
    if leaves != "nothing":
        (tmp_path / "mount" / ("a" * (leaves != "an empty folder"))).mkdir(parents=True)
    if kind == "manifest scanned later":
        source = sf.ImageList(tmp_path / "list.csv")
    loader = sf.DataLoader(source, 8, on_error="replace", num_workers=1)
    with pytest.raises(sf.Error, match=r"cannot open .*mount|file system not mounted"):
        next(iter(loader))
    assert loader.stats()["replaced_samples"] == 0


def test_many_deleted_files_and_a_misspelt_folder_are_still_bad_samples(tmp_path):
    write(tmp_path, "manifest")
    (tmp_path / "list.csv").write_text((tmp_path / "list.csv").read_text() + "b/00.bmp,0\n")
    source = sf.ImageList(tmp_path / "list.csv")
    for number in range(5, 25):
        (tmp_path / "a" / f"{number:02}.bmp").unlink()
    loader = sf.DataLoader(source, 41, on_error="replace", seed=0)
    assert len(pull(loader)) == 20


def spread_out(root, folders, files):
    """Writes a shuffled manifest of links to one image, half of them below `root / "mount"`."""
    save(noise(2, 2), root / "0.png")
    names = itertools.product(["here", "mount"], range(folders), range(files))
    paths = [root / top / str(folder) / f"{file}.png" for top, folder, file in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(root / "0.png", path)
    random.Random(0).shuffle(paths)
    (root / "list.csv").write_text("path,label\n" + "".join(f"{it},0\n" for it in paths))
    return paths


@pytest.mark.parametrize("files", [1, 4, 50])
def test_in_a_shuffled_manifest_scattered_losses_are_replaced_and_a_mount_is_not(tmp_path, files):
    paths = spread_out(tmp_path, 100, files)
    source = sf.ImageList(tmp_path / "list.csv")
    for path in paths[::50]:
        shutil.rmtree(path.parent) if files == 1 else path.unlink()
    assert len(pull(sf.DataLoader(source, 200, on_error="replace"))) == len(paths) * 49 // 50
    for path in tmp_path.glob("mount/*/*"):
        path.unlink()
    with pytest.raises(sf.Error, match="not mounted"):
        list(sf.DataLoader(sf.ImageList(tmp_path / "list.csv"), 200, on_error="replace"))


def test_links_into_a_lost_store_are_raised_though_their_neighbours_are_there(tmp_path):
    write(tmp_path / "store", "folder")
    write(tmp_path / "data", "folder")
    (tmp_path / "data" / "a" / "link.bmp").symlink_to(tmp_path / "store" / "a" / "00.bmp")
    source = sf.ImageFolder(tmp_path / "data")
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(sf.Error, match=r"cannot open .*store"):
        whole(source, on_error="replace")


def test_torchvisions_own_error_for_a_lost_folder_is_not_replaced(tmp_path):
    from torchvision.io import decode_image

    dataset = Made(4, lambda i: i if i else decode_image(tmp_path / "a" / "0.png"))
    with pytest.raises(RuntimeError, match="No such file"):
        list(sf.DataLoader(dataset, on_error="replace"))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("leaves_folder", [False, True])
def test_a_python_datasets_unmounted_folder_is_raised_too(tmp_path, workers, leaves_folder):
    write(tmp_path / "here", "folder").unlink()
    if leaves_folder:
        (tmp_path / "mount").mkdir()

    def load(index):
        return np.array(
            Image.open(tmp_path / ("here", "mount")[index // 40] / "a" / f"{index % 40:02}.bmp")
        )

    options = {"on_error": "replace", "num_workers": workers, "seed": 0}
    assert len(pull(sf.DataLoader(Made(40, load), 40, **options))) == 39
    with pytest.raises(FileNotFoundError, match="mount"):
        list(sf.DataLoader(Made(80, load), 80, **options))


def refusal(before, after, **options):
    """Returns why a loader on `after()` refuses the state of one in mid-epoch on `before`."""
    first = sf.DataLoader(before, num_workers=1, **options.get("was", {}))
    next(iter(first))
    state = json.loads(json.dumps(first.state_dict()))
    with pytest.raises(sf.Error, match="cannot resume") as error:
        sf.DataLoader(after(), num_workers=1, **options.get("now", {})).load_state_dict(state)
    return str(error.value)


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_notices_other_contents_but_not_a_copy(tmp_path, kind):
    for name, version in ("data", 0), ("copy", 0), ("other", 1):
        write(tmp_path / name, kind, version, 64)
    for wrap in (lambda it: it), (lambda it: sf.Mix([it], [1])):
        here, copy, other = (wrap(read(tmp_path / it, kind)) for it in ("data", "copy", "other"))
        sf.DataLoader(copy).load_state_dict(sf.DataLoader(here).state_dict())
        assert refusal(here, lambda: other).endswith("sizes, but other contents")  # noqa: B023


def test_the_sample_of_the_bytes_is_the_specified_one(tmp_path):
    import xxhash

    def chain(parts):
        value = 0
        for part in parts:
            value = xxhash.xxh3_64_intdigest(part, value)
        return value

    def sample(data, pieces):
        whole_file = len(data) <= 4096 * pieces
        spread = (i * (len(data) - 4096) // (pieces - 1) for i in range(pieces))
        starts = range(0, len(data), 4096) if whole_file else spread
        return chain(data[at : at + 4096] for at in starts).to_bytes(8, "little")

    def contents(source):
        details = sf.DataLoader(source).state_dict()["dataset"].partition(" ")[2]
        return int(json.loads(details)["data"]["contents"], 16)

    tokens = write(tmp_path, "tokens", side=64)
    assert contents(sf.Tokens(tokens, 8)) == chain([sample(tokens.read_bytes(), 64)])
    photos = sorted((FIXTURES / "v1" / "photos").glob("*/*"))
    expected = chain(sample(path.read_bytes(), 3) for path in photos)
    assert contents(sf.ImageFolder(FIXTURES / "v1" / "photos", sf.Resize((4, 4)))) == expected


def test_a_refused_resume_says_what_has_changed(tmp_path):
    last, tokens = write(tmp_path, "manifest"), write(tmp_path, "tokens")
    folder, manifest = sf.ImageFolder(tmp_path), sf.ImageList(tmp_path / "list.csv")
    text = (tmp_path / "list.csv").read_text()

    def edited(old, new):
        (tmp_path / "list.csv").write_text(text.replace(old, new, 1))
        return sf.ImageList(tmp_path / "list.csv")

    def weighted(weights, count=40):
        return {"sampler": WeightedRandomSampler(weights, count)}

    def mix(*weights, last=folder, **length):
        return sf.Mix([folder] * (len(weights) - 1) + [last], weights, **length)

    assert "labels or classes differ" in refusal(manifest, lambda: edited(",0", ",1"))
    assert "other names" in refusal(manifest, lambda: edited("00.bmp", "01.bmp"))
    assert "it was ImageFolder and is ImageList" in refusal(folder, lambda: manifest)
    assert "its Subset picks other" in refusal(
        Subset(folder, [1, 2]), lambda: Subset(folder, [2, 1])
    )
    assert refusal(mix(1, 2, 3), lambda: mix(1, 2.5, 3)).endswith("source 2 was 2 and is 2.5")
    assert "length was not set and is 9" in refusal(mix(1, 2), lambda: mix(1, 2, length=9))
    assert "had 2 sources and has 3" in refusal(mix(1, 2), lambda: mix(1, 2, 3))
    assert "(seq_len 8, stride 8, uint8) and is (seq_len 9, stride 9" in refusal(
        sf.Tokens(tokens, 8), lambda: sf.Tokens(tokens, 9)
    )
    was, now = weighted([1.0] * 40), weighted([1.0] * 7 + [2.0] + [1.0] * 32, 41)
    why = refusal(folder, lambda: folder, was=was, now=now)
    assert "num_samples was 40 and is 41; the weights differ among samples 6 to 8;" in why
    assert "sampler is weighted, this loader's is sequential" in refusal(
        folder, lambda: folder, was=was
    )

    def without_the_last():
        last.unlink()
        return mix(1, 2, last=sf.ImageFolder(tmp_path))

    assert "a change in source 2; it had 80 files and has 79" in refusal(
        mix(1, 2), without_the_last
    )
