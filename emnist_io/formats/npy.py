"""A .npy array, in a file of its own or in a .npz archive, as a column."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..base import limits
from ..base.errors import data_error
from ..codecs import CodecError, image
from ..storage.lookup import file_at, head
from ..table.column import Column, objects
from ..table.field import Field, torch_dtype
from ..table.file_rows import column_major, contiguous
from ..table.in_memory import InMemory
from ..table.table import FieldColumn, typed
from .listing import Array, ArrayFile

# NumPy's codes for kinds of dtype.
NUMBERS = "biufc"
TEXT = "US"


def recognizes(path: str, start: bytes) -> bool:
    return start.startswith(image.NPY_MAGIC)


def parse_header(path: str, place: str, start: bytes, kinds: str = NUMBERS + TEXT) -> image.NpyHeader:
    """Parse the header at the start of a .npy array, whose dtype must be of one of ``kinds``."""
    try:
        header = image.npy_header(start, kinds)
    except CodecError as error:
        raise data_error(path, place, f"the array {error}.") from None
    row_bytes = math.prod(header.shape[1:]) * header.dtype.itemsize
    limits.require(path, place, "the size of one row in bytes", row_bytes, limits.CHUNK_BYTES)
    return header


def header_of(path: str, kinds: str = NUMBERS + TEXT) -> image.NpyHeader:
    """Read the header of a .npy file."""
    return parse_header(path, "header", head(file_at(path).path, limits.HEADER_BYTES), kinds)


def stored_shape(header: image.NpyHeader) -> tuple[int, ...]:
    """Return the shape that the bytes have if they are read row by row. A single value is one row."""
    if not header.shape:
        return (1,)
    if header.fortran_order:
        return header.shape[::-1]
    return header.shape


def _as_text(path: str, column: Column) -> FieldColumn:
    values = column.take(np.arange(column.count)).reshape(column.count, -1)
    try:
        if values.dtype.kind == "S":
            values = np.char.decode(values)
        rows = values.tolist()
    except UnicodeError as error:
        raise data_error(path, None, f"holds bytes that are not UTF-8 text ({error}).") from None
    if values.shape[1] == 1:
        return Field("", None, kind="text"), InMemory(objects([row[0] for row in rows]))
    return Field("", None, kind="json"), InMemory(objects(rows))


def as_array(path: str, header: image.NpyHeader, stored: Callable[[], Column]) -> Array:
    """Return the ``Array`` for a .npy header. ``stored`` opens its values, with the ``stored_shape``."""

    @functools.cache
    def opened() -> FieldColumn:
        if not header.data_size:
            raise data_error(path, None, f"holds an array of shape {header.shape}, which has no values.")
        column = stored()
        if header.fortran_order:
            column = column_major(column)
        if header.dtype.kind in TEXT:
            return _as_text(path, column)
        return typed(column)

    if header.dtype.kind in TEXT:
        kind = "text" if math.prod(header.shape[1:]) == 1 else "json"
        field = Field("", None, kind=kind)
    else:
        field = Field("", torch_dtype(header.dtype.newbyteorder("=")), header.shape[1:])
    count = header.shape[0] if header.shape else None
    return Array(field, count, opened)


def open_file(path: str, cache: str) -> ArrayFile:
    header = header_of(path)
    stored = functools.partial(contiguous, file_at(path), header.size, stored_shape(header), header.dtype)
    return ArrayFile(path, {"": as_array(path, header, stored)})
