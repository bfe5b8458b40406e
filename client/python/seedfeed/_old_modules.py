"""Lets pickles that earlier releases wrote find the classes and functions that have since moved.

A pickle names the module of each class in it, and users' checkpoints hold ops, sources, samplers
and batches. tests/python/test_releases.py loads such pickles.
"""

import sys

from seedfeed import ops, sources

_MOVED = {"_compose": ops, "_ops": ops, "_sources": sources}


def register() -> None:
    sys.modules.update({f"seedfeed.{name}": module for name, module in _MOVED.items()})
