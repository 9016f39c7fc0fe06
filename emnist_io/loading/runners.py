"""The two ways to make batches: from a plan, whole columns at a time, or from a dataset, a sample at a time."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..base import draws, timing
from ..base.errors import OddSize
from ..datasets.planning import is_plain, read_samples
from ..plans.plan import Plan, pack
from ..plans.steps import Values
from ..table.column import Column, read_on_threads
from ..table.field import IMAGE, LABEL, numpy_dtype, torch_dtype
from .executor import Runner, Task
from .transfer import CudaTransfer, Deliver, Load, Ready, Transfer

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
    """Reads each column once for a task, runs its steps before or after the transfer, and splits it into batches."""

    plan: Plan

    def __init__(
        self,
        plan: Plan,
        transfer: Transfer,
        fetches: dict[str, Fetch],
        decoder: str = "",
        task_bytes: int | None = None,
    ) -> None:
        """``fetches`` names the columns that DALI or our kernel decodes, and ``decoder`` says so in words."""
        self.plan, self.transfer, self._fetches = plan, transfer, fetches
        columns, on_gpu = plan.table.columns, isinstance(transfer, CudaTransfer)
        self.random = plan.random
        self.decoders = dict.fromkeys(fetches, decoder)
        self._on_host = {name: plan.steps_on_host(name) for name in columns}
        # These become lists, which may hold anything, and so are made into batches before the transfer.
        self._in_lists = [name for name in columns if not plan.field(name).stacks]
        self._checks_masks = bool(plan.of_several_sizes) and IMAGE not in fetches
        self._early = [x for x in columns if self._on_host[x] or x in self._in_lists or self._checks_masks]
        self._on_device = {
            name: _copy_on_device(column, transfer)
            for name, column in columns.items()
            if isinstance(transfer, CudaTransfer) and column.on_devices is not None
            if name not in fetches and name not in self._early
        }
        self.runs_python = any(
            step.runs_python for name in columns if name.split("/")[-1] != LABEL for step in plan.steps[name]
        )
        self.task_rows = max(1, min((task_bytes or TASK_BYTES) // max(1, plan.row_bytes), 1 << 14))
        if len(columns) > 1 and not (on_gpu or fetches or any(plan.steps[n] or c.costly for n, c in columns.items())):
            self.task_rows *= 2  # A bare copy of samples is so quick that a task's own cost would still show.
        for name, column in columns.items():
            # Steps may enlarge a sample. A task is allowed the growth from bytes to floats, and no more.
            if (largest := plan.largest(name)) != 0:
                self.task_rows = max(1, min(self.task_rows, 4 * TASK_BYTES // largest)) if largest else 1
            if not fetches and not self._on_host[name]:
                self.row_bytes += (
                    column.row_bytes // column.dtype.itemsize * numpy_dtype(plan.field(name).dtype).itemsize
                )

    def _source(self, name: str, rows: np.ndarray, task: Task, threads: int) -> Any:
        column = self.plan.table.columns[name]
        if name in self._fetches:
            return self._fetches[name](rows, task)
        if column.dtype.hasobject:
            return column.take(rows)
        if name in self._on_device:  # Only the rows' numbers cross.
            return Load(rows.shape, rows.dtype, lambda out: np.copyto(out, rows))
        return _load(column, rows, threads)

    @functools.cached_property
    def _loosened(self) -> "PlanRunner":
        return PlanRunner(self.plan.loosened, self.transfer, {})

    def start(self, task: Task, threads: int) -> Deliver:
        try:
            return self._start(task, threads)
        except OddSize:
            if self._fetches:
                raise
            return self._loosened._start(task, threads)

    def _start(self, task: Task, threads: int) -> Deliver:
        plan, transfer, rows = self.plan, self.transfer, self.plan.table.rows_of(task.samples)
        seeds = task.seeds() if plan.random else None
        values = {name: self._source(name, rows, task, threads) for name in plan.table.columns}
        early = {x: transfer.on_host(x, values[x]) for x in self._early}
        if self._checks_masks:
            plan.check_masks(early, task.samples)
        for name, each in early.items():
            early[name] = plan.finish(name, each, seeds, transfer.memory.__getitem__, slice(self._on_host[name]))
        plan.check_moved_masks(values | early)
        for name in self._in_lists:
            early[name] = _split(early[name], task.sizes)
            if name in plan.listed and isinstance(early[name][0], list):
                with timing.stage("transform"):
                    samples = np.split(task.samples, list(itertools.accumulate(task.sizes[:-1])))
                    early[name] = [plan.stacked(name, *each) for each in zip(early[name], samples, strict=True)]
        values |= {name: Ready(each) for name, each in early.items()}
        return transfer.carry(values, functools.partial(self._assemble, task, seeds))

    def _assemble(self, task: Task, seeds: np.ndarray | None, values: dict[str, Any]) -> list[Any]:
        plan, memory = self.plan, self.transfer.memory.__getitem__
        for name, rows in self._on_device.items():
            column = plan.table.columns[name]
            values[name] = rows.index_select(0, values[name]).view(torch_dtype(column.dtype)).view(-1, *column.shape)
        for name, done in self._on_host.items():
            if name not in self._in_lists:
                values[name] = _split(plan.finish(name, values[name], seeds, memory, slice(done, None)), task.sizes)
        return pack(plan.packing, values, list)


def sent(batches: list[Any], transfer: Transfer) -> Deliver:
    """Start batches that are complete on their way to the device."""
    return transfer.carry({0: Ready(batches)}, lambda arrived: arrived[0])


@dataclass
class SampleRunner(Runner):
    """For a dataset with no plan, or a ``collate_fn``: Python runs for each sample."""

    dataset: Any
    collate: Callable[[Any], Any]
    transfer: Transfer
    batched: bool = True  # If not, each of the sampler's keys gives a whole batch, as with torch's batch_size=None.

    runs_python = True

    def start(self, task: Task, threads: int) -> Deliver:
        keys = task.samples.tolist() if isinstance(task.samples, np.ndarray) else task.samples
        if self.batched:
            samples = read_samples(self.dataset, keys, task.seeds())
        else:
            with draws.Offer(task.seeds() if is_plain(self.dataset) else None):
                samples = self.dataset[keys[0]]
        with timing.stage("transform"):
            batch = self.collate(samples)
        return sent([batch], self.transfer)
