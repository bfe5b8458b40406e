"""The product against docs/stream.md, and against what earlier releases stored."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import WeightedRandomSampler

import reference
import seedfeed as sf
from support import FIXTURES, Made, cli, noise, pull, save

SEED = 2**64 - 3


@pytest.mark.parametrize("size", [1, 2, 7, 1024, 1025, 4096, 4097, 10**6, 2**48])
def test_shuffled_order(size):
    loader = sf.DataLoader(Made(size), 200, shuffle=True, seed=SEED)
    for epoch, position in [(0, 0), (5, size // 2), (2**40, size - 1)]:
        positions = range(position, min(position + 200, size))
        batch = loader.get_batch(epoch, position=position)
        assert batch.tolist() == reference.shuffled(SEED, epoch, size, positions)


@pytest.mark.parametrize("replacement", [True, False])
def test_weighted_order(replacement):
    weights = [float(i % 7) for i in range(300)]
    sampler = WeightedRandomSampler(weights, 200, replacement)
    loader = sf.DataLoader(Made(300), 200, sampler=sampler, seed=SEED)
    assert loader.get_batch(3, 0).tolist() == reference.weighted(SEED, 3, weights, 200, replacement)


def each_sample(tmp_path, shapes, transform):
    images = [noise(*shape, seed) for seed, shape in enumerate(shapes)]
    for index, image in enumerate(images):
        save(image, tmp_path / "a" / f"{index:02}.png")
    loader = sf.DataLoader(sf.ImageFolder(tmp_path, transform), 5, True, seed=SEED, output="numpy")
    for epoch in range(12):
        order = []
        for batch in loader:
            for index, image in zip(loader.batch_info.indices.tolist(), batch.image, strict=True):
                order.append(index)
                yield (SEED, epoch, index, 0), images[index], image.transpose(1, 2, 0)
        assert order == reference.shuffled(SEED, epoch, len(images), range(len(images)))


def test_crop_boxes_flips_and_resizing(tmp_path):
    shapes = [(40, 60), (97, 33), (5, 200), (200, 3), (1, 1), (12, 20), (150, 150)]
    transform = [sf.RandomResizedCrop((12, 20)), sf.RandomHorizontalFlip()]
    for key, image, got in each_sample(tmp_path, shapes, transform):
        top, left, height, width = reference.resized_crop_box(key, *image.shape[:2])
        expected = reference.resize(image[top : top + height, left : left + width], 12, 20)
        assert np.array_equal(got, expected[:, ::-1] if reference.flips(key) else expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padded_crops_between_two_flips(tmp_path, mode):
    flip = sf.RandomHorizontalFlip()
    transform = [flip, sf.RandomCrop(8, padding=5, padding_mode=mode), flip]
    for key, image, got in each_sample(tmp_path, [(8, 8), (30, 9), (3, 2), (1, 1)], transform):
        image = image[:, ::-1] if reference.flips(key) else image
        expected = reference.random_crop(key, image, 8, 5, mode)
        assert np.array_equal(got, expected[:, ::-1] if reference.flips(key, 1) else expected)


def test_python_generators():
    class Draws(Made):
        def __getitem__(self, index):
            first = int(torch.empty((), dtype=torch.int32).random_())
            return random.random(), np.random.rand(), first, sf.rng().random()

    got = sf.DataLoader(Draws(9), None, seed=SEED, output="numpy").get_batch(4, 7)
    draws = reference.Draws(SEED, 4, 7, 0, 3)
    twisters = [random.Random() for _ in range(3)]
    for twister in twisters:
        twister.setstate((3, (*reference.twister_state(draws.word()).tolist(), 624), None))
    own = np.random.Generator(reference.Draws(SEED, 4, 7, 0, 3, 1).bits)
    torch_draw = twisters[2].getrandbits(32) % 2**31
    assert got == (twisters[0].random(), twisters[1].random(), torch_draw, own.random())


GOLDEN = json.loads((FIXTURES / "v1" / "digests.json").read_text())


@pytest.mark.parametrize("name", GOLDEN)
def test_stored_jobs_give_their_golden_digests(name):
    done = cli("run", FIXTURES / "v1" / f"{name}.json", "--epochs", 3)
    assert done.stdout.splitlines()[-1] == f"digest {GOLDEN[name]}"


@pytest.mark.parametrize("name", GOLDEN)
def test_stored_states_resume_to_the_golden_digests(name, tmp_path):
    state = shutil.copy(FIXTURES / "v1" / f"{name}.state.json", tmp_path)
    done = cli("run", FIXTURES / "v1" / f"{name}.json", "--epochs", 3, "--state", state)
    assert done.stdout.startswith("resuming at epoch 1")
    assert done.stdout.splitlines()[-1] == f"digest {GOLDEN[name]}"
    warnings = [line.partition(" (")[0] for line in done.stderr.splitlines()]
    assert warnings == ["seedfeed: warning: 1.5% of the tokens"] * (name == "tokens")


class Stored(Made):
    def __init__(self):
        super().__init__(10)
        self.held = [np.random.default_rng(), np.random.RandomState(), random.Random()]

    def __getitem__(self, index):
        sources = [random, np.random, sf.rng(), *self.held]
        return np.array([index, *(source.random() for source in sources)])

    def fingerprint(self):
        return "stored"


def stored_python_loaders():
    samplers = {
        "shuffled": {"shuffle": True},
        "weighted": {"sampler": WeightedRandomSampler(range(10), 12)},
        "sampler": {"sampler": [3, 1, 4, 1, 5, 9, 2, 6]},
    }
    loaders = {name: sf.DataLoader(Stored(), 3, seed=11, **how) for name, how in samplers.items()}
    loaders["batches"] = sf.DataLoader(Stored(), batch_sampler=[[2, 7], [1], [8, 2, 8]], seed=11)
    return loaders


def test_stored_python_states_resume_to_the_same_rows():
    stored = json.loads((FIXTURES / "v1" / "python.json").read_text())
    for name, loader in stored_python_loaders().items():
        loader.load_state_dict(stored[name]["state"])
        assert pull(loader, 2) == stored[name]["rows"], name
