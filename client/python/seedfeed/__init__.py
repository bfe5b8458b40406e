"""Seedfeed: data loading that gives the same stream whatever the workers, crashes and resumes."""

from seedfeed._audit import audit
from seedfeed._compose import RandomApply, RandomChoice
from seedfeed._core import VERSION as __version__
from seedfeed._core import Error
from seedfeed._fetch import get_worker_info
from seedfeed._loader import DataLoader
from seedfeed._ops import (
    CenterCrop,
    ChannelsLast,
    ColorJitter,
    CutMix,
    GaussianBlur,
    MixUp,
    Normalize,
    Pad,
    RandAugment,
    RandomCrop,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    ToDtype,
    TrivialAugmentWide,
)
from seedfeed._seeding import rng
from seedfeed._sources import Arrays, ImageFolder, ImageList, Mix, TarShards, Tokens

__all__ = [
    "Arrays",
    "CenterCrop",
    "ChannelsLast",
    "ColorJitter",
    "CutMix",
    "DataLoader",
    "Error",
    "GaussianBlur",
    "ImageFolder",
    "ImageList",
    "Mix",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "TarShards",
    "ToDtype",
    "Tokens",
    "TrivialAugmentWide",
    "__version__",
    "audit",
    "get_worker_info",
    "rng",
]
