"""The native sources."""

from seedfeed.sources._arrays import Arrays, Tokens
from seedfeed.sources._documents import Documents, Packed
from seedfeed.sources._images import Coco, ImageFolder, ImageList, Images, TarShards
from seedfeed.sources._joins import Mix
from seedfeed.sources._joins import find_source as find_source
from seedfeed.sources._source import Source as Source

__all__ = [
    "Arrays",
    "Coco",
    "Documents",
    "ImageFolder",
    "ImageList",
    "Images",
    "Mix",
    "Packed",
    "TarShards",
    "Tokens",
]
