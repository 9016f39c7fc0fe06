"""Concatenates columns, such as those of a dataset's files."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..base.compiling import brief_kernel
from ..storage.buffers import FRESH, Buffers
from ..storage.sample_cache import SampleCache
from ..storage.searching import last_at_most
from ..storage.store import Ranges
from .column import Box, Column, CompressedChunk, merged, objects


@brief_kernel
def _sort_by_part(indices: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Sort indices by the part that they lie in, keeping their order within each.

    ``ends`` starts as zeros and becomes the end of each part's run. The rows of ``out`` become the sorted indices,
    counted from their parts' starts, and their positions in ``indices``. Its third row is scratch space.
    """
    for at in range(len(indices)):
        part = last_at_most(starts, len(ends), indices[at])
        out[2, at] = part
        ends[part] += 1
    total = 0
    for part in range(len(ends)):
        count = ends[part]
        ends[part] = total
        total = total + count
    for at in range(len(indices)):
        part = out[2, at]
        out[0, ends[part]] = indices[at] - starts[part]
        out[1, ends[part]] = at
        ends[part] += 1


class Joined(Column):
    """Concatenated columns. Rows become objects if they differ in shape, and otherwise take a common dtype."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([0, *(part.count for part in parts)])
        self.count = int(self._starts[-1])
        self.shape = parts[0].shape
        self.dtype = np.result_type(*{part.dtype for part in parts})
        if any(part.shape != self.shape for part in parts):
            self.shape = ()
            self.dtype = np.dtype(object)
        self.method = "; ".join(dict.fromkeys(part.method for part in parts))
        self.may_vary = any(part.may_vary for part in parts)
        self.is_deferred = any(part.is_deferred for part in parts)
        self.costly = any(part.costly for part in parts)
        self.in_memory = all(part.in_memory for part in parts)
        self.chunk_bytes = max(part.chunk_bytes for part in parts)
        self.object_bytes = max(part.row_bytes for part in parts)
        self.kernel_decodable = all(part.kernel_decodable and self._is_like(part) for part in parts)
        self.on_devices = {} if all(part.on_devices is not None for part in parts) else None

    @property
    def uncached(self) -> Column:
        parts = [part.uncached for part in self._parts]
        return self if parts == self._parts else Joined(parts)

    @property
    def undeferred(self) -> Column:
        return Joined([part.undeferred for part in self._parts])

    def unfolded(self, axes: int) -> Column:
        return Joined([part.unfolded(axes) for part in self._parts])

    def _is_like(self, part: Column) -> bool:
        return (part.shape, part.dtype) == (self.shape, self.dtype)

    def _split(self, indices: np.ndarray) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
        """Yield each part that is needed, with the indices within it and their positions in ``indices``."""
        ends = np.zeros(len(self._parts), np.int64)
        by_part = np.empty((3, len(indices)), np.int64)
        _sort_by_part(indices, self._starts, ends, by_part)
        start = 0
        for part, end in zip(self._parts, ends.tolist(), strict=True):
            if end > start:
                yield part, by_part[0, start:end], by_part[1, start:end]
            start = end

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for part, within, positions in self._split(indices):
            if self.dtype.hasobject:
                if part.dtype == object:
                    out[positions] = objects(list(part.take(within)))
                else:
                    out[positions] = objects([np.asarray(row) for row in part.take(within)])
            elif not self._is_like(part):
                out[positions] = part.take(within)
            elif positions[-1] - positions[0] + 1 == len(positions):
                part.read(within, out[positions[0] : positions[-1] + 1])
            else:
                part.read_to(within, out, positions)

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self._take_parts(indices, memory, lambda part, within: part.take_any_size(within))

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self._take_parts(indices, memory, lambda part, within: part.take_or_defer(within))

    def _take_parts(
        self, indices: np.ndarray, memory: Buffers, take: Callable[[Column, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        if not self.may_vary:
            return self.take(indices, memory)
        pieces = [(positions, take(part, within)) for part, within, positions in self._split(indices)]
        if self.dtype.hasobject or any(rows.dtype.hasobject for _, rows in pieces):
            out = np.empty(len(indices), object)
            for positions, rows in pieces:
                out[positions] = objects(list(rows))
        else:
            out = memory.empty((len(indices), *self.shape), self.dtype)
            for positions, rows in pieces:
                out[positions] = rows
        return out

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        part, within, _ = next(self._split(np.array([row])))
        return part.read_box(int(within[0]), shape, box).astype(self.dtype, copy=False)

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        stamps = np.zeros(len(indices), np.int64)
        for part, within, positions in self._split(indices):
            stamps[positions] = part.stamps(within)
        return stamps

    def caches(self) -> list[SampleCache]:
        return [cache for part in self._parts for cache in part.caches()]

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return [ranges for part, within, _ in self._split(indices) for ranges in part.locate(within)]

    @property
    def stored_bytes(self) -> int:
        return sum(part.stored_bytes * part.count for part in self._parts) // max(1, self.count)

    def name_of(self, row: int) -> str:
        part, within, _ = next(self._split(np.array([row])))
        return part.name_of(int(within[0]))

    def chunk_starts(self) -> np.ndarray | None:
        starts_of_parts = [part.chunk_starts() for part in self._parts]
        if all(starts is None for starts in starts_of_parts):
            return None
        pieces = []
        for starts, part, first_row in zip(starts_of_parts, self._parts, self._starts, strict=False):
            if starts is None:  # Each row is a chunk of its own.
                starts = np.arange(part.count)
            pieces.append(starts + first_row)
        return np.concatenate(pieces)

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        chunks: list[CompressedChunk] = []
        rows = np.empty_like(indices)
        for part, within, positions in self._split(indices):
            part_chunks, part_rows = part.compressed_chunks(within)
            rows[positions] = part_rows + sum(chunk.rows for chunk in chunks)
            chunks += part_chunks
        return chunks, rows


def joined(parts: Sequence[Column]) -> Column:
    """Concatenate columns. Where they can be merged, one read serves all of them."""
    if len(parts) == 1:
        return parts[0]
    return merged(parts) or Joined(parts)
