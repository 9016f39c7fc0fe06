"""Datasets of labelled images, one class for each format."""

import functools
import os
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from ..base import limits
from ..base.errors import check_choice, data_error
from ..emnist import splits
from ..formats.assembly import assemble
from ..formats.parts import Options
from ..formats.registry import FORMATS, common_format, format_of
from ..plans.steps import Cast
from ..storage.files import Paths, expand
from ..table.field import IMAGE, LABEL, numpy_dtype, torch_dtype
from .base import CACHES, PlannedDataset, Transform


class ImageDataset(PlannedDataset):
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
        paths = expand(path)
        self._refuse_other_format(paths[0])
        options = Options(split, transpose, tuple(shape) if shape else None, cache, pixels, **format_options)
        contents = assemble(paths, self._format, FORMATS[self._format].open(paths, options), options)
        found = contents.images.dtype
        if not dtype.is_floating_point and not np.can_cast(found, numpy_dtype(dtype)):
            raise data_error(paths[0], None, f"holds {found} values that dtype={dtype} cannot keep. Use torch.float32.")
        cast = Cast(dtype, scales=found == np.uint8 and dtype.is_floating_point)
        super().__init__(contents, cache, () if torch_dtype(found) == dtype else (cast,), (IMAGE, LABEL))
        self.transform, self.target_transform = transform, target_transform

    def _refuse_other_format(self, first: str) -> None:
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
        count = int(self._contents.labels.max()) + 1
        if not self._contents.classes:
            limits.require(self._contents.paths[0], None, "the number of classes", count, limits.CLASSES)
        return self._contents.classes or [str(label) for label in range(count)]

    @functools.cached_property
    def targets(self) -> torch.Tensor:
        """A copy of all labels, before any ``target_transform``. No image is read."""
        return torch.tensor(self._contents.labels)

    def __repr__(self) -> str:
        images, where = self._plan.table.columns[IMAGE], self._contents.where
        kind = "pixels" if images.dtype == np.uint8 else f"{images.dtype} values"
        found = "; ".join([*self._contents.notes, images.method])
        return f"{type(self).__name__}({where}: {len(self):,} images of {images.shape} {kind}; {found})"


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
