"""Seeds Python's generators from a key (docs/stream.md, "Python datasets")."""

import random
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from seedfeed import _core
from seedfeed._torch import HAVE_TORCH, Generator, torch
from seedfeed._worker.search import find

KINDS = (
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    Generator,
)

# This holds the current key, as (seed, epoch, index, visit, kind), and the generator that rng()
# made for that key, if it has been called.
_current: list[Any] = [None, None]


def rng() -> np.random.Generator:
    """Returns the NumPy generator of the sample being loaded, or of the batch within collate_fn.

    Its draws depend only on the run seed, the epoch, the index and, if the sampler repeats indices,
    which repeat this is. Outside a loader it is seeded from numpy.random, so a dataset that uses it
    can still be indexed by hand.
    """
    if _current[0] is None:
        return np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
    if _current[1] is None:
        seed, epoch, index, visit, kind = _current[0]
        key = np.array([seed, 1 << 32 | kind], np.uint64)
        counter = np.array([0, visit, index, epoch], np.uint64)
        _current[1] = np.random.Generator(np.random.Philox(key=key, counter=counter))
    generator: np.random.Generator = _current[1]
    return generator


def global_generators() -> list[Any]:
    shared = [random._inst, np.random.mtrand._rand, np.random.get_bit_generator()]
    return [*shared, torch.default_generator] if HAVE_TORCH else shared


class _Handle(NamedTuple):
    seed: Callable[[int], Any]
    save: Callable[[], Any]
    restore: Callable[[Any], Any]


def _python(generator: random.Random) -> _Handle:
    def seed(word: int) -> None:
        _core.fill_python(generator, word)
        generator.gauss_next = None  # type: ignore[attr-defined]

    plain = type(generator) is random.Random
    return _Handle(seed if plain else generator.seed, generator.getstate, generator.setstate)


def _bits(bits: Any) -> _Handle:
    def seed_pcg(word: int) -> None:
        a, b, c, d = _core.key_words(word, 0, 0, 0, 0, 0)
        state = {"state": a << 64 | b, "inc": c << 64 | d | 1}
        bits.state = {"bit_generator": name, "state": state, "has_uint32": 0, "uinteger": 0}

    name = type(bits).__name__
    seed: Callable[[int], Any] = lambda word: setattr(bits, "state", type(bits)(word).state)  # noqa: E731
    if type(bits) in (np.random.PCG64, np.random.PCG64DXSM):
        seed = seed_pcg
    elif type(bits) is np.random.MT19937:
        seed = partial(_core.fill_numpy, bits.ctypes.state_address)
    return _Handle(seed, lambda: bits.state, partial(setattr, bits, "state"))


def _legacy(generator: Any) -> _Handle:
    """Handles a RandomState. It caches a spare normal draw, which seeding must clear too."""
    bits = generator._bit_generator
    seed_bits = _bits(bits).seed
    first_word = -1

    def seed_twister(word: int) -> None:
        nonlocal first_word
        if _core.numpy_used(address, first_word):
            generator.seed(0)
        first_word = _core.fill_numpy(address, word)

    def seed_other(word: int) -> None:
        seed_bits(word)
        generator.set_state({**bits.state, "has_gauss": 0, "gauss": 0.0})

    address = bits.ctypes.state_address
    seed = seed_twister if type(bits) is np.random.MT19937 else seed_other
    return _Handle(seed, partial(generator.get_state, legacy=False), generator.set_state)


def _torch(generator: Generator) -> _Handle:
    state = Generator().manual_seed(0).get_state()
    address = state.data_ptr()

    def seed(word: int) -> None:
        _core.fill_torch(address, word)
        generator.set_state(state)

    on_cpu = generator.device.type == "cpu"
    return _Handle(
        seed if on_cpu else generator.manual_seed, generator.get_state, generator.set_state
    )


def _handle(generator: Any) -> _Handle:
    if isinstance(generator, random.Random):
        return _python(generator)
    if isinstance(generator, np.random.RandomState):
        return _legacy(generator)
    if isinstance(generator, Generator):
        return _torch(generator)
    return _bits(getattr(generator, "bit_generator", generator))


class Seeder:
    """Seeds the global generators of random, NumPy and torch, and those within `holder`."""

    def __init__(self, holder: Any) -> None:
        shared = [random._inst, np.random.mtrand._rand]
        self._shared = [
            _handle(it) for it in shared + ([torch.default_generator] if HAVE_TORCH else [])
        ]
        # Each held generator is keyed by its path, so adding one does not change another's draws.
        self._held = [
            (zlib.crc32(path.encode(errors="replace")) | 2, _handle(generator))
            for path, generator in find(holder, KINDS, global_generators()).items()
            if not isinstance(generator, random.SystemRandom)
        ]
        self._handles = self._shared + [handle for _, handle in self._held]
        self._seed_shared = [handle.seed for handle in self._shared]

    def seed(self, seed: int, epoch: int, index: int, visit: int, kind: int) -> None:
        words = _core.key_words(seed, epoch, index, visit, kind, 0)
        for fill, word in zip(self._seed_shared, words):  # noqa: B905
            fill(word)
        for occurrence, handle in self._held:
            handle.seed(_core.key_words(seed, epoch, index, visit, kind, occurrence)[0])
        _current[:] = (seed, epoch, index, visit, kind), None

    def save(self) -> list[Any]:
        return [_current[:], *(handle.save() for handle in self._handles)]

    def restore(self, states: list[Any]) -> None:
        _current[:] = states[0]
        for handle, state in zip(self._handles, states[1:], strict=True):
            handle.restore(state)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Restores the generators' states when the context ends."""
        states = self.save()
        try:
            yield
        finally:
            self.restore(states)


def _check_layouts() -> None:
    """Checks that the generators keep their state where the extension module writes it."""
    python, legacy = random.Random(0), np.random.RandomState(0)
    _handle(python).seed(1)
    _handle(legacy).seed(1)
    first_draws = {python.getrandbits(32), int.from_bytes(legacy.bytes(4), "little")}
    if HAVE_TORCH and Generator().get_state().numel() != 5056:
        first_draws.add(-1)
    if len(first_draws) != 1:
        raise ImportError("Seedfeed cannot seed this release of Python, NumPy or torch; upgrade it")


_check_layouts()
