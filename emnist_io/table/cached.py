"""Keep decoded rows in RAM."""

from dataclasses import replace

import numpy as np

from ..base import resources
from ..base.threads import Once, ProcessLocal, ordered_map
from ..storage.buffers import FRESH, Buffers
from ..storage.store import Ranges
from .column import SLAB_BYTES, Column, InMemory, Wrapper, with_odd_rows
from .field import IMAGE, LABEL
from .pictures import DecodedPictures, KeptPictures
from .table import Table


class Cached(Wrapper, ProcessLocal):
    """A column whose rows are kept in memory as they are read, so that each chunk is decoded once.

    A forked process inherits the rows that are there. With ``on_budget``, the cache gives up if its memory can no
    longer be reserved, and reads then go to the inner column.
    """

    process_local = ("_memory", "_odd", "on_devices")

    def __init__(self, inner: Column, on_device: bool = False, on_budget: bool = False) -> None:
        Wrapper.__init__(self, inner)
        self._on_budget, self._is_over_budget = on_budget, False
        self.method, self.in_memory, self._on_device = f"{inner.method}, then kept in memory", True, on_device
        self.may_vary = inner.may_vary
        self._starts = inner.chunk_starts()
        pieces = self.count if self._starts is None else len(self._starts)
        self._step = max(1, SLAB_BYTES // 4 * pieces // max(1, self.count * self.row_bytes))
        self._filled = Once(pieces)
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self._memory = InMemory(np.empty((self.count, *self.shape), self.dtype))
        self._odd: dict[int, np.ndarray] = {}  # the rows that turned out to have another shape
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
        if self.may_vary:
            self._keep_any_size(rows, self.inner.take_any_size(rows))
        elif rows[-1] - rows[0] + 1 == len(rows):
            self.inner.read(rows, self._memory.rows[rows[0] : rows[-1] + 1])
        else:
            self._memory.rows[rows] = self.inner.take(rows)

    def _keep_any_size(self, rows: np.ndarray, values: np.ndarray) -> None:
        if values.dtype == self.dtype:
            self._memory.rows[rows] = values
            return
        for row, value in zip(rows.tolist(), values, strict=True):
            (self._memory.rows if value.shape == self.shape else self._odd)[row] = value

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

    def _odd_among(self, indices: np.ndarray) -> dict[int, np.ndarray]:
        if not self._odd:
            return {}
        return {position: self._odd[row].copy() for position, row in enumerate(indices.tolist()) if row in self._odd}

    def _source(self, indices: np.ndarray) -> Column:
        """For an odd row it is the inner column, whose read gives the error."""
        return self._memory if self._holds(indices) and not self._odd_among(indices) else self.inner

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._source(indices).read(indices, out)

    def read_to(self, indices: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        self._source(indices).read_to(indices, out, places)

    def take_any_size(self, indices: np.ndarray, memory: Buffers = FRESH) -> np.ndarray:
        if not self._holds(indices):
            return self.inner.take_any_size(indices, memory)
        return with_odd_rows(self._memory.take(indices, memory), self._odd_among(indices))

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
    is_worth_keeping = column.costly and not column.is_users
    if cache == "auto" and is_worth_keeping and resources.reserve(column, column.count * column.row_bytes):
        return Cached(column, on_budget=True)
    return column


def cached(table: Table, cache: str) -> Table:
    """The labels stay as they are. They are in memory already, and ``targets`` may change them."""
    kept_columns = {name: column for name, column in table.columns.items() if name != LABEL}
    if table.pictures is not None and cache != "none":
        # Images of one size may be read through either cache, so both reserve their memory under one name.
        kept = KeptPictures(table.pictures, table.columns[IMAGE] if cache == "auto" else None)
        table = replace(table, pictures=kept)
        if not table.fields[IMAGE].stacks:
            if cache == "host":
                kept.fill()
            table = table.with_column(IMAGE, DecodedPictures(kept))
            del kept_columns[IMAGE]
    kept_columns = {name: _with_cache(column, cache) for name, column in kept_columns.items()}
    return replace(table, columns=table.columns | kept_columns)


def is_cached(table: Table) -> bool:
    """Whether later epochs take the largest column from memory, and not from its files."""
    is_kept = isinstance(table.pictures, KeptPictures) and table.pictures.is_in_use
    return table.lead.in_memory or (is_kept and table.lead.dtype.hasobject)
