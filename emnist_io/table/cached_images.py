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
    source: Column  # the column that has its ``EncodedImage``
    row: int  # its row in ``source``
    shape: tuple[int, ...]  # (C, H, W) in its file
    cached_shape: tuple[int, ...]
    held: np.ndarray | None = None  # the result of ``pixels``, once it has been read

    is_small_png = False

    @property
    def size(self) -> int:
        return math.prod(self.cached_shape)

    def from_file(self) -> EncodedImage:
        """Read the encoded image from its file again."""
        image: EncodedImage = self.source.take(np.array([self.row]))[0]
        if image.shape != self.shape:
            name = self.source.name_of(self.row)
            raise DataError(printable(f"{name}: the file was changed while it was being read."))
        return image

    # The methods below mirror those of ``EncodedImage``. They are only for images that are cached as decoded.

    def with_pixels(self, function: Callable[[np.ndarray], T]) -> T:
        if self.held is not None:
            return function(self.held)
        channels, height, width = self.shape
        column, row, stamp = self.slot
        result = column.cache.use(
            row, stamp, lambda data: function(data[8 * _NOTES :].reshape(height, width, channels))
        )
        if result is None:
            return self.from_file().with_pixels(function)
        return cast(T, result)

    def pixels(self) -> np.ndarray:
        if self.held is not None:
            return self.held
        return self.with_pixels(np.copy)

    def info(self) -> dict[Any, Any]:
        return self.from_file().info()

    def decoded(self) -> "CachedImage":
        return replace(self, held=self.pixels())

    def image(self) -> np.ndarray:
        return self.with_pixels(lambda pixels: pixels.transpose(2, 0, 1).copy())


def read_cached(images: Sequence[CachedImage], out: np.ndarray) -> np.ndarray:
    """Fill a row of ``out`` for each image. Return for each whether it was still in the cache."""
    columns, rows, stamps = zip(*(image.slot for image in images), strict=True)
    if columns.count(columns[0]) == len(columns):
        return np.asarray(columns[0].cache.read(np.array(rows), np.array(stamps), out, skip=8 * _NOTES))
    return np.concatenate([read_cached([image], row[None]) for image, row in zip(images, out, strict=True)])


class CachedImages(Wrapper):
    """A column that gives a ``CachedImage`` for each cache hit, and an ``EncodedImage`` with its slot for each miss."""

    def __init__(self, inner: Column, mode: str, is_as_decoded: bool) -> None:
        """Wrap ``inner``. The cache holds (H, W, C) images if ``is_as_decoded``, and (C, H, W) images otherwise."""
        super().__init__(inner)
        self.cache = SampleCache(self.count, is_charged=mode == "auto")
        self.is_as_decoded = is_as_decoded
        if mode == "auto":
            self.method = f"{inner.method}, then cached as far as they fit"
        else:
            self.method = f"{inner.method}, then kept in memory"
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
        missing = indices[self.cache.lacks(indices)]
        if not len(missing):
            return []
        return self.inner.locate(missing)

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.look_up(indices, self.inner, indices)

    def look_up(self, indices: np.ndarray, source: Column, rows: np.ndarray) -> np.ndarray:
        """Read like ``take``, for images whose files are now these ``rows`` of a column of ``EncodedImage``s."""
        self.cache = self.cache.renewed()
        # The stamp is taken before the file is read, so a file that changes in between is read again next time.
        stamps = source.stamps(rows) if self._looks_at_files else NO_STAMPS
        notes = np.empty((len(indices), _NOTES), np.int64)
        hits = self.cache.read(indices, stamps, notes, is_whole=False)
        from_files = iter(source.take(rows[~hits]))
        slots = map(partial(Slot, self), indices.tolist(), np.broadcast_to(stamps, len(indices)).tolist())
        images = []
        for slot, row, is_hit, note in zip(slots, rows.tolist(), hits.tolist(), notes.tolist(), strict=True):
            if is_hit:
                images.append(CachedImage(slot, source, row, tuple(note[:3]), tuple(note[3:])))
            else:
                encoded = next(from_files)
                encoded.slot = slot
                images.append(encoded)
        return objects(images)


class ImageCaches:
    """A table's caches of images, one for each list of first transforms. Each lives as long as a pipeline uses it."""

    def __init__(self, images: Column, mode: str, columns: dict[Hashable, CachedImages] | None = None) -> None:
        self._images = images
        self._mode = mode
        self._columns = weakref.WeakValueDictionary(columns or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageCaches, (self._images, self._mode, dict(self._columns))

    def after(self, settings: tuple[Hashable, ...]) -> CachedImages:
        """Return the column that caches the images after some transforms.

        ``settings`` has an item for each of the transforms, with all that its result depends on.
        """
        column = self._columns.get(settings)
        if column is None:
            column = CachedImages(self._images, self._mode, is_as_decoded=not settings)
            self._columns[settings] = column
        return column
