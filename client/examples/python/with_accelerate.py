"""Accelerate with Seedfeed's loader: accelerate launch with_accelerate.py FOLDER [STOP_AFTER]

accelerator.prepare would swap the loader for torch's, so the loader has a prepare of its own.
"""

import hashlib
import sys
from pathlib import Path

import torch
from accelerate import Accelerator

import seedfeed
from seedfeed.integrations.accelerate import prepare


class NoisyLine(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __len__(self) -> int:
        return 48

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.rand(1) + index / 48
        return x, 3 * x


def main(folder: str, stop_after: str = "0") -> None:
    accelerator = Accelerator()
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.05))
    loader: seedfeed.DataLoader[tuple[torch.Tensor, torch.Tensor]] = seedfeed.DataLoader(
        NoisyLine(), batch_size=4, shuffle=True, num_workers=1
    )
    loader = prepare(accelerator, loader)
    if Path(folder).exists():
        accelerator.load_state(folder)

    steps = 0
    while loader.epoch < 2:
        for x, y in loader:
            optimizer.zero_grad()
            accelerator.backward((model(x) - y).square().mean())
            optimizer.step()
            steps += 1
            if steps == int(stop_after):
                accelerator.save_state(folder)
                accelerator.end_training()
                return
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    accelerator.print("weights", hashlib.sha256(weights.tobytes()).hexdigest()[:16])
    accelerator.end_training()


if __name__ == "__main__":
    main(*sys.argv[1:])
