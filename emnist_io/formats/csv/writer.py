"""CSV has no place for a description, so the file's name decides how it is written, as it decides how it is read."""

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
    """Names such as 1x1 ... 28x28, which settle both the label's column and the shape."""
    shape: Any = content.description.shape[content.description.shape[0] == 1 :]
    places = ("x".join(map(str, place)) for place in itertools.product(*(range(1, side + 1) for side in shape)))
    return ",".join(itertools.chain(["label"] * content.labelled, places)).encode() + b"\n"


def _as_published(labels: np.ndarray, split: str, dest: str) -> np.ndarray:
    known = splits.SPLITS[split]
    for label in labels[(labels < 0) | (labels >= len(known.classes))][:1]:
        raise data_error(dest, None, f"found the label {label}, but EMNIST {split} has {len(known.classes)} classes.")
    return labels + known.first_label


def write(content: Content, partial: Path, dest: str) -> None:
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
            images, labels = block[IMAGE], block.get(LABEL)
            if split:
                images = images.swapaxes(2, 3)
                if labels is not None:
                    labels = _as_published(labels, split, dest)
            out.write(format_rows(labels, images.reshape(len(images), -1)))
