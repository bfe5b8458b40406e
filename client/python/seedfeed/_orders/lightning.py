"""Learns from the calling frames what Lightning and Fabric mean but do not say.

Neither has a way to tell a loader these things. If their code changes so that no frame is
recognised, the loader behaves as it does in a loop written by hand.
"""

import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

# For each of Lightning's sets of training loaders, this counts the loaders made to replace it.
_successors: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# For each of its training loops that has resumed, this has the epoch at which it did.
_first_epochs: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _module(frame: FrameType) -> str:
    name = str(frame.f_globals.get("__name__"))
    return name if name.startswith(("lightning", "pytorch_lightning")) else ""


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _calling(module: str, function: str) -> FrameType | None:
    frames = (it for it in _frames(sys._getframe(1)) if it.f_code.co_name == function)
    return next((frame for frame in frames if _module(frame).endswith(module)), None)


def is_caller(caller: FrameType) -> bool:
    return bool(_module(caller))


def _is_combining(caller: FrameType) -> bool:
    return caller.f_code.co_name == "__next__" and _module(caller).endswith(".combined_loader")


def goes_round_again(caller: FrameType) -> bool:
    """Returns whether iter() was called to repeat the shorter of two loaders within one epoch."""
    return _is_combining(caller) and type(caller.f_locals.get("self")).__name__ == "_MaxSizeCycle"


class Training(NamedTuple):
    """What Lightning's training loop knows, and does not tell a loader."""

    epoch: int  # Lightning tells this only to samplers that have set_epoch.
    state: Any  # Lightning saves a loader's state at an epoch's end, but does not restore that one.
    early: bool  # The batch is taken ahead of the loop, for whichever epoch has one.


def training(caller: FrameType, loader: Any) -> Training | None:
    """Returns nothing unless Lightning's training loop called next()."""
    for frame in _frames(caller) if _is_combining(caller) else ():
        if _module(frame).endswith((".evaluation_loop", ".prediction_loop")):
            break
        # setup_data takes the first batch of a loader that has no length.
        in_loop = frame.f_code.co_name in ("advance", "setup_data")
        if in_loop and _module(frame).endswith(".fit_loop"):
            loop = frame.f_locals["self"]
            epoch = int(loop.epoch_progress.current.processed)
            early = frame.f_code.co_name == "setup_data"
            states = getattr(loop, "_combined_loader_states_to_load", [])
            if not states or _first_epochs.setdefault(loop, epoch) != epoch:
                return Training(epoch, None, early)
            stateful = [it for it in loop._combined_loader.flattened if hasattr(it, "state_dict")]
            own = (state for it, state in zip(stateful, states, strict=False) if it is loader)
            return Training(epoch, next(own, None), early)
    return None


def is_within_step(caller: FrameType) -> bool:
    """Returns whether a frame was called by a training step or a hook, rather than to feed one."""
    running = any(_module(frame).endswith(".training_epoch_loop") for frame in _frames(caller))
    return running and training(caller, None) is None


def fabric_sets_epoch() -> bool:
    """Returns whether Fabric is calling set_epoch, with a count that starts at 0 in each run."""
    frame = _calling("fabric.wrappers", "__iter__")
    return frame is not None and _calling("fabric.utilities.data", "_set_sampler_epoch") is not None


def is_starting_epoch() -> bool:
    return _calling(".fit_loop", "on_advance_start") is not None


def holds_batch_ahead() -> bool:
    """Returns whether Lightning is saving a state after it has taken a batch before its turn.

    It takes one from a loader that has no length, to learn where the epoch ends.
    """
    frame = _calling(".fit_loop", "on_save_checkpoint")
    return bool(frame and getattr(frame.f_locals["self"]._data_fetcher, "batches", None))


def _is_ours(loader: Any) -> bool:
    return "_driver" in getattr(loader, "__dict__", ()) and hasattr(loader, "batch_info")


def reloaded_loader() -> Any:
    """Returns the training loader that the one being made replaces, if Lightning is reloading."""
    frame = _calling(".fit_loop", "setup_data")
    combined = frame and frame.f_locals["self"]._combined_loader
    loaders = [it for it in getattr(combined, "flattened", ()) if _is_ours(it)]
    if not loaders or rebuilt_loader() is not None:
        return None
    _successors[combined] = place = _successors.get(combined, -1) + 1
    return loaders[place % len(loaders)]


def rebuilt_loader() -> Any:
    """Returns the loader that Lightning or Fabric is making again with another sampler."""
    frame = _calling("fabric.utilities.data", "_reinstantiate_wrapped_cls")
    original = frame and frame.f_locals.get("orig_object")
    return original if _is_ours(original) else None
