"""The peers' ways to augmented float32 batches. Each gives, for a number of workers, a function that runs an epoch."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from .loading import BATCH
from .measure import drain
from .reference import torchvision

MEAN, STD = 0.17, 0.33
CIFAR_MEAN, CIFAR_STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)


def affine(bilinear: bool = False) -> Any:
    """The usual augmentation of handwriting, as torchvision's own objects."""
    tv = torchvision().transforms
    how = tv.InterpolationMode.BILINEAR if bilinear else tv.InterpolationMode.NEAREST
    moved = tv.RandomAffine(10, translate=(0.1, 0.1), scale=(0.9, 1.1), interpolation=how)
    return tv.Compose([moved, tv.ToTensor(), tv.Normalize([MEAN], [STD])])


class Pictures(torch.utils.data.Dataset[Any]):
    """What torchvision's own EMNIST class does: all images are in RAM, and each is made a PIL image when asked for."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor, transform: Callable[[Any], Any]) -> None:
        self._images, self._labels, self._transform = images[:, 0].numpy(), labels.tolist(), transform

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._transform(Image.fromarray(self._images[index])), self._labels[index]


def _motions(count: int, side: int) -> np.ndarray:
    turn, scale, right, down = np.random.default_rng().uniform(-1, 1, (4, count))
    cos, sin = ((1 + scale / 10) * wave(np.radians(10 * turn)) for wave in (np.cos, np.sin))
    rows = [cos, -sin, side * ((1 - cos + sin) / 2 + right / 10)], [sin, cos, side * ((1 - sin - cos) / 2 + down / 10)]
    return np.ascontiguousarray(np.transpose(rows, (2, 0, 1)), np.float32)


def dali_affine(
    images: torch.Tensor, labels: torch.Tensor, bilinear: bool, draws: bool, threads: int
) -> Callable[[], None]:
    """DALI's CPU backend. It is handed whole batches from RAM, so that its readers do not hold it back.

    It ``draws`` the motions with its own operators, or is handed them too.
    """
    from nvidia.dali import Pipeline, fn, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    pixels, side = images.permute(0, 2, 3, 1).numpy(), images.shape[-1]

    def batches() -> Iterator[Any]:
        for some in torch.randperm(len(labels)).split(BATCH):
            yield pixels[some.numpy()], labels[some].numpy(), *([] if draws else [_motions(len(some), side)])

    pipeline = Pipeline(BATCH, threads, None)
    with pipeline:
        image, label, *handed = fn.external_source(batches, num_outputs=3 - draws, cycle="raise", layout=["HWC"])
        if draws:
            scale, centre = fn.random.uniform(range=(0.9, 1.1)), (side / 2, side / 2)
            motion = fn.transforms.rotation(angle=fn.random.uniform(range=(-10, 10)), center=centre)
            motion = fn.transforms.scale(motion, scale=fn.stack(scale, scale), center=centre)
            motion = fn.transforms.translation(motion, offset=fn.random.uniform(range=(-side / 10, side / 10), shape=2))
        else:
            (motion,) = handed
        how = types.INTERP_LINEAR if bilinear else types.INTERP_NN
        image = fn.warp_affine(image, motion, fill_value=0, inverse_map=False, interp_type=how)
        pipeline.set_outputs(fn.crop_mirror_normalize(image, mean=255 * MEAN, std=255 * STD), label)
    iterator = DALIGenericIterator(pipeline, ["x", "y"], auto_reset=True)
    return lambda: drain(iterator)


def ffcv_cifar(images: np.ndarray, labels: np.ndarray, path: Path, table: bool, threads: int) -> Callable[[], None]:
    """FFCV's own CIFAR pipeline. It can normalise through a look-up ``table``, or with torch as its example does."""
    from ffcv import fields, transforms
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    if not path.exists():
        writer = DatasetWriter(str(path), {"x": fields.RGBImageField(), "y": fields.IntField()}, num_workers=1)
        writer.from_indexed_dataset(list(zip(np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels, strict=True)))
    mean, std = 255 * np.array(CIFAR_MEAN), 255 * np.array(CIFAR_STD)
    steps = [
        SimpleRGBImageDecoder(),
        transforms.RandomTranslate(4),
        transforms.RandomHorizontalFlip(),
        transforms.Cutout(8),
    ]
    steps += [transforms.NormalizeImage(mean, std, np.float32)] * table + [
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    steps += [] if table else [transforms.Convert(torch.float32), torchvision().transforms.Normalize(mean, std)]
    pipelines = {"x": steps, "y": [IntDecoder(), transforms.ToTensor(), transforms.Squeeze()]}
    loader = Loader(
        str(path), BATCH, threads, os_cache=True, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines
    )
    return lambda: drain(loader)
