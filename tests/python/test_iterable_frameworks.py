"""Iterable datasets under Lightning, the Trainer and Accelerate, and beside torchdata."""

import os
from itertools import islice

import lightning
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint

import seedfeed as sf
from seedfeed.integrations.transformers import TrainerMixin
from streams import Iterating, hugging_face, ids_in, read, share, through_buffer
from support import run, script_on_ranks

pytestmark = pytest.mark.filterwarnings("error::UserWarning:(seedfeed|.*combined_loader)")


def shuffled(kind=Iterating, size=24):
    return kind(lambda it: (torch.rand(1) + n for n in through_buffer(share(range(size)), 3)))


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line, self.seen = torch.nn.Linear(1, 1), []

    def on_train_epoch_start(self):
        if hasattr(dataset := self.trainer.train_dataloader.dataset, "set_epoch"):
            dataset.set_epoch(self.current_epoch * dataset.stride)

    def training_step(self, batch, step):
        self.seen.append(batch.flatten().tolist())
        return self.line(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def fit(loader, callbacks=(), checkpoint=None):
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(callbacks),
        max_epochs=3,
        callbacks=[*callbacks],
    )
    trainer.fit(model := Recorder(), loader, ckpt_path=checkpoint)
    return model.seen


class WithEpochs(Iterating):
    stride = 1

    def set_epoch(self, epoch):
        self.epoch = epoch


def test_an_epoch_that_a_lightning_hook_gives_the_dataset_holds():
    dataset = WithEpochs(lambda it: [torch.tensor([float(it.epoch)])] * 2, stride=10, epoch=0)
    assert fit(sf.DataLoader(dataset)) == [[0], [0], [10], [10], [20], [20]]


@pytest.mark.parametrize(
    ("kind", "length"), [(Iterating, None), (WithEpochs, None), (Iterating, 6)]
)
def test_lightning_resumes_from_any_step_though_it_reads_ahead(tmp_path, kind, length):
    def loader():
        return sf.DataLoader(shuffled(kind), 4, lanes=2, length=length)

    torch.manual_seed(0)
    expected = [it.flatten().tolist() for it in islice(loader().forever(), 18)]
    torch.manual_seed(0)
    whole = fit(
        loader(),
        [
            ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(tmp_path, "end-{epoch}", every_n_epochs=1, save_top_k=-1),
        ],
    )
    assert whole == expected
    for name, done in [*((f"step={it}", it) for it in (1, 5, 6, 7, 11, 12)), ("end-epoch=1", 12)]:
        assert fit(loader(), checkpoint=tmp_path / f"{name}.ckpt") == whole[done:], name


def test_lightning_is_told_when_len_leaves_out_the_lanes_short_batches():
    class Sized(Iterating):
        def __len__(self):
            return 24

    with pytest.warns(UserWarning, match=r"after len\(loader\) = 6 steps"):
        fit(sf.DataLoader(shuffled(Sized), 4))
    assert len(list(sf.DataLoader(shuffled(Sized), 4))) == 8


def test_the_trainer_resumes_a_stream_in_a_later_epoch(tmp_path, streamed):
    class Model(torch.nn.Linear):
        def forward(self, id):
            seen.append(id.tolist())
            return {"loss": super().forward(id[:, None].float()).mean()}

    class Mixed(TrainerMixin, transformers.Trainer):
        seedfeed_lanes = 2

    def train(workers, checkpoint=None):
        seen.clear()
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=12,
            save_steps=1,
            per_device_train_batch_size=50,
            gradient_accumulation_steps=2,
            dataloader_num_workers=workers,
            dataloader_pin_memory=False,
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = Mixed(Model(1, 1), arguments, train_dataset=hugging_face(streamed))
        trainer.train(checkpoint and str(tmp_path / f"checkpoint-{checkpoint}"))
        return seen[:]

    seen = []
    whole = train(0)
    assert sorted(ids_in(whole)) == sorted([*range(400)] * 3) and whole[:8] != whole[8:16]
    for step, workers in ((2, 0), (4, 0), (6, 2)):
        assert train(workers, step) == whole[2 * step :]


@pytest.mark.slow
def test_accelerate_and_the_trainer_deal_the_lanes_to_their_processes(tmp_path):
    command = script_on_ranks(
        2,
        tmp_path,
        """
        import torch, transformers, seedfeed as sf
        from accelerate import Accelerator
        from seedfeed.integrations.transformers import TrainerMixin

        class Items(torch.utils.data.IterableDataset):
            def __iter__(self):
                info = torch.utils.data.get_worker_info()
                return ({"id": it} for it in range(info.id, 64, info.num_workers))

        accelerator = Accelerator()
        loader = sf.DataLoader(Items(), 2, length=16)
        loader = sf.integrations.accelerate.prepare(accelerator, loader)
        ids = torch.cat([accelerator.gather_for_metrics(batch["id"]) for batch in loader])
        assert sorted(ids.tolist()) == [*range(64)], ids

        class Model(torch.nn.Linear):
            def forward(self, id):
                seen.extend(accelerator.gather(id).tolist())
                return {"loss": super().forward(id[:, None].float()).mean()}

        class Mixed(TrainerMixin, transformers.Trainer):
            pass

        def train(checkpoint):
            arguments = transformers.TrainingArguments(
                "out", max_steps=20, save_steps=9, per_device_train_batch_size=2, use_cpu=True
            )
            Mixed(Model(1, 1), arguments, train_dataset=Items()).train(checkpoint)

        seen = []
        train(None)
        assert sorted(seen[:64]) == [*range(64)] and len(seen) == 80
        train("out/checkpoint-9")
        assert seen[80:] == seen[36:80]
        """,
    )
    run(command, cwd=tmp_path, env={**os.environ, "ACCELERATE_USE_CPU": "1"})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_torchdata_refuses_another_worker_count_and_ours_does_not(streamed, monkeypatch):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def resume(kind, workers):
        batches = iter(loader := kind(hugging_face(streamed), 4, num_workers=2))
        before = read(batches, 30)
        (again := kind(hugging_face(streamed), 4, num_workers=workers)).load_state_dict(
            loader.state_dict()
        )
        return sorted(ids_in(before + read(again)))

    monkeypatch.setattr("datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN", 0)
    with pytest.raises(AssertionError) as refusal:
        resume(StatefulDataLoader, 3)
    assert "num_workers" in str(refusal.traceback[-1].statement)
    assert resume(sf.DataLoader, 3) == [*range(400)]
