"""An array that the user holds: NumPy's or torch's in memory, or any other that has a shape, a dtype and indexing."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..base.errors import data_error
from ..storage.chunk_cache import ChunkCache
from ..storage.store import groups
from ..table.column import Column
from ..table.field import storable
from ..table.in_memory import UsersArray
from ..table.table import typed
from .listing import ArrayFile, array_of

NAME = "the array"  # takes the place of a file's path in errors


def _has_numbers(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def is_array(values: Any) -> bool:
    """Return whether ``values`` is an array of numbers, rather than of paths or names."""
    is_indexed = hasattr(values, "shape") and hasattr(values, "__getitem__")
    return isinstance(values, torch.Tensor) or (is_indexed and _has_numbers(values))


class Sliced(Column):
    """The rows of an array such as Zarr's or h5py's. Slicing is the one way of indexing that all of them share."""

    costly = True
    is_users = True

    def __init__(self, array: Any) -> None:
        self._array = array
        self._recent = ChunkCache()
        self.count = int(array.shape[0])
        self.shape = tuple(map(int, array.shape[1:]))
        self.dtype = array.dtype.newbyteorder("=")
        chunks = getattr(array, "chunks", None)
        self._chunk_rows = 1
        if chunks and isinstance(chunks[0], Integral):
            self._chunk_rows = int(chunks[0])
        self.chunk_bytes = self._chunk_rows * self.row_bytes
        self.method = f"sliced from a {type(array).__module__.partition('.')[0]} {type(array).__name__}"

    def chunk_starts(self) -> np.ndarray | None:
        if self._chunk_rows > 1:
            return np.arange(0, self.count, self._chunk_rows)
        return None

    def _slice(self, start: int, stop: int) -> np.ndarray:
        with timing.stage("decode"):
            try:
                rows = np.asarray(self._array[start:stop])
            except MemoryError:
                raise
            except Exception as error:  # The errors of Zarr's and h5py's codecs have no common base.
                problem = f"could not be read ({type(error).__name__}: {error}). A chunk of it may be corrupt."
                raise data_error(NAME, f"rows {start}:{stop}", problem) from error
        if rows.shape != (stop - start, *self.shape):
            raise data_error(NAME, f"rows {start}:{stop}", f"came with shape {rows.shape}. The array has changed.")
        return rows

    def _chunk(self, number: int) -> np.ndarray:
        return self._slice(number * self._chunk_rows, min((number + 1) * self._chunk_rows, self.count))

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self._chunk_rows > 1:
            for number, positions in groups(indices // self._chunk_rows):
                out[positions] = self._recent.get((number,), self._chunk)[indices[positions] % self._chunk_rows]
            return
        run_starts = np.flatnonzero(np.diff(indices) != 1) + 1
        for run in np.split(np.arange(len(indices)), run_starts):
            out[run] = self._slice(int(indices[run[0]]), int(indices[run[-1]]) + 1)


def column_of(values: Any, what: str) -> Column:
    """Return an array or a list of numbers as a column, without a copy if possible.

    ``what`` is the name of the argument that ``values`` was given for, for errors.
    """
    if isinstance(values, torch.Tensor):
        values = storable(values)
    is_lazy = is_array(values) and not isinstance(values, np.ndarray) and len(values.shape) > 1
    rows = values if is_lazy else np.asarray(values)
    if not _has_numbers(rows) or rows.dtype.char in "gG" or not rows.shape or not rows.shape[0]:
        raise ValueError(f"{what} needs numbers with a row for each sample, not {rows.dtype} of shape {rows.shape}.")
    if is_lazy:
        return Sliced(rows)
    return UsersArray(rows.astype(rows.dtype.newbyteorder("="), copy=False))


def as_file(column: Column | None) -> ArrayFile:
    """Wrap a column as an ``ArrayFile`` with one unnamed array."""
    assert column is not None
    file = ArrayFile(NAME, {"": array_of(typed(column))})
    file.has_rows = len(column.shape) > 2
    return file
