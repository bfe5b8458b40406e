import collections
import dataclasses
import random
import types
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate, default_convert

import seedfeed as sf
from support import Made, mapping_of

Pair = collections.namedtuple("Pair", "left right")


def leaf_maker(chance):
    shape = tuple(chance.choice([0, 1, 2, 3, 3, 5]) for _ in range(chance.randrange(4)))
    dtype = chance.choice(["bool", "uint8", "int16", "int64", "float16", "float32", "complex64"])
    kind = chance.choice([torch.bfloat16, torch.float64, torch.int32, torch.bool])

    def array(i):
        return (np.arange(np.prod(shape, dtype=int)) + i).reshape(shape).astype(dtype)

    return chance.choice(
        [
            array,
            lambda i: np.asarray(array(i)).T,
            lambda i: torch.tensor(array(i).real).to(kind),
            lambda i: torch.tensor(array(i)).permute(list(range(len(shape)))[::-1]),
            lambda i: np.dtype(dtype).type(i),
            lambda i: np.ones(2, ["int32", "float32"][i % 2]),
            lambda i: torch.ones(2, dtype=[torch.uint8, torch.int64][i % 2]),
            lambda i: [i, i / 2][i % 2],
            lambda i: i - 2**40,
            lambda i: i / 3,
            lambda i: i % 2 == 0,
            lambda i: f"text {i} é",
            lambda i: b"\xff" * i,
        ]
    )


def sample_maker(seed, depth=3):
    chance = random.Random(seed)
    if depth == 0 or chance.random() < 0.3:
        return leaf_maker(chance)
    parts = [sample_maker(chance.random(), depth - 1) for _ in range(chance.randint(2, 3))]
    build = chance.choice(
        [
            list,
            tuple,
            lambda values: Pair(*values[:2]),
            lambda values: dict(zip("abc", values, strict=False)),
            lambda values: collections.OrderedDict(enumerate(values)),
            lambda values: collections.UserDict(enumerate(values)),
            collections.deque,
        ]
    )
    return lambda i: build([part(i) for part in parts])


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(got, torch.Tensor):
        assert (got.dtype, got.shape, got.requires_grad) == (
            expected.dtype,
            expected.shape,
            expected.requires_grad,
        )
        assert got.to_dense().equal(expected.to_dense())
    elif isinstance(got, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    elif isinstance(got, collections.abc.Mapping):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(got, list | tuple | collections.deque):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_what_default_collate_gives(workers):
    dataset = Made(1200, lambda index: sample_maker(index // 3)(index % 3))
    for step, batch in enumerate(sf.DataLoader(dataset, 3, num_workers=workers)):
        assert_same(batch, default_collate([dataset[3 * step + row] for row in range(3)]))


@pytest.mark.parametrize("workers", [0, 2])
def test_without_batching_samples_are_what_default_convert_gives(workers):
    dataset = Made(200, lambda index: sample_maker(index)(1))
    for index, sample in enumerate(sf.DataLoader(dataset, None, num_workers=workers)):
        assert_same(sample, default_convert(dataset[index]))


def test_numpy_output_has_no_tensor():
    dataset = Made(4, lambda i: {"a": torch.ones(2), "b": (i, i / 2, np.float32(i), "s")})
    for workers in (0, 1):
        assert_same(
            next(iter(sf.DataLoader(dataset, 2, num_workers=workers, output="numpy"))),
            {
                "a": np.ones((2, 2), np.float32),
                "b": [np.array([0, 1]), np.array([0, 0.5]), np.float32([0, 1]), ("s", "s")],
            },
        )


def test_default_collation_stacks_straight_into_the_slot():
    from seedfeed._worker.collate import Collator

    memory = []
    collate = Collator(lambda *like: memory.append(np.empty(*like)) or memory[-1], as_torch=True)
    batch = collate([(torch.ones(3, 2).T, np.ones(4), 1)] * 5)
    assert [tensor.data_ptr() for tensor in batch] == [array.ctypes.data for array in memory]

    dataset = Made(8, lambda i: (torch.ones(3, 2).T, np.ones(4), i))
    for batch in sf.DataLoader(dataset, 4, num_workers=1):
        assert all("seedfeed-slots" in mapping_of(it) and it.is_contiguous() for it in batch)


@dataclasses.dataclass
class Ragged:
    values: torch.Tensor
    mask: np.ndarray
    other: object


def test_a_collate_fn_may_return_anything_of_any_size():
    class Local:
        pass

    def collate(samples):
        size = 1 + 10 ** (samples[0] % 7)
        frozen = np.arange(6).reshape(2, 3)
        frozen.flags.writeable = False
        other = [
            torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last),
            frozen,
            np.asfortranarray(frozen)[:, ::-1],
            np.array(["2020-01-01"], "M8[D]"),
            np.array([None, "x"]),
            np.zeros(2, [("x", ">i2"), ("y", "U3")]),
            torch.eye(2).to_sparse(),
            torch.ones(1).expand(3),
            torch.ones(1, requires_grad=True),
            torch.arange(9)[4:5],
            default_collate(samples),
            Fraction(1, 3),
            types.SimpleNamespace(kind=Local),
        ]
        return Ragged(torch.full((size,), samples[0]), np.ones(size, bool), other)

    kept = list(sf.DataLoader(Made(30), 1, num_workers=2, collate_fn=collate))
    assert all("seedfeed-slots" in mapping_of(it) for it in (kept[5].values, kept[5].mask))
    for index, batch in enumerate(kept):
        assert type(batch) is Ragged
        assert_same(vars(batch), vars(collate([index])))
        assert batch.other[0].is_contiguous(memory_format=torch.channels_last)
        batch.other[1][:] = batch.mask[:] = batch.values[:] = 0


def test_a_type_registered_with_torch_is_collated_its_way(monkeypatch):
    registry = torch.utils.data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(registry, Fraction, lambda batch, collate_fn_map: sum(batch))
    dataset = Made(3, lambda index: {"part": Fraction(index, 7)})
    assert list(sf.DataLoader(dataset, 3, num_workers=1)) == [{"part": Fraction(3, 7)}]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (np.ones, RuntimeError),
        (torch.ones, RuntimeError),
        (range, RuntimeError),
        (slice, TypeError),
    ],
)
def test_what_cannot_be_collated_raises_what_torch_raises(workers, make, kind):
    with pytest.raises(kind, match="collating samples 0, 1"):
        list(sf.DataLoader(Made(2, lambda index: make(index + 1)), 2, num_workers=workers))


def test_tensors_that_torch_cannot_unpickle_cross_from_a_worker():
    from torchvision import tv_tensors

    image = tv_tensors.Image(torch.arange(4).reshape(1, 2, 2).to(torch.uint16))
    tensors = [image, torch.zeros(0, 4, dtype=torch.uint16)]
    (batch,) = sf.DataLoader(tensors, 2, num_workers=1, collate_fn=list)
    assert [(type(it), it.dtype, it.shape, it.tolist()) for it in batch] == [
        (type(it), it.dtype, it.shape, it.tolist()) for it in tensors
    ]
