"""with_ray.py PHOTO_DIR STORAGE_DIR [FAIL_IN_EPOCH]: Ray Train on a local Ray.

prepare_data_loader() would swap the loader for torch's, so each worker gives the loader its rank.
The weights are the same whether or not a worker fails on the way.
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

import ray.train
import ray.train.torch
import torch

import seedfeed as sf


def train(config: dict[str, str]) -> None:
    context = ray.train.get_context()
    rank, world = context.get_world_rank(), context.get_world_size()
    ops = [sf.RandomResizedCrop(16), sf.Normalize([0.5], [0.25])]
    source = sf.ImageFolder(config["photos"], ops)
    loader: sf.DataLoader[object] = sf.DataLoader(
        source, 4, shuffle=True, num_workers=1, seed=0, rank=rank, world_size=world
    )
    torch.manual_seed(0)
    model = torch.nn.Linear(3 * 16 * 16, len(os.listdir(config["photos"])))
    if restored := ray.train.get_checkpoint():
        with restored.as_directory() as folder:
            saved = torch.load(Path(folder) / "state.pt")
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    parallel = ray.train.torch.prepare_model(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)

    for epoch in range(loader.epoch, 3):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(parallel(images.flatten(1)), labels)
            torch.autograd.backward(loss)
            optimizer.step()
            if str(epoch) == config["fail_in_epoch"] and not restored:
                raise RuntimeError("a failure, as asked for")
        digest = hashlib.sha256(model.weight.detach().numpy().tobytes()).hexdigest()[:16]
        with tempfile.TemporaryDirectory() as folder:
            state = {"model": model.state_dict(), "loader": loader.state_dict()}
            torch.save(state, Path(folder) / "state.pt")
            checkpoint = ray.train.Checkpoint.from_directory(folder) if rank == 0 else None
            ray.train.report({"weights": digest, "restored": bool(restored)}, checkpoint)


def main(photos: str, storage: str, fail_in_epoch: str = "") -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
    result = ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"photos": os.path.abspath(photos), "fail_in_epoch": fail_in_epoch},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(
            storage_path=os.path.abspath(storage),
            failure_config=ray.train.FailureConfig(max_failures=1),
        ),
    ).fit()
    print(result.metrics)


if __name__ == "__main__":
    main(*sys.argv[1:])
