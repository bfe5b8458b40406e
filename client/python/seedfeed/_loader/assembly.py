"""Builds a new loader's run and driver from its arguments."""

import warnings

from seedfeed._loader.arguments import Arguments, refuse_if
from seedfeed._loader.backends import Backend
from seedfeed._loader.driver import Driver
from seedfeed._loader.identity import Identifier
from seedfeed._loader.transfer import as_device
from seedfeed._orders.run import Run
from seedfeed._orders.sampling import SamplerArguments, choose_seed, recognise, shards_itself
from seedfeed._orders.shown import ShownSamplers, holds_view
from seedfeed._orders.views import SequentialView, ShuffledView
from seedfeed._scanning import end_scans


def assemble(
    arguments: Arguments, backend: Backend, shard_sampler: bool | None, earlier: Run | None
) -> Driver:
    """`earlier` is the run of a loader that this one replaces, whose seed it may keep."""
    backend.check(arguments)
    refuse_if(
        shard_sampler not in (None, True, False),
        f"shard_sampler must be True or False, not {shard_sampler!r}",
    )
    if arguments._given_device is not None:
        as_device(arguments._given_device)
    dataset, sampler, batch_sampler = arguments.dataset, arguments.sampler, arguments.batch_sampler
    ranks = arguments.rank, arguments.world_size, shard_sampler, arguments._deals_in_blocks
    given = SamplerArguments(bool(arguments.shuffle), sampler, batch_sampler, *ranks)
    job = {**backend.job_fields(arguments), "on_error": arguments.on_error}
    run = Run(dataset, Identifier(dataset), given, job)

    sampling = recognise(run.samples, given)
    custom = sampling.custom
    in_doubt = custom is not None and sampling.world_size > 1 and shard_sampler is None
    if in_doubt and not shards_itself(custom) and not holds_view(custom):
        warnings.warn(
            f"rank and world_size do not shard a {type(custom).__name__}, so every rank may get "
            "the same rows; pass shard_sampler=True to have its indices dealt to the ranks, or "
            "shard_sampler=False if it yields only this rank's",
            stacklevel=3,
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
        warnings.warn(doubt, stacklevel=3)
    if earlier is not None and arguments.generator is None and sampling.generator is None:
        run.adopt_seed(earlier.progress.seed)
    return Driver(backend, run, shown)
