"""Holds this release to what each earlier one offered and stored (see releases.py)."""

import json
import pickle

import pytest

import releases
import seedfeed as sf
from support import FIXTURES, Made, pull, rows_of


@pytest.fixture(params=sorted((FIXTURES / "releases").iterdir()), ids=lambda folder: folder.name)
def recorded(request):
    return lambda name: json.loads((request.param / f"{name}.json").read_text())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("workers", [0, 2])
def test_stored_states_resume_to_the_same_rows(recorded, workers):
    for name, stored in recorded("states").items():
        loader = releases.stream_loader(name, num_workers=workers)
        loader.load_state_dict(stored["state"])
        assert pull(loader, 3) == stored["rows"], name


def test_transforms_keep_their_jobs_fingerprints_and_pixels(recorded):
    for name, stored in recorded("transforms").items():
        now = releases.transformed(name)
        assert now["job"] == stored["job"], name
        assert now["state"]["transform"] == stored["state"]["transform"], name
        assert now["rows"] == stored["rows"], name


def test_pickled_values_still_load(recorded):
    stored = {
        name: pickle.loads(text.replace(releases.PLACEHOLDER, str(FIXTURES)).encode("latin-1"))
        for name, text in recorded("pickles").items()
    }
    now = releases.pickled_values()
    assert (stored["ops"], stored["report"]) == (now["ops"], now["report"])
    assert stored["batch"]._fields == now["batch"]._fields
    assert rows_of(stored["batch"]) == rows_of(now["batch"])
    assert pull(sf.DataLoader(stored["source"], 8)) == pull(sf.DataLoader(now["source"], 8))
    now["loader"].load_state_dict(now["loader"].state_dict())
    assert pull(stored["loader"], 2) == pull(now["loader"], 2)
    loader = sf.DataLoader(Made(18), sampler=stored["sampler"])
    stored["sampler"].set_epoch(4)
    assert loader.epoch == 4


def accepts_the_same_calls(now, then):
    """Parameters may be added, after the old positional ones and with a default."""
    positional = [it for it in then if it[1] == "POSITIONAL_OR_KEYWORD"]
    added = [it for it in now if it not in then]
    return (
        now[: len(positional)] == positional
        and all(it in now for it in then)
        and all(len(it) == 3 or it[1].startswith("VAR_") for it in added)
    )


def test_public_names_and_signatures_stay(recorded):
    now = releases.signatures()
    for name, then in recorded("signatures").items():
        assert name in now
        assert then is None or accepts_the_same_calls(now[name], then), (name, now[name], then)


@pytest.mark.parametrize("subject", ["flags", "stats"])
def test_flags_and_status_fields_stay(recorded, subject):
    now = getattr(releases, subject)()
    for name, then in recorded(subject).items():
        assert set(then) <= set(now[name]), name
