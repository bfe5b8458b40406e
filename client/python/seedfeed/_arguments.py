"""Checks DataLoader's arguments against each other, as torch does, and against a native source."""

import re
from typing import TYPE_CHECKING, Any

from seedfeed._collate import is_default
from seedfeed._errors import ArgumentError, real_number, whole_number
from seedfeed._torch import HAVE_TORCH, Generator, IterableDataset

if TYPE_CHECKING:
    from seedfeed._loader import DataLoader


def _refuse(condition: Any, why: str) -> None:
    if condition:
        raise ArgumentError(why)


def cache_bytes(cache: Any) -> int:
    if not isinstance(cache, str):
        return 0 if cache is None else whole_number("cache", cache)
    size = re.fullmatch(r" *([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b? *", cache.lower())
    if size is None:
        raise ArgumentError(f"cache must be a size such as '8GB' or '512MiB', not {cache!r}")
    unit = (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
    return whole_number("cache", int(float(size[1]) * unit))


def check_order(
    dataset: Any, batch_size: Any, shuffle: Any, sampler: Any, batch_sampler: Any, drop_last: Any
) -> None:
    _refuse(
        isinstance(dataset, IterableDataset)
        or not (hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")),
        f"an IterableDataset is not supported, and {type(dataset).__name__} cannot be read by "
        "index: a sample must be a function of its index, so give it __getitem__ and __len__",
    )
    _refuse(sampler is not None and shuffle, "sampler and shuffle exclude each other")
    _refuse(
        batch_sampler is not None
        and (batch_size != 1 or shuffle or drop_last or sampler is not None),
        "batch_sampler excludes batch_size, shuffle, sampler and drop_last",
    )
    _refuse(batch_size is None and drop_last, "batch_size=None and drop_last exclude each other")
    if batch_size is not None:
        whole_number("batch_size", batch_size, 1, 2**24)


def check_settings(loader: "DataLoader[Any]", native: bool) -> None:
    whole_number("num_workers", loader.num_workers, 0, 1024)
    real_number("timeout", loader.timeout, 0, 1e9)
    real_number("reconnect_timeout", loader.reconnect_timeout, 0, float("inf"))
    if loader.prefetch_factor is not None:
        whole_number("prefetch_factor", loader.prefetch_factor, 1, 4096)
    _refuse(
        loader.output not in (None, "torch", "numpy"),
        f"output must be 'torch' or 'numpy', not {loader.output!r}",
    )
    _refuse(loader.output == "torch" and not HAVE_TORCH, "output='torch' needs torch installed")
    _refuse(
        loader.on_error not in ("raise", "replace"),
        f"on_error must be 'raise' or 'replace', not {loader.on_error!r}",
    )
    _refuse(
        loader.generator is not None and not isinstance(loader.generator, Generator),
        f"generator must be a torch.Generator, not {loader.generator!r}; or pass seed",
    )
    _refuse(
        loader.pin_memory and (loader.output == "numpy" or not HAVE_TORCH),
        "pin_memory needs torch output",
    )
    _refuse(
        loader.pin_memory
        and loader.pin_memory_device
        and "cuda" not in str(loader.pin_memory_device),
        "pin_memory_device is not supported: memory is pinned for torch's current accelerator",
    )
    _refuse(
        native and not is_default(loader.collate_fn),
        "collate_fn cannot be used with a native source, whose batches are made whole; apply it "
        "to each batch in the training loop",
    )
    _refuse(
        cache_bytes(loader.cache) and not native,
        "cache holds the decoded images of a native source, and cannot serve a Python dataset",
    )
    _refuse(
        not native and loader.num_workers == 0 and loader.timeout > 0,
        "timeout needs num_workers above 0: only a worker can be killed and replaced",
    )
