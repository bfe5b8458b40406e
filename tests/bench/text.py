"""text.py WORK LOADER PHOTOS SCRATCH: one loader on a language-model work. Prints samples a second.

In `packed` a sample is a row of 4,096 tokens, and in `prepare` it is a document.
"""

import os
import sys
import tempfile
import time
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from contenders import TIMED_SECONDS, WARM_SECONDS, pull_for
from language import EOS, SEQ_LEN
from peers import WORKERS

BATCH = 64  # Every peer is faster at this size than at a smaller one.
TOKENIZER = "openai-community/gpt2"


def documents_in(scratch):
    """Returns the corpus's tokens, and where each document starts."""
    return np.asarray(np.memmap(scratch / "web.bin", np.uint16, "r")), np.load(scratch / "web.npy")


def under_torch(dataset, **options):
    import torch

    torch.set_num_threads(1)
    return torch.utils.data.DataLoader(
        dataset, BATCH, num_workers=WORKERS, prefetch_factor=8, **options
    )


def seedfeed(kind, scratch):
    import seedfeed as sf

    method, style = (
        ("concat" if kind == "concat" else "best_fit"),
        ("transformers" if kind == "transformers" else "megatron"),
    )
    rows = sf.Packed(sf.Documents(scratch / "web.idx"), SEQ_LEN, method, style=style)
    return sf.DataLoader(rows, BATCH, True, num_workers=WORKERS, drop_last=True)


def megatron(kind, scratch):
    """Its other way to restart the positions, inter_document_masking, is slower."""
    from megatron.core.datasets import gpt_dataset, indexed_dataset, utils

    config = gpt_dataset.GPTDatasetConfig(
        random_seed=0,
        sequence_length=SEQ_LEN,
        blend=([str(scratch / "web")], None),
        split="100,0,0",
        path_to_cache=str(scratch / "megatron"),
        tokenizer=SimpleNamespace(eod=EOS, vocab_size=EOS + 1, unique_identifiers={}),
        reset_position_ids=kind != "no_positions",
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    pair = indexed_dataset.IndexedDataset(str(scratch / "web"))
    everything = np.arange(len(pair), dtype=np.int32)
    return under_torch(
        gpt_dataset.GPTDataset(pair, "web", everything, 10**6, utils.Split.train, config)
    )


class _Documents:
    def __init__(self, scratch, most):
        self.scratch, self.most, self.opened = scratch, most, None
        self.count = len(documents_in(scratch)[1]) - 1

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        tokens, starts = self.opened = self.opened or documents_in(self.scratch)
        return {"tokens": tokens[starts[index] : starts[index + 1]][: self.most]}


def _widened(batch):
    tokens = batch["tokens"].astype(np.int64)
    return {
        "tokens": tokens,
        "labels": np.roll(tokens, -1, 1),
        "positions": batch["tokens_positions"],
    }


def grain(kind, scratch):
    """Its best fit cannot split a document, so long ones are cut short for it."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    source = _Documents(scratch, SEQ_LEN if kind == "best_fit" else None)
    reading = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    documents = grain.MapDataset.source(source).seed(0).shuffle().repeat().to_iter_dataset(reading)
    lengths = {"length_struct": {"tokens": SEQ_LEN}}
    if kind == "best_fit":
        rows = grain.experimental.BestFitPackIterDataset(documents, **lengths, num_packing_bins=128)
    else:
        rows = grain.experimental.ConcatThenSplitIterDataset(documents, **lengths)
    options = grain.MultiprocessingOptions(WORKERS, per_worker_buffer_size=4)
    return rows.batch(BATCH).map(_widened).mp_prefetch(options)


def as_shards(folder, samples):
    from streaming import MDSWriter

    if not folder.exists():
        with MDSWriter(out=str(folder), columns={"input_ids": "ndarray:uint16"}) as writer:
            for tokens in samples:
                writer.write({"input_ids": tokens})
    return str(folder)


def zephon(kind, scratch):
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    tokens, starts = documents_in(scratch)
    shards = Dataset.from_path(
        "web", as_shards(scratch / "documents", np.split(tokens, starts[1:-1]))
    )
    work = StaticMixtureWorkSource(
        [shards], {"web": 1.0}, shuffle_within_shard=True, exhausted_policy="repeat"
    )
    rows = Pipeline(work).pack_flat(SEQ_LEN, algorithm="wrap", tokens_field="input_ids")
    batches = rows.batch(BATCH).options(runner="inline", mtp_mode=True)
    return (batch.to_training(return_labels=True) for batch in batches)


def _with_labels(samples):
    import torch

    tokens = torch.from_numpy(np.stack([it["input_ids"] for it in samples]).astype(np.int64))
    places = torch.arange(SEQ_LEN)
    starts = ((tokens[:, :-2] == EOS) * places[1:]).cummax(1).values
    positions = places - torch.nn.functional.pad(starts, (1, 0))
    return {
        "tokens": tokens[:, :-1].contiguous(),
        "labels": tokens[:, 1:].contiguous(),
        "positions": positions,
    }


def mosaic(kind, scratch):
    """It does not pack, so it reads rows that were cut beforehand, and finds positions from eos."""
    from streaming import StreamingDataset

    tokens, _ = documents_in(scratch)
    rows = tokens[: len(tokens) - len(tokens) % (SEQ_LEN + 1)].reshape(-1, SEQ_LEN + 1)
    dataset = StreamingDataset(
        local=as_shards(scratch / "rows", rows), shuffle=True, batch_size=BATCH
    )
    return under_torch(dataset, collate_fn=_with_labels, persistent_workers=True)


def prepare(loader, scratch):
    """The time of `datasets` leaves out its reading of the Parquet file."""
    import datasets
    from tokenizers import Tokenizer

    import seedfeed as sf

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer, path = Tokenizer.from_pretrained(TOKENIZER), str(scratch / "text.parquet")

    def encode(batch):
        return {"input_ids": [[*it.ids, EOS] for it in tokenizer.encode_batch_fast(batch["text"])]}

    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        dataset = datasets.Dataset.from_parquet(path, cache_dir=cache)
        features = datasets.Features({"input_ids": datasets.List(datasets.Value("uint16"))})
        begun = time.perf_counter()
        if loader == "seedfeed":
            sf.prepare(path, tokenizer=tokenizer, eos=EOS, cache_dir=cache, num_workers=WORKERS)
        else:
            dataset.map(
                encode, batched=True, remove_columns=["text"], features=features, num_proc=WORKERS
            )
        return len(dataset) / (time.perf_counter() - begun)


def main(work, loader, photos, scratch):
    if work == "prepare":
        return prepare(loader, Path(scratch))
    name, _, kind = loader.partition("-")
    batches = chain.from_iterable(repeat(globals()[name](kind, Path(scratch))))
    next(batches)
    pull_for(batches, WARM_SECONDS)
    return BATCH * pull_for(batches, TIMED_SECONDS)


if __name__ == "__main__":
    print(main(*sys.argv[1:]), flush=True)
