"""Real frameworks, run for real."""

import json
import os
import sys

import numpy as np
import pytest
import torch

import seedfeed as sf
from support import REPOSITORY, Made, noise, pull, run, script, torchrun

EXAMPLES = REPOSITORY / "client" / "examples" / "python"

LIGHTNING = """
    import json, sys, lightning, torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.strategies import DDPStrategy
    from seedfeed import DataLoader

    class Data:
        def __len__(self):
            return 24
        def __getitem__(self, index):
            return torch.rand(1) + index

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line, self.seen = torch.nn.Linear(1, 1), []
        def training_step(self, batch, step):
            assert type(self.trainer.train_dataloader) is DataLoader
            self.seen.append(batch.flatten().tolist())
            return self.line(batch).square().mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    devices, results = int(sys.argv[1]), {}
    for name in ("whole", "step=4", "step=6", "end-epoch=0"):
        lightning.seed_everything(0, workers=True)
        model = Model()
        trainer = lightning.Trainer(
            accelerator="cpu", devices=devices, max_epochs=3, logger=False,
            strategy=DDPStrategy(process_group_backend="gloo") if devices > 1 else "auto",
            enable_progress_bar=False, enable_model_summary=False,
            enable_checkpointing=name == "whole",
            callbacks=[
                ModelCheckpoint("saved", "{step}", every_n_train_steps=2, save_top_k=-1),
                ModelCheckpoint("saved", "end-{epoch}", every_n_epochs=1, save_top_k=-1),
            ] if name == "whole" else [],
        )
        loader = DataLoader(Data(), 8 // devices, shuffle=True, num_workers=devices - 1)
        trainer.fit(model, loader, ckpt_path=None if name == "whole" else f"saved/{name}.ckpt")
        results[name] = {"seen": model.seen, "weight": model.line.weight.item()}
    open(f"{trainer.global_rank}.json", "w").write(json.dumps(results))
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning_shards_the_loader_and_resumes_it(tmp_path, ranks):
    command = script(tmp_path, LIGHTNING)
    run(torchrun(2, command[1], 2) if ranks == 2 else [*command, "1"], cwd=tmp_path)
    values = []
    for rank in range(ranks):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        whole = results["whole"]
        values += [value for batch in whole["seen"] for value in batch]
        for name, done in [("step=4", 4), ("step=6", 6), ("end-epoch=0", 3)]:
            assert results[name] == {"seen": whole["seen"][done:], "weight": whole["weight"]}, name
    assert sorted(map(int, values)) == sorted([*range(24)] * 3)
    assert len(set(values)) == 72


def test_accelerate_keeps_the_loader_and_resumes_it(tmp_path):
    def train(*arguments):
        command = torchrun(2, EXAMPLES / "with_accelerate.py", *arguments)
        return run(command, env={**os.environ, "ACCELERATE_USE_CPU": "1"}).stdout

    whole = train(tmp_path / "unused")
    assert whole.count("weights ") == 1
    assert "weights" not in train(tmp_path / "saved", 8)
    assert train(tmp_path / "saved").splitlines()[-1] == whole.splitlines()[-1]


def test_the_hugging_face_trainer_keeps_the_loader_and_resumes_it(tmp_path):
    def train(*arguments):
        command = [sys.executable, EXAMPLES / "with_hf_trainer.py", tmp_path, *arguments]
        return run(command).stdout.splitlines()[-1]

    whole = train("0")
    assert whole.startswith("weights ")
    assert train("2", tmp_path / "checkpoint-8") == whole  # In mid-epoch.
    assert train("0", tmp_path / "checkpoint-12") == whole  # At an epoch's end.


def test_a_hugging_face_dataset(tmp_path):
    import datasets

    rows = {"text": [f"line {i}" for i in range(20)], "value": list(range(20))}
    datasets.Dataset.from_dict(rows).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path).with_transform(
        lambda rows: {**rows, "noise": np.random.rand(len(rows["text"]))}
    )
    expected = pull(sf.DataLoader(dataset, 3, True, seed=0), 2)
    assert len(set(expected)) == 40
    assert pull(sf.DataLoader(dataset, 5, True, num_workers=2, seed=0), 2) == expected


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
