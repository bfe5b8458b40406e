"""Iterable datasets give one stream whatever the workers, and it is torch's at as many lanes."""

import copy
import multiprocessing
import pickle
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import pandas
import pytest
import torch
from torch.utils.data import ChainDataset, IterableDataset, get_worker_info

import seedfeed as sf
from streams import (
    KINDS,
    QUIET,
    Counting,
    Iterating,
    for_any_workers,
    ids_in,
    numbers,
    read,
    share,
    web_dataset,
)

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", QUIET, "ignore:This DataLoader will create"
)


@pytest.mark.parametrize("kind", KINDS)
def test_the_batches_are_the_same_for_any_workers(kind, streamed):
    runs = []
    for workers in (0, 1, 3, 8):
        dataset, options = KINDS[kind](streamed)
        with sf.DataLoader(dataset, 6, num_workers=workers, seed=1, **options) as loader:
            runs.append([read(loader, 100), read(loader, 100)])
            assert (loader.stats()["daemon_pid"] is None) == (workers == 0)
    assert all(it == runs[0] for it in runs)
    first, second = runs[0]
    assert first != second
    for epoch in (first, second):
        assert len(set(ids_in(epoch))) == len(ids_in(epoch)) == (600 if kind == "endless" else 400)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}]
    + [{"batch_size": size, "collate_fn": repr} for size in (4, None)],
    ids=str,
)
def test_the_batches_are_torchs_at_as_many_workers_as_lanes(options):
    def uneven(it):
        lane = get_worker_info().id
        return ({"x": np.full(2, 100 * lane + item), "s": "a"} for item in range([7, 3, 12][lane]))

    dataset = Iterating(uneven)
    theirs = torch.utils.data.DataLoader(dataset, num_workers=3, **options)
    ours = sf.DataLoader(dataset, num_workers=2, lanes=3, **options)
    assert repr(list(ours)) == repr(list(theirs))


def test_len_is_torchs_unless_a_length_is_given():
    class Sized(Iterating):
        def __len__(self):
            return 10

    for options in ({"batch_size": 4}, {"batch_size": 4, "drop_last": True}, {"batch_size": None}):
        theirs = torch.utils.data.DataLoader(Sized(None), **options)
        assert len(sf.DataLoader(Sized(None), **options)) == len(theirs)
    with pytest.raises(TypeError, match="length="):
        len(sf.DataLoader(numbers()))
    loader = sf.DataLoader(numbers(6), 2, lanes=2, length=6)
    assert len(loader) == 6
    assert read(loader) == [[0, 2], [1, 3], [4], [5], [0, 2], [1, 3]]


class Epochs(IterableDataset):
    def set_epoch(self, epoch):
        self.told = epoch

    def __iter__(self):
        yield getattr(self, "told", -1)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_set_epoch_reaches_the_lanes_from_the_dataset_the_loader_or_the_count(options):
    dataset = Epochs()
    dataset.set_epoch(7)
    loader = sf.DataLoader(dataset, None, **options)
    assert [*loader, *loader] == [7, 1]
    dataset.set_epoch(4)
    assert [*loader] == [4]
    loader.set_epoch(9)
    assert [*loader, dataset.told] == [9, 9]
    dataset.set_epoch(0)
    assert [*loader] == [0]


def test_a_dataset_that_looks_only_later_still_gives_everything():
    def late(it):
        yield -1
        yield from share(range(20))

    assert ids_in(for_any_workers(Iterating(late))[0]) == [*range(-1, 20)]


def test_a_dataset_that_reads_a_queue_loses_no_item():
    queue = multiprocessing.SimpleQueue()
    for item in [*range(40), None]:
        queue.put(item)
    loader = sf.DataLoader(
        Iterating(lambda it: iter(it.queue.get, None), queue=queue), 4, num_workers=2
    )
    assert ids_in(read(loader)) == [*range(40)]


def test_clean_processes_give_the_same_batches(streamed):
    dataset = ChainDataset([web_dataset(streamed), Iterating(lambda it: [(-1,)])])
    loader = sf.DataLoader(dataset, 4, num_workers=2, seed=1, multiprocessing_context="spawn")
    assert read(loader) == for_any_workers(dataset, workers=(0,))[0]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda it: range(9), {"lanes": 4}, "runs as one lane.*lanes=1"),
        (lambda it: range(9), {"num_workers": 2}, "runs as one lane"),
        (lambda it: range(get_worker_info().num_workers), {}, "lanes 0 and 1 start with the same"),
        (lambda it: share(range(3)), {}, "cannot be split 8 ways: lane 3 .* pass lanes=3"),
        (lambda it: share(range(10)), {"batch_size": 2, "drop_last": True}, "drop_last.*lanes=2"),
        (lambda it: share(range(9)), {"lanes": 2, "num_workers": 3}, "only that many"),
    ],
)
def test_what_would_surprise_draws_one_warning(make, options, message):
    loader = sf.DataLoader(Iterating(make), **options)
    with pytest.warns(UserWarning, match=message) as said:
        read(loader)
    assert len([it for it in said if it.category is UserWarning]) == 1


@pytest.mark.parametrize(
    ("name", "options"), [("epoch", {}), ("cursor", {"num_workers": 1, "persistent_workers": True})]
)
def test_a_dataset_that_counts_on_across_epochs_is_told_that_its_copies_do_not(name, options):
    def make(it):
        vars(it)[name] += 1
        yield vars(it)[name]

    loader = sf.DataLoader(Iterating(make, **{name: -1}), None, **options)
    assert [*loader] == [0]
    with pytest.warns(UserWarning, match=f"changes dataset.{name} as it runs"):
        read(loader)


@pytest.mark.parametrize("chained", [False, True])
def test_a_dataset_that_is_its_own_iterator_is_started_once(chained):
    class Lines(IterableDataset):
        def __iter__(self):
            self.items = share(range(40))
            return self

        def __next__(self):
            return next(self.items)

    first, _ = for_any_workers(ChainDataset([Lines()]) if chained else Lines())
    assert sorted(ids_in(first)) == [*range(40)]


@dataclass(slots=True)
class Slotted:
    items: list


@pytest.mark.parametrize("collate", [Slotted, lambda items: pandas.DataFrame({"a": items})])
def test_the_hash_sees_into_other_kinds_of_batch(collate):
    loader = sf.DataLoader(numbers(), 4, collate_fn=collate)
    assert len([*islice(loader, 9)]) == 9
    changed = sf.DataLoader(Iterating(lambda it: share(range(1, 101))), 4, collate_fn=collate)
    changed.load_state_dict(loader.state_dict())
    with pytest.raises(sf.Error, match="has changed"):
        next(iter(changed))


def test_further_arguments_of_set_epoch_reach_the_lanes():
    class Two(Iterating):
        def set_epoch(self, epoch, more):
            self.told = [epoch, more]

    dataset = Two(lambda it: it.told)
    loader = sf.DataLoader(dataset, None, num_workers=1, persistent_workers=True)
    assert [dataset.set_epoch(it, more=-it) or [*loader] for it in (1, 2)] == [[1, -1], [2, -2]]


def test_a_dataset_that_refuses_the_lanes_is_told_what_to_pass():
    def make(it):
        assert get_worker_info().num_workers <= 2, "too many workers"

    with pytest.raises(AssertionError, match=r"(?s)too many workers.*pass lanes="):
        read(sf.DataLoader(Iterating(make)))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_comes_at_its_turn_and_the_next_call_tries_again(workers, tmp_path):
    def make(it):
        for item in share(range(64)):
            if item == 43 and not (tmp_path / "mended").exists():
                raise KeyError(item)
            yield item

    batches = iter(sf.DataLoader(Iterating(make), None, num_workers=workers))
    assert read(batches, 43) == [*range(43)]
    for _ in range(2):
        with pytest.raises(KeyError, match="batch 5 of lane 3"):
            next(batches)
    (tmp_path / "mended").touch()
    assert read(batches) == [*range(43, 64)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_peeks_get_batch_skip_and_copies_leave_the_stream_alone(options):
    first, second = for_any_workers(Counting(90), workers=(0,))
    loader = sf.DataLoader(Counting(90), 4, seed=1, **options)
    got = []
    for batch in loader:
        got.append(batch.tolist())
        if len(got) == 5:
            next(iter(loader))
            assert loader.get_batch(1, 20).tolist() == second[20]
            assert read(pickle.loads(pickle.dumps(loader))) == read(copy.copy(loader)) == first[5:]
            loader.skip(3)
    assert got == first[:5] + first[8:]
    loader.skip(len(second) - 2)
    assert read(loader.forever(), 3)[:2] == second[-2:]
    with pytest.raises(sf.Error, match="no step at position 500"):
        loader.get_batch(0, 500)
    with pytest.raises(sf.Error, match="cannot run Python"):
        loader.job_json()


def test_another_batch_size_holds_from_the_next_step_and_through_a_resume():
    def loader_of(size):
        return sf.DataLoader(numbers(60), size, lanes=2, num_workers=2, device="cpu")

    batches = iter(loader := loader_of(2))
    got = read(batches, 3)
    loader.batch_size = 3
    got += read(batches, 2)
    (loader := loader_of(5)).load_state_dict(batches._loader.state_dict())
    got += read(loader)
    assert [*map(len, got[:6])] == [2, 2, 2, 3, 3, 5]
    assert sorted(ids_in(got)) == [*range(60)]


def test_an_object_with_only_iter_needs_no_base_class():
    class Plain:
        def __iter__(self):
            return count(sf.get_worker_info().id * 100)

    assert read(sf.DataLoader(Plain(), 2, output="numpy"), 2) == [[0, 1], [100, 101]]
