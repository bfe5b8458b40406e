"""The Hugging Face Trainer with Seedfeed's loader: with_hf_trainer.py FOLDER WORKERS [CHECKPOINT]

The Trainer would swap the loader for torch's. SeedfeedTrainer, below, keeps it.
"""

import hashlib
import sys
from typing import Any
from unittest import mock

import torch
import transformers

import seedfeed


class SeedfeedTrainer(transformers.Trainer):
    def get_train_dataloader(self) -> seedfeed.DataLoader[Any]:
        return seedfeed.DataLoader(
            self.train_dataset,
            self.args.train_batch_size,
            shuffle=True,
            num_workers=self.args.dataloader_num_workers,
            collate_fn=self.data_collator,
            drop_last=self.args.dataloader_drop_last,
            seed=self.args.seed if self.args.data_seed is None else self.args.data_seed,
            rank=self.args.process_index,
            world_size=self.args.world_size,
        )

    def train(self, *args: Any, **kwargs: Any) -> Any:
        # To resume in mid-epoch the Trainer would wrap the dataset in a torch loader.
        with mock.patch("transformers.trainer.skip_first_batches", self._skip):
            return super().train(*args, **kwargs)

    def _skip(self, loader: seedfeed.DataLoader[Any], steps: int) -> seedfeed.DataLoader[Any]:
        epoch = int(self.state.epoch or 0)
        position = steps * self.args.train_batch_size * self.args.world_size
        loader.load_state_dict({**loader.state_dict(), "epoch": epoch, "position": position})
        return loader


class NoisyLine(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    def __len__(self) -> int:
        return 24

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        x = torch.rand(1) + index / 24
        return {"x": x, "labels": 3 * x}


class Line(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": (self.line(x) - labels).square().mean()}


def main(folder: str, workers: str, checkpoint: str | None = None) -> None:
    torch.manual_seed(0)
    model = Line()
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        num_train_epochs=3,
        learning_rate=0.05,
        save_steps=4,
        dataloader_num_workers=int(workers),
        report_to="none",
        disable_tqdm=True,
    )
    trainer = SeedfeedTrainer(model, arguments, train_dataset=NoisyLine())
    trainer.train(resume_from_checkpoint=checkpoint)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    print("weights", hashlib.sha256(weights.tobytes()).hexdigest()[:16])


if __name__ == "__main__":
    main(*sys.argv[1:])
