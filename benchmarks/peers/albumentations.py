"""The recipes in Albumentations, under DataLoader. OpenCV decodes, and resizes without antialiasing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from .. import recipe_book as book
from ..harness import Run, epoch_of
from ..reference import albumentations
from ..stores import Stores

# OpenCV's constants
_NEAREST = 0
_CUBIC = 2
_GRAY = 0
_RGB = 256


def _affine(A: Any) -> Any:
    return A.Affine(scale=(0.9, 1.1), translate_percent=(-0.1, 0.1), rotate=(-10, 10), interpolation=_NEAREST, p=1)


def _simclr(A: Any, side: int) -> list[Any]:
    return [
        A.RandomResizedCrop((side, side)),
        A.HorizontalFlip(),
        A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8),
        A.ToGray(p=0.2),
    ]


PIPELINES: dict[str, Callable[[Any], list[Any]]] = {
    book.AFFINE: lambda A: [_affine(A)],
    book.ELASTIC: lambda A: [A.ElasticTransform(alpha=34, sigma=4, p=1), _affine(A)],
    book.CIFAR: lambda A: [A.PadIfNeeded(40, 40), A.RandomCrop(32, 32), A.HorizontalFlip()],
    book.SMALL_VIEWS: lambda A: _simclr(A, 32),
    book.IMAGENET: lambda A: [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()],
    book.BICUBIC: lambda A: [A.RandomResizedCrop((224, 224), interpolation=_CUBIC), A.HorizontalFlip()],
    book.VALIDATION: lambda A: [A.SmallestMaxSize(256), A.CenterCrop(224, 224)],
    book.VIEWS: lambda A: [*_simclr(A, 224), A.GaussianBlur((23, 23), (0.1, 2), p=0.5)],
    book.TEXT: lambda A: [A.SmallestMaxSize(32)],
}


class _Samples(Dataset[Any]):
    def __init__(self, items: Sequence[Any], read: Callable[[Any], Any], pipeline: Any, views: int) -> None:
        self._items = items
        self._read = read
        self._pipeline = pipeline
        self._views = views

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, label = self._read(self._items[index])
        views = [torch.from_numpy(self._pipeline(image=image)["image"]).permute(2, 0, 1) for _ in range(self._views)]
        return views if self._views > 1 else views[0], label


def on_recipe(stores: Stores, name: str, workers: int) -> Run:
    A = albumentations()
    data = book.RECIPES[name].data
    import cv2

    cv2.setNumThreads(0)
    if data in ("digits", "lines"):
        normalize = A.Normalize(book.GRAY_MEAN, book.GRAY_STD)
    else:
        normalize = A.Normalize(book.MEAN, book.STD)
    items: Any
    if data == "jpegs":
        items = stores.jpeg_paths()

        def read(item: Any) -> tuple[Any, Any]:
            return cv2.imread(item, _RGB), 0

    elif data == "lines":
        items = sorted(stores.lines().glob("*.png"))

        def read(item: Any) -> tuple[Any, Any]:
            return np.atleast_3d(np.asarray(cv2.imread(item, _GRAY))), item.with_suffix(".txt").read_text()

    else:
        items = book.small_images(stores, data)[0].copy()

        def read(item: Any) -> tuple[Any, Any]:
            return item, 0

    views = 2 if name in (book.SMALL_VIEWS, book.VIEWS) else 1
    pipeline = A.Compose([*PIPELINES[name](A), normalize])
    loader = book.baseline_loader(_Samples(items, read, pipeline, views), name, workers)
    return epoch_of(loader, len(loader.dataset))  # type: ignore[arg-type]
