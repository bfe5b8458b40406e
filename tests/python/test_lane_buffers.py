"""A state that leaves out a seldom emptied buffer loses nothing silently."""

from collections import defaultdict, deque
from itertools import islice

import pytest
from torch.utils.data import IterableDataset

from streams import QUIET, read, resumed, state_after

pytestmark = pytest.mark.filterwarnings("error::UserWarning", QUIET)
SIZE = 3000


class Positioned(IterableDataset):
    """Its state is its place in the source. `make` turns the source into its items."""

    def __init__(self, make):
        self.make, self.done, self.kept = make, 0, []

    def source(self):
        while self.done < SIZE:
            self.done += 1
            yield self.done - 1

    def __iter__(self):
        return self.make(self)

    def state_dict(self):
        return self.done

    def load_state_dict(self, state):
        self.done = state


def in_buckets(dataset):
    buckets = defaultdict(list)
    for item in dataset.source():
        is_rare = item % 50 == 7
        buckets[is_rare].append(item)
        if len(buckets[is_rare]) == (100 if is_rare else 1):
            yield from buckets.pop(is_rare)
    yield from buckets[True]


def in_an_attribute(dataset):
    for item in dataset.source():
        if item % 50 == 7:
            dataset.kept.append(item)
        else:
            yield item
    yield from dataset.kept


def beneath_wrappers(dataset):
    for item in map(int, islice(in_buckets(dataset), None)):
        yield item + 0


class Bucketer:
    def __init__(self):
        self.rare = deque()

    def __call__(self, items):
        for item in items:
            yield from self.rare.append(item) or () if item % 50 == 7 else [item]
        yield from self.rare


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (in_buckets, "buckets in in_buckets"),
        (in_an_attribute, "kept in Positioned"),
        (beneath_wrappers, "buckets in in_buckets"),
        (lambda dataset: Bucketer()(dataset.source()), "rare in Bucketer"),
    ],
)
@pytest.mark.parametrize("steps", [20, 333])
def test_a_lane_whose_buffer_is_short_is_replayed_from_its_start(make, name, steps):
    expected, _ = state_after(SIZE // 4, Positioned(make))
    before, state = state_after(steps, Positioned(make))
    with pytest.warns(UserWarning, match=rf"{name} holds \d+ items where.*from its start instead"):
        assert before + read(resumed(state, Positioned(make))) == expected


def test_a_long_lane_goes_on_with_a_warning(monkeypatch):
    monkeypatch.setattr("seedfeed._lanes.host._CHEAP_REPLAY", 100)
    before, state = state_after(333, Positioned(in_buckets))
    with pytest.warns(UserWarning, match="buckets in in_buckets.*too long.*are lost"):
        after = read(resumed(state, Positioned(in_buckets)))
    assert SIZE - 60 < sum(map(len, before + after)) < SIZE


def by_slices(dataset):
    while dataset.done < SIZE:
        rows = [*range(dataset.done, (dataset.done // 70 + 1) * 70)]
        for row in rows:
            dataset.done += 1
            yield row


def by_pages(dataset):
    while page := deque(range(dataset.done, min(dataset.done + 500, SIZE))):
        while page:
            dataset.done += 1
            yield page.popleft()


class Whole(Positioned):
    def state_dict(self):
        return self.done, self.kept[:]

    def load_state_dict(self, state):
        self.done, self.kept = state


@pytest.mark.parametrize(
    "dataset", [Positioned(by_slices), Positioned(by_pages), Whole(in_an_attribute)]
)
def test_an_exact_state_draws_no_warning(dataset):
    for steps in range(20, 500, 37):
        expected, _ = state_after(steps + 9, dataset)
        assert read(resumed(state_after(steps, dataset)[1], dataset), 9) == expected[steps:]
