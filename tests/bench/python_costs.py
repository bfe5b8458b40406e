"""python_costs.py WORK LOADER: what starting Python workers costs, in time or in memory.

It prints samples per second for "short-epochs", and megabytes for "strings".
"""

import os
import sys
import time
from itertools import islice
from pathlib import Path

import torch

import seedfeed

KINDS = {"seedfeed": seedfeed.DataLoader, "torch": torch.utils.data.DataLoader}


class Records:
    def __init__(self):
        self.rows = [{"name": f"{row:09}.jpg", "label": row % 1000} for row in range(10**6)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]["label"]


def short_epochs(kind):
    """Times epochs of 20 batches, each from before its workers start until they have ended."""
    dataset = Records()
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=20 * 64)
    loader, begun = kind(dataset, 64, sampler=sampler, num_workers=2), time.perf_counter()
    return sum(len(batch) for _ in range(20) for batch in loader) / (time.perf_counter() - begun)


def family(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def strings(kind):
    """Returns the proportional set size of the trainer and all its processes, after 100 batches."""
    paths = [f"/data/train/n{row % 1000:08}/{row:09}.JPEG" for row in range(5 * 10**6)]
    batches = iter(kind(paths, 64, shuffle=True, num_workers=8))
    list(islice(batches, 100))
    texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family(os.getpid())]
    return sum(int(text.split("\nPss:")[1].split()[0]) for text in texts) * 1024 / 1e6


if __name__ == "__main__":
    print({"short-epochs": short_epochs, "strings": strings}[sys.argv[1]](KINDS[sys.argv[2]]))
