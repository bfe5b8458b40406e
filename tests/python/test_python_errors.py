"""Tests how a Python dataset's errors reach the trainer."""

import threading

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import Made


class Fussy(Exception):
    def __init__(self, code, *, detail):
        super().__init__(f"code {code}")
        self.detail = detail


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_comes_at_its_turn_with_its_type_index_and_traceback(workers):
    class Local(Exception):
        pass

    def errors():
        return [
            KeyError("k"),
            Local(),
            Fussy(3, detail=4),
            FileNotFoundError(2, "gone", "f.jpg"),
            ValueError(threading.Lock()),
            UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        ]

    def read_the_label(index):
        if index < len(errors()):
            raise errors()[index]
        return index

    for index, error in enumerate(errors()):
        loader = sf.DataLoader(
            Made(99, read_the_label), 1, sampler=[9, 8, index, 7], num_workers=workers
        )
        batches = iter(loader)
        assert [int(next(batches)), int(next(batches))] == [9, 8]
        for _ in range(1 + workers // 2):
            with pytest.raises(type(error), match=f"loading sample {index}") as raised:
                next(batches)
            assert raised.type is type(error)
            assert "read_the_label" in str(raised.getrepr(style="native"))
            assert loader.state_dict()["position"] == "2"
        if isinstance(error, Fussy):
            assert raised.value.detail == 4


@pytest.mark.parametrize("raised_in", ["worker", "trainer"])
def test_a_trainer_may_keep_more_exceptions_than_there_are_slots(raised_in):
    class CannotBeUnpickled:
        def __init__(self, array):
            self.array = array

        def __reduce__(self):
            return fail, (self.array,)

    def fail(array):
        raise ValueError("bad", array)

    def read(index):
        if index == 40:
            return index
        return (fail if raised_in == "worker" else CannotBeUnpickled)(np.full(3, index))

    loader = sf.DataLoader(Made(41, read), None, num_workers=1, persistent_workers=True)
    kept = []
    for index in range(40):
        with pytest.raises(ValueError, match="bad") as raised:
            loader.get_batch(0, index)
        kept.append(raised.value)
    assert [error.args[1].tolist() for error in kept] == [[index] * 3 for index in range(40)]
    assert loader.get_batch(0, 40) == 40


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_in_a_dataset_does_not_end_the_epoch_in_silence(workers):
    with pytest.raises(sf.Error, match="StopIteration"):
        list(sf.DataLoader(Made(2, lambda index: next(iter([]))), num_workers=workers))


def test_an_error_in_worker_init_fn_reaches_the_trainer():
    with pytest.raises(ZeroDivisionError, match="setting up"):
        list(sf.DataLoader(Made(2), num_workers=1, worker_init_fn=lambda worker: 1 / worker))


def test_a_cuda_tensor_in_a_batch_is_named():
    def on_gpu(index):  # This tensor claims to be on a GPU, but needs none.
        with torch._subclasses.FakeTensorMode():
            return torch.empty(2, device="cuda")

    with pytest.raises(sf.Error, match="CUDA tensor"):
        list(sf.DataLoader(Made(2, on_gpu), 2, num_workers=1, collate_fn=list))
