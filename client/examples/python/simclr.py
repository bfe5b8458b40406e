"""Trains a small encoder with SimCLR, on two views of each photo in a folder of class folders."""

import argparse
from typing import Any

import torch
from torch import nn

import seedfeed as sf


def view(size: int) -> list[Any]:
    return [
        sf.RandomResizedCrop(size),
        sf.RandomHorizontalFlip(),
        sf.RandomApply([sf.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        sf.RandomGrayscale(0.2),
        sf.RandomApply([sf.GaussianBlur(size // 20 * 2 + 1)]),
        sf.Normalize([0.45], [0.25]),
    ]


def contrastive_loss(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Each view must pick out the other view of its photo from all the rest."""
    both = nn.functional.normalize(torch.cat([first, second]))
    scores = (both @ both.T / 0.2).fill_diagonal_(-torch.inf)
    return nn.functional.cross_entropy(scores, torch.arange(len(both)).roll(len(first)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    flags = parser.parse_args()

    torch.manual_seed(0)
    source = sf.ImageFolder(flags.photos, sf.Views([view(flags.size)] * 2))
    loader: sf.DataLoader[Any] = sf.DataLoader(source, 32, True, num_workers=flags.workers)
    layers = [
        nn.Conv2d(3, 32, 3, 2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, 2),
        nn.ReLU(),
    ]
    encoder = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 32))
    optimizer = torch.optim.Adam(encoder.parameters(), 0.003)
    for epoch in range(flags.epochs):
        losses = []
        for (first, second), _ in loader:
            loss = contrastive_loss(*encoder(torch.cat([first, second])).chunk(2))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.6f}")


if __name__ == "__main__":
    main()
