"""Packed: which tokens each row holds, and the fields of each style."""

import itertools
import json
import logging
import os
import signal
import subprocess
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import reference_text
import seedfeed as sf
from corpora import corpus, numbered, write_index, write_lines, write_pair
from support import SEEDFEED, cli, whole

METHODS, RULES = ("best_fit", "concat"), ("split", "truncate", "drop")
STYLES = ("plain", "transformers", "megatron")

pytestmark = pytest.mark.filterwarnings("ignore:.*never delivered")


def random_lengths(rng, count, seq_len):
    edges = [0, 1, seq_len - 1, seq_len, seq_len + 1, 2 * seq_len, 7 * seq_len + seq_len // 2]
    others = rng.integers(1, seq_len + 1, count)
    return [1, *np.where(rng.random(count) < 0.4, rng.choice(edges, count), others).tolist()]


@pytest.mark.parametrize(("method", "overflow"), [*itertools.product(METHODS, RULES)])
def test_every_token_comes_once_an_epoch_or_is_counted_as_lost(tmp_path, method, overflow):
    rng = np.random.default_rng(15)
    for count, seq_len in [(0, 1), (9, 1), (30, 2), (70, 64), (200, 65), (40, 4097), (4400, 7)]:
        lengths = random_lengths(rng, count, seq_len)
        documents, cut = numbered(lengths), rng.integers(len(lengths))
        paths = [
            write_pair(tmp_path / f"{count}{at}", it)
            for at, it in enumerate((documents[:cut], documents[cut:]))
        ]
        rows = sf.Packed(sf.Documents(paths), seq_len, method, overflow)
        delivered = []
        for rank in range(2):
            loader = sf.DataLoader(
                rows, 64, True, num_workers=1, rank=rank, world_size=2, output="numpy"
            )
            for batch in loader:
                real = (batch["segment_ids"] > 0) & loader.batch_info.valid[:, None]
                delivered += batch["tokens"][real].tolist()
        kept = [
            token
            for it in documents
            for token in it[: reference_text.kept_of(len(it), seq_len, overflow)]
        ]
        assert sorted(delivered) == kept
        padded, lost = len(rows) * seq_len - len(kept), sum(lengths) - len(kept)
        assert rows.summary == (len(lengths), lengths.count(0), len(kept), padded, lost)
        assert lost == 0 or overflow != "split"
        expected = [
            [
                token
                for document, first, size in row
                for token in documents[document][first : first + size]
            ]
            for row in reference_text.packed(lengths, seq_len, method, overflow)
        ]
        assert [row[row > 0].tolist() for row in whole(rows)["tokens"]] == expected


@pytest.mark.filterwarnings("ignore:.*are passed over")
@pytest.mark.parametrize("masked", [False, True])
def test_each_style_has_the_specified_fields(tmp_path, masked):
    rng = np.random.default_rng(1)
    documents = [it for it in numbered(random_lengths(rng, 40, 37), first=9) if it]
    masks = [rng.integers(0, 2, len(it)).tolist() for it in documents] if masked else None
    if masked:
        records = [{"input_ids": a, "mask": b} for a, b in zip(documents, masks, strict=True)]
        source = sf.Documents(write_lines(tmp_path / "a.jsonl", records), loss_mask="mask")
    else:
        source = sf.Documents(write_pair(tmp_path / "a", documents))
    for method, overflow, style in itertools.product(METHODS, RULES[:2], STYLES):
        batch = whole(sf.Packed(source, 37, method, overflow, style, pad=3))
        rows = reference_text.packed([*map(len, documents)], 37, method, overflow)
        rows = [reference_text.row(it, documents, masks, 37, overflow, style, 3) for it in rows]
        assert [*batch][: len(rows[0])] == [*rows[0]]
        for name in rows[0]:
            assert batch[name].reshape(-1, 37).tolist() == [row[name] for row in rows], (
                style,
                name,
            )


@pytest.mark.parametrize("style", STYLES)
def test_a_batch_is_a_dict_of_contiguous_tensors_wherever_it_is_made(tmp_path, style):
    rows = sf.Packed(corpus(tmp_path / "a", [3, 9, 4, 1, 20, 2]), 8, style=style)
    batch = next(iter(sf.DataLoader(rows, 4)))
    types = {
        "segment_ids": torch.int32,
        "loss_mask": torch.bool if style == "plain" else torch.float32,
    }
    assert type(batch) is dict
    for name in rows[0]:
        assert batch[name].is_contiguous()
        assert batch[name].dtype == types.get(name, torch.int64)
        assert batch[name].shape == ((1, 32) if style == "transformers" else (4, 8))
    as_python = [{name: it.tolist() for name, it in rows[at].items()} for at in range(len(rows))]
    mix = sf.Mix({"native": rows, "python": as_python}, {0: {"native": 1}, 2: {"python": 1}})
    stacked = next(iter(torch.utils.data.DataLoader(rows, 4)))
    for workers in (0, 1):
        mixed = next(iter(sf.DataLoader(mix, 4, num_workers=workers)))
        assert [*mixed] == [*batch]
        for name in rows[0]:
            assert torch.equal(stacked[name].flatten(), batch[name].flatten())
            assert mixed[name].dtype == batch[name].dtype
            assert torch.equal(mixed[name].flatten(), batch[name].flatten()[:16].repeat(2))


def test_a_slice_or_a_subset_of_documents_is_packed_by_itself(tmp_path):
    lengths = random_lengths(np.random.default_rng(2), 50, 8)
    source, documents = corpus(tmp_path / "a", lengths), numbered(lengths)
    picks = [40, 3, 3, -1, 7]
    for number, (given, expected) in enumerate([
        (source[:-10], documents[:-10]),
        (source[::-3], documents[::-3]),
        (Subset(source[2:], picks), [documents[2:][it] for it in picks]),
    ]):  # fmt: skip
        rows, alone = (
            sf.Packed(given, 8),
            sf.Packed(sf.Documents(write_pair(tmp_path / str(number), expected)), 8),
        )
        assert np.array_equal(whole(rows)["tokens"], whole(alone)["tokens"])
        assert np.array_equal(whole(rows[1:])["tokens"], whole(alone)["tokens"][1:])
        digests = set()
        for it in (rows, alone):
            (tmp_path / "job.json").write_text(sf.DataLoader(it, 2, True, seed=0).job_json())
            digests.add(cli("run", tmp_path / "job.json").stdout.split()[-1])
        assert len(digests) == 1


def test_the_summary_is_logged_and_a_loss_of_over_a_hundredth_is_a_warning(tmp_path, caplog):
    source = corpus(tmp_path / "a", [10] * 9 + [11, 0])
    with warnings.catch_warnings(), caplog.at_level(logging.INFO, "seedfeed"):
        warnings.simplefilter("error")
        sf.Packed(source, 10, overflow="truncate")
    assert (
        "11 documents, 1 of them empty, make 10 rows of 10; 100 tokens are kept, 1 are lost"
        in caplog.text
    )
    with pytest.warns(
        UserWarning, match=r"10\.9% of the tokens .* \(11 of 101\) are never delivered"
    ):
        sf.Packed(source, 10, overflow="drop")


def test_best_fit_pads_little(tmp_path):
    lengths = np.random.default_rng(0).lognormal(np.log(500), 1.2, 20000).astype(int) + 1
    index = write_index(tmp_path / "a", lengths, "uint16")
    with open(tmp_path / "a.bin", "wb") as file:
        file.truncate(2 * lengths.sum())
    summary = sf.Packed(sf.Documents(index), 4096).summary
    assert summary.padded / (summary.kept + summary.padded) < 0.005


def test_bad_settings_are_refused(tmp_path):
    source = corpus(tmp_path / "a", [5, 6])
    for arguments, message in [
        ((source, 0), "seq_len"),
        ((source, 4, "first_fit"), "method must be 'best_fit' or 'concat'"),
        ((source, 4, "concat", "wrap"), "overflow must be"),
        ((source, 4, "concat", "split", "hf"), "style must be"),
        ((source, 4, "concat", "split", "plain", -1), "pad"),
        ((source, 4, "concat", "drop"), "every document is longer"),
        ((corpus(tmp_path / "b", [0, 0]), 4), "every document is empty"),
        ((source + source, 4), "pack each and Mix them"),
        (([[1, 2]], 4), "not a list"),
    ]:
        with pytest.raises(sf.Error, match=message):
            sf.Packed(*arguments)
    with pytest.raises(sf.Error, match="which another lacks"):
        sf.DataLoader(
            sf.Mix([sf.Packed(source, 4), sf.Packed(source, 4, style="transformers")], [1, 1])
        )


@pytest.mark.parametrize("method", METHODS)
def test_a_large_table_is_kept_in_the_cache_and_made_once(tmp_path, cache_dir, method):
    lengths = np.random.default_rng(0).integers(0, 12, 2**20 + 5000)
    np.arange(1, lengths.sum() + 1, dtype=np.int32).tofile(tmp_path / "a.bin")
    index = write_index(tmp_path / "a", lengths)
    job = {
        "source": {
            "packed": {
                "documents": {"documents": {"paths": [index]}},
                "seq_len": 8,
                "method": method,
            }
        }
    }
    (tmp_path / "job.json").write_text(json.dumps(job))

    together = [
        subprocess.Popen(
            [SEEDFEED, "explain", tmp_path / "job.json", "--step=700000"], stdout=subprocess.PIPE
        )
        for _ in range(4)
    ]
    assert len({it.communicate()[0] for it in together}) == 1
    assert [it.returncode for it in together] == [0] * 4
    (table,) = cache_dir.glob("*.packing")
    made = table.stat().st_mtime_ns
    rows = sf.Packed(sf.Documents(index), 8, method)
    assert table.stat().st_mtime_ns == made
    tokens = np.concatenate([it["tokens"] for it in sf.DataLoader(rows, 2**15, output="numpy")])
    assert np.array_equal(np.sort(tokens[tokens > 0]), np.arange(1, lengths.sum() + 1))
    write_index(tmp_path / "a", lengths[::-1])
    assert sf.Packed(sf.Documents(index), 8, method).summary.kept == lengths.sum()
    assert len([*cache_dir.glob("*.packing")]) == 2


def test_killed_workers_and_daemons_leave_the_rows(tmp_path):
    rows = sf.Packed(corpus(tmp_path / "a", random_lengths(np.random.default_rng(3), 300, 16)), 16)
    expected = [it["tokens"].tolist() for it in sf.DataLoader(rows, 8, True, seed=0)]
    loader, batches = sf.DataLoader(rows, 8, True, num_workers=2, prefetch_factor=2, seed=0), []
    for batch in loader:
        if len(batches) in (3, 20):
            stats = loader.stats()
            os.kill(
                stats["daemon_pid"] if len(batches) == 3 else stats["worker_pids"][0],
                signal.SIGKILL,
            )
        batches.append(batch["tokens"].tolist())
    assert batches == expected
