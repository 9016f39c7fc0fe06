"""torchvision's own datasets, with only the word ``DataLoader`` changed to ``Loader``."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from torch.utils.data import DataLoader, Subset

from emnist_io import Loader, open_dataset

from .augmenting_peers import CIFAR_MEAN, CIFAR_STD
from .loading import BATCH
from .measure import Result, drain, faster, seconds
from .reference import torchvision
from .stores import Stores

_STOCK_SAMPLES = 10_240  # The stock loader is timed on a part of the data, with workers that are running already.


def stock_dataset(name: str, transform: Any, data: Any, targets: Any) -> Any:
    """The class's own constructor accepts only the published files."""
    kind = getattr(torchvision().datasets, name)
    dataset = kind.__new__(kind)
    vars(dataset).update(data=data, targets=targets, transform=transform, target_transform=None)
    return dataset


def _compared(what: str, theirs: Any, ours: Any, batch_size: int) -> Iterator[Result]:
    part = Subset(theirs, range(min(len(theirs), _STOCK_SAMPLES)))
    loaders = {
        "one word": Loader(theirs, batch_size, True, num_workers=2),
        "open_dataset": Loader(ours, batch_size, True),
        **{f"stock {n}": DataLoader(part, batch_size, True, num_workers=n, persistent_workers=n > 0) for n in (0, 2)},
    }
    times = seconds({name: partial(drain, loader) for name, loader in loaders.items()}, 7)
    rates = {name: len(loader.dataset) / times[name] for name, loader in loaders.items()}  # type: ignore[arg-type]
    yield faster(what, rates["one word"], max(rates["stock 0"], rates["stock 2"]), "DataLoader", None)
    yield faster(what, rates["one word"], rates["open_dataset"], "open_dataset", 0.9)


def small_images(stores: Stores) -> Iterator[Result]:
    tv = torchvision().transforms
    images, labels = stores.tensors
    steps = tv.Compose([tv.RandomAffine(10, (0.1, 0.1), (0.9, 1.1)), tv.ToTensor(), tv.Normalize(0.13, 0.31)])
    mnist = stock_dataset("MNIST", steps, images[:, 0], labels)
    yield from _compared("MNIST, RandomAffine", mnist, open_dataset(images, labels=labels, transform=steps), BATCH)

    noise = np.random.default_rng(0).integers(0, 256, (50_000, 3, 32, 32), np.uint8)
    classes = np.arange(len(noise)) % 10
    moves = [tv.RandomCrop(32, 4), tv.RandomHorizontalFlip()]
    steps = tv.Compose([*moves, tv.ToTensor(), tv.Normalize(CIFAR_MEAN, CIFAR_STD)])
    cifar = stock_dataset("CIFAR10", steps, noise.transpose(0, 2, 3, 1), classes.tolist())
    ours = open_dataset(noise, labels=classes, transform=steps)
    yield from _compared("CIFAR10, padded crop and flip", cifar, ours, BATCH)


def on_photographs(stores: Stores) -> Iterator[Result]:
    """With no memory for a cache, as if the pictures were too many to keep."""
    tv, folder = torchvision().transforms, stores.photographs()[0].parent.parent
    moves = [tv.RandomResizedCrop(224), tv.RandomHorizontalFlip()]
    steps = tv.Compose([*moves, tv.ToTensor(), tv.Normalize(CIFAR_MEAN, CIFAR_STD)])
    with mock.patch.dict(os.environ, EMNIST_IO_CACHE_MB="0"):
        theirs, ours = torchvision().datasets.ImageFolder(folder, steps), open_dataset(folder, transform=steps)
        yield from _compared("ImageFolder, RandomResizedCrop(224), uncached", theirs, ours, 64)
