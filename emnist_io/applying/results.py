"""Where a function's rows go: into a tensor, into an HDF5 file, or folded into one."""

from typing import Any, Protocol

import numpy as np
import torch

from ..base import resources
from ..base.compiling import kernel
from ..table.field import storable
from .functions import Reduce

_COLUMNS = 2048  # of a sum, which stay in the L1 cache while all rows are added to them


class Result(Protocol):
    def add(self, rows: torch.Tensor) -> None:
        """The next rows, in order. They may be a view of memory that changes afterwards."""

    def value(self) -> torch.Tensor | None: ...


class Rows:
    def __init__(self, count: int) -> None:
        self._count, self._done = count, 0
        self._rows: torch.Tensor | None = None

    def add(self, rows: torch.Tensor) -> None:
        if self._rows is None:
            size = self._count * rows[0].nbytes
            if rows.is_cpu and size > resources.memory():
                raise MemoryError(f"its result needs {size:,} bytes, more than the memory. Pass out= or reduce=")
            self._rows = rows.new_empty((self._count, *rows.shape[1:]))
        self._rows[self._done : self._done + len(rows)] = rows
        self._done += len(rows)

    def value(self) -> torch.Tensor | None:
        return self._rows


def create_array(file: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    row_bytes = int(np.prod(shape[1:])) * dtype.itemsize
    if not shape or not shape[0] or not row_bytes:
        return file.create_dataset(name, shape, dtype)
    chunks = (max(1, min(shape[0], (1 << 18) // row_bytes)), *shape[1:])
    return file.create_dataset(name, shape, dtype, chunks=chunks, fletcher32=True)


class RowsInFile:
    def __init__(self, file: Any, name: str, count: int) -> None:
        self._file, self._name, self._count, self._done = file, name, count, 0
        self._waiting: list[np.ndarray] = []  # A call into h5py for each small row would cost more than the work.
        self._array: Any = None

    def add(self, rows: torch.Tensor) -> None:
        self._waiting.append(storable(rows).copy())
        if len(self._waiting) >= 1024 or len(self._waiting) * self._waiting[-1].nbytes >= 1 << 20:
            self._flush()

    def value(self) -> None:
        self._flush()

    def _flush(self) -> None:
        if self._waiting:
            rows = self._waiting[0] if len(self._waiting) == 1 else np.concatenate(self._waiting)
            if self._array is None:
                self._array = create_array(self._file, self._name, (self._count, *rows.shape[1:]), rows.dtype)
            self._array[self._done : self._done + len(rows)] = rows
            self._done, self._waiting = self._done + len(rows), []


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64


@kernel
def _accumulate(total: np.ndarray, rows: np.ndarray) -> None:
    """One row after another, so that rounding does not depend on how they were stacked."""
    for start in range(0, len(total), _COLUMNS):
        sums = total[start : start + _COLUMNS]
        for index in range(len(rows)):
            row = rows[index, start : start + _COLUMNS]
            for column in range(len(sums)):
                sums[column] += row[column]


class Reduced:
    """Sums and the user's merge work in int64, float64 or complex128. Minima and maxima keep their dtype."""

    def __init__(self, reduce: Reduce) -> None:
        self._reduce = reduce
        self._total: torch.Tensor | None = None
        self._estimate: torch.Tensor | float = 0.0  # of a sum of 64-bit integers, which can still overflow
        self._dtype: torch.dtype | None = None

    def add(self, rows: torch.Tensor) -> None:
        wide = _wide(rows.dtype)
        if rows.dtype == torch.uint64 and (rows.view(torch.int64) < 0).any():
            raise OverflowError("a value does not fit int64. Return floats instead")
        if self._reduce == "sum":
            self._add_up(rows, wide)
        elif callable(self._reduce):
            for row in rows:
                row = row.to(wide, copy=True)
                self._total = row if self._total is None else torch.as_tensor(self._reduce(self._total, row))
        else:
            self._dtype = rows.dtype
            if rows.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot compare these.
                rows = rows.to(wide)
            fold, merge = (torch.amin, torch.minimum) if self._reduce == "min" else (torch.amax, torch.maximum)
            if self._total is None:
                self._total = fold(rows, 0)
            else:
                merge(self._total, rows[0] if len(rows) == 1 else fold(rows, 0), out=self._total)

    def _add_up(self, rows: torch.Tensor, wide: torch.dtype) -> None:
        if self._total is None:
            self._total = torch.zeros(rows.shape[1:], dtype=wide, device=rows.device)
        if rows.dtype in (torch.int64, torch.uint64):
            self._estimate = self._estimate + rows.to(torch.float64).sum(0)
        if rows.is_cpu:
            numba_lacks_it = rows.dtype == torch.uint64 or (wide != torch.int64 and rows.real.element_size() < 4)
            values = storable(rows.to(wide) if numba_lacks_it else rows)
            _accumulate(self._total.numpy().reshape(-1), np.ascontiguousarray(values).reshape(len(rows), -1))
        else:
            self._total += rows[0].to(wide) if len(rows) == 1 else rows.to(wide).sum(0)

    def value(self) -> torch.Tensor | None:
        if (torch.as_tensor(self._estimate).abs() >= 2.0**63).any():
            raise OverflowError("the sum does not fit int64. Return floats instead")
        return self._total if self._dtype is None or self._total is None else self._total.to(self._dtype)
