"""The training pipelines that are measured, as their libraries' own objects, each with the data that it is for."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset

from emnist_io import Loader, open_dataset
from emnist_io import transforms as ours

from .reference import timm, torchvision
from .stores import Stores

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
GRAY_MEAN = (0.17,)
GRAY_STD = (0.33,)
BATCHES = {"digits": 256, "small": 256, "jpegs": 32, "lines": 32}
LINES = ("image", "txt", "__size__")


@dataclass(frozen=True)
class Recipe:
    """A pipeline, the data that it runs on, and the speedup that we aim for."""

    data: str  # a key of BATCHES
    make_transform: Callable[[Any], Any]  # takes a module with torchvision's names
    baseline_samples: int  # in an epoch of DataLoader, for two cores
    target: float | None = None


def _with_normalize(t: Any, *transforms: Any, is_gray: bool = False) -> Any:
    mean, std = (GRAY_MEAN, GRAY_STD) if is_gray else (MEAN, STD)
    return t.Compose([*transforms, t.ToTensor(), t.Normalize(mean, std)])


def _affine(t: Any) -> Any:
    return t.RandomAffine(10, (0.1, 0.1), (0.9, 1.1))


def _cifar(t: Any, *extra: Any) -> Any:
    return _with_normalize(t, t.RandomCrop(32, 4), t.RandomHorizontalFlip(), *extra)


def _imagenet(t: Any, mode: str = "bilinear") -> Any:
    return _with_normalize(
        t, t.RandomResizedCrop(224, interpolation=t.InterpolationMode(mode)), t.RandomHorizontalFlip()
    )


def _simclr(t: Any, side: int, *blur: Any) -> Any:
    colors = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), t.RandomGrayscale(0.2)
    view = _with_normalize(t, t.RandomResizedCrop(side), t.RandomHorizontalFlip(), *colors, *blur)
    return ours.Views([view, view])


def _timm(_: Any) -> Any:
    timm()
    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    return importlib.import_module("timm.data").create_transform(224, is_training=True, **options)


AFFINE = "28 x 28: RandomAffine"
ELASTIC = "28 x 28: ElasticTransform, RandomAffine"
CIFAR = "32 x 32: padded crop, flip"
TRIVIAL = "32 x 32: padded crop, flip, TrivialAugmentWide"
LEARNED = "32 x 32: padded crop, flip, AutoAugment"
SMALL_VIEWS = "32 x 32: SimCLR's two views"
IMAGENET = "JPEG: RandomResizedCrop(224), flip"
BICUBIC = "JPEG: bicubic RandomResizedCrop(224), flip"
VALIDATION = "JPEG: Resize(256), CenterCrop(224)"
TIMM = "JPEG: timm with RandAugment and erasing"
VIEWS = "JPEG: SimCLR's two views at 224, with blur"
TEXT = "PNG: padded lines of text"
RECIPES = {
    AFFINE: Recipe("digits", lambda t: _with_normalize(t, _affine(t), is_gray=True), 3072),
    ELASTIC: Recipe(
        "digits", lambda t: _with_normalize(t, t.ElasticTransform(34.0, 4.0), _affine(t), is_gray=True), 1536, 50
    ),
    CIFAR: Recipe("small", _cifar, 3072),
    TRIVIAL: Recipe("small", lambda t: _cifar(t, t.TrivialAugmentWide()), 3072, 25),
    LEARNED: Recipe("small", lambda t: _cifar(t, t.AutoAugment(t.AutoAugmentPolicy.CIFAR10)), 3072, 25),
    SMALL_VIEWS: Recipe("small", lambda t: _simclr(t, 32), 1536, 25),
    IMAGENET: Recipe("jpegs", _imagenet, 384),
    BICUBIC: Recipe("jpegs", lambda t: _imagenet(t, "bicubic"), 384, 2),
    VALIDATION: Recipe("jpegs", lambda t: _with_normalize(t, t.Resize(256), t.CenterCrop(224)), 384),
    TIMM: Recipe("jpegs", _timm, 384, 2.5),
    VIEWS: Recipe("jpegs", lambda t: _simclr(t, 224, t.RandomApply([t.GaussianBlur(23)], 0.5)), 192, 6),
    TEXT: Recipe("lines", lambda t: _with_normalize(t, t.Resize(32), is_gray=True), 1536, 3),
}


class Lines(Dataset[Any]):
    """The usual dataset for a folder of lines with their text."""

    def __init__(self, folder: Path, transform: Any) -> None:
        self._paths = sorted(folder.glob("*.png"))
        self._transform = transform

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, str]:
        return self._transform(Image.open(self._paths[index])), self._paths[index].with_suffix(".txt").read_text()


def padding_collate(samples: list[tuple[torch.Tensor, str]]) -> Any:
    images, texts = zip(*samples, strict=True)
    batch = torch.zeros(len(images), *images[0].shape[:2], max(image.shape[2] for image in images))
    for row, image in zip(batch, images, strict=True):
        row[..., : image.shape[2]] = image
    return batch, list(texts), torch.tensor([image.shape[1:] for image in images])


def small_images(stores: Stores, data: str) -> tuple[np.ndarray, np.ndarray]:
    """Return images as (N, H, W, C), and their labels. The color images are patches of the JPEGs."""
    images, labels = stores.tensors
    if data == "digits":
        return images.numpy().transpose(0, 2, 3, 1), labels.numpy()
    return stores.patches()


def torchvision_dataset(stores: Stores, data: str, transform: Any) -> Any:
    """Return the data in torchvision's own dataset class, wherever it has one."""
    if data == "lines":
        return Lines(stores.lines(), transform)
    if data == "jpegs":
        return torchvision().datasets.ImageFolder(stores.jpeg_folder(), transform)
    images, labels = small_images(stores, data)
    kind = torchvision().datasets.MNIST if data == "digits" else torchvision().datasets.CIFAR10
    dataset = kind.__new__(kind)  # Its constructor accepts only the published files.
    if data == "digits":
        dataset.data = torch.from_numpy(images[..., 0])
        dataset.targets = torch.from_numpy(labels)
    else:
        dataset.data = images
        dataset.targets = labels.tolist()
    dataset.transform = transform
    dataset.target_transform = None
    return dataset


def baseline_loader(dataset: Any, name: str, workers: int, **options: Any) -> DataLoader[Any]:
    """Return a DataLoader over part of the data, with persistent workers, so that their start is not timed."""
    recipe = RECIPES[name]
    rows = np.arange(recipe.baseline_samples * max(1, workers // 3)) % len(dataset)
    collate_fn = padding_collate if recipe.data == "lines" else None
    options |= {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate_fn}
    return DataLoader(Subset(dataset, rows.tolist()), BATCHES[recipe.data], True, **options)


def our_loader(stores: Stores, name: str, **options: Any) -> Loader:
    """Return a Loader over torchvision's dataset (except for the lines), with no cache of decoded images."""
    os.environ["EMNIST_IO_CACHE_MB"] = "0"
    data = RECIPES[name].data
    transform = RECIPES[name].make_transform(torchvision().transforms)
    if data == "lines":
        dataset = open_dataset(stores.lines(), fields=LINES, transform=transform)
        return Loader(dataset, BATCHES[data], True, pad=0, **options)
    return Loader(torchvision_dataset(stores, data, transform), BATCHES[data], True, **options)


def native_loader(stores: Stores, name: str, kind: type[Loader] = Loader, **options: Any) -> Loader:
    """Return a loader of the same samples and transforms, with nothing of torchvision's."""
    data = RECIPES[name].data
    transform = RECIPES[name].make_transform(ours)
    if data == "lines":
        dataset = open_dataset(stores.lines(), fields=LINES, transform=transform, cache="none")
        options = options | {"pad": 0}
    elif data == "jpegs":
        dataset = open_dataset(stores.jpeg_folder(), transform=transform, cache="none")
    else:
        images, labels = small_images(stores, data)
        dataset = open_dataset(images.transpose(0, 3, 1, 2).copy(), labels=labels, transform=transform)
    return kind(dataset, BATCHES[data], True, **options)
