"""with_remote_workers.py PHOTOS ACTORS CORES: reads photos with the help of a Ray cluster.

Run it on a node of that cluster, or set RAY_ADDRESS. The digest is the same for any ACTORS.
"""

import hashlib
import sys
from typing import Any

import ray

import seedfeed as sf


def main(photos: str, actors: int, cores: int) -> None:
    ray.init("auto")
    source = sf.ImageFolder(photos, [sf.RandomResizedCrop(224), sf.RandomHorizontalFlip()])
    options = {"num_cpus": cores} if actors else None
    digest = hashlib.sha256()
    with sf.DataLoader[Any](
        source, 64, shuffle=True, seed=0, remote_workers=actors, remote_options=options
    ) as loader:
        for _ in range(90):
            for images, _labels in loader:
                digest.update(images.numpy())  # A training step would go here.
        for actor in loader.stats().get("remote_workers", ()):
            print(f"{actor['node']} is {actor['state']}, and made {actor['share']:.0%}")
    print("digest", digest.hexdigest()[:16])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
