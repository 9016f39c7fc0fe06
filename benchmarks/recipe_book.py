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

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GRAY_MEAN, GRAY_STD = (0.17,), (0.33,)
BATCHES = {"digits": 256, "small": 256, "photographs": 32, "lines": 32}
LINES = ("image", "txt", "__size__")


@dataclass(frozen=True)
class CollateOptions:
    data: str  # a key of BATCHES
    steps: Callable[[Any], Any]  # of a module with torchvision's names
    stock_samples: int  # in an epoch of the stock loader, for two cores
    target: float | None = None


def _finished(t: Any, *steps: Any, is_gray: bool = False) -> Any:
    return t.Compose([*steps, t.ToTensor(), t.Normalize(GRAY_MEAN, GRAY_STD) if is_gray else t.Normalize(MEAN, STD)])


def _affine(t: Any) -> Any:
    return t.RandomAffine(10, (0.1, 0.1), (0.9, 1.1))


def _cifar(t: Any, *further: Any) -> Any:
    return _finished(t, t.RandomCrop(32, 4), t.RandomHorizontalFlip(), *further)


def _imagenet(t: Any, mode: str = "bilinear") -> Any:
    return _finished(t, t.RandomResizedCrop(224, interpolation=t.InterpolationMode(mode)), t.RandomHorizontalFlip())


def _simclr(t: Any, side: int, *blur: Any) -> Any:
    colors = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), t.RandomGrayscale(0.2)
    view = _finished(t, t.RandomResizedCrop(side), t.RandomHorizontalFlip(), *colors, *blur)
    return ours.Views([view, view])


def _timm(_: Any) -> Any:
    timm()
    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    return importlib.import_module("timm.data").create_transform(224, is_training=True, **options)


AFFINE, ELASTIC = "28 x 28: RandomAffine", "28 x 28: ElasticTransform, RandomAffine"
CIFAR, TRIVIAL = "32 x 32: padded crop, flip", "32 x 32: padded crop, flip, TrivialAugmentWide"
LEARNED, SMALL_VIEWS = "32 x 32: padded crop, flip, AutoAugment", "32 x 32: SimCLR's two views"
IMAGENET, BICUBIC = "JPEG: RandomResizedCrop(224), flip", "JPEG: bicubic RandomResizedCrop(224), flip"
VALIDATION, TIMM = "JPEG: Resize(256), CenterCrop(224)", "JPEG: timm with RandAugment and erasing"
VIEWS, TEXT = "JPEG: SimCLR's two views at 224, with blur", "PNG: padded lines of text"
RECIPES = {
    AFFINE: CollateOptions("digits", lambda t: _finished(t, _affine(t), is_gray=True), 3072),
    ELASTIC: CollateOptions(
        "digits", lambda t: _finished(t, t.ElasticTransform(34.0, 4.0), _affine(t), is_gray=True), 1536, 50
    ),
    CIFAR: CollateOptions("small", _cifar, 3072),
    TRIVIAL: CollateOptions("small", lambda t: _cifar(t, t.TrivialAugmentWide()), 3072, 25),
    LEARNED: CollateOptions("small", lambda t: _cifar(t, t.AutoAugment(t.AutoAugmentPolicy.CIFAR10)), 3072, 25),
    SMALL_VIEWS: CollateOptions("small", lambda t: _simclr(t, 32), 1536, 25),
    IMAGENET: CollateOptions("photographs", _imagenet, 384),
    BICUBIC: CollateOptions("photographs", lambda t: _imagenet(t, "bicubic"), 384, 2),
    VALIDATION: CollateOptions("photographs", lambda t: _finished(t, t.Resize(256), t.CenterCrop(224)), 384),
    TIMM: CollateOptions("photographs", _timm, 384, 2.5),
    VIEWS: CollateOptions("photographs", lambda t: _simclr(t, 224, t.RandomApply([t.GaussianBlur(23)], 0.5)), 192, 6),
    TEXT: CollateOptions("lines", lambda t: _finished(t, t.Resize(32), is_gray=True), 1536, 3),
}


class Lines(Dataset[Any]):
    """The usual dataset for a folder of lines with their text."""

    def __init__(self, folder: Path, transform: Any) -> None:
        self._paths, self._transform = sorted(folder.glob("*.png")), transform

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
    """(N, H, W, C), with labels. The color images are pieces of the photographs."""
    images, labels = stores.tensors
    return (images.numpy().transpose(0, 2, 3, 1), labels.numpy()) if data == "digits" else stores.patches()


def stock_dataset(stores: Stores, data: str, transform: Any) -> Any:
    """torchvision's own class, wherever it has one."""
    if data == "lines":
        return Lines(stores.lines(), transform)
    if data == "photographs":
        return torchvision().datasets.ImageFolder(stores.photographs(), transform)
    images, labels = small_images(stores, data)
    kind = torchvision().datasets.MNIST if data == "digits" else torchvision().datasets.CIFAR10
    dataset = kind.__new__(kind)  # Its constructor accepts only the published files.
    stored = (
        (torch.from_numpy(images[..., 0]), torch.from_numpy(labels)) if data == "digits" else (images, labels.tolist())
    )
    dataset.data, dataset.targets = stored
    dataset.transform, dataset.target_transform = transform, None
    return dataset


def stock_loader(dataset: Any, name: str, workers: int, **options: Any) -> DataLoader[Any]:
    """For a part of the data, with workers that keep running, so that their start is not timed."""
    recipe = RECIPES[name]
    rows = np.arange(recipe.stock_samples * max(1, workers // 3)) % len(dataset)
    collate_fn = padding_collate if recipe.data == "lines" else None
    options |= {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate_fn}
    return DataLoader(Subset(dataset, rows.tolist()), BATCHES[recipe.data], True, **options)


def our_loader(stores: Stores, name: str, **options: Any) -> Loader:
    """On the stock dataset, except for the lines. No decoded picture is kept."""
    os.environ["EMNIST_IO_CACHE_MB"] = "0"
    data, steps = RECIPES[name].data, RECIPES[name].steps(torchvision().transforms)
    if data == "lines":
        return Loader(
            open_dataset(stores.lines(), fields=LINES, transform=steps), BATCHES[data], True, pad=0, **options
        )
    return Loader(stock_dataset(stores, data, steps), BATCHES[data], True, **options)


def our_own_loader(stores: Stores, name: str, kind: type[Loader] = Loader, **options: Any) -> Loader:
    """The same samples and steps, with nothing of torchvision's."""
    data, steps = RECIPES[name].data, RECIPES[name].steps(ours)
    if data == "lines":
        dataset, options = (
            open_dataset(stores.lines(), fields=LINES, transform=steps, cache="none"),
            options | {"pad": 0},
        )
    elif data == "photographs":
        dataset = open_dataset(stores.photographs(), transform=steps, cache="none")
    else:
        images, labels = small_images(stores, data)
        dataset = open_dataset(images.transpose(0, 3, 1, 2).copy(), labels=labels, transform=steps)
    return kind(dataset, BATCHES[data], True, **options)
