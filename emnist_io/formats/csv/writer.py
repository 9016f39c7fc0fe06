"""Write CSV. It has no place for metadata, so the file's name decides how it is written, as it does how it is read."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import data_error
from ...codecs.text import format_rows
from ...emnist import splits
from ...storage.deflate import GzipFile
from ...table.field import IMAGE, LABEL
from ..content import Content


def _header(content: Content) -> bytes:
    """Return a header with names such as 1x1 ... 28x28, which settle both the label's column and the shape."""
    shape: Any = content.description.shape
    if shape[0] == 1:
        shape = shape[1:]
    names = ["label"] if content.labeled else []
    for coordinates in itertools.product(*(range(1, side + 1) for side in shape)):
        names.append("x".join(map(str, coordinates)))
    return ",".join(names).encode() + b"\n"


def _as_published(labels: np.ndarray, split: str, dest: str) -> np.ndarray:
    """Return labels that start at 0 as EMNIST's own files number them."""
    known = splits.SPLITS[split]
    invalid = labels[(labels < 0) | (labels >= len(known.classes))]
    if len(invalid):
        problem = f"found the label {invalid[0]}, but EMNIST {split} has {len(known.classes)} classes."
        raise data_error(dest, None, problem)
    return labels + known.first_label


def write(content: Content, partial: Path, dest: str) -> None:
    """Write the samples to ``partial``. If the final name ``dest`` is that of an EMNIST split, use EMNIST's layout."""
    split = splits.split_of(dest)
    if split and (content.description.shape != splits.SHAPE or content.dtype() != np.uint8):
        raise data_error(
            dest, None, "this name stands for EMNIST's 28 x 28 pixels, which the source is not. Use another."
        )
    source_split = content.split
    if split and source_split and splits.SPLITS[split].classes != splits.SPLITS[source_split].classes:
        raise data_error(
            dest, None, f"this name stands for the classes of {split}, not of {source_split}. Use another."
        )
    with (
        open(partial, "wb") as raw,
        GzipFile("", "wb", fileobj=raw, mtime=0) if dest.endswith(".gz") else raw as out,
    ):
        if not split:
            out.write(_header(content))
        for block in content.blocks:
            images = block[IMAGE]
            labels = block.get(LABEL)
            if split:
                images = images.swapaxes(2, 3)
                if labels is not None:
                    labels = _as_published(labels, split, dest)
            out.write(format_rows(labels, images.reshape(len(images), -1)))
