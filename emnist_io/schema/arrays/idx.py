"""NIST's IDX files, whose labels lie in a second file with a matching name."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...base.errors import data_error
from ...formats.idx import IdxFile
from ...formats.listing import NamedFields
from ..axes import layout_of
from ..choices import choice, undecided
from ..options import Options
from ..part import Images, Labels, MissingLabels, Part

_NAME_OF_IMAGES = re.compile(r"images.idx\d")


def refuse_folder(folder: str, names: Iterable[str]) -> None:
    """Raise if a folder in which no samples were found has IDX files of images. The error offers each of them."""
    files = {name for name in names if _NAME_OF_IMAGES.search(os.path.basename(name))}
    files -= {f"{name}.gz" for name in files}  # torchvision keeps each download beside the file that it unpacked.
    if files:
        choices = [choice(path=os.path.join(folder, name)) for name in sorted(files)]
        raise undecided(folder, "holds IDX files, which are opened by name.", choices)


def _find_labels(file: IdxFile, part: Part) -> Labels | MissingLabels:
    opened = file.open_labels()
    if opened is None:
        return MissingLabels(hint="No labels file of its name lies beside it.")
    path, column = opened
    shape = (column.count, *column.shape)
    if shape != (part.count,):
        raise data_error(path, "header", f"has shape {shape}, but {file.path} has {part.count:,} images.")
    values = part.convention.labels(column.take(np.arange(column.count)), lambda row: (path, f"row {row}"))
    return Labels(values, note=f"labels from {os.path.basename(path)}")


def parts_of(file: IdxFile, options: Options) -> list[Part]:
    part = Part.of(file.path, options, NamedFields())
    field, column = file.arrays[""].open()
    if not column.shape:
        raise data_error(file.path, None, "holds labels. Open the images file, and pass this one as labels=.")
    layout = layout_of(file.path, column.shape, options.shape, part.convention)
    part = replace(part, images=Images(field, column, layout))
    if options.looks_for_labels:
        part = replace(part, labels=_find_labels(file, part))
    return [part]
