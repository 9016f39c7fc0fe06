"""The eight ways in which a picture may lie, as EXIF and TIFF number them."""

from typing import NamedTuple

import numpy as np


class Orientation(NamedTuple):
    """What makes a picture upright: first rows and columns may swap, and then each may be reversed."""

    swaps: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    @classmethod
    def of(cls, orientation: int) -> "Orientation":
        return cls(orientation > 4, orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7))

    def transposed(self) -> "Orientation":
        return Orientation(not self.swaps, self.reverses_columns, self.reverses_rows)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """A view of an array whose first two axes are rows and columns."""
        values = values.swapaxes(0, 1) if self.swaps else values
        return values[:: -1 if self.reverses_rows else 1, :: -1 if self.reverses_columns else 1]
