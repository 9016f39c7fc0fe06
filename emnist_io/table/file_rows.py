"""Rows that are stored raw in files: uncompressed HDF5, IDX, .npy, .npy members of a tar, saved tensors."""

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
from .column import Box, Column
from .in_memory import InMemory

Check = Callable[[np.ndarray], None]


@brief_kernel
def _locate_rows(
    indices: np.ndarray,
    parts: np.ndarray,
    files: np.ndarray,
    starts: np.ndarray,
    size: int,
    which: np.ndarray,
    locations: np.ndarray,
) -> None:
    """Fill ``which`` with each row's file, and the three rows of ``locations`` with its run, offset and size.

    The three rows of ``parts`` have each part's first row, its first run, and the number of rows in one of its runs.
    """
    firsts = parts[0]
    for at in range(len(indices)):
        part = last_at_most(firsts, len(firsts), indices[at])
        row = indices[at] - parts[0, part]
        run_in_part = np.int64(row / parts[2, part])  # Exact below 2**52, and quicker than integer division.
        run = parts[1, part] + run_in_part
        locations[0, at] = run
        which[at] = files[run]
        locations[1, at] = starts[run] + (row - run_in_part * parts[2, part]) * size
        locations[2, at] = size


def spacing(which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray | int) -> int:
    """Estimate the mean size of byte ranges, with the gaps after them that are short enough to be read along."""
    sampled = np.arange(0, len(offsets), max(1, len(offsets) // 4096))
    following = np.minimum(sampled + 1, len(offsets) - 1)
    sizes = np.broadcast_to(sizes, offsets.shape)[sampled]
    gaps = offsets[following] - offsets[sampled] - sizes
    is_read_along = (which[following] == which[sampled]) & (gaps > 0) & (gaps <= GAP)
    return int(np.mean(sizes + np.where(is_read_along, gaps, 0)))


class FileRows(Column):
    """A column whose rows are copied from files without decoding.

    The rows lie in runs. Run ``r`` holds ``run_rows`` rows, one after another, from ``offsets[r]`` in file
    ``which[r]``. ``shape`` starts with the number of rows. ``verify`` is called with the runs before their rows are
    handed out.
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
        self._store = store
        self._which = which
        self._offsets = offsets
        # See ``_locate_rows``. Only merged files have several parts.
        self._parts = np.array([[0], [0], [max(1, run_rows)]], np.int64)
        self._swap = not dtype.isnative
        self._verify = verify
        self._sums = sums
        self.count = shape[0]
        self.shape = shape[1:]
        self.dtype = dtype.newbyteorder("=")

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._gather(indices, out, None)
        if self._swap:
            out.byteswap(inplace=True)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        if self._swap:
            return super().read_to(indices, out, places)
        self._gather(indices, out, places * self.row_bytes)

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        if self._sums is not None:  # The checksums cover whole rows.
            return super().read_box(row, shape, box)
        runs, (_, which, offsets, _, _) = self._ranges(np.array([row]))
        out = np.empty([axis.stop - axis.start for axis in box], self.dtype)
        planes = np.arange(box[0].start, box[0].stop)
        lines = np.arange(box[1].start, box[1].stop)
        if out.shape[2] == shape[2]:  # Whole lines follow each other, so one range covers those of a plane.
            lines = lines[:1]
        starts = ((planes[:, None] * shape[1] + lines) * shape[2] + box[2].start).reshape(-1) * out.itemsize
        sizes = np.full(len(starts), out.nbytes // len(starts))
        self._store.gather(which.repeat(len(starts)), offsets + starts, sizes, out)
        if self._verify:
            self._verify(runs)
        return out.byteswap() if self._swap else out

    def _ranges(self, indices: np.ndarray) -> tuple[np.ndarray, Ranges]:
        """Return each row's run, and its byte range."""
        which = np.empty(len(indices), np.int32)
        locations = np.empty((3, len(indices)), np.int64)
        _locate_rows(indices, self._parts, self._which, self._offsets, self.row_bytes, which, locations)
        return locations[0], Ranges(self._store, which, locations[1], locations[2])

    def _gather(self, indices: np.ndarray, out: np.ndarray, starts: np.ndarray | None) -> None:
        runs, ranges = self._ranges(indices)
        if self._sums is None or not self._sums.gather(indices, ranges, out, starts):
            self._store.gather(*ranges[1:4], out, starts)
            if self._verify:  # afterwards, because the read is what notices that a file may have been overwritten
                self._verify(runs)

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        runs, (store, which, offsets, sizes, _) = self._ranges(indices)
        if self._sums:
            return store.unchecked.locate(which, offsets, sizes)
        if not self._verify:
            return store.locate(which, offsets, sizes)
        return [Ranges(store, which, offsets, sizes, functools.partial(self._verify, runs))]

    @property
    def stored_bytes(self) -> int:
        if self._parts[2].max() == 1 and self.count:  # Each row is a run, so there may be gaps between rows.
            return spacing(self._which, self._offsets, self.row_bytes)
        return self.row_bytes

    def unfolded(self, axes: int) -> "FileRows":
        frames_per_row = math.prod(self.shape[:axes])
        other = copy.copy(self)
        other.count = self.count * frames_per_row
        other.shape = self.shape[axes:]
        other._parts = self._parts * np.array([[frames_per_row], [1], [max(1, frames_per_row)]])
        other._sums = None  # The checksums cover whole rows.
        return other

    def merged(self, parts: Sequence["FileRows"]) -> Column | None:
        kinds = {(type(part._store), part._swap, part._sums and part._sums.seed) for part in parts}
        if len(kinds) == 1 and isinstance(self._store, PrefetchingStore):
            return _Merged(parts)
        return None


class _Merged(FileRows):
    """The rows of many files, read through one store. Apart, each file would cost a Python call in each batch."""

    def __init__(self, parts: Sequence[FileRows]) -> None:
        first = parts[0]
        # Where each part starts among all files, rows and runs. The last item of each is the total.
        file_starts = np.cumsum([0, *(len(part._store.files) for part in parts)]).tolist()
        row_starts = np.cumsum([0, *(part.count for part in parts)])
        run_starts = np.cumsum([0, *(len(part._offsets) for part in parts)])

        store = open_store([file for part in parts for file in part._store.files])
        which = np.concatenate([part._which + start for part, start in zip(parts, file_starts, strict=False)])
        offsets = np.concatenate([part._offsets for part in parts])
        shape = (int(row_starts[-1]), *first.shape)
        stored_dtype = first.dtype.newbyteorder("S") if first._swap else first.dtype
        sums = None
        if first._sums:
            sums = RowSums(np.concatenate([part._sums.values for part in parts if part._sums]), first._sums.seed)
        super().__init__(store, which, offsets, 1, shape, stored_dtype, sums=sums)

        self._parts = np.stack([row_starts[:-1], run_starts[:-1], [part._parts[2, 0] for part in parts]])
        checks = [part._verify for part in parts]
        if any(checks):
            self._verify = _OfParts(checks, run_starts, self._store.files)
        self.method = "; ".join(dict.fromkeys(part.method for part in parts))

    def merged(self, parts: Sequence[FileRows]) -> None:
        return None

    def name_of(self, row: int) -> str:
        row_starts = self._parts[0]
        part = np.searchsorted(row_starts, row, "right") - 1
        return f"row {row - row_starts[part]}"


class _OfParts:
    """The ``verify`` of merged files, which passes each run to the check of the part that it comes from.

    A run is checked once, and again after a file's ctime has changed.
    """

    def __init__(self, checks: list[Check | None], firsts: np.ndarray, files: list[File]) -> None:
        self._checks = checks
        self._firsts = firsts
        self._files = files
        # The files' ctimes, and which runs are checked. They are one tuple, so that threads replace both at once.
        self._state = [file.ctime for file in files], np.zeros(firsts[-1], np.bool_)

    def __call__(self, runs: np.ndarray) -> None:
        ctimes = [file.ctime for file in self._files]
        checked_ctimes, is_checked = self._state
        if ctimes != checked_ctimes:
            is_checked = np.zeros(self._firsts[-1], np.bool_)
            self._state = ctimes, is_checked
        runs = runs[~is_checked[runs]]
        if not len(runs):
            return
        for part, positions in groups(np.searchsorted(self._firsts, runs, "right") - 1):
            if check := self._checks[part]:
                check(runs[positions] - self._firsts[part])
        is_checked[runs] = True


def contiguous(
    file: File, offset: int, shape: tuple[int, ...], dtype: np.dtype, store: Store | None = None
) -> FileRows:
    """Return a column of the rows that follow each other from ``offset``. Pass ``store`` if a mapping will not do."""
    offsets = np.array([offset], np.int64)
    rows = FileRows(store or open_store([file]), np.zeros(1, np.int32), offsets, shape[0], shape, dtype)
    end = offset + rows.count * rows.row_bytes
    if end > file.size:
        raise data_error(
            file.path,
            f"byte {file.size:,}",
            f"the file ends here, but its header needs {end:,} bytes. It is truncated.",
        )
    return rows


def column_major(reversed_axes: Column) -> Column:
    """Read a column-major array, given as stored, into memory. Each of its rows is spread over the whole file."""
    return InMemory(np.ascontiguousarray(reversed_axes.take(np.arange(reversed_axes.count)).T))
