"""Where a function's rows go: into a tensor, into a list, or folded into one."""

from typing import Any, Protocol

import numpy as np
import torch

from ..base import resources
from ..base.compiling import kernel
from ..base.tensors import as_tensor
from ..table.field import storable
from .functions import Reduce

_COLUMNS = 2048  # A sum is made this many columns at a time, which stay in the L1 cache while all rows are added.
# The functions that fold a stack of rows, and that merge two rows.
_EXTREMA: dict[Reduce, Any] = {"min": (torch.amin, torch.minimum), "max": (torch.amax, torch.maximum)}

Varying = list[torch.Tensor]  # each frame's row, where those differ in the length of their first axis


class Result(Protocol):
    """Collects the rows of one value that a function returns. The rows have one shape and dtype, and come in order."""

    def add(self, rows: torch.Tensor, frames: int) -> None:
        """Take the rows of the next ``frames`` frames. They may be a view of memory that changes afterwards."""

    def value(self) -> Any: ...

    def so_far(self) -> Varying:
        """Return the rows so far, because a later row has another length. The result is not used again."""
        raise ValueError("rows that vary in length cannot be reduced")


class Rows(Result):
    """Keeps the rows of ``count`` frames in one tensor, which is allocated when the first row shows its shape."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._done = 0
        self._rows: torch.Tensor | None = None

    def add(self, rows: torch.Tensor, frames: int) -> None:
        if self._rows is None:
            size = self._count * rows[0].nbytes
            if rows.is_cpu and size > resources.memory():
                raise MemoryError(f"its result needs {size:,} bytes, more than the memory. Pass out= or reduce=")
            self._rows = rows.new_empty((self._count, *rows.shape[1:]))
        self._rows[self._done : self._done + frames] = rows
        self._done += frames

    def value(self) -> torch.Tensor | None:
        return self._rows

    def so_far(self) -> Varying:
        if self._rows is None:
            return []
        return list(self._rows[: self._done].clone())


def checked_rows(rows: Varying) -> Varying:
    """Check that the rows have one dtype, and differ only along their first axis.

    An empty row is given the dtype and axes of the others, because a function that returns ``[]`` cannot state them.
    """
    nonempty = [row for row in rows if row.ndim == 0 or len(row)]
    if not nonempty:
        nonempty = rows[:1]
    for row in nonempty:
        if not row.ndim or row.shape[1:] != nonempty[0].shape[1:] or row.dtype != nonempty[0].dtype:
            raise _row_mismatch(row, nonempty[0])
    return [row if len(row) else nonempty[0][:0] for row in rows]


def _row_mismatch(row: torch.Tensor, earlier: torch.Tensor) -> ValueError:
    actual = f"{row.dtype} and shape {tuple(row.shape)}"
    expected = f"{earlier.dtype} and shape {tuple(earlier.shape)}"
    return ValueError(f"it returned rows of {actual}, but earlier rows are {expected}. Only the first axis may vary")


class Output:
    """One of the values that a function returns. Its rows go to a ``Result``, or to a list once their lengths vary."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._row_type: tuple[torch.Size, torch.dtype] | None = None
        self._varying: Varying | None = None
        self._example: Varying = []  # a row that is not empty, once there has been one

    def add(self, rows: torch.Tensor | Varying, frames: int) -> None:
        if self._varying is None and isinstance(rows, torch.Tensor):
            row_type = (rows.shape[1:], rows.dtype)
            if self._row_type is None:
                self._row_type = row_type
                self._example = [torch.empty(rows.shape[1:], dtype=rows.dtype, device="meta")]
            if row_type == self._row_type:
                self._result.add(rows, frames)
                return
        new_rows = [row.clone() for row in rows]
        self._example = [max(checked_rows(self._example + new_rows), key=len)]
        if self._varying is None:
            self._varying = self._result.so_far()
        self._varying += new_rows

    def value(self) -> Any:
        if self._varying is None:
            return self._result.value()
        return checked_rows(self._varying)


def _accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    if dtype.is_floating_point:
        return torch.float64
    return torch.int64


@kernel
def _accumulate(total: np.ndarray, rows: np.ndarray) -> None:
    """Add the rows to ``total`` one after another, so that rounding does not depend on how they were stacked."""
    for start in range(0, len(total), _COLUMNS):
        sums = total[start : start + _COLUMNS]
        for index in range(len(rows)):
            row = rows[index, start : start + _COLUMNS]
            for column in range(len(sums)):
                sums[column] += row[column]


class Reduced(Result):
    """Folds the rows into one as they come, and keeps none of them.

    Sums, means and the user's merge work in int64, float64 or complex128. Minima and maxima keep their dtype.
    """

    def __init__(self, reduce: Reduce) -> None:
        self._reduce = reduce
        self._total: torch.Tensor | None = None
        self._estimate: torch.Tensor | float = 0.0  # a sum of 64-bit integers in floats, to detect an overflow
        self._dtype: torch.dtype | None = None
        self._frames = 0

    def add(self, rows: torch.Tensor, frames: int) -> None:
        """Fold in the rows of the next ``frames`` frames. One row may stand for all, if it is reduced already."""
        wide = _accumulator_dtype(rows.dtype)
        self._frames += frames
        if self._reduce == "mean":
            wide = torch.promote_types(wide, torch.float64)
            if len(rows) != frames:
                rows = rows.to(wide) * frames
            self._add_up(rows, wide)
            return
        if rows.dtype == torch.uint64 and (rows.view(torch.int64) < 0).any():
            raise OverflowError("a value does not fit int64. Return floats instead")
        if self._reduce == "sum":
            self._add_up(rows, wide)
        elif callable(self._reduce):
            for row in rows:
                row = row.to(wide, copy=True)
                if self._total is None:
                    self._total = row
                else:
                    self._total = as_tensor(self._reduce(self._total, row))
        else:
            self._dtype = rows.dtype
            if rows.dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot compare these.
                rows = rows.to(wide)
            fold, merge = _EXTREMA[self._reduce]
            if self._total is None:
                self._total = fold(rows, 0)
            else:
                extreme = rows[0] if len(rows) == 1 else fold(rows, 0)
                merge(self._total, extreme, out=self._total)

    def _add_up(self, rows: torch.Tensor, wide: torch.dtype) -> None:
        if self._total is None:
            self._total = torch.zeros(rows.shape[1:], dtype=wide, device=rows.device)
        if rows.dtype in (torch.int64, torch.uint64) and wide == torch.int64:
            self._estimate = self._estimate + rows.to(torch.float64).sum(0)
        if rows.is_cpu:
            is_narrow_float = _accumulator_dtype(rows.dtype) != torch.int64 and rows.real.element_size() < 4
            if is_narrow_float or rows.dtype == torch.uint64:  # The kernel cannot add these.
                rows = rows.to(wide)
            values = storable(rows)
            _accumulate(self._total.numpy().reshape(-1), np.ascontiguousarray(values).reshape(len(rows), -1))
        elif len(rows) == 1:
            self._total += rows[0].to(wide)
        else:
            self._total += rows.to(wide).sum(0)

    def value(self) -> torch.Tensor | None:
        if (as_tensor(self._estimate).abs() >= 2.0**63).any():
            raise OverflowError("the sum does not fit int64. Return floats instead")
        if self._total is None:
            return None
        if self._reduce == "mean":
            return self._total / self._frames
        if self._dtype is not None:
            return self._total.to(self._dtype)
        return self._total
