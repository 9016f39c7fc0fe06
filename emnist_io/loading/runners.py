"""The two ways to make batches: from a plan, whole columns at a time, or from a dataset, a sample at a time."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..plans.plan import Plan, pack
from ..plans.steps import Values
from ..table.column import Column, read_on_threads
from ..table.field import as_array, numpy_dtype, torch_dtype
from .executor import Runner, Task
from .transfer import CudaTransfer, Deliver, Load, Transfer, map_tensors

TASK_BYTES = 4 << 20  # that a task reads: enough to make the cost of a queue and a thread vanish

Fetch = Callable[[np.ndarray, Task], Any]  # gives a column's rows in a way of its own: as a Load, or as a tensor


def _split(values: Values | list[Any], sizes: list[int]) -> list[Any]:
    if isinstance(values, list):
        return [values[end - size : end] for end, size in zip(itertools.accumulate(sizes), sizes, strict=True)]
    if isinstance(values, torch.Tensor):
        return list(values.split(sizes))
    if sizes.count(sizes[0]) == len(sizes):
        return list(map(torch.from_numpy, values.reshape(len(sizes), sizes[0], *values.shape[1:])))
    return list(map(torch.from_numpy, np.split(values, list(itertools.accumulate(sizes[:-1])))))


def _load(column: Column, rows: np.ndarray, threads: int = 0) -> Load:
    return Load((len(rows), *column.shape), column.dtype, functools.partial(read_on_threads, column, rows, threads))


def _copy_on_device(column: Column, transfer: CudaTransfer) -> torch.Tensor:
    """All rows of a column with cache="device", as bytes. The first loader on each GPU uploads them."""
    assert column.on_devices is not None
    if transfer.device not in column.on_devices:
        rows = torch.empty((column.count, column.row_bytes), dtype=torch.uint8, device=transfer.device)
        transfer.cuda.catch_up()  # The caller's stream may still be using that memory's last contents.
        for some in column.slabs():

            def fill(buffer: np.ndarray, some: np.ndarray = some) -> None:
                column.uncached.read(some, buffer.view(column.dtype).reshape(-1, *column.shape))

            transfer.staging.upload(len(some) * column.row_bytes, fill, rows[some[0] : some[-1] + 1].view(-1))
        transfer.cuda.record().synchronize()
        column.on_devices[transfer.device] = rows
    return column.on_devices[transfer.device]


class PlanRunner(Runner):
    """Reads each column once for a task, runs the steps where the transfer leaves the values, and splits them."""

    def __init__(
        self, plan: Plan, transfer: Transfer, fetches: dict[str, Fetch], task_bytes: int | None = None
    ) -> None:
        """``fetches`` names the columns that are not simply read, because DALI or our kernel decodes them."""
        self._plan, self._transfer, self._fetches = plan, transfer, fetches
        columns, on_gpu = plan.table.columns, isinstance(transfer, CudaTransfer)
        self._on_device = {
            name: _copy_on_device(column, transfer)
            for name, column in columns.items()
            if isinstance(transfer, CudaTransfer) and column.on_devices is not None and name not in fetches
        }
        self.task_rows = max(1, min((task_bytes or TASK_BYTES) // max(1, plan.row_bytes), 1 << 14))
        if len(columns) > 1 and not (on_gpu or fetches or any(plan.steps[n] or c.costly for n, c in columns.items())):
            self.task_rows *= 2  # A bare copy of samples is so quick that a task's own cost would still show.
        for name, column in columns.items() if not fetches else ():
            self.row_bytes += column.row_bytes // column.dtype.itemsize * numpy_dtype(plan.field(name).dtype).itemsize

    def start(self, task: Task, threads: int) -> Deliver:
        rows, values = self._plan.table.rows_of(task.samples), {}
        for name, column in self._plan.table.columns.items():
            if name in self._fetches:
                values[name] = self._fetches[name](rows, task)
            elif column.dtype.hasobject:
                values[name] = column.take(rows)
            elif name in self._on_device:  # Only the rows' numbers cross.
                values[name] = Load(rows.shape, rows.dtype, lambda out: np.copyto(out, rows))
            else:
                values[name] = _load(column, rows, threads)
        return self._transfer.carry(values, functools.partial(self._assemble, task))

    def _assemble(self, task: Task, values: dict[str, Any]) -> list[Any]:
        plan, memory = self._plan, self._transfer.memory
        for name, rows in self._on_device.items():
            column = plan.table.columns[name]
            values[name] = rows.index_select(0, values[name]).view(torch_dtype(column.dtype)).view(-1, *column.shape)
        plan.check_masks(values, task.samples)
        for name, column in plan.table.columns.items():
            values[name] = plan.finish(name, values[name], memory[name, "steps"])
            if column.dtype.hasobject and isinstance(self._transfer, CudaTransfer):
                values[name] = map_tensors(lambda tensor: tensor.to(self._transfer.device), values[name])
        batches = {name: _split(each, task.sizes) for name, each in values.items()}
        for number, samples in enumerate(_split(task.samples.tolist(), task.sizes) if plan.of_several_sizes else ()):
            for name, stacked in plan.stacked({x: batches[x][number] for x in plan.of_several_sizes}, samples).items():
                batches[name][number] = stacked
        return pack(plan.packing, batches, list)


@dataclass
class SampleRunner(Runner):
    """For a dataset with no plan, or a ``collate_fn``: Python runs for each sample."""

    dataset: Any
    collate: Callable[[Any], Any]
    transfer: Transfer

    def start(self, task: Task, threads: int) -> Deliver:
        keys = task.samples.tolist() if isinstance(task.samples, np.ndarray) else task.samples
        many = getattr(self.dataset, "__getitems__", None)
        samples = many(keys) if many else [self.dataset[key] for key in keys]
        with timing.stage("transform"):
            batch = self.collate(samples)
        if not isinstance(self.transfer, CudaTransfer):
            return self.transfer.carry({}, lambda _: [batch])
        tensors: list[torch.Tensor] = []
        map_tensors(tensors.append, batch)

        def assemble(sent: dict[int, torch.Tensor]) -> list[Any]:
            moved = (sent[n] if n in sent else each.to(self.transfer.device) for n, each in enumerate(tensors))
            return [map_tensors(lambda _: next(moved), batch)]

        arrays = {n: array for n, each in enumerate(tensors) if (array := as_array(each)) is not None}
        loads = {n: Load(x.shape, x.dtype, functools.partial(np.copyto, src=x)) for n, x in arrays.items()}
        return self.transfer.carry(loads, assemble)
