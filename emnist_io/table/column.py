"""The contract of a source, and the two simplest ones."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..codecs.pixels import take_rows
from ..storage.mapped import as_bytes

SLAB_BYTES = 4 << 20


@dataclass(frozen=True)
class Packed:
    """One chunk as the GPU kernel takes it."""

    data: np.ndarray
    table: np.ndarray  # see codecs.blocks
    rows: int
    element: int  # the size that bitshuffle worked with, or 0
    path: str
    place: str


class Source(ABC):
    """Thread-safe and picklable, with no position of its own.

    Indices are int64 and within range. The result of a read depends on nothing but the indices.
    """

    count: int
    shape: tuple[int, ...]
    dtype: np.dtype  # in the machine's byte order
    method: str  # how it reads, in words, for `inspect`
    costly = False  # slower than copying the rows would be, and so worth a cache
    in_memory = False  # so that a cache would only hold it twice
    encoding: str | None = None  # "png" or "jpeg" if `encoded` works
    chunk_bytes = 1  # what is decoded to reach one row, where `chunk_starts` is not None
    packs = False  # whether `pack` works

    @abstractmethod
    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Fill the contiguous array ``out``, which has a row for each index."""

    def chunk_starts(self) -> np.ndarray | None:
        """The first row of each run of rows that can only be decoded together. None if each stands alone."""
        return None

    def encoded(self, indices: np.ndarray) -> list[np.ndarray]:
        """The rows' bytes as stored, for another decoder."""
        raise NotImplementedError

    def pack(self, indices: np.ndarray) -> tuple[list[Packed], np.ndarray]:
        """The chunks that hold the rows, and where each row lies once they are decoded end to end."""
        raise NotImplementedError

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def take(self, indices: np.ndarray) -> np.ndarray:
        out = np.empty((len(indices), *self.shape), self.dtype)
        if out.size:
            self.read(indices, out)
        return out

    def slabs(self) -> Iterator[np.ndarray]:
        """All indices in order, a few megabytes of rows at a time."""
        step = max(1, SLAB_BYTES // max(1, self.row_bytes))
        for start in range(0, self.count, step):
            yield np.arange(start, min(start + step, self.count))


class InMemory(Source):
    method, in_memory = "held in memory", True

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = np.ascontiguousarray(rows)
        self.count, self.shape, self.dtype = len(rows), rows.shape[1:], rows.dtype

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        take_rows(as_bytes(self.rows).reshape(self.count, -1), indices, as_bytes(out))


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, with the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    cuts = np.flatnonzero(np.diff(keys[order])) + 1
    for positions in np.split(order, cuts) if len(keys) else ():
        yield int(keys[positions[0]]), positions


class Joined(Source):
    """Sources of one shape and dtype, end to end."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([0, *(part.count for part in parts)])
        self.count, self.shape, self.dtype = int(self._starts[-1]), parts[0].shape, parts[0].dtype
        self.method = "; ".join(dict.fromkeys(part.method for part in parts))
        self.costly = any(part.costly for part in parts)
        self.in_memory = all(part.in_memory for part in parts)
        self.chunk_bytes = max(part.chunk_bytes for part in parts)
        self.packs = all(part.packs for part in parts)

    def _split(self, indices: np.ndarray) -> Iterator[tuple[Source, np.ndarray, np.ndarray]]:
        for number, positions in groups(np.searchsorted(self._starts, indices, "right") - 1):
            yield self._parts[number], indices[positions] - self._starts[number], positions

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for part, within, positions in self._split(indices):
            if positions[-1] - positions[0] + 1 == len(positions):
                part.read(within, out[positions[0] : positions[-1] + 1])
            else:
                out[positions] = part.take(within)

    def chunk_starts(self) -> np.ndarray | None:
        starts = [part.chunk_starts() for part in self._parts]
        if all(each is None for each in starts):
            return None
        each_part = zip(starts, self._parts, self._starts, strict=False)
        return np.concatenate([(np.arange(p.count) if own is None else own) + first for own, p, first in each_part])

    def pack(self, indices: np.ndarray) -> tuple[list[Packed], np.ndarray]:
        chunks: list[Packed] = []
        rows = np.empty_like(indices)
        for part, within, positions in self._split(indices):
            more, where = part.pack(within)
            rows[positions] = where + sum(chunk.rows for chunk in chunks)
            chunks += more
        return chunks, rows


def joined(parts: Sequence[Source]) -> Source:
    return parts[0] if len(parts) == 1 else Joined(parts)
