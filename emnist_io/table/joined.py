"""Several columns as one."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..base.compiling import brief_kernel
from ..storage.buffers import FRESH, Buffers
from ..storage.sample_cache import SampleCache
from ..storage.searching import last_at_most
from ..storage.store import Ranges
from .column import Box, Column, CompressedChunk, merged, objects


@brief_kernel
def _deal(indices: np.ndarray, starts: np.ndarray, ends: np.ndarray, found: np.ndarray) -> None:
    """Sort indices by the part that they lie in, keeping their order within each.

    ``ends`` starts as zeros and becomes the end of each part's run. The rows of ``found`` become the sorted indices,
    counted from their parts' starts, and their positions in ``indices``. Its third row is scratch space.
    """
    for at in range(len(indices)):
        part = last_at_most(starts, len(ends), indices[at])
        found[2, at] = part
        ends[part] += 1
    total = 0
    for part in range(len(ends)):
        ends[part], total = total, total + ends[part]
    for at in range(len(indices)):
        part = found[2, at]
        found[0, ends[part]], found[1, ends[part]] = indices[at] - starts[part], at
        ends[part] += 1


class Joined(Column):
    """Columns end to end. If their rows differ in shape they become objects, and else they take a common dtype."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([0, *(part.count for part in parts)])
        self.count, self.shape = int(self._starts[-1]), parts[0].shape
        self.dtype = np.result_type(*{part.dtype for part in parts})
        if any(part.shape != self.shape for part in parts):
            self.shape, self.dtype = (), np.dtype(object)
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
        """Each part that is needed, with its own indices and their positions in ``indices``."""
        ends, found, start = np.zeros(len(self._parts), np.int64), np.empty((3, len(indices)), np.int64), 0
        _deal(indices, self._starts, ends, found)
        for part, end in zip(self._parts, ends.tolist(), strict=True):
            if end > start:
                yield part, found[0, start:end], found[1, start:end]
            start = end

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for part, within, positions in self._split(indices):
            if self.dtype.hasobject:
                out[positions] = objects([np.asarray(x) if part.dtype != object else x for x in part.take(within)])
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
        stacks = not self.dtype.hasobject and not any(rows.dtype.hasobject for _, rows in pieces)
        out = memory.empty((len(indices), *self.shape), self.dtype) if stacks else np.empty(len(indices), object)
        for positions, rows in pieces:
            out[positions] = rows if stacks else objects(list(rows))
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
        starts = [part.chunk_starts() for part in self._parts]
        if all(each is None for each in starts):
            return None
        each_part = zip(starts, self._parts, self._starts, strict=False)
        return np.concatenate([(np.arange(p.count) if own is None else own) + first for own, p, first in each_part])

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        chunks: list[CompressedChunk] = []
        rows = np.empty_like(indices)
        for part, within, positions in self._split(indices):
            more, where = part.compressed_chunks(within)
            rows[positions] = where + sum(chunk.rows for chunk in chunks)
            chunks += more
        return chunks, rows


def joined(parts: Sequence[Column]) -> Column:
    return parts[0] if len(parts) == 1 else merged(parts) or Joined(parts)
