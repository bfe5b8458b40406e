"""Seedfeed: data loading that gives the same stream whatever the workers, crashes and resumes."""

from seedfeed._audit import audit
from seedfeed._core import VERSION as __version__
from seedfeed._core import Error
from seedfeed._fetch import get_worker_info
from seedfeed._loader import DataLoader
from seedfeed._ops import (
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from seedfeed._seeding import rng
from seedfeed._sources import ImageFolder

__all__ = [
    "CenterCrop",
    "DataLoader",
    "Error",
    "ImageFolder",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "__version__",
    "audit",
    "get_worker_info",
    "rng",
]
