"""Trains a small CNN on Debian's dataset-fashion-mnist, and prints a digest of its weights.

The digest is the same for any --workers, and after any number of stops (Ctrl-C, or --stop-after)
and resumes from --checkpoint. With --loader torch it is not.
"""

import argparse
import gzip
import hashlib
import signal
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.transforms import v2

import seedfeed

DATA = Path("/usr/share/datasets/fashion-mnist")


class FashionMnist(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, samples: int) -> None:
        pixels = gzip.decompress((DATA / "train-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((DATA / "train-labels-idx1-ubyte.gz").read_bytes())
        self.images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)[:samples]
        self.labels = np.frombuffer(labels, np.uint8, offset=8)[:samples]
        self.transform = v2.Compose([v2.RandomCrop(28, padding=2), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(torch.tensor(self.images[index])) / 255, int(self.labels[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loader", choices=["seedfeed", "torch"], default="seedfeed")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--samples", type=int, default=60_000)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    flags = parser.parse_args()
    if flags.checkpoint and flags.loader == "torch":
        parser.error("torch's loader has no state to save")

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    kind = seedfeed.DataLoader if flags.loader == "seedfeed" else torch.utils.data.DataLoader
    loader = kind(FashionMnist(flags.samples), 64, shuffle=True, num_workers=flags.workers)

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if flags.checkpoint and flags.checkpoint.exists():
        for name, state in torch.load(flags.checkpoint).items():
            parts[name].load_state_dict(state)  # type: ignore[attr-defined]

    # Stop between steps: a KeyboardInterrupt could fall between a batch and its update.
    stops: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: stops.append(number))
    steps = 0
    for epoch in range(getattr(loader, "epoch", 0), flags.epochs):
        right = seen = 0
        for images, labels in loader:
            scores = model(images)
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(scores, labels))
            optimizer.step()
            right += int((scores.argmax(1) == labels).sum())
            seen += len(labels)
            steps += 1
            if stops or steps == flags.stop_after:
                if flags.checkpoint:
                    states = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
                    torch.save(states, flags.checkpoint)
                print(f"stopped in epoch {epoch}")
                return
        print(f"epoch {epoch}: {right} of {seen} right")
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print("weights", hashlib.sha256(weights.tobytes()).hexdigest()[:16])


if __name__ == "__main__":
    main()
