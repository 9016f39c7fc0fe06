"""A .npy array, in a file of its own or in a .npz archive, as a column."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..base import limits
from ..base.errors import data_error
from ..codecs import CodecError, image
from ..storage.lookup import file_at, head
from ..table.column import Column, InMemory, objects
from ..table.field import Field, torch_dtype
from ..table.file_rows import column_major, contiguous
from ..table.table import FieldColumn, typed
from .listing import Array, ArrayFile

NUMBERS, TEXT = "biufc", "US"  # NumPy's codes for kinds of dtype


def recognizes(path: str, start: bytes) -> bool:
    return start.startswith(image.NPY_MAGIC)


def parse_header(path: str, place: str, start: bytes, kinds: str = NUMBERS + TEXT) -> image.NpyHeader:
    try:
        header = image.npy_header(start, kinds)
    except CodecError as error:
        raise data_error(path, place, f"the array {error}.") from None
    row_bytes = math.prod(header.shape[1:]) * header.dtype.itemsize
    limits.require(path, place, "the size of one row in bytes", row_bytes, limits.CHUNK_BYTES)
    return header


def header_of(path: str, kinds: str = NUMBERS + TEXT) -> image.NpyHeader:
    return parse_header(path, "header", head(file_at(path).path, limits.HEADER_BYTES), kinds)


def stored_shape(header: image.NpyHeader) -> tuple[int, ...]:
    """The shape that the bytes have if they are read row by row. A single value is one row."""
    return header.shape[:: -1 if header.fortran_order else 1] or (1,)


def _as_text(path: str, column: Column) -> FieldColumn:
    values = column.take(np.arange(column.count)).reshape(column.count, -1)
    try:
        rows = (np.char.decode(values) if values.dtype.kind == "S" else values).tolist()
    except UnicodeError as error:
        raise data_error(path, None, f"holds bytes that are not UTF-8 text ({error}).") from None
    is_single = values.shape[1] == 1
    return Field("", None, kind="text" if is_single else "json"), InMemory(
        objects([x[0] if is_single else x for x in rows])
    )


def as_array(path: str, header: image.NpyHeader, stored: Callable[[], Column]) -> Array:
    """``stored`` opens the values, with the ``stored_shape``."""

    @functools.cache
    def opened() -> FieldColumn:
        if not header.data_size:
            raise data_error(path, None, f"holds an array of shape {header.shape}, which has no values.")
        column = column_major(stored()) if header.fortran_order else stored()
        return _as_text(path, column) if header.dtype.kind in TEXT else typed(column)

    if header.dtype.kind in TEXT:
        field = Field("", None, kind="text" if math.prod(header.shape[1:]) == 1 else "json")
    else:
        field = Field("", torch_dtype(header.dtype.newbyteorder("=")), header.shape[1:])
    return Array(field, header.shape[0] if header.shape else None, opened)


def open_file(path: str, cache: str) -> ArrayFile:
    header = header_of(path)
    stored = functools.partial(contiguous, file_at(path), header.size, stored_shape(header), header.dtype)
    return ArrayFile(path, {"": as_array(path, header, stored)})
