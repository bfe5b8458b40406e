"""Lets pickles that earlier releases wrote find the classes and functions that have since moved.

A pickle names the module of each class and function in it, and users' checkpoints hold ops,
sources, samplers, loaders and batches. tests/python/test_releases.py loads such pickles.
"""

import sys

from seedfeed import _engines, _fields, _loader, ops, sources
from seedfeed._loader import loader
from seedfeed._orders import epoch_relay
from seedfeed._worker import collate, fetch, seeding

# These modules of release 0.1 no longer exist. Each maps to the module that has its contents.
_MOVED = {
    "_collate": collate,
    "_compose": ops,
    "_fetch": fetch,
    "_ops": ops,
    "_samplers": epoch_relay,
    "_seeding": seeding,
    "_sources": sources,
}


def register() -> None:
    sys.modules.update({f"seedfeed.{name}": module for name, module in _MOVED.items()})
    # These two modules of release 0.1 have become packages.
    vars(_loader).update(DataLoader=loader.DataLoader, _rebuild=loader._rebuild)
    vars(_engines).update(_rebuild_batch=_fields._rebuild_batch)
