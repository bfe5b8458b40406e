import json
import os
import pty
import random
import re
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import Subset

import seedfeed as sf
from support import SEEDFEED, cli, daemon, eventually, run

JOB = {
    "source": {
        "image_folder": {"root": "photos"},
        "transform": [{"random_resized_crop": {"size": [16]}}, {"random_horizontal_flip": {}}],
    },
    "sampler": {"shuffle": {}},
    "batch_size": 4,
}


@pytest.fixture
def job(photos):
    path = photos.with_name("job.json")
    path.write_text(json.dumps(JOB))
    return path


def digest(*arguments):
    done = cli("run", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    word, value = done.stdout.splitlines()[-1].split()
    assert word == "digest"
    return int(value, 16)


def refusal(*arguments, **options):
    done = cli(*arguments, **options)
    assert done.returncode > 0
    (line,) = done.stderr.splitlines()
    return line


def test_pip_installs_the_command():
    assert run([Path(sys.executable).with_name("seedfeed"), "--version"]).stdout.startswith(
        "seedfeed 0."
    )


def test_the_digest_ignores_batch_cuts_and_adds_up_over_ranks(job):
    whole = digest(job, "--workers", 1)
    parts = []
    for change in [{"batch_size": 9}, {"seed": 1}, *({"rank": r, "world_size": 2} for r in (0, 1))]:
        job.write_text(json.dumps({**JOB, **change}))
        parts.append(digest(job, "--workers", 3))
    assert parts[0] == whole != parts[1]
    assert (parts[2] + parts[3]) % 2**64 == whole


def test_a_job_saved_on_windows_gives_the_same_digest(job):
    whole = digest(job)
    job.write_text(json.dumps(JOB, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert digest(job) == whole
    job.write_text(json.dumps(JOB), encoding="utf-16")
    assert digest(job) == whole
    job.write_text(json.dumps(JOB).replace("photos", "ph\xf6tos"), encoding="cp1252")
    assert "line 1 is not UTF-8" in refusal("run", job)


def test_a_run_stopped_or_killed_at_any_instant_resumes_to_the_same_digest(job):
    state = job.with_name("state.json")
    command = [SEEDFEED, "run", job, "--epochs", "1000", "--state", state]
    chance = random.Random(0)
    for stop in [signal.SIGINT, signal.SIGTERM, *[signal.SIGKILL] * 6]:
        before = state.exists() and state.read_text()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert eventually(lambda: state.exists() and state.read_text() != before)  # noqa: B023
            time.sleep(chance.random() / 100)
            process.send_signal(stop)
            assert process.wait() == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert digest(*command[2:]) == digest(job, "--epochs", 1000)


def test_a_terminal_gets_a_progress_bar(job):
    screen, terminal = pty.openpty()
    subprocess.run([SEEDFEED, "run", job], stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"epoch 0 [####" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("random_horizontal_flip", "random_sparkle", "random_sparkle"),
        ("batch_size", "batchsize", "batchsize"),
        ('"photos"', '"missing"', "missing: No such file"),
        ('"batch_size": 4', '"batch_size": -4', "batch_size"),
        ('"batch_size": 4', '"batch_size": 4, "on_error": "skip"', "'skip'"),
        ('{"random_resized_crop": {"size": [16]}}, ', "", "a batch needs one size"),
        ('{"shuffle": {}}', '{"shuffle": {}, "sequential": {}}', "oneof"),
        ('"sampler":', '"sampler"\n', "invalid job"),
    ],
)
def test_a_bad_job_gets_one_line(job, old, new, message):
    job.write_text(job.read_text().replace(old, new))
    assert message in refusal("run", job)


def test_bad_arguments_get_one_line(job, socket):
    assert "No such file" in refusal("run", job.with_name("none.json"))
    assert "Is a directory" in refusal("run", job.parent)
    assert "no daemon is serving" in refusal("run", job, "--socket", socket)
    assert "Linux allows 107" in refusal("serve", "--socket", "/" + "x" * 200)
    assert "--workers" in refusal("run", job, "--workers", 0)
    assert "--epochs" in refusal("run", job, "--epochs", -1)
    assert "cannot write" in refusal("run", job, "--state", job.parent / "none" / "state")


@pytest.mark.parametrize("command", ["run", "check", "explain", "--version"])
def test_output_that_cannot_be_written_is_an_error(job, command):
    with open("/dev/full", "w") as full:
        done = subprocess.run([SEEDFEED, command, job], stdout=full, stderr=-1, text=True)
    assert (done.returncode, done.stderr.startswith("seedfeed: cannot write")) == (1, True)


def test_a_deleted_working_directory_matters_only_to_a_relative_path(job, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.arange(9))
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert cli("run", job).returncode == 0
    assert len(list(sf.DataLoader(sf.Tokens(tmp_path / "x.npy", 4)))) == 2
    cause = "is relative, but the working directory has been deleted"
    assert cause in cli("run", f"../{job.name}").stderr
    assert cause in cli("serve", "--socket", "socket").stderr
    for make in (
        sf.ImageFolder,
        sf.TarShards,
        lambda it: sf.DataLoader(range(2), 1, num_workers=1, socket=it).stats(),
    ):
        with pytest.raises(sf.Error, match=cause):
            make("relative")


def test_the_job_of_ten_million_indices_can_be_read(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.zeros(12_000_000, np.uint8))
    source = sf.Arrays(x=tmp_path / "x.npy")
    loader = sf.DataLoader(Subset(source, np.arange(2_000_000, 12_000_000)), num_workers=1)
    (tmp_path / "job.json").write_text(loader.job_json())
    assert "row 11999999 of" in cli("explain", tmp_path / "job.json", "--step", 9_999_999).stdout
    monkeypatch.setenv("SEEDFEED_MAX_JOB_BYTES", "100")
    with pytest.warns(UserWarning, match="raise it with SEEDFEED_MAX_JOB_BYTES"):
        sf.DataLoader(source).job_json()


def test_a_damaged_or_foreign_state_is_refused_and_left_alone(job):
    state = job.with_name("state.json")
    digest(job, "--state", state)
    good = state.read_text()
    for text, message in [
        ("", "damaged"),
        (good[:60], "damaged"),
        (job.read_text(), "damaged"),
        (good.replace('"23"', '"24"'), "24 samples, this dataset has 23"),
        (good.replace('"stream_version": 1', '"stream_version": 2'), "version 2"),
        (good.replace('"digest": "', '"digest": "x'), "digest"),
    ]:
        state.write_text(text)
        assert message in refusal("run", job, "--epochs", 2, "--state", state)
        assert state.read_text() == text


def test_an_unreadable_image_is_named_after_the_batches_before_it(job, photos):
    (photos / "class1" / "evil\n\x1b[2J.jpg").write_text("not an image")
    job.write_text(json.dumps({**JOB, "sampler": {}}))
    state = job.with_name("state.json")
    line = refusal("run", job, "--state", state)
    assert "sample 16 " in line
    assert r"class1/evil\x0a\x1b[2J.jpg): the file is not an image" in line
    assert json.loads(state.read_text())["position"] == "16"


def test_check_lists_each_bad_file_with_its_cause(job, photos):
    assert cli("check", photos).stdout == "0 of 23 samples are bad\n"
    whole = (photos / "class0" / "03.jpg").read_bytes()
    (photos / "class0" / "03.jpg").write_bytes(whole[:-100])
    (photos / "class1" / "01.jpg").write_bytes(b"")
    (photos / "class1" / "04.png").write_text("<html>")
    (photos / "class2" / "gone.jpg").symlink_to("nowhere")
    for target in (job, photos):
        done = cli("check", target, "--workers", 3)
        assert (done.returncode, done.stdout.replace(f"{photos}/", "").splitlines()) == (
            1,
            [
                "sample 1 (class0/03.jpg): the JPEG is truncated",
                "sample 8 (class1/01.jpg): the file is empty",
                "sample 9 (class1/04.png): the file is not an image",
                "sample 23 (class2/gone.jpg): cannot open the file: No such file or directory",
                "4 of 24 samples are bad",
            ],
        )


def test_serve_owns_its_socket(job, socket):
    with daemon(socket) as first:
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600
        assert "already serving" in refusal("serve", "--socket", socket)
        assert digest(job, "--socket", socket) == digest(job)
        first.kill()
    assert socket.exists()
    with daemon(socket) as second:
        assert digest(job, "--socket", socket) == digest(job)
    assert (second.returncode, socket.exists()) == (0, False)
    assert "not a socket" in refusal("serve", "--socket", job)
    assert job.exists()


def test_a_long_scan_shows_progress_and_holds_up_no_other_client(job, socket, tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "many").mkdir()
    for i in range(5000):  # 25 million files.
        (tmp_path / "class" / f"{i}.jpg").touch()
        (tmp_path / "many" / str(i)).symlink_to(tmp_path / "class")
    command = [SEEDFEED, "check", tmp_path / "many", "--socket", socket]
    with daemon(socket), subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as scanning:
        try:
            assert re.fullmatch(
                r"seedfeed: scanning, \d+ samples so far\n", scanning.stderr.readline()
            )
            assert digest(job, "--socket", socket) == digest(job)
            assert scanning.poll() is None
        finally:
            scanning.kill()
