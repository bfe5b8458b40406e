"""The corpora of the language-model works, and those of their figures that have no peer."""

import os
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "python"))

EOS, SEQ_LEN = 50256, 4096


def web_lengths(count, sigma=1.0):
    return np.random.default_rng(0).lognormal(np.log(500), sigma, count).astype(np.int32) + 1


def sparse_pair(prefix, lengths):
    from corpora import write_index

    with open(f"{prefix}.bin", "wb") as file:
        file.truncate(2 * int(lengths.sum(dtype=np.int64)))
    return write_index(prefix, lengths, "uint16")


def make_packed(scratch):
    """Writes 200,000 documents of random tokens."""
    lengths = web_lengths(200_000)
    starts = np.r_[0, np.cumsum(lengths)]
    sparse_pair(scratch / "web", lengths)
    tokens = np.random.default_rng(0).integers(0, EOS, starts[-1], np.uint16)
    tokens[starts[1:] - 1] = EOS
    tokens.tofile(scratch / "web.bin")
    np.save(scratch / "web.npy", starts)


def make_prepare(scratch):
    """Writes 50 MB of text, which is Python's standard library again and again."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    library = Path(sysconfig.get_path("stdlib"))
    paths = sorted(it for it in library.rglob("*.py") if "site-packages" not in it.parts)
    text = "".join(path.read_text(errors="replace") for path in paths)
    text = (text * (50_000_000 // len(text) + 1))[:50_000_000]
    column = [text[at : at + 2500] for at in range(0, len(text), 2500)]
    pq.write_table(pa.table({"text": column}), scratch / "text.parquet")


def _under(value, limit):
    return f"{'meeting' if value < limit else 'MISSING'} under {limit}"


def padding(photos, scratch):
    import seedfeed as sf

    for sigma in (0.5, 1.0, 1.5):
        documents = sf.Documents(sparse_pair(scratch / "padding", web_lengths(10**6, sigma)))
        summary = sf.Packed(documents, SEQ_LEN).summary
        share = 100 * summary.padded / (summary.padded + summary.kept)
        yield f"sigma {sigma}: {share:.3f}% padding, {_under(share, 0.5)}"


def _first_batch(index, method, cache, position):
    """Runs in a process of its own. Prints the seconds to the first batch, and the memory."""
    import seedfeed as sf
    from support import descendants

    def own_bytes(pids):
        texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
        kinds = ("\nPss_Anon:", "\nPss_Shmem:")
        return 1024 * sum(int(text.split(it)[1].split()[0]) for text in texts for it in kinds)

    before, begun = own_bytes([os.getpid()]), time.perf_counter()
    rows = sf.Packed(sf.Documents(index, cache_dir=cache), SEQ_LEN, method, style="megatron")
    loader = sf.DataLoader(rows, 8, True, num_workers=2, seed=0)
    if float(position):
        loader.load_state_dict(
            {**loader.state_dict(), "position": int(float(position) * len(rows))}
        )
    batches = iter(loader)
    next(batches)
    seconds = time.perf_counter() - begun
    for _ in range(1000):
        next(batches)
    print(seconds, own_bytes([os.getpid(), *descendants(os.getpid())]) - before)


def large_corpus(photos, scratch):
    """Memory is the table's file, and what the trainer, the daemon and the workers have taken."""
    count = 10**8
    index = sparse_pair(scratch / "large", web_lengths(count))
    os.sync()

    def measure(method, cache, position=0):
        # A first run and a resume find nothing in the page cache.
        for path in [index, *cache.glob("*")] if position or not cache.exists() else ():
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        command = [sys.executable, __file__, index, method, cache, str(position)]
        return [
            *map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
        ]

    for method in ("best_fit", "concat"):
        caches = [scratch / f"{method}-{number}" for number in range(3)]
        rounds = [
            (measure(method, it), measure(method, it), measure(method, it, 0.9)) for it in caches
        ]
        first, later, resumed = (
            statistics.median(it[0] for it in runs) for runs in zip(*rounds, strict=True)
        )
        table = sum(it.stat().st_size for it in caches[0].iterdir()) / count
        others = max(run[1] for runs in rounds for run in runs) / count
        yield f"{method}: first time {first:.2f} s, {_under(first, 10)}"
        verdict = _under(max(later, resumed), 1)
        yield f"{method}: then {later:.3f} s, at a resume {resumed:.3f} s, {verdict}"
        verdict = _under(table + others, 16)
        yield f"{method}: {table:.2f} bytes a document in the table, {others:.2f} more, {verdict}"


FIGURES = {it.__name__: it for it in (padding, large_corpus)}

if __name__ == "__main__":
    _first_batch(*sys.argv[1:])
