"""The eight orientations of an image, as EXIF and TIFF number them."""

from typing import NamedTuple

import numpy as np


class Orientation(NamedTuple):
    """The change that makes an image upright: first rows and columns may swap, and then each may be reversed."""

    swaps: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    @classmethod
    def of(cls, orientation: int) -> "Orientation":
        """Return the change for an EXIF or TIFF orientation from 1 to 8."""
        return cls(
            swaps=orientation > 4,
            reverses_rows=orientation in (3, 4, 7, 8),
            reverses_columns=orientation in (2, 3, 6, 7),
        )

    def transposed(self) -> "Orientation":
        """Return this change followed by a transpose."""
        return Orientation(not self.swaps, self.reverses_columns, self.reverses_rows)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return an upright view of an array whose first two axes are rows and columns."""
        if self.swaps:
            values = values.swapaxes(0, 1)
        row_step = -1 if self.reverses_rows else 1
        column_step = -1 if self.reverses_columns else 1
        return values[::row_step, ::column_step]
