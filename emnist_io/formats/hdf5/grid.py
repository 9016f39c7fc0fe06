"""Which chunks hold a row, where rows are counted along one or more of an array's first axes."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grid:
    """How an array is divided into chunks.

    A band is the set of chunks that lie side by side across some rows. Chunks and bands are numbered in row-major
    order.
    """

    shape: tuple[int, ...]  # of the array
    chunk: tuple[int, ...]
    axes: int = 1  # that count the rows

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return tuple(-(-size // step) for size, step in zip(self.shape, self.chunk, strict=True))

    @property
    def height(self) -> int:
        """The rows of a chunk."""
        return math.prod(self.chunk[: self.axes])

    @property
    def across(self) -> int:
        """The chunks of a band."""
        return math.prod(self.counts[self.axes :])

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's band, and its number within that."""
        if self.axes == 1 or self.height == 1:
            return np.divmod(rows, self.height)
        places = np.stack(np.unravel_index(rows, self.shape[: self.axes]), 1)
        bands, within = (tuple(each.T) for each in np.divmod(places, self.chunk[: self.axes]))
        return np.ravel_multi_index(bands, self.counts[: self.axes]), np.ravel_multi_index(
            within, self.chunk[: self.axes]
        )

    def corner(self, number: int) -> tuple[int, ...]:
        return tuple(int(at) * step for at, step in zip(np.unravel_index(number, self.counts), self.chunk, strict=True))

    def rows_of(self, band: int) -> int:
        """The number of rows in a band, which is below ``height`` if the band overhangs the array."""
        sides = zip(self.corner(band * self.across), self.chunk[: self.axes], self.shape, strict=False)
        return math.prod(min(step, size - at) for at, step, size in sides)

    def runs(self) -> tuple[np.ndarray, int] | None:
        """The first row of each stretch of rows that shares no chunk with another, and the number of bands in one.

        None if each row has chunks of its own.
        """
        if (axis := next((at for at in range(self.axes) if self.chunk[at] > 1), None)) is None:
            return None
        outer, inner = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 : self.axes])
        starts = np.add.outer(np.arange(outer) * self.shape[axis], np.arange(0, self.shape[axis], self.chunk[axis]))
        return starts.reshape(-1) * inner, math.prod(self.counts[axis + 1 : self.axes])
