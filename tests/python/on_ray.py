"""The trials of remote_workers, on a cluster of several nodes on this machine.

test_remote_workers.py runs this with pytest, in a network namespace that has only loopback.
"""

import gc
import os
import re
import shutil
import signal
import sys
import threading
import time
import warnings
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue

import numpy as np
import pytest
import ray
import torch
from ray.cluster_utils import Cluster

import seedfeed as sf
from support import (
    AUGMENT,
    REPOSITORY,
    Made,
    alive,
    command_of,
    descendants,
    eventually,
    mapping_of,
    row_digests,
    rows_of,
    run,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:(seedfeed|on_ray)")
STORE = {"object_store_memory": 200 * 2**20}


@pytest.fixture(scope="module")
def cluster():
    # Ray takes half a minute to declare a node dead, unless it is told to look more often.
    quick = {"health_check_period_ms": 500, "health_check_failure_threshold": 6}
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": quick, **STORE}
    cluster = Cluster(True, head_node_args={**head, "node_ip_address": "127.0.0.1"})
    ray.init(cluster.address, _node_ip_address="127.0.0.1")
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def add_node(cluster):
    def add(cpus=1, **environment):
        options = {"node_ip_address": "127.0.0.1", "env_vars": environment, **STORE}
        return cluster.add_node(num_cpus=cpus, **options)

    yield add
    gc.collect()
    for node in [*cluster.worker_nodes]:
        cluster.remove_node(node)


def states(loader):
    return sorted(it["state"].replace("slow", "working") for it in actors_of(loader))


def actors_of(loader):
    return loader.stats()["remote_workers"]


class Reader:
    """Reads a loader and a local one side by side, and checks each batch."""

    def __init__(self, dataset, size, remote, digest=rows_of, **options):
        self.loader = sf.DataLoader(dataset, size, seed=4, **options, **remote)
        options.update(num_workers=0, persistent_workers=False)
        local = sf.DataLoader(dataset, size, seed=4, **options)
        self.pairs = zip(self.loader.forever(), local.forever(), strict=True)
        self.digest = digest

    def read(self, count):
        for batch, expected in islice(self.pairs, count):
            assert type(batch) is type(expected) and self.digest(batch) == self.digest(expected)

    def until(self, condition):
        assert eventually(lambda: self.read(4) or condition(), 40), actors_of(self.loader)

    def until_remote(self, count=1):
        """Reads until that many actors have each made some more batches."""
        before = [it["batches"] for it in actors_of(self.loader)]

        def busy():
            now = (it["batches"] for it in actors_of(self.loader))
            return sum(it > old + 5 for it, old in zip(now, before, strict=True)) >= count

        self.until(busy)


def noisy(index):
    time.sleep(0.001)
    return np.array([index, np.random.rand(), torch.rand(()).item(), sf.rng().random()])


@pytest.mark.parametrize("kind", ["native", "python"])
def test_the_stream_holds_while_nodes_are_killed_added_and_all_lost(
    cluster, add_node, source, kind
):
    first, second = add_node(), add_node()
    dataset, workers = (source, 1) if kind == "native" else (Made(10**6, noisy), 0)
    reader = Reader(dataset, 4, {"remote_workers": 2, "num_workers": workers}, shuffle=True)
    reader.until_remote(2)
    assert len({it["node"] for it in actors_of(reader.loader)}) == 2
    with pytest.warns(UserWarning, match=r"remote worker \d \(.*node \w+\) is lost"):
        cluster.remove_node(first, allow_graceful=False)
        reader.until(lambda: states(reader.loader) == ["lost", "working"])
    third = add_node()
    reader.until_remote(2)
    with pytest.warns(UserWarning, match="is lost"):
        for node in (second, third):
            cluster.remove_node(node, allow_graceful=False)
        reader.until(lambda: states(reader.loader) == ["lost", "lost"])
    reader.read(50)
    assert 0 < sum(it["share"] for it in actors_of(reader.loader)) < 1


def test_every_kind_of_job_gives_the_local_batches(add_node, photos, source, tmp_path):
    @dataclass
    class Local:
        rows: torch.Tensor

    def by_record(batch):
        return row_digests(batch, len(batch.label))

    add_node(2)
    photos = shutil.copytree(photos, tmp_path / "other" / "photos")
    (photos / "class0" / "bad.jpg").write_bytes(b"no image")
    other = sf.ImageFolder(photos, AUGMENT)
    weighted = torch.utils.data.WeightedRandomSampler(range(24), 500)
    stepped = sf.ImageFolder(photos, [*AUGMENT, lambda image: np.asarray(image) // 2])
    kept = {"num_workers": 1, "persistent_workers": True}
    shuffled = {"sampler": torch.utils.data.SubsetRandomSampler(range(20))}
    np.arange(9000, dtype=np.uint16).tofile(tmp_path / "tokens.bin")
    documents = sf.Documents(tmp_path / "tokens.bin", dtype="uint16", eos=77)
    for dataset, digest, options in [
        (other, rows_of, {"sampler": weighted, "on_error": "replace"}),
        (torch.utils.data.Subset(source, [*range(1, 21)]), rows_of, {"rank": 1, "world_size": 3}),
        (sf.ImageFolder(photos, ragged=True)[2:], by_record, {"on_error": "replace", **shuffled}),
        (sf.Mix({"a": source, "b": source[:5]}, {"a": 1, "b": 2}), rows_of, {"output": "numpy"}),
        (sf.Packed(documents, 64, style="transformers"), repr, {"shuffle": True}),
        (stepped, rows_of, {"on_error": "replace", **kept}),
        (Made(9000, torch.rand), repr, {"collate_fn": lambda it: Local(it[0][:3]), **kept}),
    ]:
        remote = {"remote_workers": 1, "remote_options": {"num_cpus": 2}}
        reader = Reader(dataset, 3, remote, digest, **options)
        reader.until_remote()
        reader.loader.close()


def test_each_epoch_resume_and_peek_sees_the_dataset_as_it_then_is(add_node):
    class Shifted(Made):
        shift = 0

        def __getitem__(self, index):
            time.sleep(0.002)
            return index + self.shift

    add_node()
    dataset = Shifted(10**4)
    loader = sf.DataLoader(dataset, None, num_workers=1, remote_workers=1)
    for dataset.shift in (0, 5):
        before = loader.stats()["remote_workers"][0]["batches"]
        for step, value in enumerate(loader):
            assert value == step + dataset.shift
            if step == 9:
                assert loader.get_batch(0, 77) == 77 + dataset.shift
                assert next(iter(loader)) == dataset.shift
            if actors_of(loader)[0]["batches"] > before + 20:
                break
        else:
            pytest.fail("the actor made nothing")
    (again := sf.DataLoader(dataset, None)).load_state_dict(loader.state_dict())
    assert next(iter(again)) == value + 1


def test_a_change_that_no_pickle_shows_is_found_at_the_next_epoch(add_node, monkeypatch):
    def make(index):
        time.sleep(0.002)
        return index + len(os.environ.get("SHIFT", ""))

    add_node()
    loader = sf.DataLoader(Made(100, make), None, remote_workers=1)
    assert eventually(lambda: [*loader] == [*range(100)] and actors_of(loader)[0]["batches"], 60)
    monkeypatch.setenv("SHIFT", "x")
    with pytest.warns(UserWarning, match="is refused.*something outside itself"):
        for _ in range(2):
            assert [*loader] == [*range(1, 101)]


def test_the_actors_go_to_whichever_iterator_is_in_use(add_node):
    add_node()
    dataset = Made(10**6, lambda index: time.sleep(0.002) or index)
    loader = sf.DataLoader(dataset, None, remote_workers=1)
    older = enumerate(loader)
    next(older)
    dataset.changed = True
    for batches in (enumerate(loader), older):
        before = actors_of(loader)[0]["batches"]
        while actors_of(loader)[0]["batches"] < before + 20:
            step, value = next(batches)
            assert step == value < 20_000


def test_a_slow_or_stopped_node_does_not_set_the_pace(add_node):
    def make(index):
        time.sleep(float(os.environ.get("PAUSE", 0.005)))
        return index

    add_node(), add_node(PAUSE="0.5")
    loader = sf.DataLoader(Made(10**6, make), 1, remote_workers=2)
    batches = iter(loader)
    assert eventually(lambda: next(batches) is None or states(loader) == ["working"] * 2, 60)
    values = [int(it) for it in islice(batches, 600)]
    assert values == [*range(values[0], values[0] + 600)]
    slow, quick = sorted(actors_of(loader), key=lambda it: it["batches"])
    assert slow["batches"] < 20 and quick["batches"] > 400

    actors = [it for it in descendants(os.getpid()) if b"SeedfeedActor" in command_of(it)]
    for pid in actors:
        os.kill(pid, signal.SIGSTOP)
    try:
        assert len(actors) == 2
        assert [int(it) for it in islice(batches, 50)] == [*range(values[-1] + 1, values[-1] + 51)]
    finally:
        for pid in actors:
            os.kill(pid, signal.SIGCONT)


def test_an_actor_that_is_late_is_reported_with_its_stage(add_node, monkeypatch, tmp_path):
    def wait_at(stage):
        while "ELSEWHERE" in os.environ and not (tmp_path / stage).exists():
            time.sleep(0.05)

    class Late(Made):
        def __setstate__(self, state):
            wait_at("loading")
            vars(self).update(state)

    def reported(text):
        with pytest.warns(UserWarning, match=f"remote worker 0.* has not started: .*{text}"):
            reader.until(lambda: text in actors_of(reader.loader)[0]["cause"])

    monkeypatch.setattr("seedfeed._remote.actors._QUIET_SECONDS", 1)
    dataset = Late(10**6, lambda index: wait_at("batch") or noisy(index))
    reader = Reader(dataset, 2, {"remote_workers": 1})
    reported("no node with room")
    add_node(ELSEWHERE="1")
    reported("loading")
    (tmp_path / "loading").touch()
    reported("first batch")
    (tmp_path / "batch").touch()
    reader.until_remote()
    assert actors_of(reader.loader)[0]["cause"] == ""


def test_each_rank_of_ray_train_has_actors_outside_its_placement_group(add_node, photos, tmp_path):
    import ray.train.torch

    def train():
        context = ray.train.get_context()
        ranks = {"rank": context.get_world_rank(), "world_size": context.get_world_size()}
        source = sf.ImageFolder(photos, [sf.RandomResizedCrop(16)])
        helped = sf.DataLoader(source, 4, shuffle=True, seed=0, remote_workers=1, **ranks)
        alone = sf.DataLoader(source, 4, shuffle=True, seed=0, **ranks)
        for batch, expected in zip(helped.forever(), alone.forever(), strict=True):
            assert torch.equal(batch.image, expected.image)
            fewest = torch.tensor(helped.stats()["remote_workers"][0]["batches"])
            torch.distributed.all_reduce(fewest, torch.distributed.ReduceOp.MIN)
            if fewest > 20:
                return (tmp_path / f"rank {ranks['rank']}").touch()

    add_node(2), add_node(2)
    ray.train.torch.TorchTrainer(
        train,
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path / "runs")),
    ).fit()
    assert len([*tmp_path.glob("rank *")]) == 2


def test_a_loader_may_be_collected_on_rays_own_thread(add_node):
    def collect(_):
        held.clear()
        gc.collect()
        collectors.put(threading.current_thread())

    add_node(2)
    held, collectors = [Reader(Made(10**6, noisy), 2, {"remote_workers": 1})], SimpleQueue()
    held[0].until_remote()
    (actor,) = (it for it in descendants(os.getpid()) if b"SeedfeedActor" in command_of(it))
    ray.remote(lambda: time.sleep(0.5)).remote().future().add_done_callback(collect)
    assert collectors.get(timeout=20) is not threading.main_thread()
    assert eventually(lambda: not alive(actor))


def refusal_of(dataset, **options):
    reader = Reader(dataset, 2, {"remote_workers": 1}, **options)
    with pytest.warns(UserWarning, match=r"remote worker 0 \(.*node \w+\) is refused") as said:
        reader.until(lambda: states(reader.loader) == ["refused"])
        reader.read(30)
    return str(said.pop(UserWarning).message)


def test_an_actor_that_sees_other_data_is_refused_by_name(add_node, photos, tmp_path):
    def failing(index):
        time.sleep(0.001)
        return np.array([1 / (index % 16 != 6 or "ELSEWHERE" not in os.environ)])

    add_node(ELSEWHERE="1")
    source = sf.ImageFolder(photos, AUGMENT)
    shutil.copy(photos / "class0" / "03.jpg", photos / "class0" / "new.jpg")
    assert "is for 23 samples, this dataset has 24" in refusal_of(source)
    differing = Made(10**6, lambda index: np.array([len(os.environ.get("ELSEWHERE", ""))]))
    assert "is not the same there" in refusal_of(differing)
    assert "ZeroDivisionError" in refusal_of(Made(10**6, failing))
    assert "could not load" in refusal_of(Made(10**6, failing), on_error="replace")


@pytest.mark.parametrize(
    ("code", "release"), [("__version__ = '0.1.0'", "0.1.0"), ("raise ImportError", "missing")]
)
def test_an_actor_of_another_release_is_refused_by_name(add_node, tmp_path, code, release):
    (tmp_path / "seedfeed.py").write_text(code)
    add_node(PYTHONPATH=str(tmp_path))
    assert f"its Seedfeed is {release}" in refusal_of(Made(10**6, noisy))


def test_a_datasets_error_is_the_one_that_a_local_run_raises(add_node):
    def make(index):
        time.sleep(0.002)
        return 1 / (index % 50 - 49)

    add_node()
    loader = sf.DataLoader(Made(10**6, make), None, remote_workers=1)
    batches = iter(loader)
    while actors_of(loader)[0]["batches"] < 200:
        assert len([*islice(batches, 49)]) == 49
        for _ in range(2):
            with pytest.raises(ZeroDivisionError, match="loading sample"):
                next(batches)
        loader.skip(1)


def test_the_example_prints_the_same_digest_with_and_without_actors(cluster, add_node, photos):
    add_node(2)
    command = [sys.executable, REPOSITORY / "client/examples/python/with_remote_workers.py", photos]
    environment = {**os.environ, "RAY_ADDRESS": cluster.address}
    alone, helped = (run([*command, it, "2"], env=environment).stdout for it in "01")
    assert "and made" in helped and helped.splitlines()[-1] == alone.splitlines()[-1]


def test_what_cannot_be_sent_or_honoured_is_refused(cluster):
    with pytest.raises(sf.Error, match=r"remote_workers needs .* pickled.*dataset\.size, a lock"):
        next(iter(sf.DataLoader(Made(threading.Lock()), sampler=[0], remote_workers=1)))
    for options in ({"max_restarts": 0}, {"no_such_option": 1}):
        with pytest.raises(sf.Error, match=next(iter(options))):
            next(iter(sf.DataLoader(range(9), remote_workers=1, remote_options=options)))


def test_large_batches_stay_in_the_store_and_outlive_it(cluster, add_node, photos):
    """This comes last, since it leaves the cluster."""
    add_node()
    source = sf.ImageFolder(photos, sf.Resize((256, 256)))
    expected = sf.DataLoader(source, 23).get_batch(0, 0).image
    loader = sf.DataLoader(source, 23, num_workers=1, remote_workers=1)
    batches, kept = loader.forever(), []

    def keep_remote():
        before = actors_of(loader)[0]["batches"]
        image = next(batches).image
        kept.extend([image] * (actors_of(loader)[0]["batches"] - before))
        return len(kept) == 12

    assert eventually(keep_remote, 60)
    assert ["plasma" in mapping_of(it) for it in kept] == [True] * 8 + [False] * 4
    kept[0] += 1
    if (child := os.fork()) == 0:
        os._exit(int(not (torch.equal(kept[1], expected) and next(iter(loader)))))
    assert os.waitpid(child, 0)[1] == 0
    daemons = [it for it in descendants(os.getpid()) if re.match(rb"\S*seedfeed\0", command_of(it))]
    unused = sf.DataLoader(source, 23, num_workers=1, remote_workers=1)
    ray.shutdown()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert all(torch.equal(it.image, expected) for it in islice(batches, 30))
    assert "Ray has been shut down" in str(said[0].message) and not ray.is_initialized()
    ray.init(cluster.address, _node_ip_address="127.0.0.1")
    with pytest.warns(UserWarning, match="Ray has been shut down"):
        assert torch.equal(next(iter(unused)).image, expected)
    assert torch.equal(kept[0], expected + 1) and all(torch.equal(it, expected) for it in kept[1:])
    loader.close()
    assert daemons and eventually(lambda: not any(map(alive, daemons)))
