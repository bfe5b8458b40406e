"""A saved index stands in for a scan, and the ranks of a machine share one scan and one index."""

import json
import os
import pickle
import struct
import subprocess
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import seedfeed as sf
from hung_mount import OPENDIR, mirrored
from s3_server import PRIVATE
from stored_indexes import BUCKET, FOLDER, STORED, digest_of, upload_fixtures
from stored_sources import INDEXED, NAMES, loader_of, masked_images, shards, stream, stream_of
from support import AUGMENT, cli, descendants, eventually, noise, save, script

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def index(tmp_path):
    return tmp_path / "saved.index"


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_saved_index_gives_the_same_stream_and_lists_nothing(
    request, datasets, index, tmp_path, name, place
):
    root = datasets if place == "disk" else request.getfixturevalue("roots").s3
    with loader_of(source := INDEXED[name](root)) as scanned:
        state, rows = scanned.state_dict(), stream(scanned)
        (job := tmp_path / "job.json").write_text(scanned.job_json())
    source.save_index(index)
    assert cli("index", job, "-o", tmp_path / "by_command").returncode == 0
    assert (tmp_path / "by_command").read_bytes() == index.read_bytes()
    if place == "s3":
        request.getfixturevalue("proxy").seen()
    opened = INDEXED[name](root, index=index)
    # The documents of a Packed are a source of their own, and a manifest's version is checked.
    if place == "s3" and name not in ("packed", "shifted"):
        assert request.getfixturevalue("proxy").seen()["requests"] == (name in ("manifest", "coco"))
    with loader_of(pickle.loads(pickle.dumps(opened))) as loader:
        loader.load_state_dict(state)
        assert stream(loader) == rows
        assert json.loads(loader.job_json())["source"]["index"] == str(index)


@pytest.mark.parametrize(
    ("argument", "make"),
    [
        ("photos/", lambda **it: sf.ImageFolder("./photos", sf.Resize(3), **it)),
        ("shards/*.tar", lambda **it: sf.TarShards(sorted(Path("shards").iterdir()), **it)),
        ("list.csv", lambda **it: sf.ImageList("list.csv", root=".", **it)),
        ("web0.idx", lambda **it: sf.Documents("web0", **it)),
    ],
)
def test_the_command_takes_a_sources_files_however_they_are_spelt(
    datasets, index, monkeypatch, argument, make
):
    monkeypatch.chdir(datasets)
    assert cli("index", argument, "-o", index).stdout.startswith(
        f"saved the index of {len(make())} "
    )
    assert make(index=index)._scan.fingerprint == make()._scan.fingerprint


def test_an_index_may_be_in_the_store_and_serves_slices_and_mixes(s3, proxy, roots, index):
    shards(roots.s3)[:5].save_index(index)
    s3.put(PRIVATE, "saved.index", index.read_bytes())

    proxy.seen()
    opened = shards(roots.s3, index=f"s3://{PRIVATE}/saved.index")
    assert all("saved.index" in it[0] for it in proxy.seen()["log"])

    def mixed(source):
        return sf.Mix([source[::2], source[1::2]], [1, 3])

    assert stream_of(mixed(opened)) == stream_of(mixed(shards(roots.disk)))


def test_an_index_for_another_source_is_refused(datasets, index):
    shards(datasets).save_index(index)
    for make, message in [
        (lambda: shards(datasets, index=index, label=None), r'tar_shards.label: "cls" -> ""'),
        (lambda: sf.TarShards(f"{datasets}/shards/*.tar", index=index), "tar_shards"),
        (lambda: INDEXED["folder"](datasets, index=index), "source, tar_shards .*shards/"),
    ]:
        with pytest.raises(sf.Error, match=f"saved.index: it is for another .*{message}"):
            make()
    for name, other in [
        ("glob", lambda **it: sf.TarShards(f"{datasets}/shards/*.tar", **it)),
        (
            "images",
            lambda **it: sf.Images([f"photos/{it}" for it in NAMES[::-1]], root=datasets, **it),
        ),
        ("tokens", lambda **it: sf.Tokens(f"{datasets}/tokens*.bin", 999, "uint16", **it)),
        ("cut", lambda **it: sf.Documents(f"{datasets}/tokens0.bin", dtype="uint16", **it)),
        ("packed", lambda **it: sf.Packed(sf.Documents(f"{datasets}/web0")[1:], 64, **it)),
    ]:
        INDEXED[name](datasets).save_index(index)
        with pytest.raises(sf.Error, match="it is for another source"):
            other(index=index)


def test_a_damaged_or_later_index_is_refused(datasets, index):
    masked_images(datasets).save_index(index)
    whole = index.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
        for at in (21, 25, 33, 60, 2000, len(whole) - 1)
    ]
    for data, message in [
        *((it, "copy it again") for it in (*flipped, whole[:-1], whole[:20], whole + b"\n")),
        (whole[:16] + struct.pack("<I", 2) + whole[20:], "it has format 2.*upgrade"),
        (b"", "it is not an index"),
    ]:
        index.write_bytes(data)
        with pytest.raises(sf.Error, match=message):
            masked_images(datasets, index=index)


def test_saving_replaces_only_an_index(datasets, tmp_path):
    (other := tmp_path / "notes").write_text("mine")
    for path, message in [
        (other, "is left as it is"),
        ("s3://b/k", "writes nothing"),
        (other / "x", "cannot write"),
    ]:
        with pytest.raises(sf.Error, match=message):
            shards(datasets).save_index(path)
    assert other.read_text() == "mine"


def test_data_that_has_changed_since_the_index_was_saved_is_noticed(photos, index):
    sf.ImageFolder(photos).save_index(inside := photos / "saved.index")
    assert len(sf.ImageFolder(photos, index=inside)) == 23
    save(noise(9, 9), photos / "class1" / "new.png")
    with pytest.warns(
        UserWarning, match="class1 has changed since the index .* save the index again"
    ):
        stale = sf.ImageFolder(photos, AUGMENT, index=inside)
    assert len(stale) == 23
    stale.save_index(inside)
    assert len(sf.ImageFolder(photos, index=inside)) == 24
    save(noise(9, 9), photos / "class0" / "00.png")
    with pytest.raises(sf.Error, match="make the source again, and any saved index too"):
        stream_of(stale)


@pytest.mark.parametrize("pattern", ["*/*.bin", "**/*.bin", "*/a.bin"])
@pytest.mark.parametrize("folder", ["new", "empty"])
def test_a_new_match_of_a_pattern_is_noticed_and_any_other_new_file_is_not(
    tmp_path, pattern, folder
):
    index = tmp_path / "data" / "saved.index"

    def add(path):
        (file := tmp_path / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(22))
        for changed in (file.parent, file.parent.parent):
            os.utime(changed, (1, len(list(changed.iterdir()))))

    def opened(**options):
        return sf.Tokens(f"{tmp_path}/data/{pattern}", 10, "uint16", **options)

    add("old/a.bin")
    (tmp_path / "data" / "empty").mkdir()
    opened().save_index(index)
    add("old/notes.txt")
    assert len(opened(index=index)) == 1
    opened().save_index(index)
    add(f"{folder}/a.bin")
    with pytest.warns(UserWarning, match="has changed since the index"):
        assert len(opened(index=index)) == 1


def test_a_match_that_appears_between_the_scan_and_the_save_is_noticed(tmp_path, index):
    (folder := tmp_path / "data").mkdir()
    (folder / "a.bin").write_bytes(bytes(22))
    source = sf.Tokens(f"{folder}/*.bin", 10, "uint16")
    (folder / "b.bin").write_bytes(bytes(22))
    os.utime(folder, (1, 1))
    source.save_index(index)
    with pytest.warns(UserWarning, match="data has changed since the index"):
        assert len(sf.Tokens(f"{folder}/*.bin", 10, "uint16", index=index)) == 1
    with pytest.raises(sf.Error, match="it is for another source"):
        sf.Tokens([folder / "a.bin", folder / "b.bin"], 10, "uint16", index=index)
    assert len(sf.Tokens([folder / "a.bin"], 10, "uint16", index=index)) == 1


@pytest.mark.parametrize(
    ("make", "folder", "new"),
    [(sf.ImageFolder, ".", "class9/new.png"), (sf.Images, "class0", "new.png")],
)
def test_an_index_among_the_images_notices_a_new_one_and_no_other_file(photos, make, folder, new):
    index = (root := photos / folder) / "saved.index"
    (photos / "class1" / "loop").symlink_to(photos)
    (source := make(root)).save_index(index)
    for changed in (root, photos / "class0"):
        (changed / "notes.txt").write_text("mine")
        os.utime(changed, (1, 1))
    assert len(make(root, index=index)) == len(source)
    save(noise(9, 9), root / new)
    with pytest.warns(UserWarning, match="has changed since the index"):
        assert len(make(root, index=index)) == len(source)


def test_the_index_of_a_joined_source_notices_only_new_matches(tmp_path):
    def add(name):
        (tmp_path / name).write_bytes(bytes(22))
        os.utime(tmp_path, (1, len(list(tmp_path.iterdir()))))

    for name in ("a0.bin", "b0.bin"):
        add(name)
    joined = sf.Mix([sf.Tokens(f"{tmp_path}/{it}*.bin", 10, "uint16") for it in "ab"], [1, 1])
    joined.save_index(tmp_path / "saved.index")
    with loader_of(joined) as loader:
        job = json.loads(loader.job_json())
    job["source"]["index"] = "saved.index"
    (file := tmp_path / "job.json").write_text(json.dumps(job))
    for name, noticed in (("c0.bin", False), ("b1.bin", True)):
        add(name)
        done = cli("check", file)
        assert done.returncode == 0
        assert ("has changed since the index" in done.stdout + done.stderr) == noticed


def test_saving_an_index_makes_no_request(proxy, roots, index):
    source = INDEXED["glob"](roots.s3)
    proxy.seen()
    source.save_index(index)
    assert proxy.seen()["requests"] == 0


def test_index_is_still_a_name_for_a_column(datasets, index):
    source = sf.Images(NAMES, AUGMENT, datasets / "photos", index=np.arange(len(NAMES)))
    assert source[7].index == 7
    source.save_index(index)
    with pytest.raises(sf.Error, match="Arrays needs none"):
        sf.Arrays(index=index)


def test_the_stored_indexes_open_and_give_their_streams(s3, proxy):
    upload_fixtures(s3)
    warnings.filterwarnings("ignore", "1 null and 0 empty")
    digests = {
        name: digest_of(it(BUCKET, index=FOLDER / f"{name}.index")) for name, it in STORED.items()
    }
    assert digests == json.loads((FOLDER / "digests.json").read_text())


def index_inodes(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {it.split()[4] for it in lines if "seedfeed-index" in it}


def start_rank(tmp_path, expression):
    code = f"""
        import sys
        sys.modules["torch"] = None
        import seedfeed as sf
        input("ready\\n")
        source = {expression}
        input(f"{{len(source)}}\\n")
    """
    rank = subprocess.Popen(script(tmp_path, code), stdin=-1, stdout=-1, text=True)
    assert rank.stdout.readline() == "ready\n"
    return rank


def waits_in_scan(pid):
    """Returns whether a rank's scan has the socket to its daemon, and one to share the scan."""
    with suppress(OSError):
        for helper in descendants(pid):
            if Path(f"/proc/{helper}/comm").read_text() == "seedfeed-scan\n":
                files = [it for it in Path(f"/proc/{helper}/fd").iterdir() if int(it.name) > 2]
                return sum(os.readlink(it).startswith("socket:") for it in files) >= 2
    return False


@pytest.mark.parametrize("event", ["nothing", "a new file", "the first rank's death"])
def test_ranks_that_start_together_share_one_scan(photos, tmp_path, event):
    with mirrored(photos, tmp_path / "mount") as set_rules:
        ranks = [
            start_rank(tmp_path, f"sf.ImageFolder({str(tmp_path / 'mount')!r})") for _ in range(3)
        ]
        set_rules(hold=[OPENDIR])
        for rank in ranks:
            print(file=rank.stdin, flush=True)
            assert eventually(lambda pid=rank.pid: waits_in_scan(pid))
        if event == "a new file":
            save(noise(9, 9), photos / "class0" / "new.png")
            os.utime(photos, (1, 1))
        if event == "the first rank's death":
            (first := ranks.pop(0)).kill()
            first.wait()
        set_rules()
        assert {it.stdout.readline() for it in ranks} == {f"{23 + (event == 'a new file')}\n"}
        copies = len({inode for it in ranks for inode in index_inodes(it.pid)})
        assert copies == (1 if event == "nothing" else len(ranks))
        for rank in ranks:
            rank.communicate("\n")


def test_ranks_that_start_one_after_another_keep_one_copy_of_a_large_index(photos, tmp_path):
    expression = (
        f"sf.Images(['class0/00.png'] * 1000, root={str(photos)!r}, text=['x' * 5000] * 1000)"
    )
    ranks = []
    for _ in range(3):
        print(file=(rank := start_rank(tmp_path, expression)).stdin, flush=True)
        assert rank.stdout.readline() == "1000\n"
        ranks.append(rank)
    assert len({inode for it in ranks for inode in index_inodes(it.pid)}) == 1
    for rank in ranks:
        rank.communicate("\n")
