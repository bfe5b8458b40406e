"""Makes get_worker_info() answer for a lane in each thread that the lane has started.

Such a thread runs on while other lanes take their turns, so one value for the process will not do.
"""

import threading
import weakref
from functools import cache, wraps
from typing import Any

from seedfeed._lanes.variables import Replaced
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker import fetch

# Each of these has a get_worker_info function.
_MODULES = (fetch, torch.utils.data._utils.worker) if HAVE_TORCH else (fetch,)


def _lane_info() -> Any:
    reference = getattr(threading.current_thread(), "_seedfeed_lane", None)
    return reference and reference()


@cache
def _install() -> None:
    start = threading.Thread.start

    @wraps(start)
    def start_in_lane(thread: threading.Thread) -> None:
        if (info := _lane_info()) is not None:
            vars(thread)["_seedfeed_lane"] = weakref.ref(info)
        start(thread)

    threading.Thread.start = start_in_lane  # type: ignore[method-assign, assignment]
    for module in _MODULES:
        vars(module)["_seedfeed_lane_info"] = _lane_info
        module.get_worker_info.__code__ = _get_worker_info.__code__


def _get_worker_info() -> Any:
    """_install gives this code to both get_worker_info functions, so earlier imports get it too."""
    return _seedfeed_lane_info() or _worker_info  # type: ignore[name-defined]  # noqa: F821


def show(info: Any, replaced: Replaced) -> None:
    """Makes this thread, and any that belongs to no lane, see `info` until `replaced.put_back`."""
    _install()
    replaced.replace(vars(threading.current_thread()), {"_seedfeed_lane": weakref.ref(info)})
    for module in _MODULES:
        replaced.replace(vars(module), {"_worker_info": info})
