"""Stored states, jobs and prepared pairs of documents keep their streams."""

import json
from pathlib import Path

import pytest

import seedfeed as sf
from support import cli
from text_streams import FOLDER, SOURCES, digest_of_rest, loader_of


@pytest.mark.filterwarnings("ignore:.*(never delivered|passed over)")
@pytest.mark.parametrize("name", SOURCES)
def test_a_stored_state_and_a_stored_job_give_their_golden_digests(name):
    stored = json.loads((FOLDER / "streams.json").read_text())[name]
    loader = loader_of(name)
    loader.load_state_dict(stored["state"])
    assert digest_of_rest(loader) == stored["rest"]
    if name != "endless":
        assert [cli("run", FOLDER / f"{name}.json", "--epochs=3").stdout.split()[-1]] == stored[
            "digest"
        ]


def test_preparing_gives_the_stored_bytes():
    (index,) = sf.prepare(FOLDER / "chat.jsonl", loss_mask="mask", eos=0, dtype="uint8")
    for suffix in (".idx", ".bin", ".mask", ".seedfeed"):
        assert (
            Path(index).with_suffix(suffix).read_bytes() == (FOLDER / f"chat{suffix}").read_bytes()
        )
