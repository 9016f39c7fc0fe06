"""The ``Column`` interface, and the columns that rearrange or wrap another one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base import timing
from ..base.threads import ordered_map
from ..storage.buffers import FRESH, Buffers
from ..storage.chunk_cache import ChunkCache
from ..storage.sample_cache import NO_STAMPS, SampleCache
from ..storage.store import Ranges, groups

EXAMPLES = 16  # how many rows are sampled to learn what a field holds
SLAB_BYTES = 4 << 20  # the size of one read, when a whole column is scanned
LARGE_READ_BYTES = 32 << 20  # the size from which one read is worth sharing among threads

Box = tuple[slice, ...]  # with a start and a stop for each axis


@dataclass(frozen=True)
class CompressedChunk:
    """One LZ4 or bitshuffle-LZ4 chunk, as the GPU kernel takes it."""

    data: np.ndarray
    table: np.ndarray  # see codecs.blocks
    rows: int
    element: int  # the size that bitshuffle worked with, or 0
    path: str
    place: str


class Column(ABC):
    """One field's numbered rows, all of one shape and dtype, which are read many at a time.

    A column is thread-safe and picklable, and what a read gives depends on nothing but its indices. Those are
    int64, and the caller has checked that they are in range. Values that do not stack, such as text or arrays of
    varying shape, are rows with the dtype ``object`` and no axes.
    """

    count: int
    shape: tuple[int, ...]
    dtype: np.dtype  # in the machine's byte order
    method: str  # how it reads, in words, for `inspect`
    costly = False  # slower than copying the rows would be, and so worth a cache
    in_memory = False  # already in memory, so that a cache would hold it twice
    is_users = False  # backed by an array that the user may change, so that a cache would go stale
    chunk_bytes = 1  # how much is decoded to reach one row, where `chunk_starts` is not None
    object_bytes = 256  # an estimate of one row's size, where the dtype is `object`
    may_vary = False  # whether a row may turn out not to have `shape`, such as an image that was not sampled at open
    is_deferred = False  # whether its rows are placeholders for images, which a transform then reads a few at a time
    kernel_decodable = False  # whether `compressed_chunks` works, so that a GPU can decode the rows
    on_devices: dict[Any, Any] | None = None  # with cache="device": a copy of all rows for each GPU that asked

    @abstractmethod
    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Fill the contiguous array ``out``, which has a row for each index."""

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """Read rows of numbers into ``out[places]``. The quickest columns do so without a second copy."""
        out[places] = self.take(indices)

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        """Return a box of one row, which is viewed with the three axes of ``shape``. Do not write to the result."""
        return self.take(np.array([row])).reshape(shape)[box]

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        """Return a number for each row that changes when its file does, so that a cache can detect stale entries."""
        return NO_STAMPS

    def caches(self) -> list[SampleCache]:
        """Return the caches that this column reads through."""
        return []

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        """Return the byte ranges that reading these rows would need now, as far as they can be prefetched."""
        return []

    @property
    def stored_bytes(self) -> int:
        """The mean memory that a prefetched row takes until it is read. It is the same on every machine."""
        return self.row_bytes

    def chunk_starts(self) -> np.ndarray | None:
        """Return the first row of each chunk, whose rows can only be decoded together. None if there are no chunks."""
        return None

    def unfolded(self, axes: int) -> "Column":
        """Return the same values, with the first ``axes`` axes of each row counted as rows too, as a scan needs."""
        return _Unfolded(self, axes)

    def merged(self, parts: Sequence[Any]) -> "Column | None":
        """Return one column that reads all ``parts`` at once, or None. They have this column's class, shape, dtype."""
        return None

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        """Return the chunks that hold the rows, and where each row lies once they are decoded end to end."""
        raise NotImplementedError

    @property
    def uncached(self) -> "Column":
        """The same rows, read from the file every time."""
        return self

    @property
    def undeferred(self) -> "Column":
        """The column that was wrapped for a step which loads its images itself."""
        return self

    @property
    def row_bytes(self) -> int:
        if self.dtype.hasobject:
            return self.object_bytes
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def has_one_shape(self) -> bool:
        return not (self.dtype.hasobject or self.may_vary)

    def name_of(self, row: int) -> str:
        """Describe where a row comes from, for an error message."""
        return f"row {row}"

    def take(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        """Read rows into a new array, which is allocated from ``memory``."""
        out = memory.empty((len(indices), *self.shape), self.dtype)
        if out.size:
            self.read(indices, out)
        return out

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        """Read rows like ``take``, but accept rows that do not have ``shape``. All rows then come as objects."""
        values = self.take_or_defer(indices, memory)
        return read_rows(values) if is_lazy(values) else values

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        """Read rows like ``take_any_size``, but give an unexpectedly large one among several as a ``LazyRow``."""
        return self.take(indices, memory)

    def slabs(self) -> Iterator[np.ndarray]:
        """Yield all indices in order, a few megabytes of rows at a time."""
        step = max(1, SLAB_BYTES // max(1, self.row_bytes))
        for start in range(0, self.count, step):
            yield np.arange(start, min(start + step, self.count))


@dataclass(frozen=True, slots=True)
class LazyRow:
    """A placeholder for a row that has not been read yet."""

    column: Column
    row: int
    shape: tuple[int, ...]  # empty if it is not known
    size: int  # its bytes, or an estimate


def is_lazy(values: Any) -> bool:
    """Return whether there is a ``LazyRow`` among a field's values."""
    return isinstance(values, np.ndarray) and values.dtype.hasobject and LazyRow in map(type, values)


def read_rows(values: np.ndarray) -> np.ndarray:
    """Return ``values`` with each ``LazyRow`` replaced by the row that it stands for."""
    rows = list(values)
    for position, value in enumerate(rows):
        if type(value) is LazyRow:
            rows[position] = value.column.take_any_size(np.array([value.row]))[0]
    return objects(rows)


def merged(parts: Sequence[Column]) -> Column | None:
    """Return one column that reads all ``parts`` at once, or None if they differ or cannot be merged."""
    kinds = {(type(part), part.shape, part.dtype) for part in parts}
    if len(kinds) != 1:
        return None
    return parts[0].merged(parts)


def read_on_threads(column: Column, indices: np.ndarray, threads: int, out: np.ndarray) -> None:
    """Fill ``out`` like ``column.read``, and share the work among ``threads`` if it is large."""
    if threads < 2 or out.nbytes < LARGE_READ_BYTES:
        if out.size:
            column.read(indices, out)
        return
    step = max(1, LARGE_READ_BYTES // 4 // column.row_bytes)

    def read_piece(start: int) -> timing.Tally:
        with timing.own_tally() as tally:
            column.read(indices[start : start + step], out[start : start + step])
        return tally

    for tally in ordered_map(read_piece, range(0, len(indices), step), threads):
        timing.add(tally, threads)


class Wrapper(Column):
    """Base class of the columns that wrap an inner column, row for row. By default each method delegates to it."""

    def __init__(self, inner: Column) -> None:
        self.inner = inner
        self.count = inner.count
        self.shape = inner.shape
        self.dtype = inner.dtype
        self.method = inner.method
        self.costly = inner.costly
        self.in_memory = inner.in_memory
        self.chunk_bytes = inner.chunk_bytes
        self.is_users = inner.is_users
        self.kernel_decodable = inner.kernel_decodable
        self.object_bytes = inner.object_bytes
        self.is_deferred = inner.is_deferred

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.inner.read(indices, out)

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        return self.inner.stamps(indices)

    def caches(self) -> list[SampleCache]:
        return self.inner.caches()

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self.inner.locate(indices)

    @property
    def stored_bytes(self) -> int:
        return self.inner.stored_bytes

    def chunk_starts(self) -> np.ndarray | None:
        return self.inner.chunk_starts()

    def name_of(self, row: int) -> str:
        return self.inner.name_of(row)

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        return self.inner.compressed_chunks(indices)


class InRuns(Wrapper):
    """A column whose rows are stored in runs, such as row groups. The cache and the block shuffle follow the runs."""

    def __init__(self, inner: Column, starts: np.ndarray, chunk_bytes: int, how: str) -> None:
        """Wrap ``inner``. ``starts`` has each run's first row, and ``how`` says what is done to a run to read it."""
        super().__init__(inner)
        self._starts = starts
        self.chunk_bytes = chunk_bytes
        self.method = f"{how}, {inner.method}"
        self.costly = True
        self._how = how
        self.may_vary = inner.may_vary

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self.inner.take_or_defer(indices, memory)

    def chunk_starts(self) -> np.ndarray | None:
        return self._starts

    def around(self, other: Column) -> "InRuns":
        """Return the same runs around another column of the same stored rows."""
        return InRuns(other, self._starts, self.chunk_bytes, self._how)


class _Unfolded(Column):
    """The frames within the rows of a column that can only read whole rows. Recently read rows are cached."""

    costly = True

    def __init__(self, inner: Column, axes: int) -> None:
        self._inner = inner
        self._each = math.prod(inner.shape[:axes])  # frames in each inner row
        self._recent = ChunkCache()
        self.count = inner.count * self._each
        self.shape = inner.shape[axes:]
        self.dtype = inner.dtype
        self.method = f"{inner.method}, {self._each:,} frames at a time"
        self.chunk_bytes = inner.row_bytes

    def _row(self, number: int) -> np.ndarray:
        return self._inner.take(np.array([number])).reshape(self._each, *self.shape)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for number, positions in groups(indices // self._each):
            out[positions] = self._recent.get((number,), self._row)[indices[positions] % self._each]

    def chunk_starts(self) -> np.ndarray | None:
        return np.arange(0, self.count, max(1, self._each))


class OneRow(Column):
    """A whole array as the only row."""

    count = 1
    costly = True

    def __init__(self, inner: Column) -> None:
        self._inner = inner
        self.shape = (inner.count, *inner.shape)
        self.dtype = inner.dtype
        self.method = f"an array for each sample, {inner.method}"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._inner.take(np.arange(self._inner.count))

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self._inner.locate(np.arange(self._inner.count))


class Chosen(Column):
    """A subset of another column's rows."""

    def __init__(self, inner: Column, rows: np.ndarray) -> None:
        self._inner = inner
        self._rows = rows
        self.count = len(rows)
        self.shape = inner.shape
        self.dtype = inner.dtype
        self.method = inner.method
        self.costly = inner.costly
        self.in_memory = inner.in_memory
        self.object_bytes = inner.object_bytes
        self.on_devices = None if inner.on_devices is None else {}
        self.may_vary = inner.may_vary
        self.is_users = inner.is_users
        self.is_deferred = inner.is_deferred

    @property
    def uncached(self) -> Column:
        inner = self._inner.uncached
        if inner is self._inner:
            return self
        return Chosen(inner, self._rows)

    @property
    def undeferred(self) -> Column:
        return Chosen(self._inner.undeferred, self._rows)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._inner.read(self._rows[indices], out)

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        return self._inner.stamps(self._rows[indices])

    def caches(self) -> list[SampleCache]:
        return self._inner.caches()

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self._inner.locate(self._rows[indices])

    @property
    def stored_bytes(self) -> int:
        return self._inner.stored_bytes

    @property
    def row_bytes(self) -> int:
        return self._inner.row_bytes

    def name_of(self, row: int) -> str:
        return self._inner.name_of(int(self._rows[row]))

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self._inner.take_any_size(self._rows[indices], memory)


def objects(values: list[Any]) -> np.ndarray:
    """Return ``values`` as a 1-D array of objects. ``np.array`` would look inside values that are lists or arrays."""
    return np.fromiter(values, object, len(values))


def with_odd_rows(rows: np.ndarray, odd: dict[int, Any]) -> np.ndarray:
    """Return ``rows`` with those of another shape put in, which ``odd`` has by position. If any, all become objects."""
    if not odd:
        return rows
    return objects([odd.get(position, row) for position, row in enumerate(rows)])


def spread(count: int) -> np.ndarray:
    """Return a few evenly spaced indices below ``count``, starting with 0."""
    return np.unique(np.linspace(0, count - 1, min(EXAMPLES, count)).astype(np.int64))
