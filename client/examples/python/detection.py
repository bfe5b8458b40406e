"""Takes training steps with one of torchvision's detection models, on a COCO file."""

import argparse
from itertools import chain, islice, repeat
from typing import Any

import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.transforms import v2

import seedfeed as sf

RECIPE = v2.Compose(
    [
        v2.ToImage(),
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(fill=(123, 117, 104)),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
        v2.ToDtype(torch.float32, scale=True),
    ]
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("annotations")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8)
    flags = parser.parse_args()

    torch.manual_seed(0)
    source = sf.Coco(flags.images, flags.annotations, RECIPE, crowds=False)
    loader: sf.DataLoader[Any] = sf.DataLoader(source, flags.batch_size, True, drop_last=True)
    model = ssdlite320_mobilenet_v3_large(num_classes=len(source.classes), weights_backbone=None)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for images, boxes, labels in islice(chain.from_iterable(repeat(loader)), flags.steps):
        targets = [{"boxes": a, "labels": b} for a, b in zip(boxes, labels, strict=True)]
        loss: Any = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f} on {sum(map(len, boxes))} boxes")


if __name__ == "__main__":
    main()
