"""What the commonest scripts gain with default settings, in their first epoch and in later ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, Subset

from emnist_io import Loader, open_dataset

from ..harness import CORES, Run, race, with_each
from ..recipe_book import AFFINE, CIFAR, IMAGENET, RECIPES, VALIDATION, torchvision_dataset
from ..reference import torchvision
from ..rows import Row, times
from ..stores import Stores
from . import custom

_BASELINE_SAMPLES = 6400  # in an epoch of small images under DataLoader, whose rate does not depend on that

# Makes the dataset from the stores. The flag says whether the script has been edited.
MakeDataset = Callable[[Stores, bool], Any]


def _of_torchvision(recipe: str, stores: Stores, is_edited: bool) -> Any:
    return torchvision_dataset(stores, RECIPES[recipe].data, RECIPES[recipe].make_transform(torchvision().transforms))


def _of_jpegs(stores: Stores, is_edited: bool) -> Any:
    transform = custom.resized(torchvision().transforms)
    if is_edited:
        return open_dataset(custom.Samples(stores.jpeg_paths(), None, None), transform=transform, mode="RGB")
    return custom.Samples(stores.jpeg_paths(), custom.with_pillow, transform)


def _with_albumentations(stores: Stores, is_edited: bool) -> Any:
    transform = custom.kaggle_pipeline(None)
    if is_edited:
        return open_dataset(custom.Samples(stores.jpeg_paths(), None, None), transform=transform, mode="RGB")
    return custom.Samples(stores.jpeg_paths(), custom.with_cv2, partial(custom.image_of, transform))


def _of_arrays(stores: Stores, is_edited: bool) -> Any:
    transform = custom.for_arrays(torchvision().transforms)
    if is_edited:
        return open_dataset(custom.Samples(stores.patches()[0], None, None), transform=transform)
    return custom.Samples(stores.patches()[0], None, transform)


def _unedited(stores: Stores, is_edited: bool) -> Any:
    return _of_jpegs(stores, False)


@dataclass(frozen=True)
class _Script:
    change: str
    make_dataset: MakeDataset
    batch_size: int = 32


_SCRIPTS = {
    "custom dataset of JPEGs: resize, flip": _Script("two lines", _of_jpegs),
    "the same, with the class left as it is": _Script("one word", _unedited),
    "custom dataset with cv2 and Albumentations": _Script("two lines", _with_albumentations),
    "custom dataset of 32 x 32 arrays: crop, flip": _Script("two lines", _of_arrays, 128),
    "`ImageFolder`: `RandomResizedCrop`, flip": _Script("one word", partial(_of_torchvision, IMAGENET)),
    "`ImageFolder`: `Resize`, `CenterCrop`": _Script("one word", partial(_of_torchvision, VALIDATION)),
    "`CIFAR10`: crop, flip": _Script("one word", partial(_of_torchvision, CIFAR), 128),
    "`MNIST`: `RandomAffine`": _Script("one word", partial(_of_torchvision, AFFINE), 128),
}


def _ours(stores: Stores, name: str, is_first_epoch: bool) -> Run:
    script = _SCRIPTS[name]

    def make_loader() -> Loader[Any]:
        dataset = script.make_dataset(stores, True)
        return Loader(dataset, script.batch_size, True, num_workers=CORES, persistent_workers=True)

    return custom.epochs(make_loader, is_first_epoch)


def _baseline(stores: Stores, name: str, workers: int) -> Run:
    script = _SCRIPTS[name]
    dataset = script.make_dataset(stores, False)
    dataset = Subset(dataset, range(min(len(dataset), _BASELINE_SAMPLES)))
    options: dict[str, Any] = {"num_workers": workers, "persistent_workers": True}
    return custom.epochs(partial(DataLoader, dataset, script.batch_size, True, **options), False)


def against_dataloader(stores: Stores) -> Iterator[Row]:
    stores.path("hdf5")
    stores.patches()
    stores.jpeg_folder()
    for name, script in _SCRIPTS.items():
        contenders: dict[str, Any] = {
            "first": partial(_ours, stores, name, True),
            "later": partial(_ours, stores, name, False),
            "DataLoader": with_each(_baseline, (CORES, CORES + 1), stores, name),
        }
        rates = race(contenders, 3)
        first = rates["first"] / rates["DataLoader"]
        later = rates["later"] / rates["DataLoader"]
        cells = {"your data": name, "you change": script.change}
        yield Row(cells | {"first epoch": times(first), "later epochs": times(later)}, later)
