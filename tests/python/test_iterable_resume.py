"""Kills and resumes leave an iterable dataset's stream unchanged, or say why not."""

import json
import os
import random
import signal
import time
from fractions import Fraction
from itertools import count

import pytest
from torch.utils.data import get_worker_info

import lane_streams
import seedfeed as sf
from streams import (
    KINDS,
    QUIET,
    Buffered,
    Counting,
    Iterating,
    augmented,
    clocked,
    hugging_face,
    ids_in,
    numbers,
    read,
    resumed,
    share,
    state_after,
    through_json,
    web_dataset,
)
from support import eventually

pytestmark = pytest.mark.filterwarnings("error::UserWarning", QUIET)


def kill_workers(loader, most=None):
    for pid in eventually(lambda: loader.stats()["worker_pids"])[:most]:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("kind", KINDS)
def test_kills_and_resumes_under_other_workers_leave_the_stream_unchanged(kind, streamed):
    def loader_with(workers, **seed):
        dataset, options = KINDS[kind](streamed)
        return sf.DataLoader(dataset, 4, num_workers=workers, **options, **seed)

    (loader := loader_with(0, seed=1)).set_epoch(2)
    expected = read(loader, 110)
    (loader := loader_with(2, seed=1)).set_epoch(2)
    got, batches = [], iter(loader)
    for steps, most in ((1, None), (20, 1), (50, None)):
        got += read(batches, steps)
        kill_workers(loader, most)
    got += read(batches, 9)
    assert loader.stats()["worker_restarts"] >= 3
    for workers, steps in ((3, 11), (0, 7), (1, 12)):
        state = through_json(loader.state_dict())
        (loader := loader_with(workers)).load_state_dict(state)
        got += read(loader, steps)
    assert got == expected


@pytest.mark.parametrize("length", [None, 40])
def test_a_state_from_any_step_resumes(length):
    dataset = Iterating(lambda it: augmented(range(3 * get_worker_info().id + 4)))
    loader = sf.DataLoader(dataset, 2, lanes=3, length=length, seed=0)
    states = [loader.batch_info.state for _ in loader]
    expected, following = read(resumed(states[0], dataset, 2, length=length)), read(loader)
    assert len(expected) == (length or 11) - 1
    for step, state in enumerate(states):
        again = resumed(state, dataset, 2, length=length)
        assert [read(again), read(again)] == [expected[step:], following]


def test_a_resume_replays_little_if_the_datasets_state_is_exact(tmp_path):
    class Drawless(Counting):
        def __iter__(self):
            while True:
                self.done += 1
                with open(self.log, "a") as file:
                    file.write(".")
                yield self.done, get_worker_info().id

    class ByIterator(Iterating):
        def __iter__(self):
            return Stepping(iter(inner := Drawless(0, self.log)), inner)

    class Stepping:
        def __init__(self, items, inner):
            self.items, self.state_dict = items, inner.state_dict
            self.load_state_dict = inner.load_state_dict

        def __iter__(self):
            return self

        def __next__(self):
            return next(self.items)

    log = tmp_path / "log"
    for dataset, most in [
        (Drawless(0, log), 300),
        (ByIterator(None, log=log), 300),
        (Counting(10**6, log), 600),  # Its generators' states make its checkpoints large.
        (Buffered(10**6, log), None),
    ]:
        expected = state_after(252, dataset, 16, lanes=2)[0][250:]
        _, state = state_after(250, dataset, 16, lanes=2)
        log.write_text("")
        assert read(resumed(state, dataset, 16), 2) == expected
        replayed = len(log.read_text()) / 2
        assert replayed <= most if most else replayed > 2000


def test_hugging_faces_own_resume_loses_its_buffer_and_ours_does_not(streamed, monkeypatch):
    monkeypatch.setattr("datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN", 0)
    theirs = hugging_face(streamed)
    before = [row["id"] for row, _ in zip(theirs, range(100), strict=False)]
    (again := hugging_face(streamed)).load_state_dict(theirs.state_dict())
    assert len({*before, *(row["id"] for row in again)}) < 399
    for shuffled in (True, False):
        before, state = state_after(50, hugging_face(streamed, shuffled), lanes=2)
        after = read(resumed(state, hugging_face(streamed, shuffled)))
        assert sorted(ids_in(before + after)) == [*range(400)]


def test_webdatasets_own_drawn_seed_is_kept_in_the_state(streamed):
    random.seed(0)
    dataset = web_dataset(streamed, shardshuffle=8)
    loader = sf.DataLoader(dataset, 4, lanes=2, seed=1)
    first, second = read(loader), read(loader)
    _, state = state_after(30, dataset, lanes=2)
    loader = resumed(state, web_dataset(streamed, shardshuffle=8))
    assert [read(loader), read(loader)] == [first[30:], second]


def test_a_state_holds_objects_only_if_the_datasets_does(tmp_path):
    class Odd(Counting):
        def state_dict(self):
            return Fraction(self.done)

        def load_state_dict(self, state):
            self.done = int(state)

    class Unpicklable(Counting):
        def state_dict(self):
            return lambda: 0

    batches = iter(loader := sf.DataLoader(Odd(2000, log := tmp_path / "log"), 100, lanes=1))
    read(batches, 15)
    state, expected = loader.state_dict(), read(batches)
    log.write_text("")
    assert read(resumed(state, Odd(2000, log), 100)) == expected
    assert len(log.read_text()) < 1000
    with pytest.warns(UserWarning, match=r"cannot be taken or pickled.*from their start"):
        read(sf.DataLoader(Unpicklable(800), 50))


def test_a_long_replay_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr("seedfeed._lanes.display._QUIET_SECONDS", 0.1)
    dataset = Iterating(lambda it: (time.sleep(it.pause) or n for n in share(count())), pause=0)
    _, state = state_after(200, dataset, 1)
    dataset.pause = 0.005
    loader = resumed(state, dataset, 1, num_workers=1, lanes=8, timeout=0.4)
    assert read(loader, 2) == [[200], [201]]
    assert " of 200 batches" in capsys.readouterr().err
    assert loader.stats()["worker_restarts"] == 0


@pytest.mark.parametrize("pause", [0, 0.01])
def test_an_item_that_kills_its_workers_is_named(pause):
    def make(it):
        for item in share(range(200)):
            time.sleep(pause * (item % 2))
            yield os.kill(os.getpid(), signal.SIGKILL) if item == 81 else item

    batches = iter(sf.DataLoader(Iterating(make), None, lanes=2, num_workers=1))
    assert read(batches, 81) == [*range(81)]
    with pytest.raises(sf.Error, match=r"(?s)gave up.*batch 40 of lane 1"):
        next(batches)


def test_a_hung_lane_is_killed_at_the_timeout_and_replayed(tmp_path):
    def make(it):
        for item in share(range(40)):
            if item == 21 and not (tmp_path / "hung").exists():
                (tmp_path / "hung").touch()
                time.sleep(60)
            yield item

    assert [*sf.DataLoader(Iterating(make), None, num_workers=2, timeout=0.5)] == [*range(40)]


@pytest.mark.parametrize("workers", [0, 2])
def test_interrupts_lose_and_repeat_nothing(workers):
    def interrupt(*_):
        if armed:
            armed.clear()
            raise KeyboardInterrupt

    expected = read(sf.DataLoader(Counting(2400), 4, seed=1))
    batches = iter(loader := sf.DataLoader(Counting(2400), 4, seed=1, num_workers=workers))
    got, armed, moments = {0: next(batches).tolist()}, [], random.Random(0)
    before = signal.signal(signal.SIGPROF, interrupt)
    try:
        while len(got) < len(expected):
            try:
                armed.append(True)
                signal.setitimer(signal.ITIMER_PROF, moments.uniform(1e-4, 1e-2))
                for batch in batches:
                    armed.clear()
                    got[loader.batch_info.step] = batch.tolist()
                    armed.append(True)
                armed.clear()
                break
            except KeyboardInterrupt:
                # The interrupt may have come in this loop's own body.
                got.setdefault(loader.batch_info.step, None)
    finally:
        armed.clear()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert sorted(got) == [*range(600)]
    assert all(batch in (None, expected[step]) for step, batch in got.items())


def test_a_dataset_that_is_not_reproducible_trains_until_a_replay_finds_out():
    assert sorted(ids_in(read(sf.DataLoader(clocked(), 4, num_workers=2)))) == [*range(400)]
    before, state = state_after(20, clocked())
    with pytest.raises(sf.Error, match=r"not reproducible.*lane 4.*audit.*on_error='replace'"):
        read(resumed(state, clocked()))
    with pytest.warns(UserWarning, match="not reproducible"):
        after = read(resumed(state, clocked(), on_error="replace"))
    assert sorted(ids_in(before + after)) == [*range(400)]

    batches = iter(loader := sf.DataLoader(clocked(), 4, num_workers=1))
    read(batches, 20)
    kill_workers(loader)
    with pytest.raises(sf.Error, match="not reproducible"):
        read(batches)


SEEN = []


@pytest.mark.slow
def test_the_audit_finds_such_a_dataset_beforehand():
    (finding,) = sf.audit(clocked()).findings
    assert "made in __iter__), the clock" in finding.cause


@pytest.mark.slow
def test_the_audit_finds_what_lanes_share_and_passes_a_sound_dataset(streamed):
    def remembering(it):
        for item in share(range(100)):
            SEEN.append(item)
            yield {"good": item, "bad": len(SEEN)}

    (finding,) = sf.audit(Iterating(remembering)).findings
    assert finding.field == "sample['bad']" and "a global" in finding.cause
    assert sf.audit(web_dataset(streamed))


@pytest.mark.parametrize("name", lane_streams.STREAMS)
def test_a_stored_state_gives_its_golden_digest(name):
    stored = json.loads(lane_streams.FILE.read_text())[name]
    (loader := lane_streams.loader_of(name)).load_state_dict(stored["state"])
    assert lane_streams.digest_of_rest(loader) == stored["rest"]


def test_a_state_is_refused_by_name_if_it_cannot_be_followed():
    _, state = state_after(5, numbers(), lanes=4)
    with pytest.raises(sf.Error, match="has 4 lanes, and this loader was given lanes=2"):
        resumed(state, numbers(), lanes=2)
    with pytest.raises(sf.Error, match="an iterable dataset's"):
        resumed(state, numbers(), lanes=4).load_state_dict(
            {**state, "custom": {"name": "other", "world_size": 1}}
        )
    with pytest.raises(sf.Error, match="cannot resume"):
        resumed(state, range(100))
    with pytest.raises(sf.Error, match="damaged"):
        resumed({**state, "dataset": state["dataset"].replace("marks", "m")}, numbers())
    with pytest.raises(sf.Error, match="only 1 of them"):
        read(resumed(state, numbers(16)))
