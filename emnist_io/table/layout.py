"""Converts rows as a file stores them to (C, H, W) images of one dtype."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..base import timing
from ..base.errors import DataError, data_error
from ..codecs.pixels import narrow, permute
from ..storage.buffers import FRESH, Buffers
from .column import Box, Column, LazyRow, Wrapper, merged, objects
from .field import Field, torch_dtype
from .in_memory import InMemory
from .table import FieldColumn, typed


@dataclass(frozen=True)
class Layout:
    """How one image lies in a row of its file."""

    channels: int
    height: int
    width: int
    channels_last: bool = False
    transposed: bool = False
    skip: int = 0  # values before the image: a label, a row number

    @classmethod
    def of(cls, shape: tuple[int, ...], channels_last: bool, transposed: bool, skip: int = 0) -> "Layout":
        """Return the layout of rows with two axes, or with three and the channels first or last."""
        if len(shape) == 2:
            return cls(1, *shape, False, transposed, skip)
        if channels_last:
            height, width, channels = shape[:3]
        else:
            channels, height, width = shape
        return cls(channels, height, width, channels_last, transposed, skip)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the image that is delivered."""
        if self.transposed:
            return self.channels, self.width, self.height
        return self.channels, self.height, self.width

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_order(self) -> bool:
        """Whether the values are stored in (C, H, W) order already."""
        return not self.transposed and not (self.channels_last and self.channels > 1)

    def view(self, rows: np.ndarray) -> np.ndarray:
        """Return a view of stored rows as (N, C, H, W)."""
        values = rows.reshape(len(rows), -1)[:, self.skip : self.skip + self.size]
        if self.channels_last:
            images = values.reshape(-1, self.height, self.width, self.channels).transpose(0, 3, 1, 2)
        else:
            images = values.reshape(-1, self.channels, self.height, self.width)
        return images.swapaxes(2, 3) if self.transposed else images

    def arrange(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Copy stored rows into ``out`` as (N, C, H, W)."""
        # NumPy is slow at transposing many small images; one table of columns serves them all.
        if rows.dtype == out.dtype == np.uint8 and not self.in_order and self.size <= 1 << 14:
            columns = self.view(np.arange(self.skip + self.size, dtype=np.uint16)[None]).reshape(-1)
            permute(np.ascontiguousarray(rows).reshape(len(rows), -1), columns, out.reshape(len(rows), -1))
        else:
            np.copyto(out, self.view(rows), casting="unsafe")


def first_non_pixel(images: np.ndarray) -> tuple[int, float]:
    """Return the index of the first image with a value that is not a pixel, and that value."""
    flat = images.reshape(len(images), -1)
    row, column = np.argwhere(narrow(flat)[0] != flat)[0]
    return int(row), float(flat[row, column])


def not_a_pixel(value: float) -> str:
    return f"found the value {value:g}, but pixels are whole numbers in 0..255."


def _upright(row: np.ndarray, channels_last: bool, transposed: bool, dtype: np.dtype, channels: bool) -> np.ndarray:
    """Return one image as (C, H, W). Without ``channels``, a row of two axes stays (H, W)."""
    layout = Layout.of(row.shape, channels_last, transposed)
    image = layout.view(row[None])[0].astype(dtype, order="C")
    if channels or row.ndim == 3:
        return image
    return image[0]


class Arranged(Wrapper):
    """A column that gives raw rows as (C, H, W) images. Without ``channels``, rows of one channel come as (H, W).

    With ``dtype`` uint8, every value is checked to be a pixel.
    """

    def __init__(self, raw: Column, layout: Layout, dtype: np.dtype, path: str, channels: bool = True) -> None:
        super().__init__(raw)
        self.layout = layout
        self.shape = layout.shape if channels else layout.shape[1:]
        self.dtype = dtype
        self._path = path
        self._unchanged = layout.in_order and raw.dtype == dtype and math.prod(raw.shape) == layout.size
        self.costly |= not self._unchanged
        self.kernel_decodable &= self._unchanged
        self.may_vary = raw.may_vary and raw.dtype == dtype

    def _odd(self, row: np.ndarray | LazyRow, index: int) -> np.ndarray | LazyRow:
        """Arrange one row of a read in which the images differ in size."""
        if isinstance(row, LazyRow):
            return LazyRow(self, index, (), row.size)
        return _upright(row, True, self.layout.transposed, self.dtype, len(self.shape) == 3)

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        if not self.may_vary:
            return self.take(indices, memory)
        rows = self.inner.take_or_defer(indices, memory)
        if rows.dtype.hasobject:  # Only encoded images vary, and those have their channels last.
            return objects([self._odd(row, index) for row, index in zip(rows, indices.tolist(), strict=True)])
        if self._unchanged:
            return rows.reshape(len(rows), *self.shape)
        out = memory.empty((len(rows), *self.shape), self.dtype)
        with timing.stage("decode"):
            self.layout.arrange(rows, out.reshape(-1, *self.layout.shape))
        return out

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self._unchanged:
            self.inner.read(indices, out.reshape(len(out), *self.inner.shape))
            return
        rows = self.inner.take(indices)
        with timing.stage("decode"):
            if self.dtype == np.uint8 and rows.dtype != np.uint8:
                pixels, non_pixels = narrow(rows)
                if non_pixels and narrow(self.layout.view(rows))[1]:  # A label in the row need not be a pixel.
                    row, value = first_non_pixel(self.layout.view(rows))
                    raise data_error(self._path, f"row {indices[row]}", not_a_pixel(value))
                rows = pixels
            self.layout.arrange(rows, out.reshape(-1, *self.layout.shape))

    def read_box(self, row: int, shape: tuple[int, ...], box: Box) -> np.ndarray:
        layout = self.layout
        if self.inner.dtype != self.dtype or math.prod(self.inner.shape) != layout.size:
            return super().read_box(row, shape, box)
        spatial = [2, 1] if layout.transposed else [1, 2]
        stored_axes = [*spatial, 0] if layout.channels_last else [0, *spatial]
        stored_shape = tuple(layout.shape[axis] for axis in stored_axes)
        stored = self.inner.read_box(row, stored_shape, tuple(box[axis] for axis in stored_axes))
        return stored.transpose(np.argsort(stored_axes))

    def merged(self, parts: Sequence["Arranged"]) -> Column | None:
        checks_pixels = self.dtype == np.uint8 and self.inner.dtype != np.uint8  # Its errors must name the right file.
        if checks_pixels or any(part.layout != self.layout for part in parts):
            return None
        raw = merged([part.inner for part in parts])
        if raw is None:
            return None
        return Arranged(raw, self.layout, self.dtype, self._path, len(self.shape) == 3)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        if not self._unchanged:
            return super().read_to(indices, out, places)
        self.inner.read_to(indices, out.reshape(len(out), *self.inner.shape), places)


def in_memory_images(images: np.ndarray) -> Column:
    """Return a column of an (N, C, H, W) array, without a copy. The array may be a view with swapped axes."""
    for channels_last, transposed in itertools.product((False, True), repeat=2):
        stored = images
        if transposed:
            stored = stored.swapaxes(2, 3)
        if channels_last:
            stored = stored.transpose(0, 2, 3, 1)
        if stored.flags.c_contiguous:
            layout = Layout.of(stored.shape[1:], channels_last, transposed)
            return Arranged(InMemory(stored), layout, images.dtype, "the array")
    return InMemory(images)


class ArrangedEach(Wrapper):
    """A column like ``Arranged``, for arrays that differ in size. A row with two axes has one channel."""

    def __init__(self, raw: Column, channels_last: bool, transposed: bool, dtype: np.dtype, channels: bool) -> None:
        super().__init__(raw)
        self._channels_last = channels_last
        self._transposed = transposed
        self._dtype = dtype
        self._channels = channels

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        for position, row in enumerate(self.inner.take(indices)):
            if row.ndim not in (2, 3):
                raise DataError(f"{self.name_of(indices[position])}: has shape {row.shape}, which is not an image.")
            if self._dtype == np.uint8 and narrow(row)[1]:
                _, value = first_non_pixel(row[None])
                raise DataError(f"{self.name_of(indices[position])}: {not_a_pixel(value)}")
            out[position] = _upright(row, self._channels_last, self._transposed, self._dtype, self._channels)


def arranged(path: str, stored: FieldColumn, layout: Layout, dtype: np.dtype, has_channels: bool = True) -> FieldColumn:
    """Return a column of the stored rows as (C, H, W), or as (H, W) without ``has_channels``."""
    field, column = stored
    if field.stacks:
        return typed(Arranged(column, layout, dtype, path, has_channels), field.kind)
    channels_last = field.kind == "picture" or layout.channels_last
    shape: tuple[int | None, ...] = (None, None)
    if has_channels and len(field.shape) == 3:
        channel_axis = 2 if channels_last else 0
        shape = (field.shape[channel_axis], *shape)
    elif has_channels:
        shape = (1, *shape)
    column = ArrangedEach(column, channels_last, layout.transposed, dtype, has_channels)
    return Field("", torch_dtype(dtype), shape, field.kind), column
