"""torchrun ... with_torchrun.py PHOTO_DIR CHECKPOINT: data-parallel training that outlives a node.

Run it again on any number of ranks that divides the global batch, and it goes on from the
checkpoint with the samples that it would have had. Each step prints a digest of each of them.
"""

import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import seedfeed as sf

GLOBAL_BATCH, EPOCHS = 8, 20


def main(photos: str, checkpoint: str) -> None:
    rank, world = dist.get_rank(), dist.get_world_size()
    source = sf.ImageFolder(photos, [sf.RandomResizedCrop(16), sf.Normalize([0.5], [0.25])])
    loader: sf.DataLoader[object] = sf.DataLoader(
        source, GLOBAL_BATCH // world, True, drop_last=True, seed=0, rank=rank, world_size=world
    )
    torch.manual_seed(0)
    model = torch.nn.Linear(3 * 16 * 16, len(source.classes))
    if Path(checkpoint).exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for epoch in range(loader.epoch, EPOCHS):
        for images, labels in loader:
            model.zero_grad()
            loss = torch.nn.functional.cross_entropy(parallel(images.flatten(1)), labels)
            torch.autograd.backward(loss)
            for parameter in model.parameters():
                parameter.data -= 0.001 * parameter.grad  # type: ignore[operator]

            assert loader.batch_info is not None
            first = loader.batch_info.position + rank
            for row, image in enumerate(images):
                digest = hashlib.sha256(image.numpy().tobytes()).hexdigest()[:16]
                os.write(1, f"sample {epoch} {first + row * world} {digest}\n".encode())
            dist.barrier()  # Every rank must have printed its samples before the checkpoint.
            if rank == 0:  # The loader's state is the same on every rank.
                state = {"model": model.state_dict(), "loader": loader.state_dict()}
                torch.save(state, checkpoint + ".tmp")
                os.replace(checkpoint + ".tmp", checkpoint)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(*sys.argv[1:])
    # The model must be freed before this, or Gloo can deadlock. That is why main() returns first.
    dist.destroy_process_group()
