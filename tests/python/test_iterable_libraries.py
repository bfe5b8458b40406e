"""Lanes on Hugging Face's streaming datasets, WebDataset, DataPipes and Albumentations."""

import os
import random
import time

import numpy as np
import pytest
import torch

import seedfeed as sf
from streams import (
    QUIET,
    Iterating,
    for_any_workers,
    hugging_face,
    ids_in,
    read,
    share,
    web_dataset,
)

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", QUIET, "ignore:This DataLoader will create"
)


@pytest.mark.parametrize("persistent", [False, True])
def test_hugging_face_gives_torchs_batches_in_each_epoch_that_is_set(
    streamed, persistent, monkeypatch
):
    monkeypatch.setattr("datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN", 0)
    runs = []
    for kind, options in ((torch.utils.data.DataLoader, {}), (sf.DataLoader, {"lanes": 2})):
        dataset = hugging_face(streamed)
        loader = kind(dataset, 8, num_workers=2, persistent_workers=persistent, **options)
        runs.append([dataset.set_epoch(epoch) or read(loader) for epoch in (3, 0, 1)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]
    assert (loader.epoch, dataset.epoch) == (2, 1)


def test_draws_beneath_hugging_faces_shuffle_do_not_race(streamed):
    def jitter(row):
        time.sleep(os.urandom(1)[0] * 1e-6)
        return {"draw": random.random()}

    dataset = hugging_face(streamed, shuffled=False).map(jitter).shuffle(seed=0, buffer_size=8)
    first, _ = for_any_workers(dataset, 8, lanes=2)
    assert len({it for batch in first for it in batch["draw"]}) == 400


def test_a_seeded_webdataset_gives_torchs_batches(streamed):
    dataset = web_dataset(streamed, seed=5, shardshuffle=4)
    theirs = read(torch.utils.data.DataLoader(dataset, 8, num_workers=2))
    assert read(sf.DataLoader(dataset, 8, lanes=2)) == theirs


def test_resampled_shards_follow_the_run_seed(streamed):
    first, second = for_any_workers(web_dataset(streamed, resampled=True), 2)
    assert first != second


@pytest.mark.parametrize("sharded", [False, True])
def test_a_data_pipe_gives_each_item_once_in_a_new_order(sharded):
    pipe = torch.utils.data.datapipes.iter.IterableWrapper(range(80)).shuffle()
    first, second = for_any_workers(pipe.sharding_filter() if sharded else pipe)
    assert first != second and sorted(ids_in(first)) == sorted(ids_in(second)) == [*range(80)]
    assert len(first) == (24 if sharded else 20)


def test_native_steps_and_albumentations_draw_by_lane_and_item():
    import albumentations

    def make(it):
        image = np.arange(768, dtype=np.uint8).reshape(16, 16, 3)
        for _ in share(range(16)):
            yield it.native(image), it.other(image=image)["image"]

    def dataset():
        other = albumentations.Compose([albumentations.RandomCrop(2, 2)])
        return Iterating(make, native=sf.Compose([sf.RandomCrop(2)]), other=other)

    runs = [read(sf.DataLoader(dataset(), 1, num_workers=it, seed=0)) for it in (0, 2)]
    assert runs[0] == runs[1]
    assert all(len({str(batch[field]) for batch in runs[0]}) > 12 for field in (0, 1))


def test_one_of_two_pipelines_with_too_few_shards_is_an_error(streamed):
    import webdataset as wds

    mix = wds.RoundRobin([web_dataset(streamed, "0[01].tar"), web_dataset(streamed)], longest=True)
    with pytest.raises(ValueError, match=r"(?s)fewer shards.*pass lanes="):
        read(sf.DataLoader(mix, 4))


@pytest.mark.parametrize("make", [hugging_face, web_dataset])
def test_too_few_shards_give_every_item_and_the_lanes_to_pass(streamed, make):
    dataset = make(streamed, pattern="0[0-2]." + ("tar" if make is web_dataset else "parquet"))
    with pytest.warns(UserWarning, match="pass lanes=3"):
        ids = ids_in(read(sf.DataLoader(dataset, 4, num_workers=2)))
    assert sorted(ids) == [*range(75 if make is web_dataset else 150)]
