"""Samples of any fields give the same bytes for any workers, ranks, kills and resumes."""

import json
import os
import signal
from contextlib import suppress

import pytest

import seedfeed as sf
from sample_streams import FOLDER, NATIVE, STREAMS, digest, loader_of
from support import cli, pull_records, row_digests

KINDS = ["coco", "manifest", "views", "mix", "python step", "compose"]


@pytest.fixture(scope="module")
def stored():
    return json.loads((FOLDER / "streams.json").read_text())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_has_its_golden_digest_and_its_stored_state_resumes(stored, name):
    rows = pull_records(loader_of(name, num_workers=1), 3)
    assert digest(rows) == stored[name]["rows"]
    resumed = loader_of(name, 3, num_workers=3)
    resumed.load_state_dict(stored[name]["state"])
    assert pull_records(resumed, 3) == rows[2:]
    if name in NATIVE:
        done = cli("run", FOLDER / f"{name.replace(' ', '_')}.json", "--epochs=3")
        assert done.stdout.split()[-1:] == [stored[name]["digest"]], done.stderr


@pytest.mark.filterwarnings("ignore:.*of the Mix")
@pytest.mark.parametrize("name", KINDS)
def test_ranks_and_the_cache_leave_the_stream(stored, name):
    placed = {}
    for rank in range(4):
        loader = loader_of(name, 1, rank=rank, world_size=4, num_workers=rank % 2, cache="1MB")
        for _ in range(3):
            for batch in loader:
                info = loader.batch_info
                if info.valid[0]:
                    (placed[info.epoch, info.position + rank],) = row_digests(batch, 1)
    assert digest(placed[it] for it in sorted(placed)) == stored[name]["rows"]


@pytest.mark.parametrize("name", KINDS)
def test_kills_leave_the_stream(name):
    expected = pull_records(loader_of(name, 5, num_workers=1), 12)
    loader, rows = loader_of(name, 5, num_workers=3, persistent_workers=True), []
    for epoch in range(12):
        for batch in loader:
            rows += row_digests(batch, len(loader.batch_info.valid))
            stats = loader.stats()
            victims = [stats["daemon_pid"]] if epoch % 5 == 4 else stats["worker_pids"][:1]
            for pid in victims:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
    assert rows == expected
    assert loader.stats()["daemon_restarts"] >= 2


def test_many_workers_fill_one_ragged_batch_and_held_batches_stay_whole():
    texts = [f"{row} " * (1 + row * 7919 % 400) for row in range(3000)]
    source = sf.Arrays(text=texts, ids=[[row] * (row % 50) for row in range(3000)])
    loader = sf.DataLoader(source, 250, num_workers=4, prefetch_factor=1)
    for _ in range(3):
        batches = [*loader]
        assert [it for batch in batches for it in batch.text] == texts
        ids = [it.tolist() for batch in batches for it in batch.ids]
        assert ids == [[row] * (row % 50) for row in range(3000)]
