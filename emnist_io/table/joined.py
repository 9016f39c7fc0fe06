"""Several columns as one."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..storage.store import groups
from .column import Column, CompressedChunk


class Joined(Column):
    """Columns of one shape and dtype, end to end."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([0, *(part.count for part in parts)])
        self.count, self.shape, self.dtype = int(self._starts[-1]), parts[0].shape, parts[0].dtype
        self.method = "; ".join(dict.fromkeys(part.method for part in parts))
        self.costly = any(part.costly for part in parts)
        self.in_memory = all(part.in_memory for part in parts)
        self.chunk_bytes = max(part.chunk_bytes for part in parts)
        self.kernel_decodable = all(part.kernel_decodable for part in parts)

    def _split(self, indices: np.ndarray) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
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

    def compressed_chunks(self, indices: np.ndarray) -> tuple[list[CompressedChunk], np.ndarray]:
        chunks: list[CompressedChunk] = []
        rows = np.empty_like(indices)
        for part, within, positions in self._split(indices):
            more, where = part.compressed_chunks(within)
            rows[positions] = where + sum(chunk.rows for chunk in chunks)
            chunks += more
        return chunks, rows


def joined(parts: Sequence[Column]) -> Column:
    return parts[0] if len(parts) == 1 else Joined(parts)
