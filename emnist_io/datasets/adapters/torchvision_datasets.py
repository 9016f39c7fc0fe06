"""Reads torchvision's datasets in batches. The dataset object alone says what the samples are; no file is consulted.

torchvision is not imported: its classes are recognized by the ``__getitem__`` that they run.
"""

import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFile
from torch.utils.weak import WeakIdKeyDictionary

from ...base.patches import is_library_code
from ...base.snapshot import Entries, Snapshot, entries_of
from ...storage.small_files import ListedFiles
from ...table.cached import cached
from ...table.column import Column, objects
from ...table.decoders import as_pillow_reads
from ...table.digest import with_digest
from ...table.field import ANYTHING, IMAGE, LABEL, Field
from ...table.in_memory import InMemory
from ...table.layout import in_memory_images
from ...table.table import FieldColumn, Table, typed
from ...transforms.engine.casting import Cast
from ..pipeline import Pipeline
from ..transforming import transformed

_FOLDERS = "torchvision.datasets.folder"
_SAMPLE_ATTRIBUTES = ("data", "targets", "labels", "samples", "loader", "compat")
ATTRIBUTES = (*_SAMPLE_ATTRIBUTES, "transform", "target_transform")


@dataclass(frozen=True)
class _Arrays:
    """How one of the classes that hold their images in ``data`` makes a sample."""

    holder: type  # the class that ``data`` has
    axes: tuple[int, ...] | None  # the order that makes ``data`` (N, C, H, W); None for (N, H, W)
    labels: Callable[[Any], Any]  # all labels of a dataset, each as ``__getitem__`` gives it


def _whole_numbers(labels: Any) -> list[int]:
    return [int(label) for label in (labels.tolist() if hasattr(labels, "tolist") else labels)]


def _qmnist_labels(dataset: Any) -> Any:
    if dataset.compat:
        return _whole_numbers(dataset.targets[:, 0])
    return dataset.targets


_ARRAYS = {
    "MNIST": _Arrays(torch.Tensor, None, lambda dataset: _whole_numbers(dataset.targets)),
    "QMNIST": _Arrays(torch.Tensor, None, _qmnist_labels),
    "CIFAR10": _Arrays(np.ndarray, (0, 3, 1, 2), lambda dataset: dataset.targets),
    "SVHN": _Arrays(np.ndarray, (0, 1, 2, 3), lambda dataset: _whole_numbers(dataset.labels)),
    "STL10": _Arrays(np.ndarray, (0, 1, 2, 3), lambda dataset: _whole_numbers(dataset.labels)),
}


def _stock_owner(method: Any) -> str | None:
    """Return the name of the torchvision class that defines this method, or None if another class does."""
    module = getattr(method, "__globals__", {}).get("__name__", "")
    if not module.startswith("torchvision.datasets."):
        return None
    return method.__code__.co_qualname.partition(".")[0]


def _stock_class(dataset: Any) -> str | None:
    """Return the name of the supported torchvision class that the dataset derives from, or None."""
    names = (base.__name__ for base in type(dataset).__mro__ if base.__module__.startswith("torchvision.datasets."))
    return next((name for name in names if name in (*_ARRAYS, "DatasetFolder")), None)


def is_from_torchvision(dataset: Any) -> bool:
    """Return whether a dataset derives from one of the supported torchvision classes."""
    return _stock_class(dataset) is not None


def _refusal_of_folder(dataset: Any) -> str:
    folders = sys.modules[_FOLDERS]
    uses_pillow = dataset.loader is folders.default_loader and sys.modules["torchvision"].get_image_backend() == "PIL"
    if not uses_pillow and dataset.loader is not folders.pil_loader:
        return "has a loader of its own"
    if not all(map(is_library_code, (dataset.loader, folders.pil_loader, Image.open))):
        return "has a loader that has been patched"
    if not len(dataset.samples):
        return "is empty"
    return ""


def _refusal_of_arrays(dataset: Any, arrays: _Arrays) -> str:
    data = dataset.data
    is_plain = type(data) in (arrays.holder, np.memmap) and str(data.dtype).endswith("uint8")
    ndim = 4 if arrays.axes else 3
    if not is_plain or str(getattr(data, "device", "cpu")) != "cpu" or data.ndim != ndim:
        return "has data that is not its class's array of 8-bit pixels"
    if arrays.axes and data.shape[arrays.axes[1]] != 3:
        return "has data that is not RGB"
    if hasattr(dataset, "labels") and not hasattr(dataset, "targets"):
        labels = dataset.labels
    else:
        labels = dataset.targets
    if labels is None or len(labels) < len(data) or not len(data):
        return "lacks images or labels"
    return ""


def refusal(dataset: Any) -> str:
    """Return why a torchvision dataset must be read per sample, or "" if it can be read in batches."""
    cls = type(dataset)
    stock = _stock_class(dataset)
    if _stock_owner(cls.__getitem__) != stock or not _stock_owner(cls.__len__) or hasattr(dataset, "__getitems__"):
        return "has a __getitem__, __getitems__ or __len__ of its own"
    for name in ATTRIBUTES:
        if isinstance(getattr(cls, name, None), property):
            return f"computes its {name} in a property"
    if stock in _ARRAYS:
        return _refusal_of_arrays(dataset, _ARRAYS[stock])
    return _refusal_of_folder(dataset)


def _label_column(labels: Any, count: int, is_transformed: bool) -> FieldColumn:
    """Return a column of the first ``count`` labels.

    Labels that are not Python integers keep their type, unless torch would collate them to the same result.
    """
    values = labels
    if isinstance(values, list | tuple | np.ndarray | torch.Tensor) and len(values) > count:
        values = values[:count]
    is_int64 = isinstance(values, np.ndarray | torch.Tensor) and str(values.dtype) in ("int64", "torch.int64")
    if is_int64 and values.ndim == 1 and not is_transformed:
        values = values.tolist()
    if type(values) is not list:
        values = [values[index] for index in range(count)]
    integer_types = {int} if is_transformed else {int, np.int64}
    if set(map(type, values)) <= integer_types:
        return typed(InMemory(np.fromiter(values, np.int64, count)))
    # A row of a tensor would take all of the tensor's memory along into each copy.
    values = [value.clone() if isinstance(value, torch.Tensor) else value for value in values]
    return Field("", None, kind=ANYTHING), InMemory(objects(values))


def _with_labels(table: Table, labels: Any, dataset: Any) -> Table:
    label, column = _label_column(labels, table.count, dataset.target_transform is not None)
    return replace(table.with_column(LABEL, column), fields=table.fields | {LABEL: replace(label, name=LABEL)})


@dataclass
class Folder:
    """An ``ImageFolder``'s images. All loaders of the dataset share this, and so its cache."""

    files: ListedFiles
    fills_truncated_files: bool
    table: Table
    # Keeps two caches alive: the one that the latest transform reads, and the latest one that has whole images.
    # Scripts swap one for the other.
    in_use: dict[bool, Column] = field(default_factory=dict)


_folders: Any = WeakIdKeyDictionary()  # for each ImageFolder


def _folder_of(dataset: Any, samples: Sequence[Any]) -> Folder:
    """Return the dataset's ``Folder``. It is the same one as before, with its cache, unless the paths have changed."""
    known: Folder | None = _folders.get(dataset)
    if known and len(known.files) == len(samples) and known.fills_truncated_files == ImageFile.LOAD_TRUNCATED_IMAGES:
        old_samples = known.files.samples
        if old_samples is samples or all(old[0] == new[0] for old, new in zip(old_samples, samples, strict=True)):
            known.files.samples = samples
            return known
    files = ListedFiles(samples)
    table = cached(as_pillow_reads(files, ImageFile.LOAD_TRUNCATED_IMAGES), "auto")
    folder = _folders[dataset] = Folder(files, ImageFile.LOAD_TRUNCATED_IMAGES, table)
    return folder


class SharedFolders:
    """The ``Folder``s of some datasets. Pickled along with those, it lets a spawned worker use the same caches."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self._datasets = [dataset for dataset in datasets if is_from_torchvision(dataset) and dataset in _folders]

    def __getstate__(self) -> list[tuple[Any, Folder]]:
        return [(dataset, _folders[dataset]) for dataset in self._datasets]

    def __setstate__(self, folders: list[tuple[Any, Folder]]) -> None:
        _folders.update(folders)
        self._datasets = []


class Opened(NamedTuple):
    """A dataset's pipeline without its transforms, and what that was made from."""

    pipeline: Pipeline
    entries: list[Entries]  # the samples, or the labels
    snapshot: Snapshot


# For each dataset. A value must not refer to its dataset, or to the transforms, which may do so.
_opened: Any = WeakIdKeyDictionary()


def _open(dataset: Any) -> Opened:
    """Build a dataset's pipeline. The pixels are shared with the dataset, so the snapshot only notes their address."""
    snapshot = Snapshot()
    alive = weakref.ref(dataset)
    snapshot.add_objects(lambda: [getattr(alive(), name, None) for name in _SAMPLE_ATTRIBUTES])
    snapshot.add_value(lambda: getattr(alive(), "target_transform", None) is None)
    snapshot.add_value(torch.get_default_dtype)
    if arrays := _ARRAYS.get(_stock_class(dataset) or ""):
        data = dataset.data
        snapshot.add_value(lambda: np.asarray(data).__array_interface__)
        entries = entries_of(dataset.targets if hasattr(dataset, "targets") else dataset.labels)
        if arrays.axes:
            pixels = np.asarray(data).transpose(arrays.axes)
        else:
            pixels = np.asarray(data)[:, None]
        images = Table.of({IMAGE: typed(in_memory_images(pixels))})
        table = _with_labels(images, arrays.labels(dataset), dataset)
    else:
        snapshot.add_value(lambda: ImageFile.LOAD_TRUNCATED_IMAGES)
        entries = entries_of(dataset.samples)
        samples = entries[0].copy if entries else dataset.samples
        images = _folder_of(dataset, samples).table
        table = _with_labels(images, list(map(operator.itemgetter(1), samples)), dataset)
        table = with_digest(table)  # so that saving a state reads no file
    cast = Cast(torch.get_default_dtype(), stored=torch.uint8)
    return Opened(Pipeline(table, (cast,), (IMAGE, LABEL)), entries, snapshot)


def opened(dataset: Any) -> Opened | None:
    """Return the dataset as it is now, opened again if it has changed. None if it must be read per sample."""
    if refusal(dataset):
        return None
    known: Opened | None = _opened.get(dataset)
    if known is None or known.snapshot.has_changed() or any(entries.have_changed() for entries in known.entries):
        known = _opened[dataset] = _open(dataset)
    return known


def pipeline_of_torchvisions(dataset: Any, ignore_transforms: bool) -> Pipeline | None:
    """Return a torchvision dataset's pipeline, or None if it must be read per sample."""
    current = opened(dataset)
    if current is None:
        return None
    if ignore_transforms:
        return current.pipeline
    pipeline = transformed(current.pipeline, dataset.transform, dataset.target_transform, None)
    if folder := _folders.get(dataset):
        images = pipeline.table.columns[IMAGE]
        folder.in_use[getattr(images, "is_as_decoded", True)] = images
    return pipeline
