"""NIST's and MNIST's IDX pairs, plain or gzipped."""

import functools
import math
import os
import re
import struct
from collections.abc import Iterator

import numpy as np

from ..base import limits
from ..base.errors import data_error
from ..storage.files import File
from ..storage.inflate import check_inflation, is_gzip, peek, sequential
from ..storage.lookup import file_at
from ..storage.paths import isfile
from ..table.column import SLAB_BYTES, Column
from ..table.file_rows import contiguous
from ..table.in_memory import InMemory
from ..table.spooled import Spooled
from ..table.table import typed
from .listing import ArrayFile, array_of

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def recognizes(path: str, start: bytes) -> bool:
    """Return whether ``start`` is an IDX magic number: two zero bytes, a dtype code and the number of axes."""
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _DTYPES and 1 <= start[3] <= 4


def _inflate(file: File, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield the rows of a gzipped file, a slab at a time."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    slab_rows = max(1, SLAB_BYTES // row_bytes)
    with sequential(file) as stream:
        stream.read(offset)
        for start in range(0, shape[0], slab_rows):
            size = min(slab_rows, shape[0] - start) * row_bytes
            data = stream.read(size)
            if len(data) < size:
                problem = f"the data ends here, but the header declares {shape[0]:,} rows. The file is truncated."
                raise data_error(file.path, f"row {start + len(data) // row_bytes}", problem)
            yield np.frombuffer(data, dtype).astype(dtype.newbyteorder("=")).reshape(-1, *shape[1:])
        if stream.read(1):  # Reading to the end is also what checks gzip's checksum.
            raise data_error(file.path, f"row {shape[0]}", "there is more data than the header declares.")


def _open_array(path: str, cache: str) -> Column:
    file = file_at(path)
    start = peek(file, 20)
    if not recognizes(path, start) or len(start) < 4 + 4 * start[3]:
        raise data_error(path, "byte 0", f"starts with {start[:8]!r}, which is not an IDX header.")
    ndim = start[3]
    offset = 4 + 4 * ndim
    dtype = np.dtype(_DTYPES[start[2]])
    shape = struct.unpack(f">{ndim}I", start[4:offset])
    if not math.prod(shape):
        raise data_error(path, "header", f"declares the shape {shape}, so there are no samples.")
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    limits.require(path, "header", "the number of samples", shape[0], limits.SAMPLES)
    limits.require(path, "header", "the size of one image in bytes", row_bytes, limits.IMAGE_BYTES)
    if is_gzip(path):
        check_inflation(path, "header", file.size, shape[0] * row_bytes)
        return Spooled(file, functools.partial(_inflate, file, offset, shape, dtype), cache, shape[0])
    if file.size > offset + shape[0] * row_bytes:
        raise data_error(path, f"row {shape[0]}", "there is more data than the header declares.")
    return contiguous(file, offset, shape, dtype)


def labels_beside(path: str) -> str | None:
    """Return the path of the label file that goes with this image file by its name, or None if there is none."""
    folder, name = os.path.split(path)
    name = "labels".join(name.removesuffix(".gz").rsplit("images", 1))
    if "labels" not in name:
        return None
    spellings = [re.sub(r"idx\d", "idx1", name), re.sub(r"idx\d-ubyte", "idx2-int", name)]
    candidates = [os.path.join(folder, spelling + suffix) for spelling in spellings for suffix in ("", ".gz")]
    return next(filter(isfile, candidates), None)


def labels_among(column: Column) -> Column:
    """Return the labels in a label file's array. QMNIST has eight numbers for each image, and the label is first."""
    if column.shape != (8,) or column.dtype != np.int32:
        return column
    return InMemory(column.take(np.arange(column.count))[:, 0].copy())


class IdxFile(ArrayFile):
    """An IDX file, which holds one array. The labels for a file of images are in a second file."""

    has_rows = True

    def open_labels(self) -> tuple[str, Column] | None:
        """Return the path of the label file and its labels, or None if there is no such file."""
        path = labels_beside(self.path)
        if path is None:
            return None
        return path, labels_among(_open_array(path, "host"))


def open_file(path: str, cache: str) -> ArrayFile:
    column = _open_array(path, cache)
    return IdxFile(path, {"": array_of(typed(column))})
