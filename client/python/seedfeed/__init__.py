"""Seedfeed: data loading that gives the same stream whatever the workers, crashes and resumes."""

from seedfeed import _core, _old_modules
from seedfeed import integrations as integrations
from seedfeed._audit import Report as Report
from seedfeed._audit import audit as audit
from seedfeed._core import Error as Error
from seedfeed._loader.batch_info import BatchInfo as BatchInfo
from seedfeed._loader.loader import DataLoader as DataLoader
from seedfeed._native import native as native
from seedfeed._orders.buckets import Buckets as Buckets
from seedfeed._patch import patch_torch as patch_torch
from seedfeed._prepare.api import prepare as prepare
from seedfeed._steps import lone_op as _lone_op
from seedfeed._steps.compose import Compose as Compose
from seedfeed._worker.fetch import get_worker_info as get_worker_info
from seedfeed._worker.seeding import rng as rng
from seedfeed.ops import *  # noqa: F403
from seedfeed.sources import *  # noqa: F403

__version__ = _core.VERSION

# The names above that have no underscore are public. __all__ is set through globals() to hide it
# from type checkers, which cannot evaluate it and use the imports instead.
globals()["__all__"] = sorted(
    ["__version__", *(name for name, it in globals().items() if name[0] != "_" and callable(it))]
)

_lone_op.register()
_old_modules.register()
