"""Tests pin_memory, device and forked workers on a real GPU. They are skipped without one."""

import os
import signal
import subprocess

import pytest
import torch

import seedfeed as sf
from support import Made, alive, descendants, eventually, script

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("error::UserWarning"),
]


def blocks(size):
    return Made(
        size, lambda index: (torch.full((256, 1024), index) + torch.randint(9, (1,)), index)
    )


def loader_of(kind, source, **options):
    dataset = source if kind == "native" else blocks(96)
    return sf.DataLoader(dataset, 4, True, num_workers=2 * (kind != "inline"), seed=0, **options)


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        assert all(torch.equal(a.cpu(), b) for a, b in zip(batch, other, strict=True))


@pytest.mark.parametrize("kind", ["native", "workers", "inline"])
def test_pinned_batches_are_pinned_and_unchanged(kind, source):
    batches = list(loader_of(kind, source, pin_memory=True))
    assert all(field.is_pinned() for batch in batches for field in batch)
    assert_same(batches, loader_of(kind, source))


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("kind", ["native", "workers", "inline"])
def test_a_batch_lasts_until_the_trainers_late_kernels_have_read_it(kind, own_stream, source):
    copies = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in loader_of(kind, source, device="cuda"):
            assert all(field.is_cuda for field in batch)
            torch.cuda._sleep(40_000_000)  # The GPU falls many batches behind the loader.
            copies.append([field.clone() for field in batch])
    torch.cuda.synchronize()
    assert_same(copies, loader_of(kind, source))


def test_text_and_ragged_fields_arrive_too(photos):
    paths = sorted(photos.rglob("*.jpg"))
    source = sf.Images(paths, ragged=True, name=[it.name for it in paths])
    loaders = (sf.DataLoader(source, 4, device=it) for it in ("cuda", None))
    for batch, expected in zip(*loaders, strict=True):
        assert list(batch.name) == list(expected.name)
        assert all(image.is_cuda for image in batch.image)
        assert_same([batch.image], [expected.image])


@pytest.mark.parametrize("kind", ["native", "workers"])
def test_workers_are_replaced_beside_a_trainer_that_uses_the_gpu(kind, source):
    loader, batches = loader_of(kind, source, device="cuda"), []
    for batch in loader:
        if len(batches) == 1:
            os.kill(loader.stats()["worker_pids"][0], signal.SIGKILL)
        batches.append(batch)
    assert_same(batches, loader_of(kind, source))


def test_a_dataset_that_computes_on_the_gpu_goes_on_in_clean_processes():
    torch.zeros(1, device="cuda")
    dataset = Made(4, lambda index: torch.full((2,), index, device="cuda").sum().cpu())
    with pytest.warns(UserWarning, match="uses CUDA.*clean processes"):
        assert [it.tolist() for it in sf.DataLoader(dataset, 2, num_workers=1)] == [[0, 2], [4, 6]]


def test_a_dataset_that_holds_pinned_tensors_is_read_by_workers():
    dataset = torch.utils.data.TensorDataset(torch.arange(4096).pin_memory())
    batches = [it for (it,) in sf.DataLoader(dataset, 1024, num_workers=2)]
    assert torch.equal(torch.cat(batches), torch.arange(4096))


@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cuda"}])
def test_a_trainer_can_capture_a_graph_between_batches(options):
    def large(index):
        return torch.full((2**20 * (1 + index),), float(index))

    held, results = torch.zeros(8, device="cuda"), []
    for batch in sf.DataLoader(Made(12, large), None, num_workers=2, **options):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = held
            for _ in range(500):
                result = result + 1
        held.copy_(batch[:8])
        graph.replay()
        results.append(int(result[0]))
    assert results == [*range(500, 512)]


def test_stopped_workers_do_not_keep_a_dead_trainers_gpu_memory(tmp_path):
    code = """
        import sys, torch, seedfeed as sf
        held = torch.zeros(2**32, dtype=torch.uint8, device="cuda")
        batches = iter(sf.DataLoader(range(100), 2, num_workers=2, device="cuda"))
        print(next(batches).device.type, flush=True)
        sys.stdin.read()
    """
    free = torch.cuda.mem_get_info()[0]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(tmp_path, code), text=True, **pipes) as trainer:
        assert trainer.stdout.readline() == "cuda\n"
        assert torch.cuda.mem_get_info()[0] < free - 2**32
        others = descendants(trainer.pid)
        try:
            for pid in others:
                os.kill(pid, signal.SIGSTOP)
            trainer.kill()
            assert eventually(lambda: torch.cuda.mem_get_info()[0] > free - 2**31)
        finally:
            for pid in filter(alive, others):
                os.kill(pid, signal.SIGKILL)
