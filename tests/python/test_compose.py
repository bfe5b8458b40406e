"""seedfeed.Compose, called by hand and within Python datasets."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import seedfeed as sf
from support import AUGMENT, Made, noise, pull, save, whole


class Photos:
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, sf.Compose(transform)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(self.paths[index]), self.transform(self.paths[index])


def test_compose_takes_a_path_bytes_a_pillow_image_or_an_array(tmp_path):
    save(picture := noise(37, 53), path := tmp_path / "0.png")
    theirs = v2.Compose(
        [v2.Resize(20), v2.RandomInvert(1), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    )
    ours, expected = sf.Compose(theirs), theirs(Image.open(path))
    forms = [
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        picture,
        torch.tensor(picture).permute(2, 0, 1),
    ]
    for image in forms:
        assert type(ours(image)) is tv_tensors.Image
        assert torch.allclose(pickle.loads(pickle.dumps(ours))(image), expected, atol=1.01 / 255)
    assert ours(Image.open(path).convert("L")).shape == ours(picture[..., 0]).shape == (1, 20, 28)
    assert np.array_equal(sf.Compose(v2.CenterCrop(9))(path), v2.CenterCrop(9)(Image.open(path)))
    assert repr(sf.Compose([v2.Pad(1), abs])) == "<Compose: natively [Pad], then in Python [abs]>"
    for attempt, cause in [
        (lambda: ours(picture / 255), "not ndarray float64"),
        (lambda: ours(io.BytesIO()), "not BytesIO"),
        (lambda: ours(tmp_path / "none.jpg"), r"none.jpg: .*No such file"),
        (lambda: ours(b"junk"), "not an image"),
        (lambda: sf.Compose(sf.Resize(0)), "size must be"),
    ]:
        with pytest.raises(sf.Error, match=cause):
            attempt()


def test_compose_turns_a_photo_upright_unless_told_not_to(tmp_path):
    (exif := Image.Exif())[274] = 6
    save(noise(20, 30), tmp_path / "0.jpg", exif=exif)
    assert [sf.Compose(None, exif=it)(tmp_path / "0.jpg").size for it in (True, False)] == [
        (20, 30),
        (30, 20),
    ]


def test_compose_draws_anew_at_each_call_from_the_samples_key(source):
    dataset = Photos(source.paths, AUGMENT)
    first, second = whole(dataset, seed=3)
    assert np.array_equal(first, whole(source, seed=3).image)
    assert not (first == second).all((1, 2, 3)).any()
    expected = pull(sf.DataLoader(dataset, 4, True, seed=3), 2)
    assert len(set(expected)) == 46
    for options in ({"num_workers": 3}, {"num_workers": 1, "multiprocessing_context": "spawn"}):
        assert pull(sf.DataLoader(dataset, 5, True, seed=3, **options), 2) == expected
    compose = sf.Compose(AUGMENT)
    in_collate = sf.DataLoader(source.paths, 4, seed=3, collate_fn=lambda paths: compose(paths[0]))
    assert not np.array_equal(next(iter(in_collate)), first[0])


@pytest.mark.parametrize("workers", [0, 1])
def test_compose_repeats_its_draws_when_torchs_generator_is_put_back(source, workers):
    compose, path = sf.Compose(AUGMENT), source.paths[0]

    def read(index):
        state = torch.get_rng_state()
        first, other = compose(path), compose(path)
        torch.set_rng_state(state)
        again = compose(path)
        torch.manual_seed(7)
        return first, again, other, compose(path)

    first, again, other, seeded = next(iter(sf.DataLoader(Made(4, read), 4, num_workers=workers)))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    torch.manual_seed(7)
    assert (seeded == compose(path)).all()


def test_compose_refuses_what_is_not_a_plain_image():
    compose, image = sf.Compose(v2.Resize(5)), Image.new("RGB", (9, 9))
    for inputs, cause in [
        ([tv_tensors.Mask(np.zeros((9, 9), np.uint8))], "a lone image"),
        ([image, image], "a lone image"),
        *[([Image.new(mode, (9, 9))], f"not Image {mode}") for mode in ("P", "I;16", "F")],
    ]:
        with pytest.raises(sf.Error, match=cause):
            compose(*inputs)


def test_a_recipe_for_arrays_may_start_with_to_pil_image():
    theirs, picture = (
        v2.Compose([v2.ToPILImage(), v2.CenterCrop(8), v2.PILToTensor()]),
        noise(9, 12),
    )
    for given in (picture, torch.tensor(picture).permute(2, 0, 1)):
        assert torch.equal(sf.Compose(theirs)(given), theirs(given))
    assert np.array_equal(whole(sf.Arrays(theirs, image=[picture])).image[0], theirs(picture))


def test_compose_in_torchs_loader_follows_torchs_seed(source):
    def epoch(seed):
        torch.manual_seed(seed)
        loader = torch.utils.data.DataLoader(
            Photos(source.paths[:1] * 8, AUGMENT), 2, num_workers=2
        )
        return [image.numpy().tobytes() for batch, _ in loader for image in batch]

    assert epoch(0) == epoch(0) != epoch(1)
    assert len(set(epoch(0))) == 8
