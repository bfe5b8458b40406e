"""Regression from a DataFrame, with out-of-fold predictions and a flat folder of test photos.

FOLDER has train.csv, with the columns id, a and b, and the photos train/ID.jpg and test/ID.jpg.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import Subset

import seedfeed as sf

TARGETS = ["a", "b"]
NORMALIZE = sf.Normalize([0.45], [0.25])
TRAINING = [sf.RandomResizedCrop(32, (0.7, 1)), sf.RandomHorizontalFlip(), NORMALIZE]
EVALUATION = [sf.Resize((32, 32)), NORMALIZE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=10)
    flags = parser.parse_args()

    torch.manual_seed(0)
    frame = pd.read_csv(flags.folder / "train.csv", dtype={"id": str})
    target = frame[TARGETS].to_numpy(np.float32)
    training = sf.Images(frame.id + ".jpg", TRAINING, flags.folder / "train", target=target)
    validation = training[:]
    validation.transform = EVALUATION
    test = sf.Images(flags.folder / "test", EVALUATION)

    out_of_fold, predicted = np.full_like(target, np.nan), np.zeros((len(test), len(TARGETS)))
    folds = np.arange(len(frame)) % flags.folds
    for fold in range(flags.folds):
        model = nn.Sequential(
            nn.Conv2d(3, 16, 3),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(16, len(TARGETS)),
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        loader: sf.DataLoader[object] = sf.DataLoader(
            rows_of(training, folds != fold), 16, shuffle=True, seed=fold
        )
        for _ in range(flags.epochs):
            for batch in loader:
                optimizer.zero_grad()
                torch.autograd.backward(nn.functional.mse_loss(model(batch.image), batch.target))
                optimizer.step()
        with torch.no_grad():
            loader = sf.DataLoader(rows_of(validation, folds == fold), 64)
            for batch in loader:
                assert loader.batch_info
                out_of_fold[loader.batch_info.source_indices] = model(batch.image).numpy()
            outputs = [model(batch.image) for batch in sf.DataLoader(test, 64)]
            predicted += torch.cat(outputs).numpy() / flags.folds

    ids = pd.Index([Path(path).stem for path in test.paths], name="id")
    pd.DataFrame(predicted, ids, TARGETS).to_csv(flags.folder / "submission.csv")
    print(f"out-of-fold error {np.abs(out_of_fold - target).mean():.4f}")


def rows_of(source: Any, chosen: Any) -> Any:
    return Subset(source, np.flatnonzero(chosen).tolist())


if __name__ == "__main__":
    main()
