"""Pipelines with the user's own Python code in them, against the stock DataLoader with the same arguments."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset

from emnist_io import Loader, open_dataset

from .augmenting_peers import CIFAR_MEAN, CIFAR_STD
from .loading import BATCH
from .measure import Result, drain, faster, rates
from .reference import torchvision
from .stores import Stores

_SAMPLES = 25_600
_WORKERS = (0, 2)


class InMemory(Dataset[Any]):
    """What torchvision's CIFAR10 does: all images are in RAM, and each is made a PIL image when it is asked for."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, transform: Any) -> None:
        self._images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        self._labels, self._transform = labels.tolist(), transform

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._transform(Image.fromarray(self._images[index])), self._labels[index]


def _mirrored_tensor(picture: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(ImageOps.mirror(picture))).permute(2, 0, 1).float().div_(255)


def _square_tensor(picture: Image.Image) -> torch.Tensor:
    return _mirrored_tensor(picture.resize((224, 224), Image.Resampling.BILINEAR))


def _against_stock(what: str, ours: Any, theirs: Any, batch_size: int, target: float) -> Iterator[Result]:
    """Each epoch starts its workers anew, as they do by default."""
    for workers in _WORKERS:
        loaders = {
            "ours": Loader(ours, batch_size, True, num_workers=workers),
            "theirs": DataLoader(theirs, batch_size, True, num_workers=workers),
        }
        found = rates(len(ours), {name: partial(drain, loader) for name, loader in loaders.items()}, 7)
        yield faster(f"{what}, num_workers={workers}", found["ours"], found["theirs"], "DataLoader", target)


def small_images(stores: Stores) -> Iterator[Result]:
    """On images of noise, 3 x 32 x 32."""
    random, tv = np.random.default_rng(0), torchvision().transforms
    images, labels = random.integers(0, 256, (_SAMPLES, 3, 32, 32), np.uint8), random.integers(0, 10, _SAMPLES)
    before, after = (
        [tv.RandomCrop(32, 4), tv.RandomHorizontalFlip()],
        [tv.ToTensor(), tv.Normalize(CIFAR_MEAN, CIFAR_STD)],
    )
    for what, transform, target in (
        ("one Python step between known ones", tv.Compose([*before, ImageOps.solarize, *after]), 1.5),
        ("the user's code alone", _mirrored_tensor, 0.95),
    ):
        ours = open_dataset(images, labels=labels, transform=transform)
        yield from _against_stock(what, ours, InMemory(images, labels, transform), BATCH, target)
    foreign = InMemory(images, labels, _mirrored_tensor)
    yield from _against_stock("the user's own dataset", foreign, foreign, BATCH, 0.95)


def on_photographs(stores: Stores) -> Iterator[Result]:
    folder = stores.photographs()[0].parent.parent
    ours = open_dataset(folder, mode="RGB", transform=_square_tensor, cache="none")
    theirs = torchvision().datasets.ImageFolder(folder, _square_tensor)
    yield from _against_stock("the user's code alone, on photographs", ours, theirs, 64, 0.95)
