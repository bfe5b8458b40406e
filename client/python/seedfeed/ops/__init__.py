"""The ops of a native pipeline. Each is also available as `seedfeed.NAME`."""

from seedfeed.ops import _op
from seedfeed.ops._classes import *  # noqa: F403
from seedfeed.ops._holders import RandomApply as RandomApply
from seedfeed.ops._holders import RandomChoice as RandomChoice
from seedfeed.ops._holders import RandomOrder as RandomOrder
from seedfeed.ops._holders import Views as Views

# __all__ is set through globals() to hide it from type checkers, which cannot evaluate it and use
# the imports instead.
globals()["__all__"] = sorted(_op.op_classes())
