"""The columns that read no file: their rows are in memory, or are computed."""

import copy
import math
from collections.abc import Callable

import numpy as np

from ..codecs.pixels import take_rows
from ..storage.buffers import as_bytes
from .column import Box, Column


class InMemory(Column):
    """The rows of an array, which is not copied."""

    method = "held in memory"
    in_memory = True

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.count = len(rows)
        self.shape = rows.shape[1:]
        self.dtype = rows.dtype

    def unfolded(self, axes: int) -> Column:
        return InMemory(self.rows.reshape(math.prod(self.rows.shape[: axes + 1]), *self.shape[axes:]))

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        return np.asarray(self.rows[row].reshape(shape)[box])

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        if self.dtype.hasobject or not self.rows.flags.c_contiguous:
            return super().read_to(indices, out, places)
        take_rows(as_bytes(self.rows).reshape(self.count, -1), indices, as_bytes(out), places)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self.dtype.hasobject:  # The caller may modify a list or an array, so it gets a copy.
            for position, value in enumerate(self.rows[indices]):
                out[position] = value if type(value) is str else copy.deepcopy(value)
        elif self.rows.flags.c_contiguous:
            take_rows(as_bytes(self.rows).reshape(self.count, -1), indices, as_bytes(out), None)
        else:
            out[:] = self.rows[indices]


class UsersArray(InMemory):
    """The rows of an array that the user owns, and may change at any time."""

    is_users = True


class RowNumbers(Column):
    """A column in which each row holds its index."""

    shape = ()
    dtype = np.dtype(np.int64)
    method = "counted"
    in_memory = True

    def __init__(self, count: int) -> None:
        self.count = count

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = indices


class Blank(Column):
    """Rows of zeros, which a step fills in."""

    dtype = np.dtype(np.int64)
    method = "nothing is stored"
    in_memory = True

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.count = count
        self.shape = shape

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = 0


class Names(Column):
    """Text that a picklable function gives for each row's number."""

    shape = ()
    dtype = np.dtype(object)
    method = "listed at open"
    in_memory = True

    def __init__(self, count: int, name: Callable[[int], str], prefix: str = "") -> None:
        self.count = count
        self._name = name
        self._prefix = prefix

    def under(self, folder: str) -> "Names":
        return Names(self.count, self._name, f"{folder}/{self._prefix}")

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = [self._prefix + self._name(index) for index in indices.tolist()]
