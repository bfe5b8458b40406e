"""A source as a Python object: its samples, slices, lists and joins, and images of unequal size."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, random_split

import seedfeed as sf
from support import AUGMENT, Made, cli, pull, save, whole

SQUARE = sf.Resize((8, 8))


def test_a_source_has_the_lists_of_torchvisions_dataset(photos):
    ours, theirs = sf.ImageFolder(photos), torchvision.datasets.ImageFolder(str(photos))
    for name in ("classes", "class_to_idx", "targets", "samples", "imgs", "root"):
        assert getattr(ours, name) == getattr(theirs, name), name
    assert ours.paths == [path for path, _ in theirs.samples]
    assert sf.Mix([ours, ours[:2]], [1, 1]).samples == theirs.samples + theirs.samples[:2]
    with pytest.raises(sf.Error, match="cannot be changed"):
        ours.targets[0] = 2
    for mine in (
        ours.targets[:],
        copy.copy(ours.targets),
        pickle.loads(pickle.dumps(ours.targets)),
    ):
        mine[0] = 2
    assert not hasattr(sf.Images(ours.paths), "targets")


def test_indexing_gives_a_sample(photos):
    source, theirs = sf.ImageFolder(photos), torchvision.datasets.ImageFolder(photos)
    image, label = source[-1]
    assert (type(image), label, type(label)) == (Image.Image, 2, int)
    assert np.array_equal(image, theirs[22][0])
    assert len([*source]) == 23
    for index, error in [(23, IndexError), (-24, IndexError), ([1], sf.Error)]:
        with pytest.raises(error):
            source[index]
    source.transform = SQUARE
    assert np.array_equal(source[np.int64(5)].image, whole(source).image[5])
    assert torch.equal(sf.Mix([source, source], [1, 1])[28].image, source[5].image)
    source.transform = AUGMENT
    torch.manual_seed(0)
    first, second = source[0].image, source[0].image
    torch.manual_seed(0)
    assert torch.equal(source[0].image, first)
    assert not torch.equal(first, second)
    images, labels = next(iter(torch.utils.data.DataLoader(source, 4, num_workers=1)))
    assert (images.shape, labels.tolist()) == ((4, 3, 16, 16), [0] * 4)


@pytest.mark.parametrize("cut", [slice(5, 12), slice(None, None, -3), slice(-4, 99)])
def test_a_slice_is_a_source(photos, tmp_path, cut):
    source = sf.ImageFolder(photos, SQUARE)
    part, expected = source[cut], whole(source).image[cut]
    assert (type(part), part.paths, part.targets) == (
        sf.ImageFolder,
        source.paths[cut],
        source.targets[cut],
    )
    for same in (part, pickle.loads(pickle.dumps(part)), sf.Mix([part], [1])):
        assert np.array_equal(whole(same).image, expected)
    assert np.array_equal(whole(part[1::2]).image, expected[1::2])
    (tmp_path / "job.json").write_text(sf.DataLoader(part).job_json())
    assert f"{len(part)} samples" in cli("run", tmp_path / "job.json").stdout
    part.transform = sf.Resize((2, 2))
    assert (part[0].image.shape, source[0].image.shape) == ((3, 2, 2), (3, 8, 8))
    with pytest.raises(sf.Error, match="from 5 in steps of 1"):
        sf.DataLoader(source[5:10]).load_state_dict(sf.DataLoader(source[:5]).state_dict())


def test_a_slice_of_nothing_or_of_a_mix_is_refused(source):
    for attempt, cause in [
        (lambda: source[5:5], "has none"),
        (lambda: sf.Mix([source], [1])[:2], "slice its sources"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            attempt()


def test_a_concat_dataset_of_sources_is_native(photos, tmp_path):
    first, second = (
        sf.ImageFolder(photos, SQUARE),
        sf.ImageFolder(photos, [SQUARE, sf.RandomInvert(1)]),
    )
    picked = Subset(second, [4, 1])
    joined = Subset(ConcatDataset([first[20:] + picked, first]), [4, 0, 3, 27])
    loader = sf.DataLoader(joined, 4)
    expected = torch.stack([it.image for it in (second[1], first[20], second[4], first[22])])
    assert torch.equal(next(iter(loader)).image, expected)
    assert loader.batch_info.source_indices.tolist() == [4, 0, 3, 27]
    assert loader.stats()["source"] == "concat of 3 sources"
    (tmp_path / "job.json").write_text(loader.job_json())
    assert "4 samples" in cli("run", tmp_path / "job.json").stdout
    picked.indices[1], first.transform = 9, [SQUARE, sf.RandomInvert(1)]
    loader.set_epoch(1)
    assert torch.equal(
        next(iter(loader)).image[[0, 3]], torch.stack([second[9].image, second[22].image])
    )


def test_a_concat_dataset_with_a_python_dataset_runs_in_python(photos):
    joined = sf.ImageFolder(photos, AUGMENT) + Made(
        3, lambda _: (torch.zeros(3, 16, 16, dtype=torch.uint8), 9)
    )
    rows = [pull(sf.DataLoader(joined, 4, True, num_workers=it, seed=0)) for it in (0, 2)]
    assert rows[0] == rows[1]
    assert len(rows[0]) == 26


def test_sources_that_differ_are_not_joined(photos):
    source = sf.ImageFolder(photos, SQUARE)
    for other, cause in [
        (
            sf.ImageFolder(photos, AUGMENT),
            r"'image' is uint8\[3, 8, 8\] in source 1 of the ConcatDataset",
        ),
        (sf.Images(source.paths, SQUARE), "has the field 'label', which another lacks"),
        (sf.ImageFolder(photos, SQUARE, source.classes[::-1]), "give all the same classes"),
        (sf.Mix([source], [1]), "a ConcatDataset cannot hold a Mix"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            sf.DataLoader(source + other, 2)


@pytest.mark.parametrize("native", [True, False])
def test_batch_info_gives_the_indices_beneath_subsets(photos, native):
    dataset = (
        sf.Images(sf.ImageFolder(photos).paths, SQUARE, row=range(23))
        if native
        else Made(23, lambda it: (it % 23,))
    )
    fold = Subset(random_split(dataset, [15, 8])[0], np.array([3, -1, 7, 0, 9]))
    loader, kept = sf.DataLoader(fold, 2, True, rank=1, world_size=2), []
    for batch in loader:
        kept.append((loader.batch_info, batch[-1].tolist()))
        assert set(loader.batch_info.indices) <= set(range(5))
    fold.indices[:] = 0
    assert all(info.source_indices.tolist() == rows for info, rows in kept)
    loader = sf.DataLoader(dataset, 4)
    next(iter(loader))
    assert loader.batch_info.source_indices.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("last", [[], [sf.ToDtype("float16"), sf.ChannelsLast()]])
def test_images_of_unequal_size_need_one_row_or_ragged(photos, last):
    source = sf.ImageFolder(photos, [sf.Resize(9), *last])
    expected = [source[index].image for index in range(23)]
    with pytest.raises(sf.Error, match=r"a batch needs one size.*ragged=True"):
        whole(source)
    ragged = sf.ImageFolder(photos, source.transform, ragged=True)
    for images in (
        [batch.image for batch in sf.DataLoader(source, None)],
        [batch.image[0] for batch in sf.DataLoader(source, 1) if batch.image.ndim == 4],
        [image for batch in [*sf.DataLoader(ragged, 2)] for image in batch.image],
    ):
        assert [*map(torch.equal, images, expected)] == [True] * 23
        assert images[5].permute(1, 2, 0).is_contiguous() == bool(last)


def test_a_mix_with_plain_arrays_gives_batches_of_one_row(photos, tmp_path):
    np.save(tmp_path / "image.npy", np.zeros((23, 3, 8, 8), np.uint8))
    parts = [sf.ImageFolder(photos, sf.CenterCrop(8)), sf.Arrays(image=tmp_path / "image.npy")]
    assert {it.image.shape for it in sf.DataLoader(sf.Mix(parts, [1, 1]), 1)} == {(1, 3, 8, 8)}


@pytest.mark.parametrize("limit", ["SEEDFEED_MAX_BATCH_BYTES", "SEEDFEED_MAX_PREFETCH_BYTES"])
def test_a_ragged_batch_past_the_limit_is_refused(tmp_path, monkeypatch, limit):
    save(np.zeros((2, 2), np.uint8), tmp_path / "0.png")
    save(np.zeros((400, 400), np.uint8), tmp_path / "1.png")
    monkeypatch.setenv(limit, "200000")
    with pytest.raises(sf.Error, match=f"1.png.*{limit}"):
        whole(sf.Images(tmp_path, ragged=True))


def test_a_source_in_memory_is_pickled_and_written_as_a_job_with_its_values(photos, tmp_path):
    paths = sf.ImageFolder(photos).paths[:3]
    source = sf.Images(paths, SQUARE, y=np.eye(3), text=["a", "é", "c"], ids=[[1], [], [2, 3]])
    loader = sf.DataLoader(source, 3, seed=0)
    copied = pickle.loads(pickle.dumps(loader)).get_batch(0, 0)
    assert (copied.text, copied.y.tolist()) == (["a", "é", "c"], np.eye(3).tolist())
    assert json.loads(loader.job_json())["source"]["images"]["paths"]["texts"] == paths
    (tmp_path / "job.json").write_text(loader.job_json())
    assert 'y 0, 1, 0  text "é"  ids none' in cli("explain", tmp_path / "job.json").stdout
    other = sf.Images(paths, SQUARE, y=np.eye(3), text=["a", "e", "c"], ids=[[1], [], [2, 3]])
    with pytest.raises(sf.Error, match="labels or classes differ"):
        sf.DataLoader(other, 3).load_state_dict(loader.state_dict())
