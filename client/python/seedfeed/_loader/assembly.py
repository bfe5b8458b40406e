"""Builds a new loader's run and driver from its arguments."""

import warnings
from typing import Any

from seedfeed._lanes.order import LaneSettings
from seedfeed._lanes.ranks import is_iterable
from seedfeed._lanes.run import LaneRun
from seedfeed._loader.arguments import Arguments, refuse_if
from seedfeed._loader.backends import Backend, PythonBackend, SourceBackend
from seedfeed._loader.driver import Driver
from seedfeed._loader.identity import Identifier
from seedfeed._loader.lanes import LaneBackend, LaneDriver
from seedfeed._loader.remote import RemoteBackend
from seedfeed._loader.transfer import as_device
from seedfeed._orders.run import Run
from seedfeed._orders.sampling import (
    SamplerArguments,
    Sampling,
    choose_seed,
    recognise,
    shards_itself,
)
from seedfeed._orders.shown import ShownSamplers, holds_view
from seedfeed._orders.views import SequentialView, ShuffledView
from seedfeed._scanning import end_scans
from seedfeed._torch import HAVE_TORCH
from seedfeed.sources import find_source


def backend_for(dataset: Any, batched: bool, output: str | None) -> Backend:
    kind = PythonBackend if find_source(dataset)[0] is None else SourceBackend
    return (LaneBackend if is_iterable(dataset) else kind)(
        batched, HAVE_TORCH and output != "numpy"
    )


def assemble(
    arguments: Arguments, backend: Backend, shard_sampler: bool | None, earlier: Run | None
) -> Driver:
    """`earlier` is the run of a loader that this one replaces, whose seed it may keep."""
    refuse_if(
        arguments._given_remote_options is not None and not arguments._given_remote_workers,
        "remote_options needs remote_workers",
    )
    if arguments._given_remote_workers not in (None, 0):
        backend = RemoteBackend(backend)
    backend.check(arguments)
    refuse_if(
        shard_sampler not in (None, True, False),
        f"shard_sampler must be True or False, not {shard_sampler!r}",
    )
    if arguments._given_device is not None:
        as_device(arguments._given_device)
    sampler, batch_sampler = arguments.sampler, arguments.batch_sampler
    ranks = arguments.rank, arguments.world_size, shard_sampler, arguments._deals_in_blocks
    given = SamplerArguments(bool(arguments.shuffle), sampler, batch_sampler, *ranks)
    job = {**backend.job_fields(arguments), "on_error": arguments.on_error}
    if isinstance(backend, LaneBackend):
        driver, sampling = _for_lanes(arguments, backend, given, job)
    else:
        driver, sampling = _for_indices(arguments, backend, given, job)
    if earlier is not None and arguments.generator is None and sampling.generator is None:
        driver.run.adopt_seed(earlier.progress.seed)
    return driver


def _for_lanes(
    arguments: Arguments, backend: Backend, given: SamplerArguments, job: dict[str, Any]
) -> tuple[Driver, Sampling]:
    dataset, counts = arguments.dataset, (arguments._given_lanes, arguments._given_length)
    settings = LaneSettings(
        dataset, given, arguments.batch_size, bool(arguments.drop_last), *counts
    )
    run = LaneRun(dataset, settings, given, job)
    sampling, batching, _ = settings.read(None, settings.sampler, settings.batch_sampler)
    seed = choose_seed(arguments.seed, sampling, arguments.generator)
    run.start(sampling, batching, seed, arguments.seed is not None)
    return LaneDriver(backend, run, settings), sampling


def _for_indices(
    arguments: Arguments, backend: Backend, given: SamplerArguments, job: dict[str, Any]
) -> tuple[Driver, Sampling]:
    refuse_if(
        arguments._given_lanes is not None or arguments._given_length is not None,
        "lanes and length are for an iterable dataset, and this one is read by index",
    )
    dataset, sampler, shard_sampler = arguments.dataset, given.sampler, given.shard_sampler
    run = Run(dataset, Identifier(dataset), given, job)
    sampling = recognise(run.samples, given)
    custom = sampling.custom
    in_doubt = custom is not None and sampling.world_size > 1 and shard_sampler is None
    if in_doubt and not shards_itself(custom) and not holds_view(custom):
        warnings.warn(
            f"rank and world_size do not shard a {type(custom).__name__}, so every rank may get "
            "the same rows; pass shard_sampler=True to have its indices dealt to the ranks, or "
            "shard_sampler=False if it yields only this rank's",
            stacklevel=4,
        )
    seed = choose_seed(arguments.seed, sampling, arguments.generator)

    view = (SequentialView if "sequential" in sampling.spec else ShuffledView)(
        run, dataset, sampler
    )
    drop_last = bool(arguments.drop_last)
    shown = ShownSamplers(given, view, custom is not None, arguments.batch_size, drop_last)
    sampling, batching, _ = shown.read(run.samples, shown.sampler, shown.batch_sampler)
    run.start(sampling, batching, seed, arguments.seed is not None)
    end_scans()
    if doubt := run.order.doubt():
        warnings.warn(doubt, stacklevel=4)
    return Driver(backend, run, shown), sampling
