"""Lists the memory that this process has mapped."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Mapped(NamedTuple):
    start: int
    end: int
    modes: bytes  # An example is b"rw-s", for writable and shared memory.
    file: bytes | None  # This is the file's path up to its first space, if the memory has a file.


def mappings() -> Iterator[Mapped]:
    """Yields the mappings in the order of their addresses."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, modes, _, _, inode, *path = line.split()
        start, end = (int(bound, 16) for bound in span.split(b"-"))
        yield Mapped(start, end, modes, None if inode == b"0" else b"".join(path[:1]))
