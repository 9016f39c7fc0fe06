"""Columns of large arrays that are read lazily, so that a transform can read only a crop, or free each in turn."""

import numpy as np

from ..storage.buffers import FRESH, Buffers
from .column import Column, LazyRow, Wrapper, objects


class Deferred(Wrapper):
    """A column that gives a ``LazyRow`` for each row of another column."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.shape = ()
        self.dtype = np.dtype(object)
        self.object_bytes = inner.row_bytes
        self.is_deferred = True
        self.kernel_decodable = False

    @property
    def undeferred(self) -> Column:
        return self.inner

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        shape = self.inner.shape if self.inner.has_one_shape else ()
        out[:] = objects([LazyRow(self.inner, row, shape, self.object_bytes) for row in indices.tolist()])

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self.take(indices, memory)


class OddDeferred(Wrapper):
    """Small images that seem to have one size. Any that turns out to be much larger comes as a ``LazyRow``."""

    def __init__(self, inner: Column) -> None:
        super().__init__(inner)
        self.may_vary = inner.may_vary

    @property
    def undeferred(self) -> Column:
        return self.inner

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        return self.inner.take_or_defer(indices, memory)
