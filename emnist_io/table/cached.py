"""Columns that are read through the cache."""

from dataclasses import replace

import numpy as np
from torch.utils.data import get_worker_info

from ..base import resources
from ..base.threads import Once, ProcessLocal, ordered_map
from ..storage.arena import reserve
from ..storage.buffers import FRESH, Buffers
from ..storage.sample_cache import NO_STAMPS, SampleCache
from ..storage.store import Ranges
from .cached_images import ImageCaches
from .column import SLAB_BYTES, Column, Wrapper, objects
from .encoded_images import LARGE_IMAGE, DecodedImages
from .field import IMAGE, LABEL, Field
from .in_memory import InMemory
from .table import Table

_ENTRY_BYTES = 32  # the most that the cache needs for a row besides its values


def _size_in_cache(column: Column) -> int:
    return column.count * (column.row_bytes + _ENTRY_BYTES)


class Cached(Wrapper, ProcessLocal):
    """A column whose rows are cached as they are read. Rows that turn out to have another shape are not."""

    process_local = ("on_devices",)

    def __init__(self, inner: Column, mode: str, is_reserved: bool = False) -> None:
        """Wrap ``inner``. ``mode`` is the dataset's ``cache`` argument.

        With "auto", the cache takes what is left of the memory budget, unless its memory ``is_reserved``.
        """
        Wrapper.__init__(self, inner)
        self._mode = mode
        self._is_reserved = is_reserved
        self._cache = SampleCache(self.count, is_charged=mode == "auto" and not is_reserved)
        fits = mode != "auto" or _size_in_cache(inner) <= resources.cache_budget()
        self.in_memory = fits and self._cache.has_memory
        if self.in_memory:
            self.method = f"{inner.method}, then kept in memory"
        else:
            self.method = f"{inner.method}, then cached as far as they fit"
        self.may_vary = inner.may_vary
        # All rows of a chunk are kept when one of them is read, so that each chunk is decoded once.
        self._starts = inner.chunk_starts() if self.in_memory else None
        self._filled = Once(0 if self._starts is None else len(self._starts))
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self.on_devices = {} if self._mode == "device" else None

    def after_fork(self) -> None:
        pass

    @property
    def uncached(self) -> Column:
        return self.inner

    def caches(self) -> list[SampleCache]:
        return [self._cache]

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        missing = indices[self._cache.lacks(indices)]
        if not len(missing):
            return []
        return self.inner.locate(missing)

    def _stamps(self, indices: np.ndarray) -> np.ndarray:
        return self.inner.stamps(indices) if self._mode == "auto" else NO_STAMPS

    def _may_grow(self) -> bool:
        """Return whether more rows may be cached.

        A reservation is lost when the memory budget shrinks, as it does when other DDP ranks start after the opening.
        """
        if self._is_reserved and self.in_memory and get_worker_info() is None:
            if not reserve(self.inner, _size_in_cache(self)):
                reserve(self.inner, self._cache.nbytes)
                self.in_memory = False
        return self.in_memory or not self._is_reserved

    def _keep(self, rows: np.ndarray, stamps: np.ndarray, values: np.ndarray) -> None:
        if not values.dtype.hasobject:
            self._cache.put(rows, stamps, values)
            return
        has_shape = np.array([value.shape == self.shape for value in values])
        stacked = np.array(values[has_shape].tolist(), self.dtype)
        self._cache.put(rows[has_shape], np.broadcast_to(stamps, len(rows))[has_shape], stacked)

    def _fill_chunks(self, chunks: np.ndarray) -> None:
        assert self._starts is not None
        ends = np.append(self._starts[1:], self.count)
        rows = np.concatenate([np.arange(self._starts[chunk], ends[chunk]) for chunk in chunks])
        rows = rows[self._cache.lacks(rows)]  # Another process may have cached them.
        if len(rows):
            self._keep(rows, self._stamps(rows), self.inner.take_or_defer(rows))

    def _read_cached(self, indices: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fill ``out`` with the cached rows. Return the positions that are still to be read, and their stamps."""
        self._cache = self._cache.renewed()
        if self._starts is not None and self._filled.left and self._cache.entries < self.count and self._may_grow():
            chunks = np.searchsorted(self._starts, indices, "right") - 1
            step = max(1, SLAB_BYTES // 4 * len(self._starts) // _size_in_cache(self))
            self._filled.ensure(chunks, self._fill_chunks, step)
        stamps = self._stamps(indices)
        missing = np.flatnonzero(~self._cache.read(indices, stamps, out))
        if stamps is not NO_STAMPS:
            stamps = stamps[missing]
        return missing, stamps

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        missing, stamps = self._read_cached(indices, out)
        if len(missing) == len(indices):
            self.inner.read(indices, out)
            values = out
        elif len(missing):
            values = self.inner.take(indices[missing])
            out[missing] = values
        if len(missing) and self._may_grow():
            self._keep(indices[missing], stamps, values)

    def take_or_defer(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        if not self.may_vary:
            return self.take(indices, memory)
        out = memory.empty((len(indices), *self.shape), self.dtype)
        missing, stamps = self._read_cached(indices, out)
        if not len(missing):
            return out
        values = self.inner.take_or_defer(indices[missing], memory)
        if self._may_grow():
            self._keep(indices[missing], stamps, values)
        if len(missing) == len(indices):
            return values
        if values.dtype.hasobject:
            out = objects(list(out))
        out[missing] = values
        return out


class Loaded(Wrapper):
    """A column of objects, such as texts or encoded images, that has been read into this process's memory."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.method = f"{inner.method}, then kept in memory"
        self.in_memory = True
        slabs = ordered_map(inner.take, self.slabs(), resources.cores())
        self._rows = InMemory(np.concatenate([np.empty(0, object), *slabs]))

    @property
    def uncached(self) -> Column:
        return self.inner

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return []

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        if self.is_deferred:  # An ``EncodedImage`` shares its bytes with its copies.
            out[:] = objects([replace(image) for image in self._rows.rows[indices]])
        else:
            self._rows.read(indices, out)


def _with_cache(column: Column, field: Field, mode: str) -> Column:
    """Wrap a column in the cache that ``mode`` asks for, if any.

    With "auto", encoded images are cached as far as they fit, and other costly rows only if all of them fit.
    """
    if mode == "none" or not column.row_bytes:
        return column
    if mode != "auto":
        if column.in_memory and (mode == "host" or column.dtype.hasobject):
            return column
        if column.dtype.hasobject:
            return Loaded(column)
        return Cached(column, mode)
    if not column.costly or column.is_users or column.dtype.hasobject:
        return column
    if field.kind == "picture":
        return Cached(column, mode)
    if reserve(column, _size_in_cache(column)):
        return Cached(column, mode, is_reserved=True)
    return column


def cached(table: Table, mode: str) -> Table:
    """Return the table with ``cache=mode`` applied. The labels are left alone, since ``targets`` may change them."""
    columns = dict(table.columns)
    if table.encoded_images is not None and mode != "none":
        is_large = not table.fields[IMAGE].stacks or table.columns[IMAGE].row_bytes >= LARGE_IMAGE
        encoded = table.encoded_images
        if mode == "host" and is_large:
            # A later transform needs a cache of its own, and custom code needs the images' metadata.
            encoded = Loaded(encoded)
        table = replace(table, encoded_images=encoded, image_caches=ImageCaches(encoded, mode))
    for name, column in table.columns.items():
        if name == IMAGE and table.image_caches and not table.fields[IMAGE].stacks:
            columns[name] = DecodedImages(table.image_caches.after(()))
        elif name != LABEL:
            columns[name] = _with_cache(column, table.fields[name], mode)
    return replace(table, columns=columns)


def cached_rows(column: Column) -> int:
    """Return how many of a column's rows are in its caches."""
    return sum(cache.entries for cache in set(column.caches()))


def is_cached(table: Table) -> bool:
    """Return whether later epochs take the largest column from memory, and not from its files."""
    return table.lead.in_memory or 2 * cached_rows(table.lead) >= max(1, table.count)
