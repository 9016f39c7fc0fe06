"""Labels from whatever holds them: a column of whole numbers, one-hot rows, or the text of a ``.cls``."""

import math
import re
from dataclasses import replace

import numpy as np

from ..base import limits
from ..base.errors import data_error
from ..codecs import CodecError
from ..emnist import splits
from ..table.table import Typed
from .parts import Convention, as_a_field

SUFFIXES = ("cls", "cls2", "class", "label")  # of the members of a shard that hold a label
_LABEL = re.compile(rb"(?:\xef\xbb\xbf)?\s*([-+]?\d{1,15})(?:\.0*)?\s*")


def parse_label(data: bytes, size: int) -> int:
    match = _LABEL.fullmatch(data) if size <= limits.LABEL_BYTES else None
    if match is None:
        raise CodecError(f"holds {data[:30]!r}, but a label is one whole number, as text.")
    return int(match[1])


def is_one_hot(rows: np.ndarray) -> np.ndarray:
    return np.asarray(((rows == 1).sum(axis=1) == 1) & ((rows != 0).sum(axis=1) == 1))


def as_labels(found: Typed, path: str, name: str, count: int | None, convention: Convention) -> np.ndarray:
    """``count`` is the number of images, if there are any. ``name`` is the column's own, or empty."""
    field, column = found
    shape, where = (column.count, *column.shape), name or None
    if not field.stacks or column.dtype.kind == "c":
        raise data_error(path, where, f"holds {field}, but labels are whole numbers. {as_a_field(name)}")
    if shape != (1, count) and count not in (None, column.count):
        raise data_error(path, where, f"has shape {shape}, but there are {count:,} images.")

    def place(row: int) -> tuple[str, str]:
        return path, f"{name}, row {row}".removeprefix(", ")

    if shape == (1, count) or math.prod(column.shape) == 1:
        return convention.labels(column.take(np.arange(column.count)).reshape(-1), place, name)
    if len(column.shape) > 1:
        masks = 'If these are masks, pass them as masks=, with fields=("image", "mask").'
        raise data_error(path, where, f"has shape {shape}, but a label is one number. {masks} {as_a_field(name)}")
    labels = np.empty(column.count, np.int64)
    for rows in column.slabs():
        values = column.take(rows)
        if not (fitting := is_one_hot(values)).all():
            problem = f"is not one-hot: one 1 among zeros was expected. {as_a_field(name)}"
            raise data_error(*place(rows[np.argmin(fitting)]), problem)
        labels[rows] = values.argmax(axis=1)
    from_zero = convention.split and column.shape[0] == len(splits.SPLITS[convention.split].classes)
    return (replace(convention, first_label=0) if from_zero else convention).labels(labels, place)
