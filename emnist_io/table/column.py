"""The contract of a column, and the simplest columns."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base import timing
from ..base.threads import ordered_map
from ..codecs.pixels import take_rows
from ..storage.buffers import FRESH, Buffers, as_bytes
from ..storage.chunk_cache import ChunkCache
from ..storage.sample_cache import NO_STAMPS, SampleCache
from ..storage.store import Ranges, groups

EXAMPLES = 16  # rows that are looked at to learn what a field holds
SLAB_BYTES = 4 << 20
LARGE_READ_BYTES = 32 << 20  # from which one read is worth sharing among threads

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
    is_users = False  # in an array that the user may change, so that a cache would go stale
    chunk_bytes = 1  # what is decoded to reach one row, where `chunk_starts` is not None
    object_bytes = 256  # an estimate of one row's size, where the dtype is `object`
    may_vary = False  # whether a row can turn out not to have `shape`, as a picture can that opening did not look at
    is_deferred = False  # whether its rows only stand for images, which a transform then reads a few at a time
    kernel_decodable = False  # whether `compressed_chunks` works, so that a GPU can decode the rows
    on_devices: dict[Any, Any] | None = None  # with cache="device": a copy of all rows for each GPU that asked

    @abstractmethod
    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Fill the contiguous array ``out``, which has a row for each index."""

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """Read rows of numbers into ``out[places]``. The quickest columns do so without a second copy."""
        out[places] = self.take(indices)

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        """A part of one row, which is taken to have the three axes of ``shape``. It is not to be written to."""
        return self.take(np.array([row])).reshape(shape)[box]

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        """Looks at the rows' files, for a cache. Gives a number for each row that changes with its file."""
        return NO_STAMPS

    def caches(self) -> list[SampleCache]:
        """Those that it reads through."""
        return []

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        """The stored bytes that reading these rows would need now, as far as they can be fetched ahead."""
        return []

    @property
    def stored_bytes(self) -> int:
        """The memory that a row takes on average while it waits to be read. It is the same on every machine."""
        return self.row_bytes

    def chunk_starts(self) -> np.ndarray | None:
        """The first row of each run of rows that can only be decoded together. None if each stands alone."""
        return None

    def unfolded(self, axes: int) -> "Column":
        """The same values, with the first ``axes`` axes of each row counted as rows too, as a scan needs."""
        return _Unfolded(self, axes)

    def merged(self, parts: Sequence[Any]) -> "Column | None":
        """One column that reads all of ``parts`` at once, or None. The parts have this column's class, shape, dtype."""
        return None

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        """The chunks that hold the rows, and where each row lies once they are decoded end to end."""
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
        return self.object_bytes if self.dtype.hasobject else math.prod(self.shape) * self.dtype.itemsize

    @property
    def has_one_shape(self) -> bool:
        return not (self.dtype.hasobject or self.may_vary)

    def name_of(self, row: int) -> str:
        """Where a row comes from, for an error."""
        return f"row {row}"

    def take(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        out = memory.empty((len(indices), *self.shape), self.dtype)
        if out.size:
            self.read(indices, out)
        return out

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        """As ``take``, which refuses a row that does not have ``shape``. Here all rows then come as objects."""
        values = self.take_or_defer(indices, memory)
        return read_rows(values) if is_lazy(values) else values

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        """As ``take_any_size``, but among several rows one that is unexpectedly large comes as an ``LazyRow``."""
        return self.take(indices, memory)

    def slabs(self) -> Iterator[np.ndarray]:
        """All indices in order, a few megabytes of rows at a time."""
        step = max(1, SLAB_BYTES // max(1, self.row_bytes))
        for start in range(0, self.count, step):
            yield np.arange(start, min(start + step, self.count))


@dataclass(frozen=True, slots=True)
class LazyRow:
    """Stands for a row that has yet to be read."""

    column: Column
    row: int
    shape: tuple[int, ...]  # empty if it is not known
    size: int  # its bytes, or an estimate


def is_lazy(values: Any) -> bool:
    """Whether there is an ``LazyRow`` among a field's values."""
    return isinstance(values, np.ndarray) and values.dtype.hasobject and LazyRow in map(type, values)


def read_rows(values: np.ndarray) -> np.ndarray:
    """The same objects, with each ``LazyRow`` read."""
    rows = list(values)
    for position, value in enumerate(rows):
        if type(value) is LazyRow:
            rows[position] = value.column.take_any_size(np.array([value.row]))[0]
    return objects(rows)


def merged(parts: Sequence[Column]) -> Column | None:
    """See ``Column.merged``."""
    return parts[0].merged(parts) if len({(type(x), x.shape, x.dtype) for x in parts}) == 1 else None


def read_on_threads(column: Column, indices: np.ndarray, threads: int, out: np.ndarray) -> None:
    """``column.read``, shared among ``threads`` if it is large."""
    if threads < 2 or out.nbytes < LARGE_READ_BYTES:
        return column.read(indices, out) if out.size else None
    step = max(1, LARGE_READ_BYTES // 4 // column.row_bytes)

    def share(start: int) -> timing.Tally:
        with timing.own_tally() as tally:
            column.read(indices[start : start + step], out[start : start + step])
        return tally

    for tally in ordered_map(share, range(0, len(indices), step), threads):
        timing.add(tally, threads)


class Wrapper(Column):
    """Base of the columns that are made from an inner column, row for row. By default each method calls the inner."""

    def __init__(self, inner: Column) -> None:
        self.inner, self.count, self.shape, self.dtype = inner, inner.count, inner.shape, inner.dtype
        self.method, self.costly, self.in_memory = inner.method, inner.costly, inner.in_memory
        self.chunk_bytes, self.is_users = inner.chunk_bytes, inner.is_users
        self.kernel_decodable, self.object_bytes = inner.kernel_decodable, inner.object_bytes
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
    """A column whose rows are stored in runs, such as row groups. The cache and shuffling by blocks follow the runs."""

    def __init__(self, inner: Column, starts: np.ndarray, chunk_bytes: int, how: str) -> None:
        """``starts`` has the first row of each run. ``how`` says what is done to a run before ``inner`` reads it."""
        super().__init__(inner)
        self._starts, self.chunk_bytes, self.method, self.costly = starts, chunk_bytes, f"{how}, {inner.method}", True
        self._how, self.may_vary = how, inner.may_vary

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self.inner.take_or_defer(indices, memory)

    def chunk_starts(self) -> np.ndarray | None:
        return self._starts

    def around(self, other: Column) -> "InRuns":
        """The same runs, for another column of the same stored rows."""
        return InRuns(other, self._starts, self.chunk_bytes, self._how)


class _Unfolded(Column):
    """The frames within another column's rows, where that can only read whole rows. Recent rows are kept."""

    costly = True

    def __init__(self, inner: Column, axes: int) -> None:
        self._inner, self._each, self._recent = inner, math.prod(inner.shape[:axes]), ChunkCache()
        self.count, self.shape, self.dtype = inner.count * self._each, inner.shape[axes:], inner.dtype
        self.method, self.chunk_bytes = f"{inner.method}, {self._each:,} frames at a time", inner.row_bytes

    def _row(self, number: int) -> np.ndarray:
        return self._inner.take(np.array([number])).reshape(self._each, *self.shape)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for number, positions in groups(indices // self._each):
            out[positions] = self._recent.get((number,), self._row)[indices[positions] % self._each]

    def chunk_starts(self) -> np.ndarray | None:
        return np.arange(0, self.count, max(1, self._each))


class OneRow(Column):
    """A whole array as the only row."""

    count, costly = 1, True

    def __init__(self, inner: Column) -> None:
        self._inner, self.shape, self.dtype = inner, (inner.count, *inner.shape), inner.dtype
        self.method = f"an array for each sample, {inner.method}"

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._inner.take(np.arange(self._inner.count))

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return self._inner.locate(np.arange(self._inner.count))


class InMemory(Column):
    """The rows of an array, which is not copied."""

    method, in_memory = "held in memory", True

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, self.count, self.shape, self.dtype = rows, len(rows), rows.shape[1:], rows.dtype

    def unfolded(self, axes: int) -> Column:
        return InMemory(self.rows.reshape(math.prod(self.rows.shape[: axes + 1]), *self.shape[axes:]))

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        return np.asarray(self.rows[row].reshape(shape)[box])

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        if self.dtype.hasobject or not self.rows.flags.c_contiguous:
            return super().read_to(indices, out, places)
        take_rows(as_bytes(self.rows).reshape(self.count, -1), indices, as_bytes(out), places)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self.dtype.hasobject:  # Whoever is given a list or an array may change it.
            for position, value in enumerate(self.rows[indices]):
                out[position] = value if type(value) is str else copy.deepcopy(value)
        elif self.rows.flags.c_contiguous:
            take_rows(as_bytes(self.rows).reshape(self.count, -1), indices, as_bytes(out), None)
        else:
            out[:] = self.rows[indices]


class UsersArray(InMemory):
    is_users = True


class RowNumbers(Column):
    """Each row's own number."""

    shape, dtype, method, in_memory = (), np.dtype(np.int64), "counted", True

    def __init__(self, count: int) -> None:
        self.count = count

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = indices


class Blank(Column):
    """Rows of zeros, which a step fills in."""

    dtype, method, in_memory = np.dtype(np.int64), "nothing is stored", True

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.count, self.shape = count, shape

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = 0


class Names(Column):
    """Text that a picklable function gives for each row's number."""

    shape, dtype, method, in_memory = (), np.dtype(object), "listed at open", True

    def __init__(self, count: int, name: Callable[[int], str], prefix: str = "") -> None:
        self.count, self._name, self._prefix = count, name, prefix

    def under(self, folder: str) -> "Names":
        return Names(self.count, self._name, f"{folder}/{self._prefix}")

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = [self._prefix + self._name(index) for index in indices.tolist()]


class Chosen(Column):
    """Some rows of another column."""

    def __init__(self, inner: Column, rows: np.ndarray) -> None:
        self._inner, self._rows, self.count, self.shape, self.dtype = inner, rows, len(rows), inner.shape, inner.dtype
        self.method, self.costly, self.in_memory = inner.method, inner.costly, inner.in_memory
        self.object_bytes, self.on_devices = inner.object_bytes, None if inner.on_devices is None else {}
        self.may_vary, self.is_users = inner.may_vary, inner.is_users
        self.is_deferred = inner.is_deferred

    @property
    def uncached(self) -> Column:
        inner = self._inner.uncached
        return self if inner is self._inner else Chosen(inner, self._rows)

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
    """The rows of a column of objects. ``np.array`` would look inside values that are lists or arrays."""
    return np.fromiter(values, object, len(values))


def with_odd_rows(rows: np.ndarray, odd: dict[int, Any]) -> np.ndarray:
    """``rows``, unless some have another shape. Those are in ``odd`` by their position, and make all rows objects."""
    return objects([odd.get(position, row) for position, row in enumerate(rows)]) if odd else rows


def spread(count: int) -> np.ndarray:
    """A few rows from all over, the first among them."""
    return np.unique(np.linspace(0, count - 1, min(EXAMPLES, count)).astype(np.int64))
