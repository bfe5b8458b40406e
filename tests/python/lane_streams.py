"""The iterable datasets whose states tests/fixtures/lanes pins. Run this to record new ones."""

import hashlib
from itertools import islice

import numpy as np

import seedfeed as sf
from streams import Buffered, Counting, Iterating, augmented, through_buffer
from support import FIXTURES, flatten, record_missing

FILE = FIXTURES / "lanes" / "streams.json"


def mixed(it):
    for item in range(300):
        yield {"text": f"row {item}", "own": sf.rng().random(), "rest": [item, b"x", True]}


# Each gives a dataset and the loader's arguments.
STREAMS = {
    "one lane": lambda: (Iterating(lambda it: augmented(through_buffer(range(300)))), {}),
    "mixed": lambda: (Iterating(mixed), {}),
    "inexact state": lambda: (Buffered(500), {"lanes": 3}),
    "dealt": lambda: (Counting(330), {"lanes": 4, "rank": 1, "world_size": 2, "length": 60}),
    "large": lambda: (Iterating(lambda it: (np.arange(2**14) + n for n in range(300))), {}),
}


def loader_of(name):
    dataset, options = STREAMS[name]()
    return sf.DataLoader(dataset, 5, seed=17, output="numpy", **options)


def digest_of_rest(loader):
    digest = hashlib.sha1()
    for batch in islice(loader.forever(), 100):
        values = batch["own"] if isinstance(batch, dict) else batch
        digest.update(b"".join(it.tobytes() for it in flatten(values)))
    return digest.hexdigest()[:16]


def record(name):
    """Records a state after 40 steps, and the digest of what follows."""
    (loader := loader_of(name)).skip(40)
    return {"state": loader.state_dict(), "rest": digest_of_rest(loader)}


if __name__ == "__main__":
    record_missing(FILE, STREAMS, record)
