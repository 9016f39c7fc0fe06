"""Stored rows, turned into (C, H, W) images of one dtype."""

import math
from dataclasses import dataclass

import numpy as np

from ..base import timing
from ..base.errors import data_error
from ..codecs.pixels import narrow, permute
from .column import Packed, Source


@dataclass(frozen=True)
class Layout:
    """How one image lies in a stored row."""

    channels: int
    height: int
    width: int
    channels_last: bool = False
    transposed: bool = False
    skip: int = 0  # values before the image: a label, a row number

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the image that is delivered."""
        return (self.channels, self.width, self.height) if self.transposed else (self.channels, self.height, self.width)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_order(self) -> bool:
        return not self.transposed and not (self.channels_last and self.channels > 1)

    def view(self, rows: np.ndarray) -> np.ndarray:
        values = rows.reshape(len(rows), -1)[:, self.skip : self.skip + self.size]
        if self.channels_last:
            images = values.reshape(-1, self.height, self.width, self.channels).transpose(0, 3, 1, 2)
        else:
            images = values.reshape(-1, self.channels, self.height, self.width)
        return images.swapaxes(2, 3) if self.transposed else images

    def arrange(self, rows: np.ndarray, out: np.ndarray) -> None:
        # NumPy is slow at transposing many small images; one table of columns serves them all.
        if rows.dtype == out.dtype == np.uint8 and not self.in_order and self.size <= 1 << 14:
            columns = self.view(np.arange(self.skip + self.size, dtype=np.uint16)[None]).reshape(-1)
            permute(np.ascontiguousarray(rows).reshape(len(rows), -1), columns, out.reshape(len(rows), -1))
        else:
            np.copyto(out, self.view(rows), casting="unsafe")


def first_stray(images: np.ndarray) -> tuple[int, float]:
    """The first image with a value that is not a pixel, and that value."""
    flat = images.reshape(len(images), -1)
    row, column = np.argwhere(narrow(flat)[0] != flat)[0]
    return int(row), float(flat[row, column])


def not_a_pixel(value: float) -> str:
    return f"found the value {value:g}, but pixels are whole numbers in 0..255."


class Arranged(Source):
    """With ``dtype`` uint8, every value is checked to be a pixel."""

    def __init__(self, stored: Source, layout: Layout, dtype: np.dtype, path: str) -> None:
        self.stored, self.layout, self._path = stored, layout, path
        self.count, self.shape, self.dtype = stored.count, layout.shape, dtype
        self._same = layout.in_order and stored.dtype == dtype and math.prod(stored.shape) == layout.size
        self.method, self.encoding, self.chunk_bytes = stored.method, stored.encoding, stored.chunk_bytes
        self.costly, self.packs = stored.costly or not self._same, stored.packs and self._same
        self.in_memory = stored.in_memory

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self._same:
            self.stored.read(indices, out.reshape(len(out), *self.stored.shape))
            return
        rows = self.stored.take(indices)
        with timing.stage("decode"):
            if self.dtype == np.uint8 and rows.dtype != np.uint8:
                pixels, strays = narrow(rows)
                if strays and narrow(self.layout.view(rows))[1]:  # A stray outside the image is a label.
                    row, value = first_stray(self.layout.view(rows))
                    raise data_error(self._path, f"row {indices[row]}", not_a_pixel(value))
                rows = pixels
            self.layout.arrange(rows, out)

    def chunk_starts(self) -> np.ndarray | None:
        return self.stored.chunk_starts()

    def encoded(self, indices: np.ndarray) -> list[np.ndarray]:
        return self.stored.encoded(indices)

    def pack(self, indices: np.ndarray) -> tuple[list[Packed], np.ndarray]:
        return self.stored.pack(indices)


def holds_pixels(stored: Source, layout: Layout) -> bool:
    """Reads on until a value says no. A guess from the first rows could scale the later ones wrongly."""
    return stored.dtype == np.uint8 or not any(narrow(layout.view(stored.take(rows)))[1] for rows in stored.slabs())
