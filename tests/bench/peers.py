"""Other loaders on the first work: a random resized crop to 224 and a flip, uint8, batch 64."""

import math
import random
from pathlib import Path

import numpy as np

WORKERS = 2


def _files(photos):
    return sorted(str(path) for path in Path(photos).glob("*/*") if path.name[0] != ".")


def _crop_box(width, height, chance):
    for _ in range(10):
        area = width * height * chance.uniform(0.08, 1)
        aspect = math.exp(chance.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            return int(chance.random() * (width - w)), int(chance.random() * (height - h)), w, h
    return 0, 0, width, height


def dali(photos, scratch):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=64, num_threads=WORKERS, device_id=None, prefetch_queue_depth=4)
    def pipeline():
        files, labels = fn.readers.file(file_root=photos, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, device="cpu", random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3)
        )
        images = fn.resize(images, size=(224, 224), interp_type=types.INTERP_TRIANGULAR)
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels

    built = pipeline()
    built.build()
    return iter(built.run, None)


def ffcv(photos, scratch):
    """FFCV reads only its own format, so the photos are first converted, at the same size."""
    import torchvision
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import RandomHorizontalFlip, ToTensor
    from ffcv.writer import DatasetWriter

    path = scratch / "photos.beton"
    if not path.exists():
        fields = {"image": RGBImageField("jpg", jpeg_quality=90), "label": IntField()}
        folder = torchvision.datasets.ImageFolder(photos)
        DatasetWriter(str(path), fields, num_workers=WORKERS).from_indexed_dataset(folder)
    image = [RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip(), ToTensor()]
    pipelines = {"image": image, "label": [IntDecoder(), ToTensor()]}
    return Loader(str(path), 64, WORKERS, True, OrderOption.RANDOM, pipelines=pipelines)


def spdl(photos, scratch):
    import spdl.io
    from PIL import Image
    from spdl.pipeline import PipelineBuilder

    sizes = {path: Image.open(path).size for path in _files(photos)}

    def paths():
        while True:
            yield from random.sample(list(sizes), len(sizes))

    def decode(path):
        x, y, w, h = _crop_box(*sizes[path], random)
        flip = ",hflip" * (random.random() < 0.5)
        steps = f"crop={w}:{h}:{x}:{y},scale=224:224:flags=bilinear{flip},format=pix_fmts=rgb24"
        return spdl.io.decode_packets(spdl.io.demux_image(path), filter_desc=steps)

    pipeline = (
        PipelineBuilder()
        .add_source(paths())
        .pipe(decode, concurrency=WORKERS)
        .aggregate(64)
        .pipe(lambda frames: spdl.io.to_numpy(spdl.io.convert_frames(frames)))
        .add_sink(4)
        .build(num_threads=WORKERS)
    )
    pipeline.start()
    return pipeline


def _with_pillow(path, chance):
    from PIL import Image

    image = Image.open(path).convert("RGB")
    x, y, w, h = _crop_box(*image.size, chance)
    pixels = np.asarray(image.resize((224, 224), Image.BILINEAR, (x, y, x + w, y + h)))
    return pixels[:, ::-1] if chance.random() < 0.5 else pixels


def grain(photos, scratch):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    samples = grain.MapDataset.source(_files(photos)).seed(0).shuffle().repeat()
    reading = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    batches = samples.random_map(_with_pillow).to_iter_dataset(reading).batch(64)
    return batches.mp_prefetch(grain.MultiprocessingOptions(WORKERS, per_worker_buffer_size=4))
