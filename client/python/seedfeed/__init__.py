"""Seedfeed: data loading that gives the same stream whatever the workers, crashes and resumes."""

from seedfeed import _old_modules, ops
from seedfeed._audit import Report, audit
from seedfeed._core import VERSION as __version__
from seedfeed._core import Error
from seedfeed._fetch import get_worker_info
from seedfeed._info import BatchInfo
from seedfeed._loader import DataLoader
from seedfeed._seeding import rng
from seedfeed.ops import *  # noqa: F403
from seedfeed.sources import Arrays, ImageFolder, ImageList, Mix, TarShards, Tokens

__all__ = [
    "Arrays",
    "BatchInfo",
    "DataLoader",
    "Error",
    "ImageFolder",
    "ImageList",
    "Mix",
    "Report",
    "TarShards",
    "Tokens",
    "__version__",
    "audit",
    "get_worker_info",
    "rng",
]
__all__ += ops.__all__

_old_modules.register()
