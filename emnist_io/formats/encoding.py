"""Encodes each field of each sample as the bytes of a file or tar member, for the writers of folders and shards."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from ..base import resources
from ..base.threads import ordered_map
from ..codecs import image, text, values
from ..table.field import IMAGE, LABEL
from .content import Content

_SUFFIXES = {"jpeg": "jpg", "tiff": "tif"}
COPIED = ("png", "jpeg", "webp", "bmp", "tiff")  # the encodings whose suffixes our copies of images may have


def suffix_of(encoding: str) -> str:
    """Return the file suffix for an encoding, such as "jpg" for "jpeg"."""
    return _SUFFIXES.get(encoding, encoding)


def _as_stored(upright: np.ndarray, encoding: str) -> np.ndarray:
    """Return a (C, H, W) image with the axes that ``encoding`` stores. A single channel has no axis."""
    if not image.can_encode(len(upright), upright.dtype, encoding):
        raise ValueError(
            f'{encoding} cannot hold a {upright.dtype} image of shape {upright.shape}. Pass encoding="npy".'
        )
    if len(upright) == 1:
        return upright[0]
    if encoding == "npy":
        return upright
    return upright.transpose(1, 2, 0)


def _encode(name: str, encoding: str, block: dict[str, np.ndarray]) -> list[bytes]:
    """Encode one field of each sample in a block."""
    rows = block[name]
    if name == IMAGE and isinstance(rows[0], bytes):  # an encoded image, which is copied unchanged
        return list(rows)
    if encoding == "csv":
        return text.format_rows(block.get(LABEL), rows.reshape(len(rows), -1)).splitlines(keepends=True)
    if encoding == "cls":
        return [b"%d" % label for label in rows.tolist()]
    if encoding == "npy" and not rows.dtype.hasobject:  # One header serves them all.
        first_row = _as_stored(rows[0], encoding) if name == IMAGE else rows[0]
        first_encoded = image.encode(first_row, encoding)
        header = first_encoded[: len(first_encoded) - rows[0].nbytes]
        return [header + row.tobytes() for row in rows]
    if name == IMAGE:
        return [values.encode(_as_stored(row, encoding), encoding) for row in rows]
    return [values.encode(row, encoding) for row in rows]


def encoded_samples(content: Content, encodings: dict[str, str]) -> Iterator[tuple[bytes, ...]]:
    """Yield, for each sample, the bytes of each field in ``encodings``. The encoding "cls" is a label as text."""

    def encode(block: dict[str, np.ndarray]) -> list[tuple[bytes, ...]]:
        columns = [_encode(name, encoding, block) for name, encoding in encodings.items()]
        return list(zip(*columns, strict=True))

    with closing(ordered_map(encode, content.blocks, resources.cores(), ahead=1)) as blocks:
        for block in blocks:
            yield from block
