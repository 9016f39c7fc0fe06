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
        self._file = file
        self._filters = filter_options(compression)

    def create(self, name: str, scan: Shape, row: Stored) -> Any:
        """Create an array with a row for each position of the scan. A chunk stays within one line of the scan."""
        row_bytes = math.prod(row.shape) * row.dtype.itemsize
        if not scan or not math.prod(scan) * row_bytes:
            return self._file.create_dataset(name, scan + row.shape, row.dtype)
        rows_per_chunk = max(1, min(scan[-1], _CHUNK_BYTES // row_bytes))
        chunks = (1,) * (len(scan) - 1) + (rows_per_chunk, *row.shape)
        return self._file.create_dataset(
            name, scan + row.shape, row.dtype, chunks=chunks, fletcher32=True, **self._filters
        )

    def remove(self, name: str) -> None:
        del self._file[name]

    def put(self, name: str, value: torch.Tensor | Varying, scan: Shape) -> None:
        """Write a whole result from memory: a reduced value, or rows that vary in length.

        Rows that vary go end to end into NAME/rows, with their lengths in NAME/counts.
        """
        if isinstance(value, list):
            counts = torch.tensor([len(row) for row in value], device="cpu")
            self.put(f"{name}/counts", counts.view(scan), ())
            name = f"{name}/rows"
            value = torch.cat([row.cpu() for row in value])
        values = storable(value)
        array = self.create(name, values.shape[:1], Stored(values.shape[1:], values.dtype))
        array[()] = values


@contextmanager
def results_file(path: PathLike, overwrite: bool, compression: str | None) -> Iterator[ResultsFile]:
    """Open a new results file, which appears at ``path`` only when it is complete."""
    with atomic_file(path, overwrite) as partial, new_file(partial, RESULTS) as (file, _):
        yield ResultsFile(file, compression)


def _pieces(scan: Shape, start: int, end: int) -> Iterator[tuple[tuple[Any, ...], slice]]:
    """Cut the frames from ``start`` to ``end`` where the scan's lines end.

    Yields each piece's index into the scan, and its slice of those frames, in which frame ``start`` is 0.
    """
    frame = start
    while frame < end:
        *line, first = map(int, np.unravel_index(frame, scan))
        count = min(scan[-1] - first, end - frame)
        offset = frame - start
        yield (*line, slice(first, first + count)), slice(offset, offset + count)
        frame += count


def write_rows(array: Any, scan: Shape, start: int, rows: np.ndarray) -> None:
    """Write the rows of consecutive frames, from frame ``start`` on, into an array with the scan's axes."""
    for index, piece in _pieces(scan, start, start + len(rows)):
        array[index] = rows[piece]


class RowsInFile(Result):
    """Writes rows to an array of the results file as they come, and holds only about a megabyte of them in memory."""

    def __init__(self, file: ResultsFile, name: str, scan: Shape) -> None:
        self._file = file
        self._name = name
        self._scan = scan
        self._done = 0
        self._pending: list[np.ndarray] = []  # A call into h5py for each small row would cost more than the work.
        self._array: Any = None
        self._dtype = torch.float32

    def add(self, rows: torch.Tensor, frames: int) -> None:
        self._dtype = rows.dtype
        self._pending.append(storable(rows).copy())
        if len(self._pending) >= 1024 or len(self._pending) * self._pending[-1].nbytes >= 1 << 20:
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
        if not self._pending:
            return
        if len(self._pending) == 1:
            rows = self._pending[0]
        else:
            rows = np.concatenate(self._pending)
        if self._array is None:
            self._array = self._file.create(self._name, self._scan, Stored(rows.shape[1:], rows.dtype))
        write_rows(self._array, self._scan, self._done, rows)
        self._done += len(rows)
        self._pending = []
