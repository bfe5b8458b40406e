"""The template, which forks a Python job's workers when they are to be clean processes.

The daemon runs main() in a fresh interpreter. That process imports the dataset's modules once, and
then forks a worker whenever the coordinator asks for one. Each worker unpickles the dataset.
"""

import gc
import importlib
import json
import os
import select
import sys
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, torch
from seedfeed._worker import pickled_dataset
from seedfeed._worker.serve import Work, flush_output, serve

# The user's objects are pickled under their argument names, which an error about pickling shows.
USERS = ("dataset", "collate_fn", "worker_init_fn")


def pack(work: Work) -> dict[str, Any]:
    """Returns the values to pickle for the workers."""
    rest: dict[str, Any] = dict.fromkeys(USERS)
    users = {name: getattr(work.spec, name) for name in USERS}
    return {**users, "work": Work(replace(work.spec, **rest), work.setup)}


def _unpack(link: _core.WorkerLink) -> Work:
    named, by_value = pickled_dataset.unpack(link.dataset_fd())
    work = named.pop("work")
    return Work(replace(work.spec, **named), work.setup, by_value)


def fresh_python(module: str, *arguments: str) -> list[str]:
    """Returns a command that runs a module's main() with this interpreter and import path."""
    start = (
        "import json, sys; sys.path[:], sys.argv[:], arguments = json.loads(sys.argv[1]); "
        f"from {module} import main; main(*arguments)"
    )
    path = [os.fspath(entry) for entry in sys.path]
    return [
        sys.executable,
        *["-O"] * sys.flags.optimize,
        "-c",
        start,
        json.dumps([path, sys.argv, arguments]),
    ]


def _become_worker(request: _core.ForkRequest, coordinator: int) -> NoReturn:
    try:
        go_between = os.getpid()
        # The worker is forked by a short-lived process. When that exits, the worker becomes a child
        # of the coordinator, which is a subreaper and can then supervise it.
        if os.fork() == 0:
            while os.getppid() == go_between:
                time.sleep(0.0005)
            os.setpgid(0, 0)
            _core.die_with(coordinator)
            link = _core.WorkerLink(request, [])
            serve(link, request.number, partial(_unpack, link))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def main(*modules: str) -> None:
    """Runs the template. `modules` are the ones to import before forking."""
    coordinator = os.getppid()
    _core.die_with(coordinator)
    requests = _core.ForkRequests(_core.FIRST_PASSED_FD)
    if HAVE_TORCH:
        torch.set_num_threads(1)
    for module in modules:
        with suppress(Exception):  # A worker will meet the same error and report it.
            importlib.import_module(module)
    # The collector would otherwise touch every imported object, and each worker would copy those
    # pages.
    gc.freeze()
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    with suppress(_core.Dismissed):
        while select.select([requests], [], []):
            if (request := requests.receive()) is None:
                continue
            flush_output()
            if (go_between := os.fork()) == 0:
                del requests
                _become_worker(request, coordinator)
            del request
            os.waitpid(go_between, 0)
    os._exit(0)
