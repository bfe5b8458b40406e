"""Manifests, shards, arrays and tokens, as people's tools write them."""

import gzip
import io
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import seedfeed as sf
from support import AUGMENT, cli, noise, pull, rows_of, save, whole

SMALL = sf.Resize((6, 6))


@pytest.fixture
def manifest(tmp_path):
    def write(text, **options):
        (tmp_path / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return sf.ImageList(tmp_path / "list.csv", **options)

    for seed, name in enumerate(["a.png", "b, c.png", "é.png"]):
        save(noise(4, 4, seed), tmp_path / name)
    return write


CLEAN = 'path,label\na.png,NA\n"b, c.png",007\né.png,"5"" disk"\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "sep=,\r\n" + CLEAN,
        CLEAN.replace("path,label", "Path , LABEL"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",\n \n",
        'path\tlabel\na.png\tNA\nb, c.png\t007\né.png\t"5"" disk"\n'.encode("utf-16"),
        '"path";"label"\na.png;NA\nb, c.png;007\né.png;"5"" disk"\n',
        ',label,note,path\n0,NA,"two\nlines",a.png\n1,007,,"b, c.png"\n2,"5"" disk",,é.png\n',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(manifest, saved):
    source = manifest(saved)
    images, labels = whole(source)
    assert [source.classes[label] for label in labels] == ["NA", "007", '5" disk']
    assert source.classes == sorted(source.classes)
    assert np.array_equal(images.transpose(0, 2, 3, 1), [noise(4, 4, seed) for seed in range(3)])
    sf.DataLoader(source).load_state_dict(sf.DataLoader(manifest(CLEAN)).state_dict())


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("cp1252"), "line 4 is not UTF-8"),
        ("", "lists no images"),
        ("file,label\na.png,1\n", "line 1: .*no column 'path', only 'file', 'label'"),
        ("path, label\na.png, 1\n", "line 2: the label ' 1' .* space"),
        ("path,label\na.png,10.0\na.png,2.0\n", "such as '10.0' may be numbers or names"),
        ('"file";"label"\na.png;1\n', "no column 'path', only 'file', 'label'"),
        ("path,label\na.png,1\npath,label\na.png,2\n", "line 3: it repeats the header"),
        ("path,label,label\na.png,1,2\n", "'label' twice"),
        ("path,label\na.png,1\nb, c.png,2\n", "line 3: it has 3 cells"),
        ('path,label\na.png,"1\n2"\na.png,\n', "line 4: the label is empty"),
        ("path,label\na.png,cat \n", "line 2: the label 'cat ' .* space"),
        ("path,label\n a.png,cat\n", "line 2: the path ' a.png' .* space"),
        ('path,label\na.png,"cat\na.png,dog\n', "line 2: a quotation mark"),
        ("path,label\nx.png,1\n", "none of its files exists, such as .*x.png"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_line(manifest, saved, message):
    with pytest.raises(sf.Error, match=f"list.csv: .*{message}"):
        manifest(saved)


def test_a_manifests_labels_and_paths(manifest, tmp_path):
    rows = "path,label\na.png,10\na.png,2\na.png,-1\n"
    assert whole(manifest(rows)).label.tolist() == [10, 2, -1]
    assert whole(manifest(rows + "a.png,02\n")).label.tolist() == [2, 3, 0, 1]
    assert whole(manifest(rows, classes=["2", "x", "-1", "10"])).label.tolist() == [3, 0, 2]
    with pytest.raises(sf.Error, match="line 3: the label '2' is not in classes"):
        manifest(rows, classes=["10"])
    elsewhere = f"f\n{tmp_path.name}/a.png\n{tmp_path}/a.png\ngone.png\n"
    loader = sf.DataLoader(manifest(elsewhere, root=tmp_path.parent, path="f", label=None), 2)
    assert loader.get_batch(0, 0)._fields == ("image",)
    with pytest.raises(sf.Error, match=r"sample 2 .*gone.png.*No such file"):
        loader.get_batch(0, 1)


def write_shards(photos, pattern):
    import webdataset

    with webdataset.ShardWriter(str(pattern), maxcount=9, verbose=0) as shards:
        for path in sorted(photos.glob("*/*")):
            key = f"{path.parent.name}/é{path.stem}"
            label = int(path.parent.name[-1])
            shards.write(
                {"__key__": key, path.suffix[1:]: path.read_bytes(), "cls": label, "json": {}}
            )


def test_webdataset_shards_give_the_stream_of_the_folder(photos, source, tmp_path, monkeypatch):
    folder = tmp_path / "odd [name]"
    folder.mkdir()
    write_shards(photos, folder / "s-%03d.tar")
    expected = pull(sf.DataLoader(source, 4, True, seed=0), 2)
    monkeypatch.chdir(folder)
    for paths in ["s-{000..002}.tar", "*.tar", sorted(folder.iterdir()), "s-00{0,[12]}.tar"]:
        shards = sf.TarShards(paths, AUGMENT)
        assert pull(sf.DataLoader(shards, 5, True, seed=0), 2) == expected
    ranks = [pull(sf.DataLoader(shards, 2, True, rank=r, world_size=5)) for r in range(5)]
    assert sorted(row for rank in ranks for row in rank) == sorted(expected[:23])


@pytest.mark.parametrize("dialect", ["gnu", "oldgnu", "pax", "ustar", "v7"])
def test_shards_from_gnu_tar(tmp_path, dialect):
    folder = tmp_path / "in" / ("é" * {"v7": 2, "ustar": 45}.get(dialect, 60))
    for seed in range(3):
        save(noise(4, 4, seed), folder / f"{seed}.left.PNG")
        (folder / f"{seed}.txt").write_text(f"{'cat' if seed else 'dog'}\n")
        (folder / f"._{seed}.left.PNG").write_text("from macOS")
    if dialect != "ustar":  # A ustar link cannot have a target this long.
        (folder / "2.txt").unlink()
        (folder / "2.txt").hardlink_to(folder / "1.txt")
    tar = ["tar", f"--format={dialect}", "--sort=name", "-cf", "s.tar", "-C", "in", "."]
    subprocess.run(tar, cwd=tmp_path, check=True)
    source = sf.TarShards(tmp_path / "s.tar", image="left.png", label="txt")
    images, labels = whole(source)
    assert (source.classes, labels.tolist()) == (["cat", "dog"], [1, 0, 0])
    assert np.array_equal(images.transpose(0, 2, 3, 1), [noise(4, 4, seed) for seed in range(3)])


def test_a_bad_shard_is_named_at_the_start(photos, tmp_path):
    write_shards(photos, tmp_path / "s%d.tar")
    good = (tmp_path / "s1.tar").read_bytes()
    with tarfile.open(tmp_path / "s1.tar") as shard:
        members = shard.getmembers()

    def without(suffix):
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as shard:
            for member in members:
                if not member.name.endswith(suffix):
                    shard.addfile(member, io.BytesIO(good[member.offset_data :]))
        return out.getvalue()

    for data, cause in [
        (gzip.compress(good), "compressed with gzip"),
        (good[: members[4].offset_data + 100], "truncated"),
        (good[: members[6].offset], "truncated"),
        (good[: members[6].offset + 100], "truncated"),
        (b"", "truncated"),
        (good[: members[6].offset] + bytes(512 * 200), "holds nothing"),
        (good[: members[3].offset] + bytes(512 * 200) + good[members[6].offset :], "holds nothing"),
        (good[: members[3].offset] + b"x" * 512 + good[members[3].offset + 512 :], "damaged"),
        (without("04.cls"), "04 is incomplete.*label='cls'"),
        (without("04.png"), "04 is incomplete.*image="),
    ]:
        (tmp_path / "s1.tar").write_bytes(data)
        with pytest.raises(sf.Error, match=f"s1.tar: .*{cause}"):
            sf.TarShards(tmp_path / "s*.tar")
    with pytest.raises(sf.Error, match=r"there is no file .*s3.tar"):
        sf.TarShards(tmp_path / "s{2..3}.tar")
    with pytest.raises(sf.Error, match="names over"):
        sf.TarShards(tmp_path / "s{0..4000000000}.tar")

    (tmp_path / "s1.tar").write_bytes(good + good)
    assert len(sf.TarShards(tmp_path / "s1.tar")) == 18
    (tmp_path / "s1.tar").write_bytes(good)
    source = sf.TarShards(tmp_path / "s*.tar", SMALL)
    (tmp_path / "s1.tar").unlink()
    with pytest.raises(sf.Error, match=r"s1.tar.*No such file"):
        whole(source, on_error="replace")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_numeric_array_reads_as_numpy_reads_it(tmp_path, version):
    arrays, chance = {}, np.random.default_rng(0)
    for code in "?bBhHiIlLefdgFDG":
        for order in "<>":
            for shape, layout in [((), "C"), ((2, 3), "C"), ((4, 2, 3), "F"), ((0,), "C")]:
                values = chance.uniform(0, 100, (5, *shape)) * (1 + 2j if code in "FDG" else 1)
                typed = (values > 50 if code == "?" else values).astype(order + code, order=layout)
                arrays[f"a{len(arrays)}"] = typed
    for name, array in arrays.items():
        with open(tmp_path / name, "wb") as file:
            np.lib.format.write_array(file, array, version)
    source = sf.Arrays(**{name: tmp_path / name for name in arrays})
    loader = sf.DataLoader(source, 5, True, output="numpy")
    (batch,) = loader
    for name, array in arrays.items():
        expected = array[loader.batch_info.indices].astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(getattr(batch, name), expected, strict=True)


def test_arrays_that_cannot_be_read_are_refused(tmp_path):
    path, other = tmp_path / "x.npy", tmp_path / "y.npy"
    for array, cause in [
        (np.array([{}, 1], object), "Python objects"),
        (np.array(["a"]), "not numeric"),
        (np.zeros(2, "i4,f4"), "records"),
        (np.float32(1), "no rows"),
    ]:
        np.save(path, array)
        with pytest.raises(sf.Error, match=f"x.npy: .*{cause}"):
            sf.Arrays(x=path)
    np.save(path, np.zeros((4, 3, 3)))
    np.save(other, np.zeros(5))
    with pytest.raises(sf.Error, match=r"5 rows, but .*x.npy has 4"):
        sf.Arrays(x=path, y=other)
    with pytest.raises(sf.Error, match="uint8"):
        whole(sf.Arrays(SMALL, image=path))
    with pytest.raises(sf.Error, match="named 'image'"):
        whole(sf.Arrays(SMALL, x=path))
    source = sf.Arrays(x=path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(sf.Error, match="truncated"):
        sf.Arrays(x=path)
    with pytest.raises(sf.Error, match="when it was listed"):
        whole(source)


@pytest.mark.parametrize("stride", [None, 1, 33])
def test_token_windows_stay_within_their_files(tmp_path, stride):
    chance = np.random.default_rng(0)
    files = [chance.integers(0, 2**16, size, np.uint16) for size in (141, 70, 71, *range(90, 110))]
    for number, tokens in enumerate(files):
        with open(tmp_path / f"{number:02}.bin", "wb") as file:
            if number == 4:  # As llm.c writes them.
                np.array([20240520, 1, len(tokens), *[0] * 253], np.int32).tofile(file)
            np.save(file, tokens.astype(">u2")) if number == 5 else tokens.tofile(file)
    source = sf.Tokens(tmp_path / "*.bin", 70, np.uint16, stride)
    windows = [it[at : at + 71] for it in files for at in range(0, len(it) - 70, stride or 70)]
    np.testing.assert_array_equal(whole(source).tokens, np.array(windows, np.int64), strict=True)


def test_token_files_are_checked_against_their_dtype(tmp_path):
    (tmp_path / "raw").write_bytes(bytes(102))
    np.save(tmp_path / "a.npy", np.arange(-3, 6, dtype=np.int32))
    np.savez(tmp_path / "z.npz", np.arange(9))
    np.save(tmp_path / "f.npy", np.zeros(9))
    assert whole(sf.Tokens(tmp_path / "a.npy", 8)).tokens.tolist() == [list(range(-3, 6))]
    for name, length, dtype, cause in [
        ("raw", 4, None, "needs a dtype"),
        ("raw", 4, "uint32", "102 bytes are no whole number of uint32"),
        ("raw", 4, "float32", "integer type"),
        ("raw", 51, "uint16", "52 tokens of one window"),
        ("a.npy", 4, "uint16", "holds int32, but dtype is uint16"),
        ("z.npz", 4, "uint8", "it is a zip file"),
        ("f.npy", 4, None, "not float64"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            sf.Tokens(tmp_path / name, length, dtype)


@pytest.mark.parametrize("make", [lambda path: sf.Arrays(x=path), lambda path: sf.Tokens(path, 3)])
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_file_saved_anew_in_another_form_is_an_error(tmp_path, make, dtype):
    np.save(tmp_path / "x.npy", np.zeros(9000, np.int32))
    loader = sf.DataLoader(make(tmp_path / "x.npy"), 2, num_workers=1)
    loader.get_batch(0, 0)
    np.save(tmp_path / "x.npy", np.ones(9000, dtype))
    with pytest.raises(sf.Error, match=r"x.npy.*when it was listed"):
        loader.get_batch(0, 1000)
    assert loader.stats()["worker_restarts"] == 0


def test_a_moved_dataset_of_any_kind_resumes_and_passes_the_check(photos, tmp_path):
    def sources(folder):
        return [
            sf.TarShards(folder / "*.tar", AUGMENT),
            sf.ImageList(folder / "list.csv", AUGMENT),
            sf.Arrays(x=folder / "x.npy"),
            sf.Tokens(folder / "x.npy", 3),
        ]

    write_shards(photos, photos / "%d.tar")
    paths = sorted(str(path.relative_to(photos)) for path in photos.glob("*/*"))
    (photos / "list.csv").write_text("path,label\n" + "".join(f"{it},{it[:6]}\n" for it in paths))
    np.save(photos / "x.npy", np.arange(50))
    moved = shutil.copytree(photos, tmp_path / "moved")
    for here, there in zip(sources(photos), sources(moved), strict=True):
        first, second = sf.DataLoader(here, 4, True), sf.DataLoader(there, 3, True)
        batches = iter(first)
        next(batches)
        second.load_state_dict(first.state_dict())
        assert pull(second) == [row for batch in batches for row in rows_of(batch)]
        (tmp_path / "job.json").write_text(second.job_json())
        assert cli("check", tmp_path / "job.json").stdout == f"0 of {len(here)} samples are bad\n"
