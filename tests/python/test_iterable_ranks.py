"""Lanes are dealt to ranks, and resume at another world size, unless the dataset splits itself."""

import pytest
from torch.utils.data import get_worker_info

import seedfeed as sf
from streams import (
    QUIET,
    Counting,
    Iterating,
    augmented,
    hugging_face,
    ids_in,
    numbers,
    read,
    resumed,
    state_after,
    through_buffer,
)
from support import run, script_on_ranks

pytestmark = pytest.mark.filterwarnings("error::UserWarning", QUIET)


def uneven():
    def make(it):
        lane = get_worker_info().id
        return augmented(through_buffer(range(100 * lane, 100 * lane + 9 + 5 * lane), 3))

    return Iterating(make)


def in_rank_order(ranks):
    return [batch for step in zip(*ranks, strict=True) for batch in step]


@pytest.mark.parametrize("steps", [16, 21])
@pytest.mark.parametrize("make", [uneven, lambda: Counting(3000)])
def test_two_ranks_resume_as_four_with_the_same_global_batches(make, steps):
    expected = read(sf.DataLoader(make(), 4, seed=1, length=104))
    saved = [state_after(steps, make(), rank=it, world_size=2, length=50) for it in (0, 1)]
    before, states = zip(*saved, strict=True)
    for state in (states[0], states[1], [*states]):
        ranks = [resumed(state, make(), rank=it, world_size=4, length=25) for it in range(4)]
        got = in_rank_order(before) + in_rank_order(map(read, ranks))
        assert len(got) >= 100 and got == expected[: len(got)]
    assert read(resumed(states[0], make(), length=104)) == expected[2 * steps :]
    assert ranks[1].get_batch(0, 20).tolist() == expected[81]
    with pytest.raises(sf.Error, match="not all saved at the same step"):
        resumed([states[0], ranks[0].state_dict()], make())


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (numbers(), {"world_size": 3}, "8 lanes cannot be dealt to 3 ranks; pass lanes=24"),
        (numbers(5), {}, "cannot be split 8 ways.*pass lanes=4"),
        (Iterating(lambda it: range(9)), {}, "is one lane and cannot be dealt to 2 ranks"),
        (Iterating(None, rank=0, world_size=4), {}, "already yields the share of rank 0 of 4"),
    ],
)
def test_lanes_that_cannot_be_dealt_are_refused_by_name(dataset, options, message):
    with pytest.raises(sf.Error, match=message):
        read(sf.DataLoader(dataset, **{"rank": 1, "world_size": 2, "length": 9, **options}))


def test_without_a_length_a_rank_is_told_when_a_lane_runs_out():
    loader = sf.DataLoader(uneven(), 4, rank=0, world_size=2)
    with pytest.warns(UserWarning, match=r"lane 0 has run out after 12 steps.*length="):
        read(loader, 20)
    with pytest.raises(sf.Error, match="some lanes had run out"):
        resumed(loader.state_dict(), uneven(), rank=1, world_size=2)


@pytest.mark.parametrize("given", [False, True])
def test_a_dataset_that_splits_itself_by_rank_is_left_to_do_so(streamed, given):
    from datasets.distributed import split_dataset_by_node

    def of(rank, world_size=2):
        return split_dataset_by_node(hugging_face(streamed), rank, world_size)

    def ranks(rank):
        return {"lanes": 2, **({"rank": rank, "world_size": 2} if given else {})}

    saved = [state_after(15, of(it), **ranks(it)) for it in (0, 1)]
    after = [read(resumed(saved[0][1], of(it), **ranks(it))) for it in (0, 1)]
    assert sorted(ids_in(saved[0][0] + saved[1][0] + after[0] + after[1])) == [*range(400)]
    with pytest.raises(sf.Error, match=r"splits itself among 2 ranks, and .* among 4 ranks"):
        resumed(saved[0][1], of(0, 4))


@pytest.mark.slow
def test_ranks_whose_lanes_differ_in_length_end_together(tmp_path):
    command = script_on_ranks(
        2,
        tmp_path,
        """
        import os, torch, torch.distributed as dist, seedfeed as sf
        dist.init_process_group("gloo")

        class Uneven(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(lane := torch.utils.data.get_worker_info().id, 4 * lane + 1))

        def my_rank():
            return dist.get_rank()

        class Own(torch.utils.data.IterableDataset):
            def __iter__(self):
                first = 8 * my_rank() + torch.utils.data.get_worker_info().id
                return iter(range(first, 64, 16))

        def total(loader):
            sums = [it.sum() for it in loader]
            return len(sums), sum(dist.all_reduce(it) or int(it) for it in sums)

        assert total(sf.DataLoader(Uneven(), shard_sampler=True, length=60, num_workers=1))[0] == 60
        ranks = {"rank": dist.get_rank(), "world_size": 2}
        assert total(sf.DataLoader(Own(), **ranks)) == total(sf.DataLoader(Own())) == (32, 2016)
        try:
            total(sf.DataLoader(Uneven(), **ranks))
        except sf.Error as error:
            os.write(1, f"{error}\\n".encode())
        """,
    )
    assert run(command).stdout.count("Pass length=") == 2
