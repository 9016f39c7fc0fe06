"""Pipelines with custom Python code in them, against DataLoader with the same arguments."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset, Subset

from emnist_io import Loader

from ..harness import Run, epoch_of, race
from ..recipe_book import BATCHES, CIFAR, RECIPES, torchvision_dataset
from ..reference import torchvision
from ..rows import Row, against
from ..stores import Stores

_BETWEEN = "one custom transform between built-in ones"
_ALONE = "custom transforms alone"
_LARGE = "custom transforms alone, on JPEGs"
_DATASET = "an unedited custom dataset"


class _Digits(Dataset[Any]):
    def __init__(self, stores: Stores) -> None:
        self._images, self._labels = stores.tensors

    def __len__(self) -> int:
        return 25_600

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self._images[index] / 255, int(self._labels[index])


def _mirrored_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(ImageOps.mirror(image))).permute(2, 0, 1).float().div_(255)


def _square_tensor(image: Image.Image) -> torch.Tensor:
    return _mirrored_tensor(image.resize((224, 224), Image.Resampling.BILINEAR))


def _epoch(stores: Stores, what: str, kind: Any, workers: int) -> Run:
    """Return an epoch that starts its workers anew, as loaders do by default."""
    if what == _DATASET:
        digits = _Digits(stores)
        return epoch_of(kind(digits, 64, True, num_workers=workers), len(digits))
    os.environ["EMNIST_IO_CACHE_MB"] = "0"
    between = RECIPES[CIFAR].make_transform(torchvision().transforms)
    between.transforms.insert(2, ImageOps.solarize)
    data = "jpegs" if what == _LARGE else "small"
    count = {_BETWEEN: 5120, _ALONE: 25_600, _LARGE: 320}[what]
    transform = {_BETWEEN: between, _ALONE: _mirrored_tensor, _LARGE: _square_tensor}[what]
    dataset = Subset(torchvision_dataset(stores, data, transform), range(count))
    return epoch_of(kind(dataset, BATCHES[data], True, num_workers=workers), count)


def against_dataloader(stores: Stores) -> Iterator[Row]:
    stores.path("hdf5")
    stores.patches()
    stores.jpeg_folder()
    for what, target in ((_BETWEEN, 1.5), (_ALONE, 0.95), (_LARGE, 0.95), (_DATASET, 0.95)):
        for workers in (0, 2):
            rates = race({kind.__name__: partial(_epoch, stores, what, kind, workers) for kind in (Loader, DataLoader)})
            yield against(f"{what}, `num_workers={workers}`", rates, "Loader", "DataLoader", target)
