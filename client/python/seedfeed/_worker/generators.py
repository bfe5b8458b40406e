"""Seeds, saves and restores each kind of generator.

The libraries' own functions would take 80 µs to save and restore the three global generators, which
is more than a small batch costs. So a Mersenne Twister's state is read and written in place.
"""

import ctypes
import pickle
import random
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, Generator, Tensor, torch

KINDS = (
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    Generator,
)
_TWISTER_BYTES = 625 * 4  # A twister has 624 words and a position.
_NO_SPARE = bytes(16)
_UNKNOWN_LAYOUT = "Seedfeed cannot seed this release of Python, NumPy or torch; upgrade it"


class Handle(NamedTuple):
    seed: Callable[[int], Any]
    save: Callable[[], Any]
    restore: Callable[[Any], Any]
    generator: Any  # The functions may write to its memory, so the handle keeps it alive.


def global_generators() -> list[Any]:
    shared = [random._inst, np.random.mtrand._rand, np.random.get_bit_generator()]
    return [*shared, torch.default_generator] if HAVE_TORCH else shared


def comparable(state: Any) -> Any:
    """Returns a saved state in a form that == can compare."""
    if isinstance(state, Tensor):
        return state.numpy().tobytes()
    return pickle.dumps(state) if isinstance(state, dict) else state


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def _find_spare_normal() -> int:
    """Returns where a RandomState keeps its spare normal draw, as an int flag and then a double."""
    probe, value = np.random.RandomState(0), 0.123456789
    probe.set_state({**probe.get_state(legacy=False), "has_gauss": 1, "gauss": value})
    found = ctypes.string_at(id(probe), type(probe).__basicsize__).find(struct.pack("id", 1, value))
    if found < 0:
        raise ImportError(_UNKNOWN_LAYOUT)
    return found


_SPARE_NORMAL = _find_spare_normal()


def _python(generator: Any) -> Handle:
    if type(generator) is not random.Random:
        return Handle(generator.seed, generator.getstate, generator.setstate, generator)
    twister = _memory(id(generator) + object.__basicsize__, _TWISTER_BYTES)

    def seed(word: int) -> None:
        _core.fill_python(generator, word)
        generator.gauss_next = None  # type: ignore[attr-defined]

    def restore(state: Any) -> None:
        twister[:], generator.gauss_next = state  # type: ignore[attr-defined]

    return Handle(seed, lambda: (twister.tobytes(), generator.gauss_next), restore, generator)  # type: ignore[attr-defined]


def _bits(bits: Any) -> Handle:
    if type(bits) is np.random.MT19937:
        address = bits.ctypes.state_address
        twister = _memory(address, _TWISTER_BYTES)
        restore = partial(twister.__setitem__, slice(None))
        return Handle(partial(_core.fill_numpy, address), twister.tobytes, restore, bits)

    def seed(word: int) -> None:
        if type(bits) not in (np.random.PCG64, np.random.PCG64DXSM):
            bits.state = type(bits)(word).state
            return
        a, b, c, d = _core.key_words(word, 0, 0, 0, 0, 0)
        name, state = type(bits).__name__, {"state": a << 64 | b, "inc": c << 64 | d | 1}
        bits.state = {"bit_generator": name, "state": state, "has_uint32": 0, "uinteger": 0}

    return Handle(seed, lambda: bits.state, partial(setattr, bits, "state"), bits)


def _legacy(generator: Any) -> Handle:
    """Handles a RandomState. It keeps a spare normal draw beside its bit generator's state."""
    seed_bits, save_bits, restore_bits, bits = _bits(generator._bit_generator)
    spare = _memory(id(generator) + _SPARE_NORMAL, len(_NO_SPARE))

    def seed(word: int) -> None:
        seed_bits(word)
        spare[:] = _NO_SPARE

    def restore(state: dict[str, Any]) -> None:
        restore_bits(state["bits"])
        spare[:] = state["spare"]

    def save() -> dict[str, Any]:
        return {"bits": save_bits(), "spare": spare.tobytes()}

    return Handle(seed, save, restore, (generator, bits))


def _torch(generator: Generator) -> Handle:
    state = Generator().manual_seed(0).get_state()
    address = state.data_ptr()

    def seed(word: int) -> None:
        _core.fill_torch(address, word)
        generator.set_state(state)

    on_cpu = generator.device.type == "cpu"
    seed_here = seed if on_cpu else generator.manual_seed
    return Handle(seed_here, generator.get_state, generator.set_state, generator)


def handle_of(generator: Any) -> Handle:
    if isinstance(generator, random.Random):
        return _python(generator)
    if isinstance(generator, np.random.RandomState):
        return _legacy(generator)
    if isinstance(generator, Generator):
        return _torch(generator)
    return _bits(getattr(generator, "bit_generator", generator))


def _check_layouts() -> None:
    """Checks that the generators keep their state where this module writes it."""
    python, legacy = random.Random(0), np.random.RandomState(0)
    handle_of(python).seed(1)
    handle_of(legacy).seed(1)
    first_draws = {python.getrandbits(32), int.from_bytes(legacy.bytes(4), "little")}
    if len(first_draws) != 1 or (HAVE_TORCH and Generator().get_state().numel() != 5056):
        raise ImportError(_UNKNOWN_LAYOUT)


_check_layouts()
