"""Reads the weights of a Mix of named sources."""

from collections.abc import Mapping
from typing import Any

from seedfeed._errors import ArgumentError, real_number, whole_number


def stages_of(names: list[str], weights: Any) -> list[dict[str, Any]]:
    """Returns the stages as a job has them. A source that a stage leaves out gets 0 in it."""
    if not isinstance(weights, Mapping) or not weights:
        raise ArgumentError(
            "named sources take weights such as {'web': 0.7, 'code': 0.3}, or stages such as "
            f"{{0: weights, 50_000: others}}, not {weights!r:.80}"
        )
    staged = any(isinstance(it, Mapping) for it in weights.values())
    stages, weighted = [], set[str]()
    for start, stage in weights.items() if staged else [(0, weights)]:
        # JSON and TOML can spell a stage's start only as text.
        start = int(start) if isinstance(start, str) and start.isdecimal() else start
        start = int(start) if isinstance(start, float) and start.is_integer() else start
        start = whole_number("the start of a stage", start)
        if not isinstance(stage, Mapping):
            raise ArgumentError(f"the stage from sample {start} must map names to weights")
        if unknown := [name for name in stage if name not in names]:
            raise ArgumentError(
                f"there is a weight for {unknown[0]!r}, but the sources are {names!r:.400}"
            )
        weighted.update(stage)
        row = [real_number(f"the weight of {name!r}", stage.get(name, 0), 0) for name in names]
        stages.append({"start": start, "weights": row})
    if forgotten := [name for name in names if name not in weighted]:
        raise ArgumentError(
            f"the source {forgotten[0]!r} has no weight in any stage; to leave it unused, give it 0"
        )
    return sorted(stages, key=lambda stage: stage["start"])
