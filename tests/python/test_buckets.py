"""Buckets, the order of batches of similar length."""

import pickle
from itertools import islice

import numpy as np
import pytest
import torch

import reference_text
import seedfeed as sf
from corpora import corpus
from support import Made, cli

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LENGTHS = np.random.default_rng(0).lognormal(3, 1, 3000).clip(0, 400).astype(int)
SECONDS = np.random.default_rng(0).uniform(0.1, 30, 500)


def loader_of(lengths=LENGTHS, max_total=400, **options):
    buckets = sf.Buckets(lengths, max_total)
    return sf.DataLoader(range(len(lengths)), batch_sampler=buckets, **{"seed": 3, **options})


def batches_of(loader):
    return [it.tolist() for it in loader]


@pytest.mark.parametrize(
    ("lengths", "max_total"), [(LENGTHS, 400), (SECONDS, 120.5), ([0, 0], 1), ([0.1] * 99, 0.3)]
)
def test_batches_follow_the_specification_fit_and_hold_each_sample_once(lengths, max_total):
    loader = loader_of(lengths, max_total)
    for epoch in range(2):
        batches = batches_of(loader)
        assert batches == reference_text.bucketed(3, epoch, [*map(float, lengths)], max_total)
        assert len(batches) == len(loader)
        assert sorted(it for batch in batches for it in batch) == [*range(len(lengths))]
        assert all(len(batch) * max(lengths[it] for it in batch) <= max_total for batch in batches)


def test_batches_pad_little_and_differ_by_epoch():
    lengths = np.random.default_rng(0).lognormal(6, 0.8, 50_000).clip(1, 4096).astype(int)
    buckets = sf.Buckets(lengths, 16384)
    first, second = ({*map(frozenset, buckets)} for _ in range(2))
    assert sum(len(it) * lengths[[*it]].max() for it in first) < 1.03 * lengths.sum()
    assert len(first & second) < 0.01 * len(first)


def test_ranks_get_whole_batches_and_resume_at_any_world_size():
    (one := loader_of()).set_epoch(1)
    expected = batches_of(one)
    first = loader_of(rank=1, world_size=3, num_workers=1)
    first.batch_sampler.set_epoch(1)
    assert batches_of(islice(first, 5)) == expected[1:15:3]
    for rank in range(4):
        loader, real = loader_of(rank=rank, world_size=4), []
        loader.load_state_dict(first.state_dict())
        for batch in loader:
            assert len({*loader.batch_info.valid}) == 1
            real += [batch.tolist()] * bool(loader.batch_info.valid[0])
        assert real == expected[15 + rank :: 4]
    with pytest.raises(sf.Error, match=r"sampler is Buckets .*max_total 400.*max_total 500"):
        loader_of(max_total=500).load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="Buckets have changed"):
        loader_of(max_total=500).load_state_dict(one.state_dict())
    (skipping := loader_of()).skip(len(expected) + 2)
    assert next(skipping.forever()).tolist() == expected[2] == skipping.get_batch(1, 2).tolist()


def test_native_documents_and_job_files_take_buckets(tmp_path):
    documents = corpus(tmp_path / "a", LENGTHS)
    buckets = sf.Buckets(documents.lengths, 400)
    loader = sf.DataLoader(documents, batch_sampler=buckets, seed=3)
    expected = [LENGTHS[it].tolist() for it in batches_of(loader_of())]
    assert [[*map(len, batch.tokens)] for batch in loader] == expected
    digests = []
    for rank, world_size in ((0, 1), (0, 2), (1, 2)):
        loader = sf.DataLoader(
            documents, batch_sampler=buckets, rank=rank, world_size=world_size, seed=3
        )
        (tmp_path / "job.json").write_text(loader.job_json())
        digests.append(int(cli("run", tmp_path / "job.json").stdout.split()[-1], 16))
    assert digests[0] == sum(digests[1:]) % 2**64
    with pytest.raises(sf.Error, match="substitute could be too long"):
        sf.DataLoader(documents, batch_sampler=buckets, on_error="replace")


def test_speech_is_padded_by_a_collate_fn_and_a_bad_clip_is_replaced_from_its_batch():
    clips = Made(len(SECONDS), lambda index: torch.ones(int(100 * SECONDS[index]) // (index != 7)))
    options = {
        "batch_sampler": sf.Buckets(torch.tensor(SECONDS), 120),
        "num_workers": 1,
        "on_error": "replace",
    }
    loader = sf.DataLoader(clips, collate_fn=torch.nn.utils.rnn.pad_sequence, **options)
    assert max(batch.numel() for batch in loader) <= 12000
    assert loader.stats()["replaced_samples"] == 1


def test_torchs_loader_and_a_copy_get_the_batches_of_the_seed_zero():
    buckets = sf.Buckets(LENGTHS.tolist(), 400)
    ours = loader_of(seed=0)
    theirs = torch.utils.data.DataLoader(range(len(LENGTHS)), batch_sampler=buckets)
    assert batches_of(theirs) == batches_of(ours)
    assert [*pickle.loads(pickle.dumps(buckets))] == batches_of(pickle.loads(pickle.dumps(ours)))


def test_bad_lengths_are_refused():
    for lengths, max_total, message in [
        ([3, 9], 8, r"sample 1 has the length 9, which is over max_total \(8\)"),
        ([1, float("nan")], 8, "sample 1 has the length nan"),
        ([-1], 8, "sample 0 has the length -1"),
        ([1], 0, "max_total must be a positive number"),
        (["long"], 8, "must be numbers"),
        (5, 8, "a list of numbers"),
    ]:
        with pytest.raises(sf.Error, match=message):
            sf.Buckets(lengths, max_total)
    with pytest.raises(sf.Error, match="2 lengths, but the dataset has 3 samples"):
        sf.DataLoader(range(3), batch_sampler=sf.Buckets([1, 2], 8))
