"""With no workers, a dataset runs in the trainer. Ctrl-C must leave nothing of that behind."""

import os
import random
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch
from torch.utils.data import get_worker_info

import seedfeed as sf
from seedfeed._worker import seeding
from streams import Iterating, draws
from support import Made

SHARD = "the trainer's"


def choose_shard(worker):
    global SHARD
    SHARD = worker
    os.environ["CHOSEN_SHARD"] = str(worker)


def of_shard(dataset):
    return (np.array([SHARD, int(os.environ["CHOSEN_SHARD"]), *draws()]) for _ in range(2))


def trainers_world():
    return {
        "worker": (get_worker_info(), sf.get_worker_info()),
        "variables": (globals().get("SHARD"), os.environ.get("CHOSEN_SHARD")),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled()),
        "holds the generators": seeding._lock._is_owned(),
        "random": hash(random.getstate()),
        "numpy.random": hash((np.random.get_state()[1].tobytes(), np.random.get_state()[2])),
        "torch.random": hash(torch.get_rng_state().numpy().tobytes()),
    }


def interrupted(action, moment):
    """Returns whether the action lasted until that moment, at which it was then interrupted.

    Python runs signal handlers when it enters a function, and when a built-in one returns. Only the
    first three such moments at each place count, which leaves out most turns of long loops.
    """
    moments, visits = count(1), Counter()

    def interrupt(frame, event, argument):
        is_ours = "/seedfeed/" in frame.f_code.co_filename or frame.f_globals is globals()
        if is_ours and event in ("call", "c_return"):
            visits[place := (frame.f_code, frame.f_lasti)] += 1
            if visits[place] <= 3 and next(moments) == moment:
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        try:
            sys.setprofile(interrupt)
            action()
        finally:
            sys.setprofile(None)
    return next(moments) > moment


@pytest.fixture
def unlike_a_worker():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.usefixtures("unlike_a_worker")
@pytest.mark.parametrize(
    ("step", "through_state"),
    [pytest.param(0, True, marks=pytest.mark.slow), (1, False), (2, False)],
)
@pytest.mark.parametrize("kind", ["indexed", "iterable"])
def test_an_interrupt_at_any_moment_leaves_the_trainer_as_it_was(kind, step, through_state):
    if kind == "indexed":
        loader = sf.DataLoader(Made(4, lambda index: np.array([index, *draws()])), seed=1)
    else:
        loader = sf.DataLoader(Iterating(of_shard), seed=1, lanes=2, worker_init_fn=choose_shard)
    start, expected = loader.state_dict(), [it.tolist() for it in loader]
    for moment in count(1):
        loader.load_state_dict(start)
        batches = iter(loader)
        for _ in range(step):
            next(batches)
        # Python swallows an interrupt that comes in a finaliser, and the batch then arrives.
        before, got = trainers_world(), []
        if not interrupted(partial(got.extend, islice(batches, 1)), moment):
            break
        assert trainers_world() == before, moment
        if through_state:
            loader.load_state_dict(loader.state_dict())
            batches = iter(loader)
        assert [it.tolist() for it in (*got, *batches)] == expected[step:], moment
    assert moment > 50
