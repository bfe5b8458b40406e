"""Ordinary inputs that could be misread: each is read rightly, refused or warned of."""

import copy
import io
import json
import os
import pickle
import struct
import subprocess
import tarfile
import warnings

import numpy as np
import pytest
from torch.utils.data import Subset

import seedfeed as sf
from support import AUGMENT, SEEDFEED, cli, noise, pull, rows_of, run, save, script, whole

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def manifest(folder, labels):
    save(noise(4, 4), folder / "a.png")
    rows = ('a.png,"' + str(label).replace('"', '""') + '"\n' for label in labels)
    (folder / "list.csv").write_text("path,label\n" + "".join(rows))
    return folder / "list.csv"


def shard(path, members):
    """Each member is a name, with a label's text or an image's seed."""
    with tarfile.open(path, "w") as tar:
        for name, content in members:
            data = str(content).encode()
            if not isinstance(content, str):
                save(noise(4, 4, content), path.with_name("member.png"))
                data = path.with_name("member.png").read_bytes()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        ([*range(12), "NaN"], "line 14: the label 'NaN' is not a plainly .* '2' becomes 4"),
        ([0, 1, "n/a", "n/a", "n/a"], "line 4: the label 'n/a'"),
        ([5, "1,200", 7], "line 3: the label '1,200'"),
        ([0, 1, 2, "l"], "line 5: the label 'l'"),
        ([0.5, 1.25, -3e-7], "line 2: the label '0.5' looks like a number"),
        ([1, "0 3", 2], "line 3: the label '0 3' looks like a list"),
        (["cat", "cat|dog", "dog", "dog|cat", "cat|dog"], "'cat|dog' looks like a list"),
        (["cat", "dog", "cat dog"], "'cat dog' looks like a list"),
        (["cat;dog", "cat;bird"], "'cat;dog' looks like a list"),
        (["12%", "7.5%"], "looks like a number"),
        (['{"class": 1}', '{"class": 2}'], "looks like JSON"),
        (["001", "002", "010"], "'001' becomes 0"),
    ],
)
def test_labels_that_are_no_names_keep_their_numbers_and_draw_one_warning(
    tmp_path, labels, warning
):
    with pytest.warns(UserWarning, match=f"list.csv: .*{warning}.*give classes") as caught:
        source = sf.ImageList(manifest(tmp_path, labels))
    assert [it.filename for it in caught] == [__file__]
    classes = sorted(set(map(str, labels)))
    again = sf.Mix([pickle.loads(pickle.dumps(source))], [1])
    assert whole(again).label.tolist() == [classes.index(str(it)) for it in labels]
    assert sf.ImageList(tmp_path / "list.csv", classes=classes).classes == classes


@pytest.mark.parametrize(
    "labels",
    [["cat", "dog", "NA"], [*"0123456789ABCDEFGHIJKLM"], ["00", "01", "02"], ["0-9", "10-19"]],
)
def test_real_names_draw_no_warning(tmp_path, labels):
    assert sf.ImageList(manifest(tmp_path, labels)).classes == sorted(labels)


def test_a_shards_padded_label_is_warned_of_by_every_command(tmp_path):
    path = shard(tmp_path / "s.tar", [("a.png", 0), ("a.cls", "010"), ("b.png", 1), ("b.cls", "3")])
    with pytest.warns(UserWarning, match=r"s.tar: beside a.png: the label '010' .* becomes 0"):
        (tmp_path / "job.json").write_text(sf.DataLoader(sf.TarShards(path)).job_json())
    for command in "run", "check", "explain":
        assert cli(command, tmp_path / "job.json").stderr.count("the label '010'") == 1
    as_webdataset = sf.TarShards(path, classes=[*map(str, range(10)), "010"])
    assert whole(as_webdataset).label.tolist() == [10, 3]


def test_two_stars_match_any_depth(tmp_path):
    names = ["0.npy", "a/1.npy", "a/b/c/2.npy", "z/3.npy"]
    for number, name in enumerate([*names, ".hidden/9.npy"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, [number] * 2)
    (tmp_path / "a" / "b" / "loop").symlink_to(tmp_path / "a")
    with pytest.warns(UserWarning, match="between slashes"):
        sf.Tokens(tmp_path / "**.npy", 1)
    for pattern, expected in [
        ("**/*.npy", [0, 1, 2, 3]),
        ("**/**/[0-9].npy", None),
        ("a/**", [1, 2]),
        ("**/*", None),
        ("**/c/2.npy", [2]),
        ("*/*.npy", [1, 3]),
        ("{z,a}/**/?.npy", [3, 1, 2]),
    ]:
        found = whole(sf.Tokens(tmp_path / pattern, 1)).tokens[:, 0].tolist()
        assert found == (expected or [0, 1, 2, 3]), pattern


@pytest.mark.parametrize("pattern", ["*/*.npy", "*/x.npy", "**/x.npy"])
def test_a_folder_that_cannot_be_read_is_not_passed_over_in_silence(tmp_path, pattern):
    for name in "open", "shut":
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x.npy", [1, 2])
    (tmp_path / "job.json").write_text(
        json.dumps({"source": {"tokens": {"paths": [pattern], "seq_len": 1}}})
    )
    (tmp_path / "shut").chmod(0)
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    done = run([*powerless, SEEDFEED, "run", tmp_path / "job.json"])
    (tmp_path / "shut").chmod(0o700)
    assert f"no permission to read the folder {tmp_path}/shut/" in done.stderr


def test_a_megatron_pair_gives_its_tokens_or_a_refusal(tmp_path):
    tokens = np.arange(70_000, 70_201, dtype="<i4")
    tokens.tofile(tmp_path / "d.bin")
    (tmp_path / "d.idx").write_bytes(b"MMIDIDX\0\0" + struct.pack("<QB", 1, 4) + bytes(402))
    for pattern, dtype in [("d.bin", "int32"), ("d.bin", None), ("d.*", "uint32"), ("d.*", None)]:
        assert whole(sf.Tokens(tmp_path / pattern, 200, dtype)).tokens.tolist() == [tokens.tolist()]
    with pytest.raises(sf.Error, match=r"d.idx says that it holds int32, but dtype is uint16"):
        sf.Tokens(tmp_path / "d.*", 8, "uint16")
    with pytest.raises(sf.Error, match=r"d.idx: it is a Megatron index"):
        sf.Tokens(tmp_path / "d.idx", 8, "int32")


def test_losing_over_one_token_in_a_hundred_is_a_warning(tmp_path):
    np.save(tmp_path / "0.npy", np.arange(1010))
    assert len(sf.Tokens(tmp_path / "*.npy", 100)) == 10
    assert len(sf.Tokens(tmp_path / "*.npy", 9, stride=505)) == 2
    np.save(tmp_path / "1.npy", np.arange(90))
    with pytest.warns(UserWarning, match=r"9.0% of the tokens \(99 of 1100\).* 1 .*/1.npy loses"):
        assert len(sf.Tokens(tmp_path / "*.npy", 100)) == 10


@pytest.mark.parametrize(
    "wrap", [lambda it: it, lambda it: Subset(it, range(23)), lambda it: sf.Mix([it], [1])]
)
def test_an_assigned_transform_holds_from_the_next_epoch(photos, source, wrap):
    def epoch(transform, number):
        loader = sf.DataLoader(wrap(sf.ImageFolder(photos, transform)), 4, seed=0)
        loader.set_epoch(number)
        return pull(loader, number + 1)

    loader, twin = sf.DataLoader(wrap(source), 4, seed=0), copy.copy(source)
    batches = iter(loader)
    rows = rows_of(next(batches))
    source.transform = [*source.transform, sf.CenterCrop(8)]
    assert rows + [row for it in batches for row in rows_of(it)] == epoch(AUGMENT, 0)
    assert pull(loader, 2) == epoch([*AUGMENT, sf.CenterCrop(8)], 1)
    assert twin.transform == AUGMENT
    source.transform = [*AUGMENT, lambda image: image.crop((4, 4, 12, 12))]
    assert pull(loader, 3) == epoch([*AUGMENT, sf.CenterCrop(8)], 2)
    source.transform = [*AUGMENT, lambda image: image.crop((6, 6, 10, 10))]
    assert pull(loader, 4) == epoch([*AUGMENT, sf.CenterCrop(4)], 3)
    source.transform = AUGMENT
    assert pull(loader, 5) == epoch(AUGMENT, 4)
    assert not loader.stats()["steps"]["python"]
    with pytest.raises(sf.Error, match="cannot run"):
        source.transform = sf.CenterCrop


def test_a_transform_may_be_assigned_after_a_restore(photos, source):
    first = sf.DataLoader(source, 4, seed=0)
    next(iter(first))
    second = sf.DataLoader(source, 4, seed=0)
    second.load_state_dict(first.state_dict())
    source.transform = sf.Resize((5, 5))
    assert pull(second) == pull(sf.DataLoader(sf.ImageFolder(photos, sf.Resize((5, 5))), 4))[4:]


def test_no_other_assignment_is_ignored_in_silence(photos, source, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(9))
    tokens, arrays = sf.Tokens(tmp_path / "x.npy", 8), sf.Arrays(x=tmp_path / "x.npy")
    for target, names in [
        (source, ["root", "exif", "classes", "target_transform", "samples", "targets"]),
        (tokens, ["transform", "seq_len", "stride"]),
        (arrays, ["x"]),
        (sf.Mix([source], [1]), ["transform", "weights", "length"]),
    ]:
        for name in names:
            with pytest.raises(sf.Error, match=f"{name} cannot be assigned"):
                setattr(target, name, None)
    with pytest.warns(UserWarning, match="no setting 'tranform'"):
        source.tranform = None

    class Pets(sf.ImageFolder):
        def __init__(self, root, transform):
            super().__init__(root, transform)
            self.root, self.transform = root, transform

    class Early(sf.ImageFolder):
        def __init__(self):
            self.transform = AUGMENT
            super().__init__(photos)
            self.finish()

        def finish(self):
            self.root, self.target_transform = photos, str

    with pytest.warns(UserWarning, match=r"pass it as an argument|'target_transform'") as caught:
        Early()
    assert len(caught) == 2
    pets = Pets(photos, AUGMENT)
    pets.note = "ours"
    assert (pets.root, pets.note, whole(pets).image.shape) == (photos, "ours", (23, 3, 16, 16))


@pytest.mark.parametrize(
    ("weights", "ranks", "warned"),
    [
        ([0.5, 0.5], 8, 8),
        ([0.75, 0.25], 2, 1),
        ([1, 1, 1], 6, 6),
        ([0.5, 0.5], 3, 0),
        ([0.507, 0.493], 8, 0),
        ([1, 0], 8, 0),
    ],
)
def test_a_rank_that_a_mix_starves_of_a_source_is_warned(tmp_path, weights, ranks, warned):
    np.save(tmp_path / "x.npy", np.arange(50))
    mix = sf.Mix([sf.Arrays(x=tmp_path / "x.npy")] * len(weights), weights)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for rank in range(ranks):
            sf.DataLoader(mix, rank=rank, world_size=ranks, num_workers=1).close()
    assert sum("gets 0% of its samples from source" in str(it.message) for it in caught) == warned
    assert len(caught) == warned


@pytest.mark.parametrize("blocks", [256, 2048, 160, 250, 1000])
def test_a_shard_may_have_large_records(tmp_path, blocks):
    save(noise(4, 4), tmp_path / "0.png")
    save(noise(4, 4, 1), tmp_path / "1.png")
    archives = [["0.png", "1.png"]] if blocks in (160, 250) else [["0.png"], ["1.png"]]
    tar = ["tar", f"-b{blocks}", "-C", tmp_path, "-cf-"]
    (tmp_path / "s.tar").write_bytes(b"".join(subprocess.check_output(tar + it) for it in archives))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        (images,) = whole(sf.TarShards(tmp_path / "s.tar", label=None))
    assert np.array_equal(images.transpose(0, 2, 3, 1), [noise(4, 4), noise(4, 4, 1)])
    assert len(caught) == (blocks not in (256, 2048))


def test_a_key_that_comes_again_is_another_sample_as_in_webdataset(tmp_path):
    import webdataset

    names = ["k.png", "k.cls", "j.png", "j.cls", "k.jpg", "k.cls"]
    path = shard(tmp_path / "s.tar", zip(names, [0, "0", 1, "1", 2, "2"], strict=True))
    theirs = [int(it["cls"]) for it in webdataset.WebDataset(str(path), shardshuffle=False)]
    images, labels = whole(sf.TarShards(path))
    assert labels.tolist() == theirs == [0, 1, 2]
    assert np.array_equal(images.transpose(0, 2, 3, 1), [noise(4, 4, seed) for seed in range(3)])

    shard(path, [("k.png", 0), ("j.png", 1), ("k.cls", "5"), ("j.cls", "6")])
    assert whole(sf.TarShards(path)).label.tolist() == [5, 6]
    with pytest.warns(UserWarning, match="the key k comes again later"):
        sf.TarShards(shard(path, [("k.png", 0), ("j.png", 1), ("k.jpg", 2)]), label=None)
    with pytest.raises(sf.Error, match=r"k.png twice"):
        sf.TarShards(shard(path, [("k.png", 0), ("k.png", 1)]), label=None)


def test_many_sources_share_one_scanner_and_hold_no_descriptor(tmp_path):
    code = """
        import os, resource, sys, time
        import numpy as np
        import seedfeed as sf
        from support import descendants, eventually

        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        sources, helpers = [], set()
        for number in range(300):
            np.save(path := f"{sys.argv[1]}/{number}.npy", [number] * 2)
            sources.append(sf.Tokens(path, 1))
            helpers.update(descendants(os.getpid()))
        assert len(helpers) < 20, helpers
        assert eventually(lambda: not descendants(os.getpid()))
        os.rename(sys.argv[1], sys.argv[1] + " away")  # A Mix does not scan again.
        mix = sf.Mix(sources, [1] * 300)
        os.rename(sys.argv[1] + " away", sys.argv[1])
        (batch,) = sf.DataLoader(mix, 300, num_workers=1)
        assert sorted(batch.tokens[:, 0].tolist()) == list(range(300))
    """
    (tmp_path / "data").mkdir()
    path = {"PYTHONPATH": os.path.dirname(__file__)}
    run([*script(tmp_path, code), tmp_path / "data"], env={**os.environ, **path})
