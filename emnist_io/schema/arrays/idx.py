"""NIST's IDX files, whose labels lie in a second file with a matching name."""

import os
import re
from collections.abc import Iterable

import numpy as np

from ...base.errors import data_error
from ...formats.listing import OwnFields
from ...formats.registry import open_arrays
from ...storage.paths import isfile
from ...table.column import Column, InMemory
from ...table.table import Typed
from ..axes import layout_of
from ..choices import choice, undecided
from ..options import Options
from ..part import Part

_NAME_OF_IMAGES = re.compile(r"images.idx\d")


def _open(path: str, cache: str) -> Typed:
    with open_arrays(path, cache, "idx") as file:
        return file.arrays[""].open()


def labels_beside(path: str) -> str | None:
    folder, name = os.path.split(path)
    name = "labels".join(name.removesuffix(".gz").rsplit("images", 1))
    spellings = re.sub(r"idx\d", "idx1", name), re.sub(r"idx\d-ubyte", "idx2-int", name)
    candidates = [os.path.join(folder, each + suffix) for each in spellings for suffix in ("", ".gz")]
    return next(filter(isfile, candidates), None) if "labels" in name else None


def labels_among(column: Column) -> Column:
    """QMNIST has eight numbers for each image, of which the first is the label."""
    if column.shape != (8,) or column.dtype != np.int32:
        return column
    return InMemory(column.take(np.arange(column.count))[:, 0].copy())


def refuse_folder(folder: str, names: Iterable[str]) -> None:
    """For a folder in which no samples were found. If it has IDX files of images, the error offers each of them."""
    found = {name for name in names if _NAME_OF_IMAGES.search(os.path.basename(name))}
    found -= {f"{name}.gz" for name in found}  # torchvision keeps each download beside the file that it unpacked.
    if found:
        choices = [choice(path=os.path.join(folder, name)) for name in sorted(found)]
        raise undecided(folder, "holds IDX files, which are opened by name.", choices)


def read(path: str, options: Options) -> Part:
    part = Part.of(path, options, OwnFields())
    _, images = part.images = _open(path, options.cache)
    if not images.shape:
        raise data_error(path, None, "holds labels. Open the images file, and pass this one as labels=.")
    part.layout = layout_of(path, images.shape, options, part.convention)
    if not options.finds_labels:
        return part
    if (beside := labels_beside(path)) is None:
        part.label_hint = "No labels file of its name lies beside it."
        return part
    labels = labels_among(_open(beside, "host")[1])
    if (labels.count, labels.shape) != (images.count, ()):
        found = (labels.count, *labels.shape)
        raise data_error(beside, "header", f"has shape {found}, but {path} has {images.count:,} images.")
    part.labels = part.convention.labels(labels.take(np.arange(labels.count)), lambda row: (beside, f"row {row}"))
    part.notes.append(f"labels from {os.path.basename(beside)}")
    return part
