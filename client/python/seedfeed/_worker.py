"""A Python job's template process, and the workers that it forks. The daemon starts it by name."""

import faulthandler
import gc
import importlib
import os
import sys
import time
import traceback
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from seedfeed import _collate, _core, _shipping
from seedfeed._fetch import Fetcher, WorkerInfo, set_worker_info
from seedfeed._seeding import Seeder
from seedfeed._torch import HAVE_TORCH, Tensor, torch
from seedfeed._transport import SlotWriter


def _stack_privately(batch: Any, *, collate_fn_map: Any = None) -> Tensor:
    """In a worker torch's default_collate would stack into /dev/shm, only to be copied again."""
    return torch.stack(batch)


class _Worker:
    def __init__(self, link: _core.Link, number: int) -> None:
        self._link = link
        self._prefetch = 1
        self._writer = SlotWriter(lambda size: link.slot(size, self._prefetch))
        self._fetcher: Fetcher | Exception
        try:
            self._fetcher = self._set_up(number)
        except Exception as error:
            self._fetcher = error  # Each batch then fails with it, at its turn.

    def _set_up(self, number: int) -> Fetcher:
        named, self._by_value = _shipping.unpack(self._link.dataset_fd())
        self._writer.by_value = {id(value): place for place, value in enumerate(self._by_value)}
        self._prefetch = named["prefetch"]
        seed, epoch, rank, workers = named["start"]
        key = (seed, epoch, number, rank, _core.SETUP_KIND)
        Seeder(None).seed(*key)
        own_seed = _core.key_words(*key, 0)[2] >> 1  # What torch.initial_seed() now returns.
        set_worker_info(WorkerInfo(number, workers, own_seed, named["dataset"]))
        if named["worker_init_fn"] is not None:
            named["worker_init_fn"](number)
        recipe = replace(named["recipe"], dataset=named["dataset"], collate_fn=named["collate_fn"])
        return Fetcher(recipe, self._writer.allocate)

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
                except Exception:  # Even that does not fit in the slot.
                    link.fail(f"while {doing}: {error}".encode(errors="replace").decode())
                    continue
            sys.stdout.flush()
            link.succeed(indices, size)


def _become_worker(order: _core.Order, coordinator: int) -> NoReturn:
    try:
        go_between = os.getpid()
        # Orphaned at once, it becomes the child of the coordinator, a subreaper.
        if os.fork() == 0:
            while os.getppid() == go_between:
                time.sleep(0.0005)
            if HAVE_TORCH:
                torch.set_num_threads(1)  # Again, since LLVM's OpenMP forgets it in a fork.
            link = _core.Link(order, coordinator)
            faulthandler.enable(link.stack_fd, all_threads=False)
            faulthandler.register(_core.STACK_SIGNAL, link.stack_fd, all_threads=False)
            _Worker(link, order.number).serve()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def main(*modules: str) -> None:
    coordinator = os.getppid()
    template = _core.Template()
    if HAVE_TORCH:
        torch.set_num_threads(1)
        _collate.registry()[Tensor] = _stack_privately
    for module in modules:
        with suppress(Exception):  # The worker meets the same error, and reports it.
            importlib.import_module(module)
    gc.freeze()  # The collector would otherwise write to, and so copy, every page of the imports.
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    while (order := template.await_order()) is not None:
        sys.stdout.flush()
        if (go_between := os.fork()) == 0:
            del template
            _become_worker(order, coordinator)
        del order
        os.waitpid(go_between, 0)
    os._exit(0)
