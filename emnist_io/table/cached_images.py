"""Encoded images that are read through the cache, as they were decoded or after their first transforms."""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from ..base.errors import DataError, printable
from ..storage.sample_cache import NO_STAMPS, SampleCache
from ..storage.store import Ranges
from .column import Column, Wrapper, objects
from .encoded_images import EncodedImage, Slot

T = TypeVar("T")

# An entry begins with the image's (C, H, W) in its file, and its (C, H, W) in the cache.
_NOTES = 6


@dataclass(slots=True)
class CachedImage:
    """One sample's image, which has been found in the cache but has yet to be read from it."""

    slot: Slot
    source: Column  # that has its ``EncodedImage``
    row: int  # there
    shape: tuple[int, ...]  # (C, H, W) in its file
    cached_shape: tuple[int, ...]
    held: np.ndarray | None = None  # what ``pixels`` gives

    is_small_png = False

    @property
    def size(self) -> int:
        return math.prod(self.cached_shape)

    def from_file(self) -> EncodedImage:
        picture: EncodedImage = self.source.take(np.array([self.row]))[0]
        if picture.shape != self.shape:
            raise DataError(
                printable(f"{self.source.name_of(self.row)}: the file was changed while it was being read.")
            )
        return picture

    # The rest is as for a ``EncodedImage``, and is for images that are cached as they were decoded.

    def with_pixels(self, function: Callable[[np.ndarray], T]) -> T:
        if self.held is not None:
            return function(self.held)
        channels, height, width = self.shape
        column, row, stamp = self.slot
        result = column.cache.use(
            row, stamp, lambda data: function(data[8 * _NOTES :].reshape(height, width, channels))
        )
        return self.from_file().with_pixels(function) if result is None else cast(T, result)

    def pixels(self) -> np.ndarray:
        return self.with_pixels(np.copy) if self.held is None else self.held

    def info(self) -> dict[Any, Any]:
        return self.from_file().info()

    def decoded(self) -> "CachedImage":
        return replace(self, held=self.pixels())

    def image(self) -> np.ndarray:
        return self.with_pixels(lambda pixels: pixels.transpose(2, 0, 1).copy())


def read_cached(pictures: Sequence[CachedImage], out: np.ndarray) -> np.ndarray:
    """Fills a row of ``out`` for each image. Returns for each whether it was still there."""
    columns, rows, stamps = zip(*(picture.slot for picture in pictures), strict=True)
    if columns.count(columns[0]) == len(columns):
        return np.asarray(columns[0].cache.read(np.array(rows), np.array(stamps), out, skip=8 * _NOTES))
    return np.concatenate([read_cached([picture], row[None]) for picture, row in zip(pictures, out, strict=True)])


class CachedImages(Wrapper):
    """A ``CachedImage`` for each image that is in the cache, and a ``EncodedImage`` with its slot for each other."""

    def __init__(self, inner: Column, mode: str, is_as_decoded: bool) -> None:
        """Images that are cached as decoded are (H, W, C), and any others (C, H, W)."""
        super().__init__(inner)
        self.cache = SampleCache(self.count, is_charged=mode == "auto")
        self.is_as_decoded = is_as_decoded
        self.method = f"{inner.method}, then {'cached as far as they fit' if mode == 'auto' else 'kept in memory'}"
        self._looks_at_files = mode == "auto"

    @property
    def uncached(self) -> Column:
        return self.inner

    @property
    def undeferred(self) -> Column:
        return self.inner

    def caches(self) -> list[SampleCache]:
        return [self.cache]

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        left = indices[self.cache.lacks(indices)]
        return self.inner.locate(left) if len(left) else []

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.look_up(indices, self.inner, indices)

    def look_up(self, indices: np.ndarray, source: Column, rows: np.ndarray) -> np.ndarray:
        """As ``take``, for images whose files are now these ``rows`` of a column of ``EncodedImage``s."""
        self.cache = self.cache.renewed()
        # The stamp is taken before the file is read, so a file that changes in between is read again next time.
        stamps = source.stamps(rows) if self._looks_at_files else NO_STAMPS
        notes = np.empty((len(indices), _NOTES), np.int64)
        found = self.cache.read(indices, stamps, notes, is_whole=False)
        others = iter(source.take(rows[~found]))
        slots = map(partial(Slot, self), indices.tolist(), np.broadcast_to(stamps, len(indices)).tolist())
        pictures = []
        for slot, row, is_found, note in zip(slots, rows.tolist(), found.tolist(), notes.tolist(), strict=True):
            if is_found:
                pictures.append(CachedImage(slot, source, row, tuple(note[:3]), tuple(note[3:])))
            else:
                pictures.append(next(others))
                pictures[-1].slot = slot
        return objects(pictures)


class ImageCaches:
    """A table's caches of images, one for each list of first transforms. Each lives as long as a pipeline uses it."""

    def __init__(self, pictures: Column, mode: str, columns: dict[Hashable, CachedImages] | None = None) -> None:
        self._pictures = pictures
        self._mode = mode
        self._columns = weakref.WeakValueDictionary(columns or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageCaches, (self._pictures, self._mode, dict(self._columns))

    def after(self, settings: tuple[Hashable, ...]) -> CachedImages:
        """``settings`` has an item for each of the transforms, with all that its result depends on."""
        if (column := self._columns.get(settings)) is None:
            column = self._columns[settings] = CachedImages(self._pictures, self._mode, is_as_decoded=not settings)
        return column
