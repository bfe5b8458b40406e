"""Tests pin_memory and device with no GPU: on the "meta" device, and on a mock of torch.cuda."""

import collections
import contextlib
import dataclasses
import threading
import types

import pytest
import torch

import seedfeed as sf
from seedfeed._loader import transfer
from support import Made, eventually, pull, rows_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def calls(monkeypatch):
    """Makes "meta" an accelerator. Returns each call made on it, with the name of its thread."""
    calls = []

    def note(name, result=None):
        return lambda *args: calls.append((name, threading.current_thread().name)) or result

    accelerator = types.SimpleNamespace(
        Stream=lambda device: types.SimpleNamespace(synchronize=note("synchronize")),
        stream=note("stream", contextlib.nullcontext()),
        current_stream=note("current_stream"),
        current_device=lambda: 3,
        set_device=note("set_device"),
    )
    monkeypatch.setattr(transfer, "_accelerator", lambda: accelerator)
    monkeypatch.setattr(torch, "meta", accelerator, raising=False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda it, *_: note("pin")() or it.clone())
    monkeypatch.setattr(torch.Tensor, "record_stream", note("record_stream"))
    return calls


def test_pinning_with_no_accelerator_draws_a_warning(monkeypatch):
    monkeypatch.setattr(transfer, "_accelerator", lambda: None)
    with pytest.warns(UserWarning, match="no accelerator"):
        assert len(list(sf.DataLoader(Made(2), pin_memory=True))) == 2


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_pinned_ahead_and_off_the_trainers_thread(calls, workers):
    loader = sf.DataLoader(Made(9), 2, True, num_workers=workers, pin_memory=True, seed=0)
    batches = iter(loader)
    rows = rows_of(next(batches))
    assert eventually(lambda: sum(name == "pin" for name, _ in calls) == (2 if workers else 1))
    assert loader.state_dict()["position"] == "2"
    rows += [row for batch in batches for row in rows_of(batch)]
    assert rows == pull(sf.DataLoader(Made(9), 2, True, seed=0))
    threads = {thread.split("_")[0] for _, thread in calls}
    assert threads == {"seedfeed-transfer" if workers else "MainThread"}
    assert eventually(lambda: not any("seedfeed" in it.name for it in threading.enumerate()))


def test_a_copy_runs_on_a_stream_of_its_own_and_is_handed_to_the_trainers(calls, source):
    (batch,) = sf.DataLoader(source, 23, device="meta")
    assert (batch.image.device.type, batch.image.shape) == ("meta", (23, 3, 16, 16))
    in_thread = ["set_device", "pin", "pin", "stream", "synchronize"]
    assert calls == [
        *((name, "seedfeed-transfer_0") for name in in_thread),
        *[("current_stream", "MainThread"), ("record_stream", "MainThread")] * 2,
    ]


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: torch.Tensor


class Graph:
    def __init__(self, x):
        self.x = x

    def to(self, device):
        return Graph(self.x.to(device))


def test_every_kind_of_container_arrives_on_the_device_or_is_named():
    def collate(_, extra=None):
        x = torch.ones(1)
        return collections.OrderedDict(a=[(x,), "text"], b=Frozen(x), c=Graph(x), d=extra)

    loader = sf.DataLoader(Made(1), collate_fn=collate, num_workers=1, device="meta")
    for batch in (*loader, loader.get_batch(0, 0)):
        assert type(batch) is collections.OrderedDict
        assert {it.device.type for it in (batch["a"][0][0], batch["b"].x, batch["c"].x)} == {"meta"}
    opaque = types.SimpleNamespace(x=torch.ones(1))
    with pytest.warns(UserWarning, match=r"batch\['d'\]\.x stays on the CPU"):
        list(sf.DataLoader(Made(1), collate_fn=lambda it: collate(it, opaque), device="meta"))


def test_errors_come_at_their_turn_and_leave_the_position(calls, monkeypatch):
    dataset = Made(4, lambda index: 1 // (index - 2) * 0 + index)
    batches = iter(sf.DataLoader(dataset, num_workers=1, pin_memory=True))
    assert [int(next(batches)), int(next(batches))] == [0, 1]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(batches)

    failures = [MemoryError()]

    def pin(tensor, *_):
        if int(tensor) == 1 and failures:
            raise failures.pop()
        return tensor

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    batches = iter(sf.DataLoader(Made(4), sampler=range(4), num_workers=1, pin_memory=True))
    assert int(next(batches)) == 0
    with pytest.raises(MemoryError):
        next(batches)
    assert [*map(int, batches)] == [1, 2, 3]
