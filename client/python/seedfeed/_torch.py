"""PyTorch is optional. Without it, `torch` is None and the classes here are empty."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar

HAVE_TORCH = find_spec("torch") is not None

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Generator, Tensor
    from torch.nn import Module
    from torch.utils.data import (
        BatchSampler,
        ChainDataset,
        ConcatDataset,
        DataLoader,
        Dataset,
        DistributedSampler,
        IterableDataset,
        RandomSampler,
        SequentialSampler,
        Subset,
        TensorDataset,
        WeightedRandomSampler,
    )
else:
    torch: Any = None
    _T = TypeVar("_T")

    class BatchSampler: ...

    class ChainDataset: ...

    class ConcatDataset: ...

    class DataLoader(Generic[_T]): ...

    class Dataset: ...

    class DistributedSampler: ...

    class Generator: ...

    class IterableDataset: ...

    class Module: ...

    class RandomSampler: ...

    class SequentialSampler: ...

    class Subset: ...

    class Tensor: ...

    class TensorDataset: ...

    class WeightedRandomSampler: ...


__all__ = [
    "HAVE_TORCH",
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "Generator",
    "IterableDataset",
    "Module",
    "RandomSampler",
    "SequentialSampler",
    "Subset",
    "Tensor",
    "TensorDataset",
    "WeightedRandomSampler",
    "torch",
]
