"""Other people's trainers begin on local files, and resume on their copy in a bucket."""

import json

import pytest
import torch

import seedfeed as sf
from corpora import small_model
from proxy import PASSING_FAULTS
from support import run, script_on_ranks

pytestmark = pytest.mark.slow

LIGHTNING = """
    import json, sys, lightning, torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.strategies import DDPStrategy
    import seedfeed as sf

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line, self.seen = torch.nn.Linear(3 * 8 * 8, 1), []
        def training_step(self, batch, step):
            self.seen.append(batch.image.flatten(1).sum(1).tolist())
            return self.line(batch.image.flatten(1) / 255).square().mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    results = []
    for root, checkpoint in ((sys.argv[1], None), (sys.argv[2], "saved/step=3.ckpt")):
        lightning.seed_everything(0)
        model = Model()
        saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=3, save_top_k=-1)
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, max_epochs=3, logger=False,
            strategy=DDPStrategy(process_group_backend="gloo"), enable_progress_bar=False,
            enable_checkpointing=not checkpoint, callbacks=[] if checkpoint else [saver],
        )
        source = sf.TarShards(f"{root}/shards/*.tar", [sf.RandomResizedCrop(8)])
        cache = {"disk_cache": ("cache", "20MB")} if checkpoint else {}
        loader = sf.DataLoader(source, 4, shuffle=True, num_workers=1, **cache)
        trainer.fit(model, loader, ckpt_path=checkpoint)
        # Lightning has made a loader of its own from this one, with the same arguments.
        hits = trainer.train_dataloader.stats().get("disk_cache_hits", 0)
        results.append({"seen": model.seen, "weights": model.line.weight.tolist(), "hits": hits})
    open(f"{trainer.global_rank}.json", "w").write(json.dumps(results))
"""


def test_two_lightning_ranks_resume_in_a_bucket_with_one_disk_cache(roots, proxy, tmp_path):
    proxy.set(faults=PASSING_FAULTS, share=0.1)
    run([*script_on_ranks(2, tmp_path, LIGHTNING), roots.disk, roots.s3], cwd=tmp_path)
    for rank in range(2):
        whole, resumed = json.loads((tmp_path / f"{rank}.json").read_text())
        assert resumed["seen"] == whole["seen"][3:] and resumed["weights"] == whole["weights"]
        assert resumed["hits"] > 0
    assert proxy.seen()["faults"] > 0


def test_hugging_faces_trainer_resumes_in_a_bucket(roots, proxy, tmp_path):
    from transformers import Trainer, TrainingArguments

    from seedfeed.integrations.transformers import TrainerMixin

    class Ours(TrainerMixin, Trainer):
        pass

    def train(root, checkpoint=None):
        model = small_model()
        documents = sf.Documents(f"{root}/tokens0.bin", dtype="uint16", eos=0)
        arguments = TrainingArguments(
            tmp_path, max_steps=12, save_steps=5, learning_rate=0.01, use_cpu=True, report_to=[]
        )
        rows = sf.Packed(documents, 32, style="transformers")
        Ours(model, arguments, train_dataset=rows).train(checkpoint)
        return model.lm_head.weight

    weights = train(roots.disk)
    proxy.set(faults=PASSING_FAULTS, share=0.1)
    assert torch.equal(train(roots.s3, str(tmp_path / "checkpoint-5")), weights)
    assert proxy.seen()["faults"] > 0
