"""agreement.py PHOTOS: how often a pretrained model names the same class under both pipelines.

It needs `pip install timm`, and downloads the model.
"""

import sys

import timm
import torch
from torchvision import datasets, transforms

import seedfeed as sf

evaluation = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)
model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
loaders = (
    sf.DataLoader(sf.ImageFolder(sys.argv[1], evaluation), 50),
    torch.utils.data.DataLoader(datasets.ImageFolder(sys.argv[1], evaluation), 50),
)
with torch.no_grad():
    ours, theirs = (torch.cat([model(images).argmax(1) for images, _ in it]) for it in loaders)
print(f"the same top class for {(ours == theirs).sum()} of {len(ours)} photos")
sys.exit(bool((ours == theirs).float().mean() < 0.99))
