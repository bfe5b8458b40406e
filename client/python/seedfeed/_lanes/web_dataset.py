"""What lanes must know about WebDataset."""

import random
from collections.abc import Callable
from typing import Any

from seedfeed._worker.search import find_named


def _stages(dataset: Any) -> list[Any]:
    """Returns the stages of all WebDataset pipelines, and of the pipelines within those."""
    stages = []
    for pipeline in find_named(dataset, "webdataset.pipeline", "DataPipeline"):
        stages += [*pipeline.pipeline, *_stages(pipeline.pipeline)]
    return stages


def _name_of(stage: Any) -> str:
    function = vars(stage).get("f", stage) if hasattr(stage, "__dict__") else stage
    named = function if hasattr(function, "__qualname__") else type(function)
    return named.__qualname__ if str(named.__module__).startswith("webdataset.") else ""


def _pipelines_with_seeds(dataset: Any) -> list[Any]:
    pipelines = find_named(dataset, "webdataset.compat", "WebDataset")
    return [it for it in pipelines if any(_has_seed(stage, it.seed) for stage in it.pipeline)]


def _has_seed(stage: Any, seed: Any) -> bool:
    name = _name_of(stage)
    settings = stage.kw if name == "_shuffle" else vars(stage) if name == "detshuffle" else {}
    return bool(settings.get("seed") == seed)


def drawn_seeds(dataset: Any) -> tuple[Any, ...]:
    """Returns the seeds of WebDataset's shard shuffles, which by default differ in each process.

    A state holds them, so that a resumed run shuffles as the saved one did.
    """
    seeds = (it.seed for it in _pipelines_with_seeds(dataset))
    return tuple(it.item() if hasattr(it, "item") else it for it in seeds)


def adapt(dataset: Any, epoch: int, seeds: tuple[Any, ...], word: Callable[[int], int]) -> None:
    """Seeds what would seed itself from the clock in a lane's copy of the dataset.

    `word` gives numbered seeds. Those with even numbers are the same in every lane and rank.
    """
    for pipeline, seed in zip(_pipelines_with_seeds(dataset), seeds, strict=False):
        for stage in pipeline.pipeline:
            if _has_seed(stage, pipeline.seed):
                getattr(stage, "kw", vars(stage))["seed"] = seed
    names = [*map(_name_of, stages := _stages(dataset))]
    for place, (name, stage) in enumerate(zip(names, stages, strict=True)):
        if name == "_shuffle" and len(stage.args) < 3:
            if stage.kw.get("seed") is None and stage.kw.get("rng") is None:
                # A shuffle that comes before the split must be the same in every lane.
                is_own = not any(it.startswith("split_by") for it in names[place:])
                stage.kw["rng"] = random.Random(word(2 * place + is_own))
        elif name == "ResampledShards" and not stage.deterministic:
            stage.deterministic, stage.seed = True, word(2 * place) % 2**31
        elif name in ("detshuffle", "ResampledShards"):
            stage.epoch += epoch  # These count the epochs that their own copy has run.


def splits_by_node(dataset: Any) -> bool:
    return not {"split_by_node", "ResampledShards"}.isdisjoint(map(_name_of, _stages(dataset)))


def splits_by_worker(dataset: Any) -> bool:
    is_theirs = type(dataset).__module__.startswith("webdataset.")
    return is_theirs and "split_by_worker" in map(_name_of, getattr(dataset, "pipeline", ()))


def has_no_shard(dataset: Any, error: Exception) -> bool:
    """Returns whether an error only says that a lane is empty. Another pipeline might not be."""
    says_so = isinstance(error, ValueError) and "fewer shards than workers" in str(error)
    return says_so and len(find_named(dataset, "webdataset.compat", "WebDataset")) == 1
