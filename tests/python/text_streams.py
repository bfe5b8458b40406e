"""The loaders whose streams tests/fixtures/documents pins.

To record the entries that the folder does not have yet, run this file. It changes no other.
"""

import hashlib
import json
from itertools import islice

import numpy as np
from torch.utils.data import Subset

import seedfeed as sf
from support import FIXTURES, cli, record_missing

FOLDER = FIXTURES / "documents"


def web():
    return sf.Documents(FOLDER / "web.idx")


def cut():
    return sf.Documents(FOLDER / "web.bin", eos=0)


def chat():
    return sf.Documents(FOLDER / "chat.idx")


def mix(length):
    rows = {"web": sf.Packed(web(), 16), "cut": Subset(sf.Packed(cut(), 16), [4, 1, 9])}
    return sf.Mix(rows, {0: {"web": 1}, 5: {"web": 0.6, "cut": 0.4}}, length)


SOURCES = {
    "documents": web,
    "cut": cut,
    "masked": chat,
    "best_fit": lambda: sf.Packed(web()[::-1], 16),
    "concat": lambda: sf.Packed(cut(), 16, "concat", style="megatron", pad=7),
    "truncate": lambda: sf.Packed(chat(), 16, "concat", "truncate", "transformers"),
    "drop": lambda: sf.Packed(Subset(chat(), range(1, 30, 2)), 16, "best_fit", "drop", "megatron"),
    "mix": lambda: mix(50),
    "endless": lambda: mix(None),
    "buckets": web,
}


def loader_of(name):
    source = SOURCES[name]()
    order = {"batch_size": 2, "shuffle": True}
    if name == "buckets":
        order = {"batch_sampler": sf.Buckets(source.lengths, 100)}
    return sf.DataLoader(source, **order, num_workers=1, seed=15, output="numpy")


def digest_of_rest(loader):
    digest = hashlib.sha1()
    for batch in islice(loader.forever(), 60):
        for name, field in (batch if isinstance(batch, dict) else batch._asdict()).items():
            for value in map(np.asarray, field if isinstance(field, list) else [field]):
                digest.update(f"{name}{value.dtype}{value.shape}".encode() + value.tobytes())
    return digest.hexdigest()[:16]


def record(name):
    """Records a state after three steps, the digest of what follows, and the job and its digest."""
    loader = loader_of(name)
    loader.skip(3)
    job = FOLDER / f"{name}.json"
    job.write_text(json.dumps(json.loads(loader.job_json().replace(f"{FOLDER}/", ""))) + "\n")
    digest = cli("run", job, "--epochs=3").stdout.split()[-1:]
    return {"state": loader.state_dict(), "rest": digest_of_rest(loader), "digest": digest}


if __name__ == "__main__":
    record_missing(FOLDER / "streams.json", SOURCES, record)
