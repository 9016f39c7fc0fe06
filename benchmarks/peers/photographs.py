"""RandomResizedCrop(224), a flip and Normalize in other loaders."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from ..harness import Run, drain, epoch_of
from ..recipe_book import BATCHES, IMAGENET, MEAN, RECIPES, STD
from ..reference import torchvision
from ..stores import Stores

BATCH = BATCHES["jpegs"]
SIDE = 224


def decoding_alone(stores: Stores, threads: int) -> Run:
    import simplejpeg

    paths = stores.jpeg_paths()
    pool = ThreadPoolExecutor(threads)

    def decode(first: int) -> int:
        return sum(simplejpeg.decode_jpeg(path.read_bytes()).ndim > 0 for path in paths[first::threads])

    return lambda: sum(pool.map(decode, range(threads)))


def web_dataset(stores: Stores, workers: int) -> Run:
    import webdataset

    shards = stores.jpeg_shards()
    transform = RECIPES[IMAGENET].make_transform(torchvision().transforms)
    samples = webdataset.WebDataset(list(map(str, shards)), shardshuffle=len(shards)).shuffle(100).decode("pil")
    batches = samples.to_tuple("jpg", "cls").map_tuple(transform, int).batched(BATCH)
    return epoch_of(DataLoader(batches, None, num_workers=workers, persistent_workers=True), len(stores.jpeg_paths()))


def ffcv(stores: Stores, threads: int) -> Run:
    """Return an epoch of FFCV's own format, into which it encodes each image again, at its default quality of 90."""
    from ffcv import fields, transforms
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    paths = stores.jpeg_paths()
    file = stores.folder / "photographs.beton"

    class Images:
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> tuple[Any, int]:
            return Image.open(paths[index]).convert("RGB"), 0

    if not file.exists():
        columns = {"x": fields.RGBImageField(write_mode="jpg"), "y": fields.IntField()}
        DatasetWriter(str(file), columns, num_workers=2).from_indexed_dataset(Images())
    images = [RandomResizedCropRGBImageDecoder((SIDE, SIDE)), transforms.RandomHorizontalFlip()]
    images += [transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32)]
    images += [transforms.ToTensor(), transforms.ToTorchImage()]
    pipelines = {"x": images, "y": [IntDecoder(), transforms.ToTensor()]}
    loader = Loader(str(file), BATCH, threads, os_cache=True, order=OrderOption.RANDOM, pipelines=pipelines)
    return epoch_of(loader, len(paths))


def spdl(stores: Stores, threads: int) -> Run:
    """Return an epoch in which FFmpeg decodes, and crops, scales and flips in one filter graph."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    paths = stores.jpeg_paths()
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    def decode(path: Path) -> Any:
        area = random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        box = f"w='min(iw,sqrt(iw*ih*{area * ratio}))':h='min(ih,sqrt(iw*ih*{area / ratio}))'"
        filters = (
            f"crop={box}:x=(iw-ow)*{random.random()}:y=(ih-oh)*{random.random()},scale={SIDE}:{SIDE}:flags=bilinear"
        )
        if random.random() < 0.5:
            filters += ",hflip"
        filters += ",format=pix_fmts=rgb24"
        return spdl.io.decode_packets(spdl.io.demux_image(str(path)), filter_desc=filters)

    def collate(frames: list[Any]) -> torch.Tensor:
        pixels = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
        return pixels.float().sub_(mean).div_(std)

    def epoch() -> float:
        builder = PipelineBuilder().add_source(random.sample(paths, len(paths))).pipe(decode, concurrency=threads)
        pipeline = builder.aggregate(BATCH).pipe(collate).add_sink(3).build(num_threads=threads + 1, max_failures=0)
        with pipeline.auto_stop():
            drain(pipeline)
        return len(paths)

    return epoch
