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


Varying = list[torch.Tensor]  # each frame's row, where those differ in the length of their first axis


class Result(Protocol):
    """Collects the rows of one value that a function returns. The rows have one shape and dtype, and come in order."""

    def add(self, rows: torch.Tensor, frames: int) -> None:
        """Takes the rows of the next ``frames`` frames. They may be a view of memory that changes afterwards."""

    def value(self) -> Any: ...

    def so_far(self) -> Varying:
        """Hands back the rows so far, because a later row has another length. The result is not used again."""
        raise ValueError("rows that vary in length cannot be reduced")


class Rows(Result):
    """Keeps the rows of ``count`` frames in one tensor, which is allocated when the first row shows its shape."""

    def __init__(self, count: int) -> None:
        self._count, self._done = count, 0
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
        return [] if self._rows is None else list(self._rows[: self._done].clone())


def alike(rows: Varying) -> Varying:
    """Checks that the rows have one dtype, and differ only along their first axis.

    An empty row is given the dtype and axes of the others, because a function that returns ``[]`` cannot state them.
    """
    full = [row for row in rows if row.ndim == 0 or len(row)] or rows[:1]
    for row in full:
        if not row.ndim or (row.shape[1:], row.dtype) != (full[0].shape[1:], full[0].dtype):
            raise unlike(row, full[0])
    return [row if len(row) else full[0][:0] for row in rows]


def unlike(row: torch.Tensor, earlier: torch.Tensor) -> ValueError:
    found, expected = (f"{each.dtype} and shape {tuple(each.shape)}" for each in (row, earlier))
    return ValueError(f"it returned rows of {found}, but earlier rows are {expected}. Only the first axis may vary")


class Output:
    """One of the values that a function returns. Its rows go to a ``Result``, or to a list once their lengths vary."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._kind: tuple[torch.Size, torch.dtype] | None = None
        self._varying: Varying | None = None
        self._example: Varying = []  # a row that is not empty, once there has been one

    def add(self, rows: torch.Tensor | Varying, frames: int) -> None:
        if self._varying is None and isinstance(rows, torch.Tensor):
            kind = rows.shape[1:], rows.dtype
            if self._kind is None:
                self._kind, self._example = kind, [torch.empty(kind[0], dtype=kind[1], device="meta")]
            if kind == self._kind:
                return self._result.add(rows, frames)
        more = [row.clone() for row in rows]
        self._example = [max(alike(self._example + more), key=len)]
        self._varying = self._result.so_far() if self._varying is None else self._varying
        self._varying += more

    def value(self) -> Any:
        return self._result.value() if self._varying is None else alike(self._varying)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64


@kernel
def _accumulate(total: np.ndarray, rows: np.ndarray) -> None:
    """Adds the rows to ``total`` one after another, so that rounding does not depend on how they were stacked."""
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
        """One row may stand for all ``frames``, if it is reduced already."""
        wide, self._frames = _wide(rows.dtype), self._frames + frames
        if self._reduce == "mean":
            wide = torch.promote_types(wide, torch.float64)
            return self._add_up(rows if len(rows) == frames else rows.to(wide) * frames, wide)
        if rows.dtype == torch.uint64 and (rows.view(torch.int64) < 0).any():
            raise OverflowError("a value does not fit int64. Return floats instead")
        if self._reduce == "sum":
            self._add_up(rows, wide)
        elif callable(self._reduce):
            for row in rows:
                row = row.to(wide, copy=True)
                self._total = row if self._total is None else as_tensor(self._reduce(self._total, row))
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
        if rows.dtype in (torch.int64, torch.uint64) and wide == torch.int64:
            self._estimate = self._estimate + rows.to(torch.float64).sum(0)
        if rows.is_cpu:
            numba_lacks_it = rows.dtype == torch.uint64 or (
                _wide(rows.dtype) != torch.int64 and rows.real.element_size() < 4
            )
            values = storable(rows.to(wide) if numba_lacks_it else rows)
            _accumulate(self._total.numpy().reshape(-1), np.ascontiguousarray(values).reshape(len(rows), -1))
        else:
            self._total += rows[0].to(wide) if len(rows) == 1 else rows.to(wide).sum(0)

    def value(self) -> torch.Tensor | None:
        if (as_tensor(self._estimate).abs() >= 2.0**63).any():
            raise OverflowError("the sum does not fit int64. Return floats instead")
        if self._reduce == "mean" and self._total is not None:
            return self._total / self._frames
        return self._total if self._dtype is None or self._total is None else self._total.to(self._dtype)
