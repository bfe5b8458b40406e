"""Tells an iterator that is used within another's `for` loop from one that follows that loop.

The first must leave the run alone, and the second starts the next epoch. That an older iterator is
still alive does not tell them apart, since a variable may keep one that has been left for good.
"""

import dis
import inspect
from functools import lru_cache
from types import CodeType, FrameType


@lru_cache(64)
def _loop_body(code: CodeType, offset: int) -> range:
    """Returns the offsets of a loop's body, if the instruction at `offset` takes its next item."""
    for instruction in dis.get_instructions(code):
        if instruction.offset == offset and instruction.opname == "FOR_ITER":
            return range(offset + 1, instruction.argval)
    return range(0)


def _passes_batches_on(code: CodeType) -> bool:
    """Returns whether code wraps an iterator for its caller, as a generator or a __next__ does."""
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"


class EnclosingLoop:
    """The place from which a first batch was asked for. It keeps no frame alive."""

    def __init__(self, caller: FrameType) -> None:
        self._places = [(id(caller), caller.f_code, caller.f_lasti)]
        while _passes_batches_on(caller.f_code) and caller.f_back:
            caller = caller.f_back
            self._places.append((id(caller), caller.f_code, caller.f_lasti))

    def contains(self, frame: FrameType | None) -> bool:
        """Returns whether a frame is running within that loop's body, or was called from there."""
        while frame is not None:
            for address, code, offset in self._places:
                same = id(frame) == address and frame.f_code is code
                if same and frame.f_lasti in _loop_body(code, offset):
                    return True
            frame = frame.f_back
        return False
