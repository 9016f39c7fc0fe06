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
        """The number of rows in a chunk."""
        return math.prod(self.chunk[: self.axes])

    @property
    def across(self) -> int:
        """The number of chunks in a band."""
        return math.prod(self.counts[self.axes :])

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's band, and its number within that band."""
        if self.axes == 1 or self.height == 1:
            return np.divmod(rows, self.height)
        coordinates = np.stack(np.unravel_index(rows, self.shape[: self.axes]), 1)
        band_coordinates, coordinates_within = np.divmod(coordinates, self.chunk[: self.axes])
        bands = np.ravel_multi_index(tuple(band_coordinates.T), self.counts[: self.axes])
        within = np.ravel_multi_index(tuple(coordinates_within.T), self.chunk[: self.axes])
        return bands, within

    def corner(self, number: int) -> tuple[int, ...]:
        """Return the coordinates of a chunk's first element in the array."""
        return tuple(int(at) * step for at, step in zip(np.unravel_index(number, self.counts), self.chunk, strict=True))

    def rows_of(self, band: int) -> int:
        """Return the number of rows in a band, which is below ``height`` if the band overhangs the array."""
        sides = zip(self.corner(band * self.across), self.chunk[: self.axes], self.shape, strict=False)
        return math.prod(min(step, size - at) for at, step, size in sides)

    def runs(self) -> tuple[np.ndarray, int] | None:
        """Return the first row of each run of rows that shares no chunk with another, and the bands in one run.

        None if each row has chunks of its own.
        """
        axis = next((axis for axis in range(self.axes) if self.chunk[axis] > 1), None)
        if axis is None:
            return None
        outer = math.prod(self.shape[:axis])
        inner = math.prod(self.shape[axis + 1 : self.axes])
        starts = np.add.outer(np.arange(outer) * self.shape[axis], np.arange(0, self.shape[axis], self.chunk[axis]))
        return starts.reshape(-1) * inner, math.prod(self.counts[axis + 1 : self.axes])
