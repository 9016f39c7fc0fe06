"""Datasets of labelled images, one class for each format."""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import Dataset, Subset, default_collate

from ..base import limits, resources, timing
from ..base.errors import data_error
from ..emnist import splits
from ..formats.assembly import assemble
from ..formats.parts import Options
from ..formats.registry import FORMATS, common_format, format_of
from ..plans.plan import Reader
from ..storage.files import Paths, expand
from ..table.cached import with_cache
from ..table.column import Column
from ..table.field import IMAGE, torch_dtype
from .collate import Stacked

CACHES = ("auto", "none", "host", "device")

Transform = Callable[[Any], Any] | None


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}.")


def refuse_path(dataset: object) -> None:
    """A string has a length and items, and so would pass for a dataset."""
    if isinstance(dataset, str | bytes | os.PathLike):
        raise TypeError(f"{dataset!r} is a path, not a dataset. Open it with open_dataset or FrameDataset.")


def as_indices(index: Any, count: int) -> np.ndarray:
    """A slice, a mask, or indices in any order, as int64 within 0..count."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    indices = np.asarray(index.cpu() if isinstance(index, torch.Tensor) else index)
    if indices.dtype == np.bool_ and indices.shape == (count,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"An index is an integer, a slice or a list of integers, not {index!r:.80}.")
    if not indices.size:
        return np.empty(0, np.int64)
    low, high = int(indices.min()), int(indices.max())
    if low < -count or high >= count:
        raise IndexError(f"Index {high if high >= count else low} is out of range for {count:,} samples.")
    indices = np.ascontiguousarray(indices, np.int64)
    return np.where(indices < 0, indices + count, indices) if low < 0 else indices


def as_one_index(index: Any) -> int | None:
    if isinstance(index, tuple):  # NumPy and h5py would read it as one index for each axis.
        raise TypeError(f"{index!r:.60} is a tuple. Pass a list for several samples, or index twice: data[i][...].")
    return operator.index(index) if hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0 else None


class ReadDataset(Dataset[Any]):
    """What labelled images and frames have in common."""

    _reader: Reader
    _paths: list[str]

    def _set_reader(self, stored: Column, cache: str, labels: np.ndarray | None, **conversion: Any) -> None:
        source = with_cache(stored, cache)
        self._reader = Reader(source, stored, labels, resident=source.on_devices, **conversion)

    def __len__(self) -> int:
        return self._reader.source.count

    def _tensor(self, indices: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(self._reader.images(indices, resources.cores() if len(indices) > 1 else 1))

    def _where(self) -> str:
        return repr(self._paths[0]) + (f" and {len(self._paths) - 1} more" if len(self._paths) > 1 else "")

    def _is_overridden(self) -> bool:
        """Whether a subclass decides what a sample is, so that reading around it would be wrong."""
        owners = (next(c for c in type(self).__mro__ if name in vars(c)) for name in ("__getitem__", "__len__"))
        return any(not owner.__module__.startswith(f"{__package__}.") for owner in owners)

    def _is_plain(self) -> bool:
        return not self._is_overridden()


def unwrap(dataset: Any) -> tuple[ReadDataset, np.ndarray | None] | None:
    """One of our datasets under any number of ``Subset``s, and the indices chosen; None for anything else."""
    if isinstance(dataset, ReadDataset):
        return None if dataset._is_overridden() else (dataset, None)
    if type(dataset) is not Subset or (found := unwrap(dataset.dataset)) is None:
        return None
    indices = as_indices(dataset.indices, len(dataset.dataset))  # type: ignore[arg-type]
    return found[0], indices if found[1] is None else found[1][indices]


class ImageDataset(ReadDataset):
    """Labelled images of one size. ``data[i]`` is ``(image [C, H, W], label)``; a slice or list gives a batch.

    Args:
        path: A file or folder, or a list, glob or brace pattern of them, read as one dataset.
        split: Treat the data as this EMNIST split, whatever its name.
        transpose: Whether to swap rows and columns. By default, only EMNIST as NIST stores it is turned.
        shape: (H, W) or (C, H, W), for flat rows that are not square.
        dtype: Pixels are divided by 255 for a floating-point dtype. Other values keep their scale.
        transform: Called on each image. ``Loader(batch_transform=...)`` is much faster.
        target_transform: Called on each label.
        cache: "auto" keeps samples that are costly to decode in RAM, within a budget. "none" never does,
            "host" reads everything into RAM now, and "device" keeps everything on the loader's GPU.
        pixels: Whether the values are pixels (whole numbers in 0..255). By default the values decide.
    """

    _format: ClassVar[str]

    def __init__(
        self,
        path: Paths,
        *,
        split: str | None = None,
        transpose: bool | None = None,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype = torch.float32,
        transform: Transform = None,
        target_transform: Transform = None,
        cache: str = "auto",
        pixels: bool | None = None,
        **format_options: str | None,
    ) -> None:
        check_choice("cache", cache, CACHES)
        if split is not None:
            splits.check_split(split)
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"dtype must be a torch dtype such as torch.float32, not {dtype!r}.")
        check_choice("transpose", transpose, (None, True, False))
        check_choice("pixels", pixels, (None, True, False))
        if shape is not None and (np.shape(shape) not in ((2,), (3,)) or min(shape) < 1):
            raise ValueError(f"shape must be (height, width) or (channels, height, width), not {shape!r}.")
        for name in format_options.keys() - FORMATS[self._format].options:
            raise TypeError(f"{type(self).__name__} takes no argument {name!r}.")
        self._paths = expand(path)
        self._refuse_other_format()
        options = Options(split, transpose, tuple(shape) if shape else None, cache, pixels, **format_options)
        self._samples = samples = assemble(FORMATS[self._format].open(self._paths, options), options)
        self.transform, self.target_transform = transform, target_transform
        images = samples.table.columns[IMAGE]
        stored = torch_dtype(images.dtype)
        if not dtype.is_floating_point and not _holds(dtype, images.dtype):
            problem = f"holds {images.dtype} values that dtype={dtype} cannot keep. Use torch.float32."
            raise data_error(self._paths[0], None, problem)
        scaled = stored == torch.uint8 and dtype.is_floating_point
        self._set_reader(images, cache, samples.labels, dtype=dtype, stored_dtype=stored, scaled=scaled)

    def _refuse_other_format(self) -> None:
        first = self._paths[0]
        if self._format in ("csv", "hdf5", "idx") or os.path.isfile(first):
            found = format_of(first)
            # "csv" is only what is left when nothing else fits, so that needs the name too.
            named_csv = self._format != "files" and first.lower().endswith(FORMATS["csv"].suffixes)
            if found != self._format and (found != "csv" or named_csv):
                raise data_error(
                    first, None, f"is {found}, not {self._format}. open_dataset picks the format by content."
                )

    @functools.cached_property
    def classes(self) -> list[str]:
        """The name of each label. Where the data has no names, the labels' numbers."""
        count = int(self._samples.labels.max()) + 1
        if not self._samples.classes:
            limits.require(self._paths[0], None, "the number of classes", count, limits.CLASSES)
        return self._samples.classes or [str(label) for label in range(count)]

    @functools.cached_property
    def targets(self) -> torch.Tensor:
        """A copy of all labels, before any ``target_transform``. No image is read."""
        return torch.tensor(self._samples.labels)

    def _is_plain(self) -> bool:
        return self.transform is None and self.target_transform is None and not self._is_overridden()

    def _batch(self, indices: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        return self._tensor(indices), torch.from_numpy(self._samples.labels[indices])

    def _transformed(self, indices: np.ndarray) -> list[tuple[Any, Any]]:
        batch = self._batch(indices)
        images, labels = list(batch[0].unbind()), batch[1].tolist()
        with timing.stage("transform"):
            images = images if self.transform is None else [self.transform(image) for image in images]
            labels = labels if self.target_transform is None else [self.target_transform(label) for label in labels]
        return list(zip(images, labels, strict=True))

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if (one := as_one_index(index)) is not None:
            return self._transformed(as_indices([one], self._reader.source.count))[0]
        indices = as_indices(index, self._reader.source.count)
        if (self.transform is None and self.target_transform is None) or not len(indices):
            return self._batch(indices)
        images, labels = default_collate(self._transformed(indices))
        return images, labels

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if self._is_overridden() or (len(indices) and as_one_index(indices[0]) is None):
            return [self[index] for index in indices]
        checked = as_indices(indices, len(self))
        if self.transform is None and self.target_transform is None:
            return Stacked(batch=self._batch(checked))
        return self._transformed(checked)

    def __repr__(self) -> str:
        samples, source = self._samples, self._reader.source
        kind = "pixels" if source.dtype == np.uint8 else f"{source.dtype} values"
        found = "; ".join([*samples.notes, source.method])
        return f"{type(self).__name__}({self._where()}: {len(self):,} images of {source.shape} {kind}; {found})"


def _holds(wanted: torch.dtype, stored: np.dtype) -> bool:
    return bool(np.can_cast(stored, torch.empty(0, dtype=wanted).numpy().dtype))


class EmnistCSVDataset(ImageDataset):
    """One image a row, plain or gzipped. ``label=`` is "first", "last", "none" or a column's name."""

    _format = "csv"


class EmnistHDF5Dataset(ImageDataset):
    """HDF5, ours or other people's. ``images=`` and ``labels=`` name the arrays where several would fit."""

    _format = "hdf5"


class EmnistFilesDataset(ImageDataset):
    """A folder with a PNG, JPEG, .npy or one-row CSV file for each sample."""

    _format = "files"


class EmnistTarDataset(ImageDataset):
    """WebDataset shards, with random access."""

    _format = "tar"


class EmnistIDXDataset(ImageDataset):
    """NIST's and MNIST's IDX pairs, plain or gzipped. ``path`` is the images file."""

    _format = "idx"


_CLASSES = {each._format: each for each in ImageDataset.__subclasses__()}
for _class in _CLASSES.values():
    _class.__doc__ = f"{_class.__doc__}\n\n    {ImageDataset.__doc__}"


def open_dataset(path: Paths, **options: Any) -> ImageDataset:
    """Open labelled images in any format, which is recognised by content. Takes that dataset's arguments."""
    paths = expand(path)
    return _CLASSES[common_format(paths)](paths, **options)
