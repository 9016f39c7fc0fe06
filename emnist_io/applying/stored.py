"""The results' HDF5 file. An array of rows has the scan's axes first."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..formats.hdf5.checksums import RESULTS
from ..formats.hdf5.output import new_file
from ..formats.hdf5.writer import filter_options
from ..schema.scans import Shape
from ..storage.atomic import atomic_file
from ..storage.paths import PathLike
from ..table.field import storable
from .results import Result, Varying

_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Stored:
    """Stands for rows that are in a file."""

    shape: Shape  # of one row
    dtype: np.dtype


class ResultsFile:
    """The open HDF5 file that ``apply`` writes. All its arrays of rows get the same compression."""

    def __init__(self, file: Any, compression: str | None) -> None:
        self._file, self._filters = file, filter_options(compression)

    def create(self, name: str, scan: Shape, row: Stored) -> Any:
        row_bytes = math.prod(row.shape) * row.dtype.itemsize
        if not scan or not math.prod(scan) * row_bytes:
            return self._file.create_dataset(name, scan + row.shape, row.dtype)
        chunks = (*[1] * (len(scan) - 1), max(1, min(scan[-1], _CHUNK_BYTES // row_bytes)), *row.shape)
        return self._file.create_dataset(
            name, scan + row.shape, row.dtype, chunks=chunks, fletcher32=True, **self._filters
        )

    def remove(self, name: str) -> None:
        del self._file[name]

    def put(self, name: str, value: torch.Tensor | Varying, scan: Shape) -> None:
        """Writes a whole result from memory: a reduced value, or rows that vary in length.

        Rows that vary go end to end into NAME/rows, with their lengths in NAME/counts.
        """
        if isinstance(value, list):
            self.put(f"{name}/counts", torch.tensor(list(map(len, value)), device="cpu").view(scan), ())
            name, value = f"{name}/rows", torch.cat([row.cpu() for row in value])
        values = storable(value)
        self.create(name, values.shape[:1], Stored(values.shape[1:], values.dtype))[()] = values


@contextmanager
def results_file(path: PathLike, overwrite: bool, compression: str | None) -> Iterator[ResultsFile]:
    with atomic_file(path, overwrite) as partial, new_file(partial, RESULTS) as (file, _):
        yield ResultsFile(file, compression)


def _pieces(scan: Shape, start: int, end: int) -> Iterator[tuple[tuple[Any, ...], slice]]:
    """Cuts the frames from ``start`` to ``end`` where the scan's lines end.

    Yields each piece's index into the scan, and its slice of those frames, in which frame ``start`` is 0.
    """
    at = start
    while at < end:
        *line, first = map(int, np.unravel_index(at, scan))
        count = min(scan[-1] - first, end - at)
        yield (*line, slice(first, first + count)), slice(at - start, at - start + count)
        at += count


def write_rows(array: Any, scan: Shape, start: int, rows: np.ndarray) -> None:
    for index, some in _pieces(scan, start, start + len(rows)):
        array[index] = rows[some]


class RowsInFile(Result):
    """Writes rows to an array of the results file as they come, and holds only about a megabyte of them in memory."""

    def __init__(self, file: ResultsFile, name: str, scan: Shape) -> None:
        self._file, self._name, self._scan, self._done = file, name, scan, 0
        self._waiting: list[np.ndarray] = []  # A call into h5py for each small row would cost more than the work.
        self._array: Any = None
        self._dtype = torch.float32

    def add(self, rows: torch.Tensor, frames: int) -> None:
        self._dtype = rows.dtype
        self._waiting.append(storable(rows).copy())
        if len(self._waiting) >= 1024 or len(self._waiting) * self._waiting[-1].nbytes >= 1 << 20:
            self._flush()

    def value(self) -> Stored:
        self._flush()
        return Stored(self._array.shape[len(self._scan) :], self._array.dtype)

    def so_far(self) -> Varying:
        self._flush()
        if self._array is None:
            return []
        rows = np.concatenate([self._array[index] for index, _ in _pieces(self._scan, 0, self._done)])
        self._file.remove(self._name)
        return list(torch.from_numpy(rows).to(self._dtype))

    def _flush(self) -> None:
        if self._waiting:
            rows = self._waiting[0] if len(self._waiting) == 1 else np.concatenate(self._waiting)
            if self._array is None:
                self._array = self._file.create(self._name, self._scan, Stored(rows.shape[1:], rows.dtype))
            write_rows(self._array, self._scan, self._done, rows)
            self._done, self._waiting = self._done + len(rows), []
