"""Custom datasets after the two-line change, against DataLoader on the unedited class with the same ``num_workers``."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from emnist_io import Loader, open_dataset

from ..harness import Run, drain, race
from ..recipe_book import CIFAR, MEAN, RECIPES, STD, TRIVIAL
from ..reference import albumentations, torchvision
from ..rows import Row, against
from ..stores import Stores


class Samples(Dataset[Any]):
    """The usual class. After the change, ``read`` is None if it returns paths, and ``transform`` is None."""

    def __init__(self, sources: Any, read: Callable[[Any], Any] | None, transform: Any) -> None:
        self.sources = sources
        self.read = read
        self.transform = transform

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = self.sources[index]
        if self.read:
            image = self.read(image)
        if self.transform:
            image = self.transform(image)
        return image, index % 10


def with_pillow(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def with_cv2(path: Path) -> np.ndarray:
    import cv2

    return np.asarray(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB))  # type: ignore[arg-type]


def for_arrays(t: Any) -> Any:
    return t.Compose([t.ToPILImage(), *RECIPES[CIFAR].make_transform(t).transforms])


def resized(t: Any) -> Any:
    return t.Compose([t.Resize((224, 224)), t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(MEAN, STD)])


def kaggle_pipeline(_: Any) -> Any:
    a = albumentations()
    return a.Compose([a.Resize(224, 224), a.HorizontalFlip(), a.Normalize(), a.ToTensorV2()])


def _preset(_: Any) -> Any:
    return torchvision().models.ResNet18_Weights.DEFAULT.transforms()


def image_of(pipeline: Any, image: np.ndarray) -> Any:
    return pipeline(image=image)["image"]


@dataclass(frozen=True)
class _Case:
    make_transform: Callable[[Any], Any]  # takes torchvision's module
    read: Callable[[Any], Any] | None  # in the unedited class
    target: float
    is_small: bool = False
    returns_paths: bool = False
    is_first_epoch: bool = False


_CASES = {
    "32 x 32 arrays: padded crop, flip": _Case(for_arrays, None, 10, is_small=True),
    "32 x 32 PIL images: padded crop, flip": _Case(RECIPES[CIFAR].make_transform, Image.fromarray, 5, is_small=True),
    "32 x 32 PIL images: with TrivialAugmentWide": _Case(
        RECIPES[TRIVIAL].make_transform, Image.fromarray, 10, is_small=True
    ),
    "JPEG paths: Resize, flip, first epoch": _Case(resized, with_pillow, 1.7, returns_paths=True, is_first_epoch=True),
    "JPEG paths: Resize, flip, later epochs": _Case(resized, with_pillow, 10, returns_paths=True),
    "JPEGs as PIL images: Resize, flip": _Case(resized, with_pillow, 1.3),
    "cv2 and Albumentations, as paths, later epochs": _Case(kaggle_pipeline, with_cv2, 2, returns_paths=True),
}


def epochs(make_loader: Callable[[], Any], is_new_each_time: bool) -> Run:
    """Return a run of one epoch: of a new loader each time, or of the same one."""
    kept = make_loader()

    def run() -> float:
        loader = make_loader() if is_new_each_time else kept
        drain(loader)
        return len(loader.dataset)

    return run


def _start(stores: Stores, name: str, workers: int, is_ours: bool) -> Run:
    case = _CASES[name]
    transform = case.make_transform(torchvision().transforms)
    sources: Any
    if case.is_small:
        count = None if is_ours else 6400
        sources = stores.patches()[0][:count]
    else:
        sources = stores.jpeg_paths()
    options: dict[str, Any] = {"batch_size": 128 if case.is_small else 32, "shuffle": True, "num_workers": workers}

    def ours() -> Loader[Any]:
        if case.returns_paths:
            dataset = open_dataset(Samples(sources, None, None), transform=transform, mode="RGB")
        else:
            dataset = open_dataset(Samples(sources, case.read, None), transform=transform, mode=None)
        return Loader(dataset, **options)

    if is_ours:
        return epochs(ours, case.is_first_epoch)
    if case.make_transform is kaggle_pipeline:
        unedited = Samples(sources, case.read, partial(image_of, transform))
    else:
        unedited = Samples(sources, case.read, transform)
    return epochs(partial(DataLoader, unedited, **options), False)


def _with_preset(stores: Stores, workers: int, kind: Any) -> Run:
    os.environ["EMNIST_IO_CACHE_MB"] = "0"
    data = torchvision().datasets.ImageFolder(stores.jpeg_folder(), _preset(None))
    return epochs(partial(kind, data, 32, True, num_workers=workers), False)


def against_the_unedited_class(stores: Stores) -> Iterator[Row]:
    stores.patches()
    stores.jpeg_folder()
    for workers in (0, 2):
        for name, case in _CASES.items():
            starts = {kind: partial(_start, stores, name, workers, kind == "ours") for kind in ("ours", "DataLoader")}
            yield against(f"{name}, `num_workers={workers}`", race(starts, 3), "ours", "DataLoader", case.target)
        rates = race({kind.__name__: partial(_with_preset, stores, workers, kind) for kind in (Loader, DataLoader)}, 3)
        what = f"ImageFolder with `weights.transforms()`, uncached, `num_workers={workers}`"
        yield against(what, rates, "Loader", "DataLoader", 1.7)
