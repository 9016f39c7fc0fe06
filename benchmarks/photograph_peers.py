"""The peers' ways to RandomResizedCrop(224), a flip and Normalize. Each gives a function that runs one epoch."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from .measure import drain
from .reference import torchvision

BATCH, SIDE = 64, 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Epoch = Callable[[], None]


def steps() -> Any:
    tv = torchvision().transforms
    return tv.Compose([tv.RandomResizedCrop(SIDE), tv.RandomHorizontalFlip(), tv.ToTensor(), tv.Normalize(MEAN, STD)])


def image_folder(folder: Path, workers: int) -> Epoch:
    data = torchvision().datasets.ImageFolder(folder, steps())
    loader = DataLoader(data, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
    return lambda: drain(loader)


def web_dataset(shards: list[Path], workers: int) -> Epoch:
    import webdataset

    samples = webdataset.WebDataset(list(map(str, shards)), shardshuffle=len(shards)).shuffle(200).decode("pil")
    batches = samples.to_tuple("jpg", "cls").map_tuple(steps(), int).batched(BATCH)
    loader = DataLoader(batches, None, num_workers=workers, persistent_workers=workers > 0)
    return lambda: drain(loader)


def dali(folder: Path, shards: list[Path] | None, threads: int) -> Epoch:
    """Its own readers and draws, and the decoder that crops. It reads ahead into the next epoch, so it is made anew."""
    from nvidia.dali import Pipeline, fn, types

    def epoch() -> None:
        with (pipeline := Pipeline(BATCH, threads, None)):
            if shards:
                reader = {"paths": list(map(str, shards)), "ext": ["jpg", "cls"], "missing_component_behavior": "error"}
                reader["index_paths"] = [str(shard.with_suffix(".idx")) for shard in shards]
                encoded, labels = fn.readers.webdataset(**reader, random_shuffle=True, initial_fill=200, name="reader")
            else:
                encoded, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True, name="reader")
            images = fn.decoders.image_random_crop(encoded, output_type=types.RGB, random_area=(0.08, 1.0))
            scale = {"mean": [255 * each for each in MEAN], "std": [255 * each for each in STD]}
            images = fn.crop_mirror_normalize(
                fn.resize(images, size=(SIDE, SIDE)), mirror=fn.random.coin_flip(), **scale
            )
            pipeline.set_outputs(images, labels)
        pipeline.build()
        for _ in range(pipeline.epoch_size("reader") // BATCH):
            torch.from_dlpack(pipeline.run()[0].as_tensor())

    return epoch


def ffcv(paths: list[Path], file: Path, threads: int) -> Epoch:
    """From its own format, into which it encodes each picture again, at its default quality of 90."""
    from ffcv import fields, transforms
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    class Pictures:
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> tuple[Any, int]:
            return Image.open(paths[index]).convert("RGB"), 0

    if not file.exists():
        columns = {"x": fields.RGBImageField(write_mode="jpg"), "y": fields.IntField()}
        DatasetWriter(str(file), columns, num_workers=2).from_indexed_dataset(Pictures())
    images = [RandomResizedCropRGBImageDecoder((SIDE, SIDE)), transforms.RandomHorizontalFlip()]
    images += [transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32)]
    images += [transforms.ToTensor(), transforms.ToTorchImage()]
    pipelines = {"x": images, "y": [IntDecoder(), transforms.ToTensor()]}
    loader = Loader(str(file), BATCH, threads, os_cache=True, order=OrderOption.RANDOM, pipelines=pipelines)
    return lambda: drain(loader)


def spdl(paths: list[Path], threads: int) -> Epoch:
    """FFmpeg decodes, and crops, scales and flips in one filter graph."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    mean, std = (255 * torch.tensor(each).view(3, 1, 1) for each in (MEAN, STD))

    def decode(path: Path) -> Any:
        area, ratio = random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        box = f"w='min(iw,sqrt(iw*ih*{area * ratio}))':h='min(ih,sqrt(iw*ih*{area / ratio}))'"
        filters = (
            f"crop={box}:x=(iw-ow)*{random.random()}:y=(ih-oh)*{random.random()},scale={SIDE}:{SIDE}:flags=bilinear"
        )
        filters += ",hflip" * (random.random() < 0.5) + ",format=pix_fmts=rgb24"
        return spdl.io.decode_packets(spdl.io.demux_image(str(path)), filter_desc=filters)

    def collate(frames: list[Any]) -> torch.Tensor:
        pixels = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
        return pixels.float().sub_(mean).div_(std)

    def epoch() -> None:
        builder = PipelineBuilder().add_source(random.sample(paths, len(paths))).pipe(decode, concurrency=threads)
        pipeline = builder.aggregate(BATCH).pipe(collate).add_sink(3).build(num_threads=threads + 1, max_failures=0)
        with pipeline.auto_stop():
            drain(pipeline)

    return epoch
