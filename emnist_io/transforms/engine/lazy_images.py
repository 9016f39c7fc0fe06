"""Large images that have yet to be read, so that a crop reads only what it keeps."""

from collections.abc import Sequence

import numpy as np

from ...base import timing
from ...storage.buffers import FRESH
from ...table.column import LazyRow
from ..kernels import cropping
from ..ops.images import Images, Values, bits


def _span(picked: np.ndarray) -> slice:
    """Return the slice from the first to the last of the picked rows or columns. It is never empty."""
    inside = picked[picked >= 0]  # -1 stands for the fill.
    if not len(inside):
        return slice(0, 1)
    return slice(int(inside.min()), int(inside.max()) + 1)


class LazyImages(Images):
    """``Images`` that are read when their pixels are first needed, and then only as far as they have been picked."""

    def __init__(self, rows: Sequence[LazyRow], role: str) -> None:
        column = rows[0].column
        placeholder = np.broadcast_to(np.zeros((), column.dtype), (len(rows), *column.shape))  # takes no memory
        super().__init__(placeholder, role, FRESH)
        self._unread = rows

    def _replace(self, pixels: Values) -> None:
        super()._replace(pixels)
        self._unread = ()

    def gather(self) -> None:
        if not self._unread:
            return super().gather()
        out = self.empty(self.size)
        for number, source in enumerate(self._unread):
            if self._picked is None:
                with timing.stage("read"):
                    source.column.read(np.array([source.row]), out[number].reshape(1, *source.shape))
            else:
                # Each axis has indices for each image, or one list for all.
                rows, columns = (axis[min(number, len(axis) - 1)] for axis in self._picked)
                self._read_picked(source, rows, columns, out[number : number + 1])
        self._replace(out)

    def _read_picked(self, source: LazyRow, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        """Read the box around the picked rows and columns of one image, and gather them into ``out``."""
        box = slice(0, self.channels), _span(rows), _span(columns)
        with timing.stage("read"):
            pixels = np.ascontiguousarray(source.column.read_box(source.row, self._pixels.shape[1:], box))
        rows = np.maximum(rows - box[1].start, -1)
        columns = np.maximum(columns - box[2].start, -1)
        with timing.stage("transform"):
            fill = self.color(self._fill or (0,))
            cropping.gather(bits(pixels[None]), rows[None], columns[None], bits(fill), bits(out))
