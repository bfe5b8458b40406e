"""The examples of regression, detection and SimCLR, run as a user would run them."""

import math
import sys

import numpy as np
import pandas as pd
import pytest

from support import FIXTURES, REPOSITORY, noise, run, save


def example(name, *arguments):
    command = [sys.executable, REPOSITORY / "client" / "examples" / "python" / name, *arguments]
    return [line.split() for line in run(command).stdout.splitlines()]


@pytest.mark.slow
def test_regression_learns_and_predicts_for_the_right_rows(tmp_path):
    colours = np.random.default_rng(0).random((72, 3))
    for row, colour in enumerate(colours):
        photo = np.uint8(noise(30 + row, 50, row) / 8 + colour * 220)
        save(photo, tmp_path / ("train" if row < 60 else "test") / f"{row:03}.jpg")
    frame = pd.DataFrame(
        {"id": [f"{it:03}" for it in range(72)], "a": colours[:, 0], "b": colours[:, 2]}
    )
    frame[:60].sample(frac=1, random_state=0).to_csv(tmp_path / "train.csv", index=False)
    assert float(example("regression_folds.py", tmp_path, "--epochs=60")[0][-1]) < 0.06
    submission = pd.read_csv(tmp_path / "submission.csv", dtype={"id": str})
    assert submission.id.tolist() == frame.id[60:].tolist()
    assert np.abs(submission[["a", "b"]].to_numpy() - colours[60:, ::2]).mean() < 0.06


@pytest.mark.slow
def test_a_detection_model_takes_steps_on_coco():
    files = FIXTURES / "samples" / "files"
    lines = example("detection.py", files, files / "coco.json", "--steps=3", "--batch-size=3")
    assert len(lines) == 3
    assert all(0 < float(line[1]) < math.inf and int(line[3]) > 0 for line in lines)


@pytest.mark.slow
def test_simclr_learns_alike_with_any_workers(tmp_path):
    for number in range(32):
        stripes = np.sin(
            np.add.outer(np.arange(40) * (number % 6), np.arange(40) * (number // 6)) / 3
        )
        save(np.uint8(128 + 100 * stripes), tmp_path / "a" / f"{number}.png")
    one, three = (
        example("simclr.py", tmp_path, "--size=24", "--epochs=40", f"--workers={it}")
        for it in (1, 3)
    )
    assert one == three
    assert float(one[-1][-1]) < float(one[0][-1]) - 0.3
