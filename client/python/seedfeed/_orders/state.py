"""Adds the Python loader's own details to a state, and takes them out again.

They join the others within the field `dataset`, for the reason that proto/state.proto gives.
"""

import json
from collections.abc import Mapping
from typing import Any

from seedfeed import _core

_OWN = {"start_method": str, "contents": str, "sampler": dict, "lanes": dict}


def with_details(text: str, own: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = json.loads(text)
    if own := {name: value for name, value in own.items() if value}:
        fingerprint, _, details = state["dataset"].partition(" ")
        details = json.dumps({**json.loads(details or "{}"), **own}, separators=(",", ":"))
        state["dataset"] = f"{fingerprint} {details}"
    return state


def without_details(state: Mapping[str, Any] | str) -> tuple[str, dict[str, Any]]:
    """Returns the JSON that common/stream reads, and the Python loader's own details."""
    try:
        rest, own = dict(json.loads(state) if isinstance(state, str) else state), {}
        fingerprint, _, text = str(rest.get("dataset")).partition(" ")
        if text:
            details = dict(json.loads(text))
            own = {name: kind(details.pop(name)) for name, kind in _OWN.items() if name in details}
            rest["dataset"] = f"{fingerprint} {json.dumps(details)}" if details else fingerprint
        return json.dumps(rest), own
    except (TypeError, ValueError, RecursionError) as error:
        raise _core.Error(f"cannot resume: the state is not Seedfeed's: {error}") from None
