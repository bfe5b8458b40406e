"""Libraries that hold generators or build their own loaders, run for real."""

import json

import pytest
import torch

import seedfeed as sf
from support import Made, noise, pull, run, script


@pytest.mark.parametrize("own_seed", [None, 137])
def test_albumentations_generators_are_seeded_for_each_sample(own_seed):
    import albumentations as albu

    one_of = albu.OneOf([albu.GaussNoise(p=1), albu.RandomBrightnessContrast(p=1)], p=1)
    transform = albu.Compose([albu.RandomCrop(8, 8), albu.HorizontalFlip(), one_of], seed=own_seed)
    dataset = Made(20, lambda index: torch.tensor(transform(image=noise(32, 32))["image"].copy()))
    expected = pull(sf.DataLoader(dataset, 3, seed=0), 2)
    assert len(set(expected)) == 40
    for workers in (1, 3):
        assert pull(sf.DataLoader(dataset, 4, num_workers=workers, seed=0), 2) == expected


TIMM = """
    import json, sys, timm.data, torch
    from torch.utils.data import DataLoader as ImportedEarly
    import seedfeed as sf

    def epochs(workers, **options):
        torch.manual_seed(0)
        loader = timm.data.create_loader(
            timm.data.create_dataset("", sys.argv[1]), 16, 4, is_training=True, num_workers=workers,
            auto_augment="rand-m9-mstd0.5-inc1", device=torch.device("cpu"), **options,
        )
        assert isinstance(getattr(loader, "loader", loader), sf.DataLoader)
        return [[float(images.sum()) for images, _ in loader] for _ in range(3)]

    older = timm.data.loader.MultiEpochsDataLoader(range(4), 2)
    plain = type("Plain", (ImportedEarly,), {})(range(4), 2, num_workers=1)
    sf.patch_torch()
    sf.patch_torch()
    assert len(list(older)) == len(list(plain)) == 2
    assert ImportedEarly is torch.utils.data.DataLoader is sf.DataLoader
    kinds = [{}, {"use_prefetcher": False}, {"use_multi_epochs_loader": True}]
    print(json.dumps([[epochs(workers, **kind) for workers in (1, 3)] for kind in kinds]))
"""


@pytest.mark.slow
def test_patch_torch_runs_timms_loaders_unchanged(tmp_path, photos):
    for one_worker, three in json.loads(run([*script(tmp_path, TIMM), photos]).stdout):
        assert one_worker == three
        assert [len(epoch) for epoch in three] == [5, 5, 5]
        assert len({total for epoch in three for total in epoch}) == 15
