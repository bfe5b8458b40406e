"""Tests which errors on_error="replace" replaces, and with which samples."""

import http.server
import signal
import socket
import threading
import urllib.error
import urllib.request

import httpx
import pytest
import requests
import torch
from torch.utils import data

import seedfeed as sf
from support import Made

ORDERS = {
    "subset": lambda: {"sampler": data.SubsetRandomSampler(range(6)), "batch_size": 3},
    "batches": lambda: {"batch_sampler": [[0, 1, 2], [3, 4, 5]]},
    "weights": lambda: {
        "sampler": data.WeightedRandomSampler([1] * 6 + [0] * 17, 6, False),
        "batch_size": 3,
    },
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_substitute_is_a_sample_that_the_order_could_give(order, photos):
    (photos / "class0" / "03.jpg").write_bytes(b"")  # This is sample 1.
    native, python = sf.ImageFolder(photos, sf.Resize((4, 4))), Made(23, lambda it: 1 // (it - 1))
    seen = []
    for dataset, workers in [(python, 0), (python, 2), (native, 2)]:
        options = {"num_workers": workers, "persistent_workers": True, **ORDERS[order]()}
        loader = sf.DataLoader(dataset, on_error="replace", seed=0, **options)
        seen.append([loader.batch_info.indices.tolist() for _ in range(20) for _ in loader])
        assert loader.stats()["replaced_samples"] == 20
    assert seen[0] == seen[1] == seen[2]
    assert {index for batch in seen[0] for index in batch} == {0, 2, 3, 4, 5}


def test_a_sampler_that_cannot_be_copied_gives_substitutes_from_the_same_batch():
    dataset, sampler = Made(23, lambda it: 1 // (it - 1)), (it for it in range(4))
    loader = sf.DataLoader(dataset, 2, sampler=sampler, on_error="replace")
    assert [loader.batch_info.indices.tolist() for _ in loader] == [[0, 0], [2, 3]]


@pytest.fixture(scope="module")
def server():
    """Answers /N with the status N."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(self.path[1:]))

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def by_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        session.get(url, timeout=1).raise_for_status()


CLIENTS = {
    "urllib": lambda url: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=1
    ),
    "requests": by_requests,
    "httpx": lambda url: httpx.get(url, timeout=1, trust_env=False).raise_for_status(),
}


def fetching(action, **options):
    dataset = Made(4, lambda index: action() if index == 1 else index)
    return sf.DataLoader(dataset, 4, on_error="replace", **options)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("client", CLIENTS)
def test_only_a_missing_file_is_replaced_of_all_that_a_network_does(server, client, workers):
    def loader(url):
        return fetching(lambda: CLIENTS[client](url), num_workers=workers)

    assert len(list(loader(f"{server}/404"))) == 1
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        ports = [f"http://127.0.0.1:{it.getsockname()[1]}" for it in (closed, silent)]
        urls = [f"{server}/503", f"{server}/429", *ports]
        for url, cause in zip(urls, ("503", "429", "refused", "timed out"), strict=True):
            failing = loader(url)
            with pytest.raises((OSError, httpx.HTTPError), match=cause):
                list(failing)
            assert failing.stats()["failed_batches"] == 1


def test_an_exception_that_cannot_be_pickled_keeps_its_type_and_message(server):
    with pytest.raises(urllib.error.HTTPError, match="503") as raised:
        list(fetching(lambda: CLIENTS["urllib"](f"{server}/503"), num_workers=1))
    assert raised.value.code == 503


def test_a_failed_allocation_and_a_signal_handlers_exception_are_not_replaced():
    with pytest.raises(RuntimeError, match="allocate"):
        list(fetching(lambda: torch.empty(2**60, dtype=torch.uint8)))

    def handler(number, frame):
        raise ValueError("preempted")

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(ValueError, match="preempted"):
            list(fetching(lambda: signal.raise_signal(signal.SIGUSR1)))
    finally:
        signal.signal(signal.SIGUSR1, before)
