"""Each lane has to itself what a forked worker would: its dataset, variables and threads."""

import mmap
import multiprocessing
import os
import random
import threading
import time
from queue import Queue

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset, get_worker_info

import seedfeed as sf
from streams import (
    QUIET,
    Iterating,
    for_any_workers,
    ids_in,
    read,
    share,
    split_range,
)
from support import mapping_of

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", QUIET, "ignore:This DataLoader will create"
)


def test_a_lane_sees_itself_as_torchs_worker_would():
    def look(it):
        info = get_worker_info()
        assert info is sf.get_worker_info() and info.dataset is it
        yield info.id, info.num_workers, info.seed - info.id, torch.initial_seed() == info.seed

    loader = sf.DataLoader(Iterating(look), None)
    ids, counts, bases, same = zip(*loader, strict=True)
    assert (ids, {*counts}, len({*bases}), all(same)) == ((*range(8),), {8}, 1, True)
    assert get_worker_info() is None
    assert (loader.batch_info.lane, loader.batch_info.indices.tolist()) == (7, [0])


def seed_only(worker):
    np.random.seed(worker)
    get_worker_info().dataset.rng = random.Random(worker)


def split_unseen(worker):
    info = get_worker_info()
    info.dataset.seed = worker
    info.dataset.items.__init__(info.dataset.items[worker :: info.num_workers])


def set_global(worker):
    global MY_WORKER
    MY_WORKER = worker


def test_worker_init_fn_splits_a_dataset_only_if_it_does_more_than_seed():
    def by(find):
        return Iterating(lambda it: (item for item in range(40) if item % 8 == find(it)))

    class Settings:
        pass

    settings = Settings()
    outer = by(lambda it: it.worker)
    for dataset, init in [
        (Iterating(lambda it: range(40)), seed_only),
        (Iterating(lambda it: range(40)), lambda _: os.environ.update(A_SETTING="1")),
        (by(lambda it: MY_WORKER), set_global),
        (by(lambda it: int(os.environ["MINE"])), lambda id: os.environ.update(MINE=str(id))),
        (by(lambda it: Settings.worker), lambda id: setattr(Settings, "worker", id)),
        (by(lambda it: settings.own), lambda id: setattr(settings, "own", id)),
        (outer, lambda worker: setattr(outer, "worker", worker)),
        (Iterating(lambda it: range(it.start, it.end), start=0, end=40), split_range),
        (Iterating(lambda it: it.items, items=[*range(40)]), split_unseen),
    ]:
        first, _ = for_any_workers(dataset, 2, worker_init_fn=init)
        assert sorted(ids_in(first)) == [*range(40)]
    assert not {"MY_WORKER", "MINE", "worker"} & {*globals(), *os.environ, *vars(outer)}


@pytest.mark.parametrize(
    "make",
    [list, np.array, torch.tensor, lambda it: np.resize(it, 2**18), lambda it: torch.arange(2**18)],
)
def test_what_a_lane_changes_in_place_is_its_own(make):
    def mutate(it):
        for step in range(3):
            it.data[0] += get_worker_info().id + 1
            yield int(it.data[0]), step

    dataset = Iterating(mutate, data=make([*range(100)]))
    first, second = for_any_workers(dataset, None, lanes=2)
    assert first == second == [[1, 0], [2, 0], [2, 1], [4, 1], [3, 2], [6, 2]]
    assert dataset.data[0] == 0


@pytest.mark.parametrize(
    "array",
    [np.array("x" * 100), np.arange(600).reshape(20, 30).T, np.arange(600)[::-2]],
    ids=["no axes", "transposed", "strided"],
)
def test_a_lanes_copy_of_an_array_has_its_shape_and_values(array):
    dataset = Iterating(lambda it: [np.array_equal(it.data, array)], data=array)
    assert for_any_workers(dataset, None, workers=(0, 1), lanes=1) == [[True], [True]]


def test_lanes_share_what_cannot_or_need_not_be_copied(tmp_path):
    class Wrapper(IterableDataset):
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __iter__(self):
            with self.lock:
                self.count.value += 1
            yield "tokens" in mapping_of(self.mapped), get_worker_info().id
            yield from share(map(int, self.file))

        def __del__(self):
            (tmp_path / "lines").unlink()

    (tmp_path / "lines").write_text("".join(f"{it}\n" for it in range(20)))
    np.zeros(2**21, np.uint8).tofile(tmp_path / "tokens")
    with open(tmp_path / "lines") as file:
        file.readline()
        held = {"lock": threading.Lock(), "count": multiprocessing.RawValue("i"), "file": file}
        held["mapped"] = torch.from_numpy(np.memmap(tmp_path / "tokens"))
        dataset = Wrapper(Iterating(None, **held))
        first, _ = for_any_workers(dataset, None, workers=(0, 1), lanes=2)
    assert first == [[True, 0], [True, 1], *range(1, 20)]
    assert dataset.count.value == 8 and (tmp_path / "lines").exists()


def test_a_generator_in_a_closure_is_each_lanes_own():
    generator = random.Random(0)
    dataset = Iterating(lambda it: ([item, generator.random()] for item in share(range(40))))
    with pytest.warns(UserWarning, match=r"dataset\.make\.generator") as said:
        first, second = for_any_workers(dataset, None, workers=(0, 1, 3))
    assert first == second and first[0][1] == generator.random()
    assert "draw the same numbers" in str(said[0].message)
    assert "starts as the last one did" in str(said[1].message)


def test_a_running_generator_is_read_once_or_refused_by_name():
    assert ids_in(read(sf.DataLoader((it for it in range(9)), 2, num_workers=1))) == [*range(9)]
    dataset = Iterating(lambda it: share(it.items), items=(it for it in range(9)))
    with pytest.raises(sf.Error, match=r"dataset\.items, a generator, can be read only once"):
        read(sf.DataLoader(dataset))


def test_each_lane_has_its_own_place_in_a_map_or_a_helper(tmp_path):
    class Helper:
        place = 0

        def __del__(self):
            pass

    def make(it):
        while line := it.mapped.readline():
            it.helper.place += 1
            yield [int(line), it.helper.place]

    mapped = mmap.mmap(-1, 60)
    mapped[:] = b"".join(b"%02d\n" % it for it in range(20))
    dataset = Iterating(lambda it: share(make(it)), mapped=mapped, helper=Helper())
    assert for_any_workers(dataset, None)[0] == [[it, it + 1] for it in range(20)]
    assert mapped.tell() == 0


def test_a_dataset_may_close_its_map_at_the_end():
    def make(it):
        with it.mapped:
            yield from it.mapped.read()

    assert [*sf.DataLoader(Iterating(make, mapped=mmap.mmap(-1, 3)), None)] == [0, 0, 0]


def test_a_thread_that_a_lane_starts_sees_that_lane_at_any_time():
    def make(it):
        def produce():
            for item in range(200):
                time.sleep(0.0001)
                if item % 8 == get_worker_info().id == sf.get_worker_info().id:
                    items.put(item)
            items.put(None)

        items = Queue()
        threading.Thread(target=produce, daemon=True).start()
        return iter(items.get, None)

    assert sorted(ids_in(for_any_workers(Iterating(make))[0])) == [*range(200)]
