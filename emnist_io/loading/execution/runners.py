"""Runners: the stages from a task to its batches, divided between the loader's threads and the caller's thread."""

import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, default_convert

from ...base import timing
from ...base.errors import DataError
from ...datasets.adapters.queries import gives_samples_of_pipeline, opened_in, paths_to, pipeline_of
from ...datasets.indices import as_indices
from ...datasets.padding import PaddingCollate, can_pad, with_padding
from ...datasets.pipeline import Pipeline
from ...datasets.read_step import Load, MakeLoad
from ...table.column import Column
from ...table.field import IMAGE, LABEL, MASK, role_of, torch_dtype
from ...transforms.engine.branching import BySize
from ...transforms.engine.step import Batch, Stage, Step, run
from ...transforms.ops.images import Images
from ..device.transfer import CudaTransfer, Transfer
from .memory_budget import ALONE, Footprint, MemoryBudget, bytes_of
from .split_batches import with_batch_splitting
from .tasks import Task

TASK_BYTES = 4 << 20  # that a task reads: enough to make the cost of a queue and a thread vanish
_MAX_ROWS = 1 << 14


def _runs_custom_code(stage: Stage) -> bool:
    return getattr(stage, "runs_custom_code", False)


def _finish_images(needed: set[str], batch: Batch) -> Batch:
    """Do the deferred work on images, to spare the caller's thread. Fields that a later step needs are left alone."""
    for name, values in batch.values.items():
        if isinstance(values, Images) and name not in needed:
            batch.values[name] = values.stacked()
    return batch


@dataclass
class Runner:
    """The stages that make the batches of a task. Several threads use a runner at once.

    ``start`` runs the stages in ``ahead`` on a loader thread, and ``finish`` runs the others on the caller's thread.
    """

    stages: list[Stage]
    transfer: Transfer
    keeps_custom_code: bool  # whether custom code runs on the caller's thread
    pipeline: Pipeline | None = None  # if the stages are a pipeline's, and so take only sample numbers
    is_random: bool = False
    task_rows: int = 1  # how many samples a task should have
    footprint: Footprint = Footprint()
    decoders: Mapping[str, str] = field(default_factory=dict)  # in words, for each column that a backend reads

    def __post_init__(self) -> None:
        custom_stages = [index for index, stage in enumerate(self.stages) if _runs_custom_code(stage)]
        self.runs_custom_code = bool(custom_stages)
        self.waits_for_caller = self.runs_custom_code and self.keeps_custom_code
        if self.waits_for_caller:
            cut = custom_stages[0]
        else:
            cut = self.stages.index(self.transfer.first_on_caller)
        self.ahead = self.stages[:cut]
        self._on_caller = self.stages[cut:]
        if self.waits_for_caller and self.pipeline and not self.transfer.upload:
            needed = {name for stage in self._on_caller if isinstance(stage, Step) for name in stage.names}
            self.ahead.append(functools.partial(_finish_images, needed))

    def start(self, task: Task, budget: MemoryBudget = ALONE) -> Any:
        """Run all the stages that a loader thread can run, within ``budget``."""
        table = self.pipeline.table if self.pipeline else None
        samples = task.samples
        if table is not None:
            samples = as_indices(samples, table.count)  # Kernels check no bounds.
        seeds = task.seeds() if self.is_random else None
        batch = Batch(table, samples, seeds, task.sizes, self.transfer.memory, budget.sharing, budget.room)
        batch.has_fixed_seed = task.has_fixed_seed
        return run(self.ahead, batch)

    def warm_up(self) -> None:
        """Run one sample as far as the custom code, so that forked workers inherit the kernels already compiled."""
        if not self.pipeline or not self.pipeline.table.count:
            return
        read, *_ = self.pipeline.stages()
        stages = [read]
        for step in self.pipeline.steps:
            warm_up_step = step.for_warm_up()
            if not warm_up_step:
                break
            stages.append(warm_up_step)
        with suppress(DataError, ValueError):  # An error is reported when that sample's batch is due.
            run(stages, Batch(self.pipeline.table, np.zeros(1, np.int64), np.zeros(1, np.uint64), [1]))

    def pieces(self, started: Any, threads: int) -> Iterable[Any]:
        """Return the pieces to call ``finish`` on. As in torch, custom code gets each batch only when it is due."""
        if not self.waits_for_caller:
            return [started]
        started.threads = threads
        if len(started.sizes) > 1:
            return started.split()
        return [started]

    def finish(self, piece: Any) -> Iterable[Any]:
        """Run the remaining stages on the caller's thread, and return the batches."""
        return run(self._on_caller, piece)


@dataclass(frozen=True)
class Backend:
    """A pipeline in which DALI or our GPU kernel has taken over some of the work."""

    pipeline: Pipeline
    loads: Mapping[str, MakeLoad] = field(default_factory=dict)
    decoders: Mapping[str, str] = field(default_factory=dict)
    task_bytes: int | None = None
    summary: str = ""  # of what DALI does


def _copy_on_device(column: Column, transfer: CudaTransfer) -> torch.Tensor:
    """Return all rows of a column with cache="device", as bytes. The first loader on each GPU uploads them."""
    assert column.on_devices is not None
    if transfer.device not in column.on_devices:
        rows = torch.empty((column.count, column.row_bytes), dtype=torch.uint8, device=transfer.device)
        transfer.cuda.catch_up()  # The caller's stream may still be using that memory's last contents.
        for slab in column.slabs():

            def fill(buffer: np.ndarray, slab: np.ndarray = slab) -> None:
                column.uncached.read(slab, buffer.view(column.dtype).reshape(-1, *column.shape))

            transfer.staging.upload(len(slab) * column.row_bytes, fill, rows[slab[0] : slab[-1] + 1].view(-1))
        transfer.cuda.record().synchronize()
        column.on_devices[transfer.device] = rows
    return column.on_devices[transfer.device]


def _from_device_cache(column: Column, transfer: CudaTransfer) -> MakeLoad:
    """Return a maker of loads that upload only the row numbers, and gather the rows on the device."""
    cached = _copy_on_device(column, transfer)

    def gather(rows: torch.Tensor) -> torch.Tensor:
        return cached.index_select(0, rows).view(torch_dtype(column.dtype)).view(-1, *column.shape)

    def make_load(rows: np.ndarray, threads: int) -> Load:
        return Load(rows.shape, rows.dtype, functools.partial(np.copyto, src=rows), on_receipt=gather)

    return make_load


def _loads(pipeline: Pipeline, transfer: Transfer, waits_for_caller: bool) -> dict[str, MakeLoad]:
    """Return how the upload reads the columns that no step needs on the host."""
    loads: dict[str, MakeLoad] = {}
    # An upload that follows custom code runs on the caller's thread, which should not have to read.
    if not waits_for_caller and transfer.upload:
        loads = pipeline.direct_loads
    if isinstance(transfer, CudaTransfer):
        on_host = {name for step in pipeline.host_steps for name in step.names}
        for name, column in pipeline.table.columns.items():
            if column.on_devices is not None and name not in on_host and not column.dtype.hasobject:
                loads[name] = _from_device_cache(column, transfer)
    return loads


def _task_bytes(pipeline: Pipeline, transfer: Transfer) -> int:
    """Return how many bytes a task should read.

    Tasks are doubled where their Python overhead would still show: beside a bare copy, and with steps' many calls.
    """
    columns = pipeline.table.columns.values()
    is_quick = not (transfer.upload or pipeline.steps or any(column.costly for column in columns))
    if pipeline.host_steps or (is_quick and len(columns) > 1):
        return 2 * TASK_BYTES
    return TASK_BYTES


def _task_rows(pipeline: Pipeline, steps: list[Step], task_bytes: int) -> int:
    """Return the rows of a task that goes through ``steps`` whole. They may enlarge a sample, or hide its size."""
    rows = min(task_bytes // max(1, pipeline.row_bytes), _MAX_ROWS)
    fields = pipeline.table.fields
    changed = {name for step in steps for name in step.names if role_of(name) != LABEL}
    for step in steps:
        fields = step.output(fields)
        # A task is allowed the growth from bytes to floats, and no more.
        field_bytes = [bytes_of(fields[name]) for name in step.names if name in fields]
        rows = min(rows, 4 * task_bytes // max(1, *field_bytes))
    is_known = all(fields[name].stacks for name in changed if name in fields)
    if not is_known or any(isinstance(step, BySize) for step in steps):
        return 1
    return max(1, rows)


def _before_custom_code(pipeline: Pipeline) -> list[Step]:
    first = next(index for index, step in enumerate(pipeline.steps) if step.runs_custom_code)
    return list(pipeline.steps[:first])


def batch_runner(backend: Backend, transfer: Transfer, keeps_custom_code: bool) -> Runner:
    """Return the runner for a dataset that is read a whole batch at a time."""
    pipeline = backend.pipeline
    waits_for_caller = keeps_custom_code and pipeline.runs_custom_code
    loads = _loads(pipeline, transfer, waits_for_caller) | dict(backend.loads)
    if waits_for_caller:
        steps = _before_custom_code(pipeline)
    else:
        steps = list(pipeline.steps)
    rows = _task_rows(pipeline, steps, backend.task_bytes or _task_bytes(pipeline, transfer))
    if waits_for_caller and loads:
        rows = 1  # What has not been read cannot be split into batches.
    stages = with_batch_splitting(pipeline).stages(transfer.upload, loads)
    return Runner(
        [*stages, *transfer.closing],
        transfer,
        keeps_custom_code,
        pipeline,
        is_random=pipeline.is_random,
        task_rows=rows,
        footprint=Footprint.of(pipeline),
        decoders=backend.decoders,
    )


@dataclass(frozen=True)
class _Collate:
    """A stage that calls a ``collate_fn`` on what ``read`` returns for one batch."""

    read: Callable[[Batch], Any]
    collate_fn: Callable[[Any], Any]
    runs_custom_code: bool = True

    def __call__(self, batch: Batch) -> list[Any]:
        samples = self.read(batch)
        with timing.stage("transform"):
            return [self.collate_fn(samples)]


def _keys_of(batch: Batch) -> list[Any]:
    return batch.indices.tolist() if isinstance(batch.indices, np.ndarray) else batch.indices


def _read_as_torch(dataset: Any, is_batched: bool, batch: Batch) -> Any:
    if not is_batched:
        return dataset[_keys_of(batch)[0]]
    getitems = getattr(dataset, "__getitems__", None)
    if getitems:
        return getitems(_keys_of(batch))
    return [dataset[key] for key in _keys_of(batch)]


def _read_items(pipeline: Pipeline, is_batched: bool, batch: Batch) -> Any:
    seeds: Any = batch.seeds
    if seeds is None:
        seeds = [None] * len(batch)
    items = [pipeline.item(key, seed) for key, seed in zip(_keys_of(batch), seeds, strict=True)]
    return items if is_batched else items[0]


@dataclass(frozen=True)
class CollateOptions:
    """The options for collating batches, which select a runner. A worker process makes its own runner from them."""

    collate_fn: Callable[[Any], Any]
    is_batched: bool  # If not, each of the sampler's keys gives a whole batch, as with torch's batch_size=None.
    has_plain_keys: bool = True  # whether the sampler yields integers, and not lists or slices
    pad: float | None = None

    @property
    def takes_rows(self) -> bool:
        """Whether each batch of keys is a list of integers."""
        return self.is_batched and self.has_plain_keys

    def collate_for(self, dataset: Any) -> Callable[[Any], Any]:
        """Return the ``collate_fn``, or with ``pad`` one that pads."""
        if self.pad is None:
            return self.collate_fn
        return PaddingCollate(self.pad, paths_to(IMAGE, dataset), paths_to(MASK, dataset))

    def whole_batches(self, dataset: Any) -> Pipeline | None:
        """Return the dataset's pipeline, if that alone makes the batches."""
        if not self.takes_rows or self.collate_fn is not default_collate:
            return None
        pipeline = pipeline_of(dataset)
        if pipeline is None or self.pad is None:
            return pipeline
        if not can_pad(pipeline):
            return None
        return with_padding(pipeline, self.pad)

    def of_samples(self, dataset: Any) -> Pipeline | None:
        """Return the dataset's pipeline, if that makes the samples that the ``collate_fn`` is given."""
        takes_keys = self.takes_rows or opened_in(dataset)
        if takes_keys and gives_samples_of_pipeline(dataset):
            return pipeline_of(dataset)
        return None

    def sample_runner(self, dataset: Any, transfer: Transfer, keeps_custom_code: bool) -> Runner:
        """Return the runner for a custom ``collate_fn``, or for a dataset that only Python can read."""
        closing = [*transfer.upload, *transfer.closing]
        if self.pad is not None:
            padding = replace(self, collate_fn=self.collate_for(dataset), pad=None)
            return padding.sample_runner(dataset, transfer, keeps_custom_code)
        pipeline = self.of_samples(dataset)
        if pipeline is None:
            collate = _Collate(functools.partial(_read_as_torch, dataset, self.is_batched), self.collate_fn)
            return Runner([collate, *closing], transfer, keeps_custom_code)
        if self.takes_rows:
            before_packing = pipeline.stages()[:-1]
            collate = _Collate(pipeline.packer.samples, self.collate_fn)
            stages: list[Stage] = [*before_packing, collate, *closing]
            footprint = Footprint.of(pipeline)
            return Runner(stages, transfer, keeps_custom_code, pipeline, pipeline.is_random, footprint=footprint)
        is_custom = pipeline.runs_custom_code or self.collate_fn not in (default_collate, default_convert)
        collate = _Collate(functools.partial(_read_items, pipeline, self.is_batched), self.collate_fn, is_custom)
        return Runner([collate, *closing], transfer, keeps_custom_code, None, pipeline.is_random)

    def runner(self, dataset: Any, transfer: Transfer, keeps_custom_code: bool) -> Runner:
        """Return a batched runner if the dataset allows one, and otherwise one that works per sample."""
        if pipeline := self.whole_batches(dataset):
            return batch_runner(Backend(pipeline), transfer, keeps_custom_code)
        return self.sample_runner(dataset, transfer, keeps_custom_code)
