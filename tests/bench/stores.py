"""The figures of reading from S3, and of ranks that start together.

Run as `stores.py PHOTOS SCRATCH`, it takes the former, and must have a network of its own.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, repeat
from pathlib import Path

import numpy as np

import seedfeed as sf
from contenders import pull_for
from scale import ROUNDS
from store_contenders import BATCH, BUCKET, SEQ_LEN, SHARDS, photos_in

sys.path.append(str(Path(__file__).parents[1] / "python"))
from corpora import write_index
from proxy import proxy_for
from s3_server import KEY_ID, KEYS, PRIVATE, PUBLIC, S3Server, environment_for
from stored_sources import write_tar
from support import descendants, for_ray

BUILD = Path(__file__).parents[2] / "build"
PEERS = ("webdataset", "mosaic", "litdata", "s3torchconnector")
PER_SHARD, TOKENS, DELAY_MS = 960, 4 * 10**8, 30


def met(condition, target):
    return f"{'meeting' if condition else 'MISSING'} {target}"


def write_datasets(photos, folder):
    """Mosaic Streaming and LitData get the same JPEGs, in their own formats."""
    from litdata.streaming import Cache
    from streaming import MDSWriter

    files = [it.read_bytes() for it in sorted(Path(photos).glob("*/*"))]
    samples = [{"jpg": files[it % len(files)], "cls": it % 10} for it in range(SHARDS * PER_SHARD)]
    for shard in range(SHARDS):
        own = enumerate(samples[shard * PER_SHARD :][:PER_SHARD])
        members = [
            it
            for key, row in own
            for it in ((f"{key}.jpg", row["jpg"]), (f"{key}.cls", b"%d" % row["cls"]))
        ]
        write_tar(folder / "shards" / f"{shard:02}.tar", members)
    (folder / "litdata").mkdir()
    chunks = Cache(str(folder / "litdata"), chunk_bytes="64MB")
    with MDSWriter(columns={"jpg": "bytes", "cls": "int"}, out=str(folder / "mosaic")) as writer:
        for place, sample in enumerate(samples):
            writer.write(sample)
            chunks[place] = sample
    chunks.done()
    chunks.merge()
    return sum(len(it["jpg"]) for it in samples)


def upload(server, photos, scratch):
    photo_bytes = write_datasets(photos, scratch)
    for name, buckets in (
        ("shards", (PRIVATE, PUBLIC)),
        ("mosaic", [PRIVATE]),
        ("litdata", [PRIVATE]),
    ):
        for bucket in buckets:
            server.upload(scratch / name, bucket, name)
        if name != "shards":
            shutil.rmtree(scratch / name)
    draws = np.random.default_rng(0)
    lengths = draws.lognormal(np.log(500), 1, TOKENS // 825).astype(np.int32) + 1
    server.put(
        PRIVATE, "tokens.idx", Path(write_index(scratch / "tokens", lengths, "uint16")).read_bytes()
    )
    server.put(PRIVATE, "tokens.bin", draws.integers(0, 50257, lengths.sum(), np.uint16).tobytes())
    os.sync()
    return photo_bytes


class Bench:
    """Rates are taken through the lighter `relay`, and the rest through `proxy`, which counts."""

    def __init__(self, server, proxy, relay, scratch):
        self.server, self.proxy, self.relay, self.scratch = server, proxy, relay, scratch
        self.relay_url = f"http://127.0.0.1:{int(relay.stdout.readline())}"

    def rates(self, *names):
        """Yields a line for each contender, and returns their medians."""
        program, measured = Path(__file__).with_name("store_contenders.py"), {}
        arguments = [self.scratch, str(self.server.process.pid), str(self.relay.pid)]
        environment = {**os.environ, **environment_for(self.relay_url)}
        for name in names * ROUNDS:
            done = subprocess.run(
                [sys.executable, program, name, *arguments],
                capture_output=True,
                text=True,
                env=environment,
            )
            if done.returncode != 0 and name in PEERS:
                yield f"{name} failed in one run: {done.stderr.strip().splitlines()[-1][-200:]}"
                continue
            assert done.returncode == 0, f"{name} failed: {done.stderr[-2000:]}"
            measured.setdefault(name, []).append(
                [*map(float, done.stdout.splitlines()[-1].split())]
            )
        medians = {name: np.median(it, 0) for name, it in measured.items()}
        for name, (rate, ours, server, proxy, _) in medians.items():
            rates = [it[0] for it in measured[name]]
            yield (
                f"{name:<22}{rate:>6.0f} samples/s ({min(rates):.0f}-{max(rates):.0f}); CPU for a "
                f"sample: {ours:.0f} us its own, {server:.0f} the server's, {proxy:.0f} the proxy's"
            )
        return medians

    def scan(self):
        sf.TarShards(f"{self.scratch}/shards/*.tar").save_index(self.scratch / "local.index")
        size = sum(it.stat().st_size for it in (self.scratch / "shards").iterdir())
        begun, _ = time.perf_counter(), self.proxy.seen()
        source = sf.TarShards(f"{BUCKET}/shards/*.tar")
        seconds, seen = time.perf_counter() - begun, self.proxy.seen()
        source.save_index(self.scratch / "remote.index")
        passes = seen["bytes"] / size
        yield f"a scan of {size / 1e9:.2f} GB: {seconds:.1f} s, {passes:.3f} passes over the shards"

    def photos(self):
        medians = yield from self.rates("seedfeed-disk", "seedfeed-s3", *PEERS)
        disk, ours = medians["seedfeed-disk"], medians["seedfeed-s3"]
        failed = [it for it in PEERS if it not in medians]
        assert not failed, f"the best peer is unknown, since every run of {failed} failed"
        share, ratio = ours[0] / disk[0], ours[0] / max(medians[it][0] for it in PEERS)
        yield f"photos: {share:.0%} of the rate from disk, {met(share >= 0.7, '70%')}"
        ceiling = disk[1] / (disk[1] + ours[2] + ours[3])
        yield f"photos: the server and the proxy leave CPU time for {ceiling:.0%} of that rate"
        yield f"photos: {disk[1] / ours[1]:.0%} of that rate for each second of its own CPU time"
        yield f"photos: {ratio:.2f}x the best peer, {met(ratio >= 1.5, '1.5x')}"

    def bare_rate(self):
        """Returns the rows a second that the program curl gets, with as many requests in flight."""
        count, row, draws = 8000, 2 * (SEQ_LEN + 1), random.Random(0)
        settings = (
            f"url = {self.relay_url}/{PRIVATE}/tokens.bin\naws-sigv4 = aws:amz:us-east-1:s3\n"
            f"user = {KEY_ID}:{KEYS[KEY_ID]}\noutput = /dev/null\nfail\n"
            'header = "x-amz-content-sha256: UNSIGNED-PAYLOAD"\n'
        )
        starts = [draws.randrange(TOKENS) for _ in range(count)]
        config = "next\n".join(f"{settings}range = {it}-{it + row - 1}\n" for it in starts)
        command = [
            "curl",
            "-s",
            "--parallel",
            "--parallel-immediate",
            "--parallel-max",
            "256",
            "-K",
            "-",
        ]
        begun = time.perf_counter()
        subprocess.run(command, input=config, text=True, check=True, stderr=subprocess.DEVNULL)
        return count / (time.perf_counter() - begun)

    def tokens(self):
        medians = yield from self.rates("seedfeed-tokens", "seedfeed-concat", "seedfeed-best_fit")
        bare = statistics.median(self.bare_rate() for _ in range(ROUNDS)) * SEQ_LEN / 1e6
        yield f"a bare client gets {bare:.1f} million tokens a second, in one request a row"
        for name, (rate, *_, each) in medians.items():
            tokens = rate * SEQ_LEN / 1e6
            verdict = met(tokens >= min(4, bare / each), "4 or the bare client's requests")
            yield f"{name}: {tokens:.1f} million tokens/s, {each:.1f} requests a row, {verdict}"

    def share(self, photo_bytes):
        self.proxy.seen()
        with photos_in(BUCKET, self.scratch, rank=3, world_size=8) as loader:
            sum(1 for _ in loader)
            time.sleep(1)  # What it prefetches of the next epoch counts too.
        ratio = self.proxy.seen()["bytes"] / (photo_bytes / 8)
        yield f"one rank of 8 fetches {ratio:.3f}x its share, {met(ratio <= 1.1, '1.1x')}"

    def resume(self):
        with photos_in(BUCKET, self.scratch) as loader:
            loader.skip(len(loader) * 9 // 10)
            state, times = loader.state_dict(), []
        for _ in range(ROUNDS):
            begun = time.perf_counter()
            with photos_in(BUCKET, self.scratch) as loader:
                loader.load_state_dict(state)
                next(iter(loader))
                times.append(time.perf_counter() - begun)
        seconds = statistics.median(times)
        yield f"opening, and the first batch at 90%: {seconds:.2f} s, {met(seconds < 1, '1 s')}"

    def second_epoch(self):
        """The loaders take short turns, as the machine drifts by more than they differ."""
        cache = {"disk_cache": (self.scratch / "cache", "4GB")}
        with (
            photos_in(self.scratch, self.scratch) as local,
            photos_in(BUCKET, self.scratch, **cache) as cached,
        ):
            assert sum(1 for _ in local) == sum(1 for _ in cached)
            self.proxy.seen()
            streams, turns = [chain.from_iterable(repeat(it)) for it in (local, cached)], []
            for stream in streams * 8 * ROUNDS:
                pull_for(stream, 0.4)  # This empties what was prefetched.
                turns.append(BATCH * pull_for(stream, 0.6))
            requests = self.proxy.seen()["requests"]
        pairs = np.reshape(turns, (-1, 2))
        share = np.median(pairs[:, 1] / pairs[:, 0])
        yield "later epochs: {:.0f} samples/s from disk, {:.0f} cached".format(*np.median(pairs, 0))
        yield f"later epochs: {requests} requests, {met(requests == 0, 'none')}"
        yield f"later epochs: {share:.0%} of the local rate, {met(share >= 0.9, '90%')}"


@contextmanager
def serving(scratch):
    with ExitStack() as running:
        running.callback((server := S3Server(scratch / "server")).kill)
        (proxy := running.enter_context(proxy_for(server.port))).set(
            delay=DELAY_MS / 1000, log=False
        )
        command = [BUILD / "release" / "bin" / "delay", str(server.port), str(DELAY_MS)]
        running.callback((relay := subprocess.Popen(command, stdout=subprocess.PIPE)).kill)
        os.environ.update(environment_for(proxy.url))
        yield Bench(server, proxy, relay, scratch)


def main(photos, scratch):
    with serving(scratch) as it:
        photo_bytes = upload(it.server, photos, scratch)
        figures = (
            it.scan(),
            it.photos(),
            it.tokens(),
            it.share(photo_bytes),
            it.resume(),
            it.second_epoch(),
        )
        for line in chain(*figures):
            print(line, flush=True)


def stores(photos, scratch):
    """The peers bring cloud libraries with them, so all of this runs with only loopback."""
    (folder := scratch / "stores").mkdir()
    alone, environment = for_ray(folder)
    environment["PYTHONPATH"] = f"{BUILD / 'peers-store'}:{BUILD / 'peers-text'}"
    environment.update(AWS_EC2_METADATA_DISABLED="true", LITDATA_DISABLE_VERSION_CHECK="1")
    command = [*alone, sys.executable, __file__, photos, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as running:
        yield from map(str.rstrip, running.stdout)
    shutil.rmtree(folder)
    assert running.returncode == 0


RANK = """
import sys
import seedfeed as sf
input("ready\\n")
source = sf.ImageFolder(sys.argv[1], sf.Resize((8, 8)), index=sys.argv[3] or None)
loader = sf.DataLoader(source, 8, True, num_workers=1, rank=int(sys.argv[2]), world_size=8)
next(iter(loader))
input("started\\n")
"""


def megabytes(pids):
    """Counts the processes' private memory, and each index that they have once."""
    private, indexes = 0, {}
    for pid in pids:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        private += int(rollup.split("Pss_Anon:")[1].split()[0]) * 1024
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # A worker has closed a photo meanwhile.
                if "seedfeed-index" in os.readlink(link):
                    indexes[link.stat().st_ino] = link.stat().st_size
    return (private + sum(indexes.values())) / 1e6


def start_ranks(count, root, index=""):
    """Returns the seconds from making the source to the last rank's first batch, and the memory."""
    command = [sys.executable, "-c", RANK, root]
    running = [
        subprocess.Popen([*command, str(it), index], stdin=-1, stdout=-1, text=True)
        for it in range(count)
    ]
    assert {it.stdout.readline() for it in running} == {"ready\n"}
    begun = time.perf_counter()
    for it in running:
        print(file=it.stdin, flush=True)
    assert {it.stdout.readline() for it in running} == {"started\n"}
    seconds = time.perf_counter() - begun
    memory = megabytes([pid for it in running for pid in (it.pid, *descendants(it.pid))])
    for it in running:
        it.communicate("\n")
    return seconds, memory


def ranks(photos, scratch):
    """Each rank is a trainer with a private daemon. Every class is a link to the same folder."""
    (folder := scratch / "ranks" / "class").mkdir(parents=True)
    photo = shutil.copy(min(Path(photos).glob("*/*"), key=os.path.getsize), folder.parent)
    for it in range(1300):
        os.link(photo, folder / f"n01440764_{it:05}.JPEG")
    large, small, index = (folder.with_name(it) for it in ("large", "small", "index"))
    for root, classes in ((large, 1000), (small, 1)):
        root.mkdir()
        for it in range(classes):
            (root / f"n{it:08}").symlink_to(folder)
    sf.ImageFolder(large).save_index(index)
    cases = [(count, *it) for it in ([small], [large], [large, index]) for count in (1, 8)]
    medians = np.median([[start_ranks(*it) for it in cases] for _ in range(ROUNDS)], 0)
    bare, *pairs = medians.reshape(3, 2, 2)
    names = "1,300 files", "1.3 million files", "1.3 million, by a saved index"
    for name, (one, eight) in zip(names, (bare, *pairs), strict=True):
        yield "{}: {:.2f} s and {:.0f} MB; 8 ranks: {:.2f} and {:.0f}".format(name, *one, *eight)
    times = pairs[0][1, 0] / pairs[0][0, 0]
    yield f"8 ranks that scan take {times:.2f}x the time of one, {met(times <= 1.3, '1.3x')}"
    for name, pair in zip(names[1:], pairs, strict=True):
        one, eight = (pair - bare)[:, 1]
        verdict = met(eight <= 1.3 * one, "1.3x")
        yield f"{name}: they add {one:.0f} MB to one rank and {eight:.0f} MB to 8, {verdict}"


FIGURES = {"stores": stores, "ranks": ranks}

if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
