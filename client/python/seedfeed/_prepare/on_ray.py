"""Prepares each input in a Ray task."""

from collections.abc import Sequence
from pathlib import Path

from seedfeed import _core
from seedfeed._prepare.cache import Cache
from seedfeed._prepare.inputs import Input
from seedfeed._prepare.local import prepare_here, progress_bar
from seedfeed._prepare.pair import is_whole
from seedfeed._prepare.recipe import Recipe


def _prepare_one(given: Input, recipe: Recipe, folder: Path, workers: int) -> Path | str:
    """Returns the pair's prefix, or an error's message."""
    try:
        return prepare_here([given], recipe, folder, workers, shown=False)[0]
    except _core.Error as error:
        return str(error)


def prepare_on_ray(
    inputs: Sequence[Input], recipe: Recipe, folder: Path, workers: int | None
) -> list[Path]:
    """`workers` is for each task. Ray runs a task again if it dies, and it goes on where it was."""
    import ray

    cache = Cache(folder, recipe)
    with cache.writing():
        found = {place: it for place, it in enumerate(map(cache.find, inputs)) if it}
    if places := [place for place in range(len(inputs)) if place not in found]:
        shared_recipe = ray.put(recipe)  # This starts or joins Ray, if the program has not.
        nodes = ray.nodes()  # type: ignore[no-untyped-call, unused-ignore]
        cores = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
        workers = workers or max(min(sum(cores) // len(places), max(cores)), 1)
        task = ray.remote(_prepare_one).options(num_cpus=workers)
        pending = {task.remote(inputs[it], shared_recipe, folder, workers): it for it in places}
        try:
            with progress_bar("preparing on Ray", [inputs[it] for it in places]) as bar:
                while pending:
                    (done,), _ = ray.wait([*pending])
                    place = pending.pop(done)
                    if isinstance(prefix := ray.get(done), str):
                        raise _core.Error(prefix)
                    found[place] = prefix
                    bar.update(inputs[place].size)
        finally:
            for unwanted in pending:
                ray.cancel(unwanted)
    if not all(is_whole(prefix, recipe) for prefix in found.values()):
        raise _core.Error(
            f"Ray's nodes have written pairs to {folder}, but they are not there on this machine; "
            "pass a cache_dir that all the nodes share"
        )
    return [found[place] for place in range(len(inputs))]
