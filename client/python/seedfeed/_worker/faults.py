"""Tells a bad sample from a fault that might not recur.

Only a bad sample may be replaced, or else the stream would depend on the network and the machine.
"""

import errno
import functools
import os
import re
import signal
from collections.abc import Iterator
from types import FrameType
from typing import Any

from seedfeed import _core

_PASSING_ERRNOS = frozenset(
    {errno.EIO, errno.ESTALE, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT}
    | {errno.EBUSY, errno.ENOBUFS, errno.ENOLCK, errno.ENOTCONN, errno.EADDRNOTAVAIL}
    | {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET}
)
_PASSING_TYPES = (MemoryError, PermissionError, BlockingIOError, InterruptedError, _core.Fault)
# Libraries are recognised by the names of their classes, so that none has to be imported. These are
# parts of the names in socket, ssl, http.client, urllib3, requests, httpx, aiohttp and botocore.
_PASSING_NAMES = (
    *("Connection", "ConnectError", "Timeout", "gaierror", "SSLError", "OutOfMemory"),
    *("IncompleteRead", "BadStatusLine", "ContentTooShort", "ChunkedEncoding", "ClientPayload"),
    *("ProtocolError", "NetworkError", "ProxyError", "RetryError"),
)
# Some libraries raise a general type of error, which only its text tells apart.
_PASSING_TEXTS = (
    *("can't allocate memory", "cannot allocate memory", "failed to allocate", "bad_alloc"),
    *("out of memory", "not enough memory", "insufficient memory", "can't start new thread"),
    "database is locked",
)
_PASSING_STATUSES = frozenset({401, 403, 407, 408, 425, 429, *range(500, 600)})
_CUDA_IN_A_FORK = ("re-initialize cuda in forked", "cuda error: initialization error")
_MISSING_FILE = re.compile(r"No such file or directory: '(.+?)'")
_FILES_OF_A_LOST_FOLDER = 4

_missing_files: dict[str, set[str]] = {}  # The key is a folder that is missing or empty.


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Yields an exception, and those that it was raised from or wraps."""
    seen, waiting = set(), [error]
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            yield link
            grouped = getattr(link, "exceptions", ()) if hasattr(type(link), "exceptions") else ()
            inner = (link.__cause__, link.__context__, *link.args, *grouped)
            waiting += (it for it in inner if isinstance(it, BaseException))


def _says(error: BaseException, texts: tuple[str, ...]) -> bool:
    message = str(error).lower()
    return any(text in message for text in texts)


def _http_statuses(error: BaseException) -> Iterator[Any]:
    own = vars(error)
    response = own.get("response")
    if isinstance(response, dict):  # This is botocore's form.
        yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    yield getattr(response, "status_code", None)
    yield from map(own.get, ("status", "status_code"))
    if "HTTP" in type(error).__name__ or type(error).__module__.startswith("google."):
        yield getattr(error, "code", None)


def _is_in_lost_folder(error: BaseException) -> bool:
    """Tells a missing file from the loss of its folder, as when a file system is unmounted."""
    quoted = _MISSING_FILE.search(str(error))  # torchvision raises a RuntimeError with this text.
    name = error.filename if isinstance(error, FileNotFoundError) else None
    name = name or (quoted and quoted[1])
    if not isinstance(name, str | bytes | os.PathLike):
        return False
    try:
        path = os.path.realpath(os.fsdecode(name))
        lost, folder = None, os.path.dirname(path)
        while not os.path.exists(folder):
            lost, folder = folder, os.path.dirname(folder)
        with os.scandir(folder) as entries:
            empty = next(entries, None) is None
    except (OSError, ValueError):
        return False
    if lost and empty:  # This is what a mount point looks like.
        return True
    if not lost and not empty:
        return False
    # One such file may be a misspelt path, or the only one of its folder.
    missing = _missing_files.setdefault(lost or folder, set())
    missing.update([path] * (len(missing) < _FILES_OF_A_LOST_FOLDER))
    return len(missing) == _FILES_OF_A_LOST_FOLDER


def _is_passing(error: BaseException) -> bool:
    return (
        isinstance(error, _PASSING_TYPES)
        or (isinstance(error, OSError) and error.errno in _PASSING_ERRNOS)
        or _is_in_lost_folder(error)
        or any(part in kind.__name__ for kind in type(error).__mro__ for part in _PASSING_NAMES)
        or any(isinstance(it, int) and it in _PASSING_STATUSES for it in _http_statuses(error))
        or _says(error, _PASSING_TEXTS + _CUDA_IN_A_FORK)
    )


def _handler_codes() -> set[Any]:
    codes = set()
    for handler in filter(callable, map(signal.getsignal, signal.valid_signals())):
        function = handler.func if isinstance(handler, functools.partial) else handler
        codes.add(getattr(function, "__code__", None))
    return codes


def _was_given(frame: FrameType, value: Any) -> bool:
    code, variables = frame.f_code, frame.f_locals
    arguments = map(variables.get, code.co_varnames[: code.co_argcount + 1])
    return any(
        it is value or (type(it) is tuple and it[-1:] and it[-1] is value) for it in arguments
    )


def from_signal_handler(error: BaseException) -> bool:
    """Returns whether a signal handler raised this, in the midst of code that had no fault.

    The handler may have been removed since. It is then known by its argument, which is the frame
    that it interrupted.
    """
    handlers = _handler_codes()
    for link in _chain(error):
        trace = link.__traceback__
        while trace and trace.tb_next:
            caller, trace = trace.tb_frame, trace.tb_next
            if trace.tb_frame.f_code in handlers or _was_given(trace.tb_frame, caller):
                return True
    return False


def needs_cuda(error: BaseException) -> bool:
    """Returns whether a dataset failed because it used CUDA in a fork of a process that had."""
    return _says(error, _CUDA_IN_A_FORK)


def is_reproducible(error: Exception) -> bool:
    return not (any(map(_is_passing, _chain(error))) or from_signal_handler(error))
