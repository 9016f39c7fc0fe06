"""Keep decoded rows in RAM."""

from dataclasses import replace

import numpy as np

from ..base import resources
from ..base.errors import OddSize
from ..base.threads import Once, ProcessLocal, ordered_map
from ..storage.store import Ranges
from .column import SLAB_BYTES, Column, InMemory, Wrapper
from .field import IMAGE
from .pictures import DecodedPictures, KeptPictures
from .table import Table


class Cached(Wrapper, ProcessLocal):
    """A column whose rows are kept in memory as they are read, so that each chunk is decoded once.

    A forked process inherits the rows that are there. With ``on_budget``, the cache gives up if its memory can no
    longer be reserved, and reads then go to the inner column.
    """

    process_local = ("_memory", "on_devices")

    def __init__(self, inner: Column, on_device: bool = False, on_budget: bool = False) -> None:
        Wrapper.__init__(self, inner)
        self._on_budget, self._is_over_budget = on_budget, False
        self.method, self.in_memory, self._on_device = f"{inner.method}, then kept in memory", True, on_device
        self._starts = inner.chunk_starts()
        pieces = self.count if self._starts is None else len(self._starts)
        self._step = max(1, SLAB_BYTES // 4 * pieces // max(1, self.count * self.row_bytes))
        self._filled = Once(pieces)
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self._memory = InMemory(np.empty((self.count, *self.shape), self.dtype))
        self.on_devices = {} if self._on_device else None

    def after_fork(self) -> None:
        pass

    @property
    def uncached(self) -> Column:
        return self.inner

    def _fill(self, pieces: np.ndarray) -> None:
        rows = pieces
        if self._starts is not None:
            ends = np.append(self._starts[1:], self.count)
            rows = np.concatenate([np.arange(self._starts[piece], ends[piece]) for piece in pieces])
        if rows[-1] - rows[0] + 1 == len(rows):
            self.inner.read(rows, self._memory.rows[rows[0] : rows[-1] + 1])
        else:
            self._memory.rows[rows] = self.inner.take(rows)

    def _pieces(self, indices: np.ndarray) -> np.ndarray:
        return indices if self._starts is None else np.searchsorted(self._starts, indices, "right") - 1

    def _ensure(self, indices: np.ndarray) -> None:
        self._filled.ensure(self._pieces(indices), self._fill, self._step)

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        left = indices if self._is_over_budget else indices[self._filled.are_left(self._pieces(indices))]
        return self.inner.locate(left) if len(left) else []

    def _holds(self, indices: np.ndarray) -> bool:
        """Make sure that these rows are in memory, and return True. False if the cache has given up.

        It gives up when the budget has shrunk, as happens when other ranks start after the dataset was opened.
        """
        if self._filled.left and not self._is_over_budget:
            if self._on_budget and not resources.reserve(self.inner, self.count * self.row_bytes):
                resources.reserve(self.inner, 0)
                self._is_over_budget, self.in_memory = True, False
            else:
                self._ensure(indices)
        return not self._is_over_budget

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        (self._memory if self._holds(indices) else self.inner).read(indices, out)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        (self._memory if self._holds(indices) else self.inner).read_to(indices, out, places)

    def fill(self) -> None:
        for _ in ordered_map(self._ensure, self.slabs(), resources.cores()):
            pass


def _with_cache(column: Column, cache: str) -> Column:
    """``"host"`` reads everything now, whatever the budget. ``"auto"`` keeps what is costly, if it fits."""
    if cache == "device":
        return Cached(column, on_device=not column.dtype.hasobject)
    if cache == "host" and not column.in_memory:
        filled = Cached(column)
        filled.fill()
        return filled
    if cache == "auto" and column.costly and resources.reserve(column, column.count * column.row_bytes):
        return Cached(column, on_budget=True)
    return column


def cached(table: Table, cache: str) -> Table:
    if table.pictures is not None and cache != "none":
        # Images of one size may be read through either cache, so both reserve their memory under one name.
        kept = KeptPictures(table.pictures, table.columns[IMAGE] if cache == "auto" else None)
        table = replace(table, pictures=kept)
        if not table.fields[IMAGE].stacks:
            if cache == "host":
                kept.fill()
            others = {name: _with_cache(column, cache) for name, column in table.columns.items() if name != IMAGE}
            return replace(table, columns=table.columns | others | {IMAGE: DecodedPictures(kept)})
    try:
        return replace(table, columns={name: _with_cache(column, cache) for name, column in table.columns.items()})
    except OddSize:
        if not table.spares:
            raise
        return cached(replace(table.loosened(), pictures=table.pictures and table.pictures.uncached), cache)


def is_cached(table: Table) -> bool:
    """Whether later epochs take the largest column from memory, and not from its files."""
    is_kept = isinstance(table.pictures, KeptPictures) and table.pictures.is_in_use
    return table.lead.in_memory or (is_kept and table.lead.dtype.hasobject)
