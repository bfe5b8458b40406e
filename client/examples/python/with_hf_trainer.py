"""The Hugging Face Trainer with Seedfeed's loader: with_hf_trainer.py FOLDER WORKERS [CHECKPOINT]

The Trainer would use torch's loader. TrainerMixin makes it use Seedfeed's, and resume it.
"""

import hashlib
import sys

import torch
import transformers

from seedfeed.integrations.transformers import TrainerMixin


class SeedfeedTrainer(TrainerMixin, transformers.Trainer):
    pass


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
