"""A Python job's template process, and the workers that it forks.

The daemon runs main() in a fresh interpreter. That process, the template, imports the dataset's
modules once, and then forks a worker whenever the coordinator asks for one.
"""

import faulthandler
import gc
import importlib
import json
import os
import sys
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, Tensor, torch
from seedfeed._worker import collate, pickled_dataset
from seedfeed._worker.fetch import Fetcher, FetchSpec, WorkerInfo, set_worker_info
from seedfeed._worker.hand_over import SlotWriter
from seedfeed._worker.seeding import Seeder


class Setup(NamedTuple):
    """What a worker must know besides the dataset.

    `seed`, `epoch` and `rank`, with the worker's number, seed the generators for worker_init_fn.
    """

    seed: int
    epoch: int
    rank: int
    workers: int
    prefetch: int  # The number of batches in the making, for the limit on their memory.


def pack(spec: FetchSpec, setup: Setup) -> dict[str, Any]:
    """Returns the values to pickle for the workers.

    The user's objects go under their argument names, which an error about pickling then shows.
    """
    return {
        "dataset": spec.dataset,
        "collate_fn": spec.collate_fn,
        "worker_init_fn": spec.worker_init_fn,
        "spec": replace(spec, dataset=None, collate_fn=None, worker_init_fn=None),
        "setup": setup,
    }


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


def _stack_privately(batch: Any, *, collate_fn_map: Any = None) -> Tensor:
    """Replaces torch's collation of tensors, which in a worker would stack them into /dev/shm."""
    return torch.stack(batch)


class _Worker:
    def __init__(self, link: _core.WorkerLink, number: int) -> None:
        self._link = link
        self._prefetch = 1
        self._writer = SlotWriter(lambda size: link.slot(size, self._prefetch))
        self._fetcher: Fetcher | Exception
        try:
            self._fetcher = self._set_up(number)
        except Exception as error:
            self._fetcher = error  # Every batch then fails with this error.

    def _set_up(self, number: int) -> Fetcher:
        named, self._by_value = pickled_dataset.unpack(self._link.dataset_fd())
        self._writer.by_value = {id(value): place for place, value in enumerate(self._by_value)}
        seed, epoch, rank, workers, self._prefetch = named["setup"]
        key = (seed, epoch, number, rank, _core.SETUP_KIND)
        Seeder(None).seed(*key)
        own_seed = _core.key_words(*key, 0)[2] >> 1  # torch.initial_seed() now returns this.
        set_worker_info(WorkerInfo(number, workers, own_seed, named["dataset"]))
        if named["worker_init_fn"] is not None:
            named["worker_init_fn"](number)
        spec = replace(named["spec"], dataset=named["dataset"], collate_fn=named["collate_fn"])
        return Fetcher(spec, self._writer.allocate)

    def serve(self) -> NoReturn:
        link, writer, fetcher = self._link, self._writer, self._fetcher
        while True:
            seed, epoch, samples, start = link.next()
            writer.begin(start)
            try:
                if isinstance(fetcher, Exception):
                    raise fetcher.with_traceback(fetcher.__traceback__)
                batch, indices = fetcher.fetch(seed, epoch, samples, link.working)
                size = writer.write(batch)
                del batch
            except Exception as error:
                doing = "setting up" if isinstance(fetcher, Exception) else fetcher.doing()
                try:
                    indices, size = [], writer.write_failure(error, doing)
                except Exception:  # Not even the exception fits in the slot.
                    link.fail(f"while {doing}: {error}".encode(errors="replace").decode())
                    continue
            sys.stdout.flush()
            link.succeed(indices, size)


def _become_worker(request: _core.ForkRequest, coordinator: int) -> NoReturn:
    try:
        go_between = os.getpid()
        # The worker is forked by a short-lived process. When that exits, the worker becomes a child
        # of the coordinator, which is a subreaper and can then supervise it.
        if os.fork() == 0:
            while os.getppid() == go_between:
                time.sleep(0.0005)
            if HAVE_TORCH:
                torch.set_num_threads(1)  # LLVM's OpenMP forgets this setting in a fork.
            link = _core.WorkerLink(request, coordinator)
            faulthandler.enable(link.stack_fd, all_threads=False)
            faulthandler.register(_core.STACK_SIGNAL, link.stack_fd, all_threads=False)
            _Worker(link, request.number).serve()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def main(*modules: str) -> None:
    """Runs the template. `modules` are the ones to import before forking."""
    coordinator = os.getppid()
    template = _core.Template()
    if HAVE_TORCH:
        torch.set_num_threads(1)
        collate.registry()[Tensor] = _stack_privately
    for module in modules:
        with suppress(Exception):  # A worker will meet the same error and report it.
            importlib.import_module(module)
    # The collector would otherwise touch every imported object, and each worker would copy those
    # pages.
    gc.freeze()
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    while (request := template.await_fork_request()) is not None:
        sys.stdout.flush()
        if (go_between := os.fork()) == 0:
            del template
            _become_worker(request, coordinator)
        del request
        os.waitpid(go_between, 0)
    os._exit(0)
