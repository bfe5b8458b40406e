"""Lightning and Fabric, run for real."""

import json

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import CombinedLoader
from torch.utils import data

import seedfeed as sf
from support import Made, run, script, script_on_ranks, torchrun

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:(seedfeed|.*combined_loader|.*wrappers)"
)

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
@pytest.mark.slow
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


QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}


def noisy(size):
    return Made(size, lambda index: torch.rand(1) + index)


class Recorder(lightning.LightningModule):
    def __init__(self, make_loaders=None):
        super().__init__()
        self.line, self.seen, self.make_loaders = torch.nn.Linear(1, 1), [], make_loaders

    def train_dataloader(self):
        return self.make_loaders()

    def training_step(self, batches, step):
        self.seen.append([batch.flatten().tolist() for batch in batches if batch is not None])
        self.kept = iter(self.trainer.train_dataloader[0])  # This peek must change nothing.
        next(self.kept)
        return self.line(torch.rand(1)).sum()

    def predict_step(self, batch, step):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-4)


def check_every_resume(folder, make_loaders, **options):
    """Trains for 3 epochs, and again from each checkpoint. Returns the unbroken run's batches."""

    def fit(callbacks, checkpoint, seed):
        torch.manual_seed(seed)
        model = Recorder(make_loaders)
        settings = {"enable_checkpointing": bool(callbacks), **QUIET, **options}
        lightning.Trainer(max_epochs=3, callbacks=callbacks, **settings).fit(
            model, ckpt_path=checkpoint
        )
        return model.seen

    steps = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    ends = ModelCheckpoint(folder, "end-{step}", every_n_epochs=1, save_top_k=-1)
    whole = fit([steps, ends], None, 0)
    checkpoints = sorted(folder.glob("*.ckpt"))
    assert len(checkpoints) == len(whole) + 3
    for checkpoint in checkpoints:
        done = int(checkpoint.stem.rpartition("=")[2])
        assert fit([], checkpoint, 1) == whole[done:], checkpoint.name
    return whole


def shuffled(size, custom):
    order = {"sampler": data.SubsetRandomSampler(range(size))} if custom else {"shuffle": True}
    return sf.DataLoader(noisy(size), 2, **order)


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("reloads", [0, 1])
def test_two_loaders_never_repeat_and_resume_at_every_step(tmp_path, custom, reloads):
    whole = check_every_resume(
        tmp_path,
        lambda: [shuffled(10, custom), shuffled(4, custom)],
        reload_dataloaders_every_n_epochs=reloads,
    )
    values = [value for step in whole for batch in step for value in batch]
    assert len(set(values)) == len(values) == 60


@pytest.mark.parametrize("case", ["max_size", "min_size", "limit", "twice"])
def test_epochs_that_lightning_cuts_short_resume_at_every_step(tmp_path, case):
    def loaders():
        both = (
            [shuffled(8, True)] * 2 if case == "twice" else [shuffled(8, True), shuffled(4, False)]
        )
        return CombinedLoader(both, case) if case.endswith("size") else both

    check_every_resume(tmp_path, loaders, limit_train_batches=3 if case == "limit" else None)


def test_predict_gives_every_sample_despite_drop_last():
    options = {"drop_last": True, "num_workers": 1, "multiprocessing_context": "fork"}
    loader = sf.DataLoader(torch.arange(10), 4, **options)
    assert torch.cat(lightning.Trainer(**QUIET).predict(Recorder(), loader)).tolist() == [
        *range(10)
    ]


@pytest.mark.parametrize("restore_first", [False, True])
def test_fabric_keeps_a_restored_state(restore_first):
    def train(state, epochs):
        fabric, loader = lightning.Fabric(accelerator="cpu"), shuffled(6, False)
        if state and restore_first:
            loader.load_state_dict(state)
        wrapped = fabric.setup_dataloaders(loader)
        if state and not restore_first:
            loader.load_state_dict(state)
        return [
            (batch.tolist(), next(iter(wrapped)).tolist(), loader.state_dict())
            for _ in range(epochs)
            for batch in wrapped
        ]

    whole = train(None, 3)
    assert train(whole[3][2], 2) == whole[4:]


FABRIC = """
    import json, lightning, torch, seedfeed as sf

    fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()

    def train(state, epochs):
        options = {"num_workers": 1, "multiprocessing_context": "fork"}
        loader = sf.DataLoader(torch.arange(12), 2, shuffle=True, **options)
        if state:
            loader.load_state_dict(state)
        wrapped = fabric.setup_dataloaders(loader)  # This makes a sharded loader in its place.
        inner = wrapped._dataloader
        return [(it.tolist(), inner.state_dict()) for _ in range(epochs) for it in wrapped]

    whole = train(None, 3)
    assert len(whole) == 9 and train(whole[3][1], 2) == whole[4:]
    sampler = torch.utils.data.WeightedRandomSampler([1] * 50, 50)
    drawn = []
    for seed in (1, 2):
        fabric.seed_everything(seed)
        loader = fabric.setup_dataloaders(sf.DataLoader(range(50), 25, sampler=sampler))
        drawn.append(next(iter(loader)))
    assert sorted(drawn[0].tolist()) != sorted(drawn[1].tolist())
    fabric.barrier()
"""


@pytest.mark.slow
def test_fabric_on_two_ranks_keeps_a_restored_state_and_follows_its_seed(tmp_path):
    run(script_on_ranks(2, tmp_path, FABRIC), cwd=tmp_path)


class Noting(lightning.LightningModule):
    """Notes each batch of the loaders that `make` returns, and then calls `hook` with itself."""

    def __init__(self, make, hook=lambda model: None):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []
        self.make, self.hook = make, hook

    def train_dataloader(self):
        return self.make()

    def training_step(self, batch, step):
        self.seen.append(batch.tolist())
        self.hook(self)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def fit(self, folder, checkpoint=None, **options):
        saving = ModelCheckpoint(
            folder, "{step}", every_n_train_steps=1, save_top_k=-1, enable_version_counter=False
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        lightning.Trainer(accelerator="cpu", callbacks=[saving], **quiet, **options).fit(
            self, ckpt_path=checkpoint
        )
        return self.seen


def endless_loader():
    return sf.DataLoader(
        sf.Mix({"a": range(50), "b": range(50, 99)}, {"a": 1, "b": 2}), 2, True, seed=0
    )


@pytest.mark.filterwarnings("ignore:.*(Checkpoint directory|resuming from a checkpoint)")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"limit_train_batches": 3},
        {"limit_train_batches": 3, "reload_dataloaders_every_n_epochs": 1},
    ],
)
def test_a_mix_with_no_end_runs_on_and_resumes_at_every_step(tmp_path, options):
    stream = [batch.tolist() for _, batch in zip(range(8), endless_loader(), strict=False)]
    assert Noting(endless_loader).fit(tmp_path, max_steps=8, **options) == stream
    for step in range(1, 8):
        checkpoint = tmp_path / f"step={step}.ckpt"
        assert (
            Noting(endless_loader).fit(tmp_path / "again", checkpoint, max_steps=8, **options)
            == stream[step:]
        )


def test_what_lightning_would_lose_is_refused_or_warned_of(tmp_path):
    with pytest.raises(sf.Error, match="give it the loader itself"):
        Noting(lambda: endless_loader().forever()).fit(tmp_path, max_steps=1)

    def shrink(model):
        model.trainer.train_dataloader.batch_size = 2

    with pytest.warns(UserWarning, match="smaller batch_size leaves samples out"):
        Noting(lambda: sf.DataLoader(range(16), 4), shrink).fit(tmp_path, max_steps=1)
