"""resume.py LOADER FIRST|RESUME SCRATCH: seconds to a batch of 100 million shuffled samples.

It prints them, and the MB by which the trainer's peak memory grew.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch

SAMPLES, BATCH = 100_000_000, 64
DONE = SAMPLES // BATCH * 9 // 10 * BATCH


def moved_on(state, name=""):
    """Takes torchdata's state after two batches, and edits it to stand at 90% of the epoch."""
    if isinstance(state, dict):
        return {key: moved_on(value, key) for key, value in state.items()}
    if "yielded" in name and "worker" not in name and state in (2, 2 * BATCH):
        return DONE if state == 2 * BATCH else DONE // BATCH
    return DONE // BATCH if name == "_snapshot_step" else state


def main(loader, mode, scratch):
    path, saved = Path(scratch) / "rows.npy", Path(scratch) / "torchdata.pt"
    if not path.exists():
        np.lib.format.open_memmap(path, "w+", np.uint8, (SAMPLES,))
    if loader == "torchdata":
        from torchdata.stateful_dataloader import StatefulDataLoader as Loader
    else:
        from seedfeed import Arrays
        from seedfeed import DataLoader as Loader
    before, begun = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    dataset = Arrays(x=path) if loader == "seedfeed" else range(SAMPLES)
    made = Loader(dataset, BATCH, True, num_workers=2)
    if mode == "resume" and loader == "torchdata":
        made.load_state_dict(moved_on(torch.load(saved)))
    elif mode == "resume":
        made.load_state_dict({**made.state_dict(), "position": str(DONE)})
    batches = iter(made)
    next(batches)
    seconds = time.perf_counter() - begun
    print(seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6)
    if mode == "first" and loader == "torchdata":
        next(batches)
        torch.save(made.state_dict(), saved)


if __name__ == "__main__":
    main(*sys.argv[1:])
