"""What a format's reader returns and its writer is given, and the rules that all formats share."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..base import limits
from ..base.errors import NotImages, data_error
from ..emnist import splits
from ..table.column import Column
from ..table.layout import Layout

NO_LABEL = -1


@dataclass(frozen=True)
class Options:
    """A dataset's arguments that bear on reading."""

    split: str | None = None
    transpose: bool | None = None
    shape: tuple[int, ...] | None = None
    cache: str = "auto"
    pixels: bool | None = None
    images: str | None = None
    labels: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Description:
    """What our own files record. They are stored upright, with labels from 0."""

    split: str | None
    classes: list[str] | None
    shape: tuple[int, ...]  # C, H, W

    def plain(self) -> dict[str, Any]:
        return {"split": self.split, "classes": self.classes, "shape": list(self.shape)}


@dataclass(frozen=True)
class Convention:
    """How one file's images and labels are to be understood."""

    split: str | None
    transposed: bool
    first_label: int
    why: str

    @classmethod
    def of(cls, path: str, options: Options, described: Description | None = None) -> "Convention":
        if described is not None:
            if options.split and described.split and options.split != described.split:
                raise data_error(
                    path, None, f"holds the split {described.split!r}, not {options.split!r}. Drop split=."
                )
            if options.split and not described.split and options.transpose is None:
                problem = "was converted without being known as EMNIST, so it may be upright or not."
                raise data_error(path, None, f"{problem} Also pass transpose=True or False (--[no-]transpose).")
            found = cls(described.split or options.split, False, 0, "written by emnist-io, so read as stored")
        elif split := options.split or splits.split_of(path):
            why = f"EMNIST {split} by {'split=' if options.split else 'its name'}, so stored transposed"
            found = cls(split, True, splits.SPLITS[split].first_label, why)
        else:
            found = cls(None, False, 0, "not named as EMNIST, so read as stored")
        if options.transpose is None:
            return found
        return replace(found, transposed=options.transpose, why=f"{found.why}; transpose={options.transpose} overrides")

    def labels(self, values: np.ndarray, place: Callable[[int], tuple[str, str | None]]) -> np.ndarray:
        """Stored labels as checked int64, counted from 0."""
        if self.split:
            low, high = self.first_label, self.first_label + len(splits.SPLITS[self.split].classes) - 1
            expected = f"the labels of EMNIST {self.split} are {low}..{high}"
        else:
            low, high, expected = -(1 << 53), 1 << 53, "labels are whole numbers"
        values = values.astype(np.float64)
        wrong = np.flatnonzero(~((values >= low) & (values <= high) & (values == np.floor(values))))
        if len(wrong):
            raise data_error(*place(int(wrong[0])), f"found the label {values[wrong[0]]:g}, but {expected}.")
        return values.astype(np.int64) - self.first_label


@dataclass
class Part:
    """One file or folder, opened."""

    path: str
    raw: Column  # the images' rows, as they lie in the file
    layout: Layout
    labels: np.ndarray | None
    convention: Convention
    classes: list[str] | None = None
    pixels: bool | None = None  # None: the values decide
    notes: list[str] = field(default_factory=list)  # what was detected and why


@dataclass(frozen=True)
class Content:
    """What a writer is given. ``blocks`` yields upright images (n, C, H, W) with their labels, in order."""

    count: int
    dtype: np.dtype
    description: Description
    labelled: bool
    blocks: Iterator[tuple[np.ndarray, np.ndarray]]


def square_side(size: int) -> int | None:
    side = math.isqrt(max(size, 0))
    return side if side and side * side == size else None


def image_size(options: Options, convention: Convention) -> int | None:
    """Values per image, where the arguments settle that."""
    return math.prod(options.shape) if options.shape else math.prod(splits.SHAPE) if convention.split else None


def layout_of(
    path: str,
    stored: tuple[int, ...],
    options: Options,
    convention: Convention,
    channels_last: bool | None = None,
    skip: int = 0,
) -> Layout:
    """Read a sample's stored shape as an image. ``channels_last`` is given where the format settles it."""
    size = math.prod(stored)
    limits.require(path, None, "the number of values in one image", size, limits.IMAGE_BYTES)
    shape = stored
    if options.shape:
        if math.prod(options.shape) != size:
            raise data_error(path, None, f"a sample has {size} values, which does not fit shape={options.shape}.")
        sides = [side for side in options.shape if side > 1]
        if len(stored) == 1:
            shape, channels_last = options.shape, None
        elif len(stored) == 3 and options.shape == (stored[2], *stored[:2]) != stored and channels_last is not False:
            channels_last = True
        elif sides != [side for side in stored if side > 1]:
            raise data_error(path, None, f"a sample has shape {stored}, which shape={options.shape} would scramble.")
    elif len(stored) == 1 and (side := square_side(size)):
        shape = (side, side)
    if len(shape) not in (2, 3) or not size:
        problem = f"a sample has shape {stored}, which is no image. Pass shape=(height, width)."
        raise data_error(path, None, problem, NotImages)
    if len(shape) == 2:
        shape, channels_last = (1, *shape), False
    if channels_last is None:
        channels_last = shape[2] <= 4 and shape[2] < shape[0]
    channels, height, width = (shape[2], *shape[:2]) if channels_last else shape
    return Layout(channels, height, width, channels_last, convention.transposed, skip)


def check_version(path: str, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise data_error(path, None, f"the format version is {found!r}, which is not valid. The file is damaged.")
    if found > newest:
        raise data_error(
            path, None, f"the format version is {found}, but this release reads up to {newest}. Upgrade emnist-io."
        )


def is_clutter(name: str) -> bool:
    """Files that operating systems, editors and people leave among the data."""
    name = os.path.basename(name)
    return name.startswith(".") or name == "__MACOSX" or name.lower().partition(".")[0] == "readme"
