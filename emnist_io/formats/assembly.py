"""The parts of a dataset, made into one table of upright images and their labels."""

import functools
import os
import warnings
from dataclasses import dataclass

import numpy as np

from ..base.errors import DataWarning, NotImages, data_error
from ..emnist import splits
from ..table.column import Column, InMemory
from ..table.field import IMAGE, LABEL
from ..table.joined import joined
from ..table.layout import Arranged, holds_pixels
from ..table.table import Table
from .parts import NO_LABEL, Options, Part


@dataclass(frozen=True)
class Contents:
    """What a dataset's files hold, and what was found out about them."""

    paths: list[str]
    format: str
    table: Table  # Labelled images are (C, H, W), and uint8 if and only if the values are pixels.
    labelled: bool = False
    split: str | None = None
    classes: list[str] | None = None
    transposed: bool = False
    notes: tuple[str, ...] = ()  # what was detected, and why

    @property
    def images(self) -> Column:
        return self.table.columns[IMAGE]

    @property
    def where(self) -> str:
        return repr(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.table.columns[LABEL].take(np.arange(self.table.count))


def _class_names(part: Part) -> list[str] | None:
    if part.convention.split:
        return list(splits.SPLITS[part.convention.split].classes)
    if part.classes and part.labels is not None and part.labels.max() >= len(part.classes):
        return None  # Names that do not cover the labels are not their names.
    return part.classes


def _check_alike(parts: list[Part]) -> None:
    first = max(parts, key=lambda part: len(_class_names(part) or ()))  # All class lists must be its beginning.
    for part in parts:
        if part.layout.shape != first.layout.shape:
            raise data_error(
                part.path, None, f"has images of shape {part.layout.shape}, but {first.path} has {first.layout.shape}."
            )
        ours, theirs = _class_names(part) or [], _class_names(first) or []
        if any(mine != other for mine, other in zip(ours, theirs, strict=False)):
            raise data_error(part.path, None, f"has other classes than {first.path}, so their labels cannot be mixed.")
        if (part.labels is None) != (first.labels is None):
            raise data_error(part.path, None, f"only one of this and {first.path} has labels.")
        if bool(part.convention.split) != bool(first.convention.split):
            raise data_error(part.path, None, f"only one of this and {first.path} is named as EMNIST. Pass split=.")


def _are_pixels(part: Part, options: Options) -> bool:
    if options.pixels is not None or part.pixels is not None:
        return bool(part.pixels if options.pixels is None else options.pixels)
    if not part.convention.split:
        return holds_pixels(part.raw, part.layout)
    # EMNIST is pixels, which each read checks, unless it was saved already scaled to 0..1.
    first = part.layout.view(part.raw.take(np.arange(min(part.raw.count, 16)))) if part.raw.dtype.kind == "f" else None
    return first is None or not (first.max() <= 1 and (first != np.floor(first)).any())


def _warn_if_cut(part: Part) -> None:
    name = os.path.basename(part.path).removesuffix(".gz")
    rows = {"emnist-letters-train.csv": (88_800, 124_800), "emnist-letters-test.csv": (14_800, 20_800)}.get(name)
    if rows and part.raw.count == rows[0]:
        message = f"{part.path} has {rows[0]:,} of EMNIST's {rows[1]:,} rows: Kaggle's letters files are cut short."
        warnings.warn(f"{message} NIST's IDX files are whole.", DataWarning, stacklevel=2)


def assemble(paths: list[str], format: str, parts: list[Part], options: Options) -> Contents:
    _check_alike(parts)
    dtype: np.dtype = np.dtype(np.uint8)
    pixels = [_are_pixels(part, options) for part in parts]
    if any(pixels) and not all(pixels):
        problem = f"holds values that are not pixels, unlike {parts[pixels.index(True)].path}, so their scales differ."
        raise data_error(parts[pixels.index(False)].path, None, problem + " To keep all as stored, pass pixels=False.")
    if not all(pixels):
        dtype = np.result_type(*(part.raw.dtype for part in parts))
        dtype = np.dtype(np.int16) if dtype == np.uint8 else dtype
    for part in parts:
        if part.raw.dtype.kind == "c":
            problem = "holds complex numbers, which are not images. Use FrameDataset."
            raise data_error(part.path, None, problem, NotImages)
        _warn_if_cut(part)
    images = joined([Arranged(part.raw, part.layout, dtype, part.path) for part in parts])
    labels = np.concatenate([np.full(p.raw.count, NO_LABEL) if p.labels is None else p.labels for p in parts])
    first = parts[0]
    names = [_class_names(part) for part in parts]
    classes = max((each for each in names if each), key=len) if all(names) else None
    notes = tuple(dict.fromkeys(note for part in parts for note in (*part.notes, part.convention.why)))
    labelled, convention = first.labels is not None, first.convention
    table = Table.of({IMAGE: images, LABEL: InMemory(labels)})
    return Contents(paths, format, table, labelled, convention.split, classes, convention.transposed, notes)
