"""Rows that lie in files as they are: uncompressed HDF5, IDX, .npy, .npy members of a tar, saved tensors."""

import copy
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..base.compiling import brief_kernel
from ..base.errors import data_error
from ..storage.checked import RowSums
from ..storage.files import File
from ..storage.prefetch_buffer import GAP, PrefetchingStore
from ..storage.searching import last_at_most
from ..storage.store import Ranges, Store, groups
from ..storage.store_choice import open_store
from .column import Box, Column, InMemory

Check = Callable[[np.ndarray], None]


@brief_kernel
def _find(
    indices: np.ndarray,
    parts: np.ndarray,
    files: np.ndarray,
    starts: np.ndarray,
    size: int,
    which: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill ``which`` with each row's file, and ``found`` with its run, offset and size.

    ``parts`` has each part's first row, its first run, and the rows of one of its runs.
    """
    firsts = parts[0]
    for at in range(len(indices)):
        part = last_at_most(firsts, len(firsts), indices[at])
        row = indices[at] - parts[0, part]
        own = np.int64(row / parts[2, part])  # Exact below 2**52, and quicker than integer division.
        run = parts[1, part] + own
        found[0, at], which[at] = run, files[run]
        found[1, at], found[2, at] = starts[run] + (row - own * parts[2, part]) * size, size


def spacing(which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray | int) -> int:
    """The mean size of some ranges, with the gaps after them that are short enough to be read along."""
    some = np.arange(0, len(offsets), max(1, len(offsets) // 4096))
    sizes, following = np.broadcast_to(sizes, offsets.shape)[some], np.minimum(some + 1, len(offsets) - 1)
    gaps = offsets[following] - offsets[some] - sizes
    return int(np.mean(sizes + gaps * ((which[following] == which[some]) & (gaps > 0) & (gaps <= GAP))))


class FileRows(Column):
    """A column whose rows are copied from files without decoding.

    The rows lie in runs. Run ``r`` holds ``run_rows`` rows, one after another, from ``offsets[r]`` in file
    ``which[r]``.
    """

    method = "rows copied straight from the file"

    def __init__(
        self,
        store: Store,
        which: np.ndarray,
        offsets: np.ndarray,
        run_rows: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        verify: Check | None = None,
        sums: RowSums | None = None,
    ) -> None:
        """``shape`` starts with the number of rows. ``verify`` is given the runs before their rows are handed out."""
        self._store, self._which, self._offsets = store, which, offsets
        self._parts = np.array([[0], [0], [max(1, run_rows)]], np.int64)  # see _find. Only merged files have several.
        self._swap, self._verify, self._sums = not dtype.isnative, verify, sums
        self.count, self.shape, self.dtype = shape[0], shape[1:], dtype.newbyteorder("=")

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._gather(indices, out, None)
        if self._swap:
            out.byteswap(inplace=True)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        if self._swap:
            return super().read_to(indices, out, places)
        self._gather(indices, out, places * self.row_bytes)

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        if self._sums is not None:  # They are those of the whole rows.
            return super().read_box(row, shape, box)
        runs, (_, which, offsets, _, _) = self._ranges(np.array([row]))
        out = np.empty([axis.stop - axis.start for axis in box], self.dtype)
        firsts, seconds = (np.arange(axis.start, axis.stop) for axis in box[:2])
        if out.shape[2] == shape[2]:  # The lines of the second axis follow each other.
            seconds = seconds[:1]
        starts = ((firsts[:, None] * shape[1] + seconds) * shape[2] + box[2].start).reshape(-1) * out.itemsize
        sizes = np.full(len(starts), out.nbytes // len(starts))
        self._store.gather(which.repeat(len(starts)), offsets + starts, sizes, out)
        if self._verify:
            self._verify(runs)
        return out.byteswap() if self._swap else out

    def _ranges(self, indices: np.ndarray) -> tuple[np.ndarray, Ranges]:
        """Each row's run, and its bytes."""
        which, found = np.empty(len(indices), np.int32), np.empty((3, len(indices)), np.int64)
        _find(indices, self._parts, self._which, self._offsets, self.row_bytes, which, found)
        return found[0], Ranges(self._store, which, found[1], found[2])

    def _gather(self, indices: np.ndarray, out: np.ndarray, starts: np.ndarray | None) -> None:
        runs, ranges = self._ranges(indices)
        if self._sums is None or not self._sums.gather(indices, ranges, out, starts):
            self._store.gather(*ranges[1:4], out, starts)
            if self._verify:  # afterwards, because the read is what notices that a file may have been overwritten
                self._verify(runs)

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        runs, (store, which, offsets, sizes, _) = self._ranges(indices)
        if self._sums or not self._verify:
            return (store.unchecked if self._sums else store).locate(which, offsets, sizes)
        return [Ranges(store, which, offsets, sizes, functools.partial(self._verify, runs))]

    @property
    def stored_bytes(self) -> int:
        return (
            spacing(self._which, self._offsets, self.row_bytes)
            if self._parts[2].max() == 1 and self.count
            else self.row_bytes
        )

    def unfolded(self, axes: int) -> "FileRows":
        other, each = copy.copy(self), math.prod(self.shape[:axes])
        other.count, other.shape = self.count * each, self.shape[axes:]
        other._parts = self._parts * np.array([[each], [1], [max(1, each)]])
        other._sums = None  # They are those of the whole rows.
        return other

    def merged(self, parts: Sequence["FileRows"]) -> Column | None:
        kinds = {(type(part._store), part._swap, part._sums and part._sums.seed) for part in parts}
        return _Merged(parts) if len(kinds) == 1 and isinstance(self._store, PrefetchingStore) else None


class _Merged(FileRows):
    """The rows of many files, read through one store. Apart, each file would cost a Python call in each batch."""

    def __init__(self, parts: Sequence[FileRows]) -> None:
        first, files = parts[0], np.cumsum([0, *(len(part._store.files) for part in parts)]).tolist()
        rows, runs = np.cumsum([(0, 0), *((part.count, len(part._offsets)) for part in parts)], axis=0).T
        super().__init__(
            open_store([file for part in parts for file in part._store.files]),
            np.concatenate([part._which + before for part, before in zip(parts, files, strict=False)]),
            np.concatenate([part._offsets for part in parts]),
            1,
            (int(rows[-1]), *first.shape),
            first.dtype.newbyteorder("S") if first._swap else first.dtype,
            sums=first._sums and RowSums(np.concatenate([x._sums.values for x in parts if x._sums]), first._sums.seed),
        )
        self._parts = np.stack([rows[:-1], runs[:-1], [part._parts[2, 0] for part in parts]])
        if any(checks := [part._verify for part in parts]):
            self._verify = _OfParts(checks, runs, self._store.files)
        self.method = "; ".join(dict.fromkeys(part.method for part in parts))

    def merged(self, parts: Sequence[FileRows]) -> None:
        return None

    def name_of(self, row: int) -> str:
        return f"row {row - self._parts[0, np.searchsorted(self._parts[0], row, 'right') - 1]}"


class _OfParts:
    """The ``verify`` of merged files, which passes each run to the check of the part that it comes from.

    A run is checked once, and again after a file's ctime has changed.
    """

    def __init__(self, checks: list[Check | None], firsts: np.ndarray, files: list[File]) -> None:
        self._checks, self._firsts, self._files = checks, firsts, files
        self._state = [file.ctime for file in files], np.zeros(firsts[-1], np.bool_)

    def __call__(self, runs: np.ndarray) -> None:
        if (ctimes := [file.ctime for file in self._files]) != (state := self._state)[0]:
            state = self._state = ctimes, np.zeros(self._firsts[-1], np.bool_)
        if len(runs := runs[~state[1][runs]]):
            for part, positions in groups(np.searchsorted(self._firsts, runs, "right") - 1):
                if check := self._checks[part]:
                    check(runs[positions] - self._firsts[part])
            state[1][runs] = True


def contiguous(
    file: File, offset: int, shape: tuple[int, ...], dtype: np.dtype, store: Store | None = None
) -> FileRows:
    """Rows that follow each other from ``offset``. ``store`` reads the file, if a plain mapping will not do."""
    offsets = np.array([offset], np.int64)
    rows = FileRows(store or open_store([file]), np.zeros(1, np.int32), offsets, shape[0], shape, dtype)
    end = offset + rows.count * rows.row_bytes
    if end > file.size:
        raise data_error(
            file.path, f"byte {file.size:,}", f"the file ends here, but its header needs {end:,} bytes. It is cut."
        )
    return rows


def column_major(reversed_axes: Column) -> Column:
    """A column-major array, given as stored, read into memory. Each of its rows is spread over the whole file."""
    return InMemory(np.ascontiguousarray(reversed_axes.take(np.arange(reversed_axes.count)).T))
