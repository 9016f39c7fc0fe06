"""A loader's stages, from a task to its batches, and the place at which they move to the caller's thread."""

import functools
import itertools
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
from .split_batches import with_sharing
from .tasks import Task

TASK_BYTES = 4 << 20  # that a task reads: enough to make the cost of a queue and a thread vanish
_MOST_ROWS = 1 << 14


def _runs_user_code(stage: Stage) -> bool:
    return getattr(stage, "runs_custom_code", False)


def _finish_images(needed: set[str], batch: Batch) -> Batch:
    """Does the work that steps have only noted, unless a later step needs the field, to spare the caller's thread."""
    for name, values in batch.values.items():
        if isinstance(values, Images) and name not in needed:
            batch.values[name] = values.stacked()
    return batch


@dataclass
class Runner:
    """Makes the batches of one task. Several threads use a runner at once."""

    stages: list[Stage]
    transfer: Transfer
    keeps_user_code: bool  # whether the user's code runs on the caller's thread
    pipeline: Pipeline | None = None  # if the stages are a pipeline's, and so take only sample numbers
    is_random: bool = False
    task_rows: int = 1  # how many samples a task should have
    footprint: Footprint = Footprint()
    decoders: Mapping[str, str] = field(default_factory=dict)  # in words, for each column that a backend reads

    def __post_init__(self) -> None:
        users = [place for place, stage in enumerate(self.stages) if _runs_user_code(stage)]
        self.runs_custom_code = bool(users)
        self.waits_for_caller = self.runs_custom_code and self.keeps_user_code
        cut = users[0] if self.waits_for_caller else self.stages.index(self.transfer.first_on_caller)
        self.ahead, self._on_caller = self.stages[:cut], self.stages[cut:]
        if self.waits_for_caller and self.pipeline and not self.transfer.upload:
            needed = {name for stage in self._on_caller if isinstance(stage, Step) for name in stage.names}
            self.ahead.append(functools.partial(_finish_images, needed))

    def start(self, task: Task, flight: MemoryBudget = ALONE) -> Any:
        """Does all that a loader thread can do."""
        table = self.pipeline.table if self.pipeline else None
        samples = task.samples if table is None else as_indices(task.samples, table.count)  # Kernels check no bounds.
        seeds = task.seeds() if self.is_random else None
        batch = Batch(table, samples, seeds, task.sizes, self.transfer.memory, flight.sharing, flight.room)
        batch.has_fixed_seed = task.has_fixed_seed
        return run(self.ahead, batch)

    def warm_up(self) -> None:
        """Takes one sample as far as the user's code. Forked workers then inherit the compiled loops that it needs."""
        if self.pipeline and self.pipeline.table.count:
            read, *_ = self.pipeline.stages()
            stages: Any = [read, *itertools.takewhile(bool, (step.for_warm_up() for step in self.pipeline.steps))]
            with suppress(DataError, ValueError):  # A fault is reported when that sample's batch is due.
                run(stages, Batch(self.pipeline.table, np.zeros(1, np.int64), np.zeros(1, np.uint64), [1]))

    def pieces(self, started: Any, threads: int) -> Iterable[Any]:
        """What ``finish`` is to be called on. The user's code gets each batch when that is due, as in torch."""
        if not self.waits_for_caller:
            return [started]
        started.threads = threads
        return started.split() if len(started.sizes) > 1 else [started]

    def finish(self, piece: Any) -> Iterable[Any]:
        """Does the rest, on the caller's thread, and gives the batches."""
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
    """All rows of a column with cache="device", as bytes. The first loader on each GPU uploads them."""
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
    """Only the rows' numbers cross."""
    cached = _copy_on_device(column, transfer)

    def gather(rows: torch.Tensor) -> torch.Tensor:
        return cached.index_select(0, rows).view(torch_dtype(column.dtype)).view(-1, *column.shape)

    return lambda rows, threads: Load(rows.shape, rows.dtype, functools.partial(np.copyto, src=rows), on_receipt=gather)


def _loads(pipeline: Pipeline, transfer: Transfer, waits_for_caller: bool) -> dict[str, MakeLoad]:
    """How the upload reads the columns that no step needs on the host."""
    # An upload that follows the user's code runs on the caller's thread, which should not have to read.
    loads = {} if waits_for_caller or not transfer.upload else pipeline.direct_loads
    if isinstance(transfer, CudaTransfer):
        on_host = {name for step in pipeline.host_steps for name in step.names}
        for name, column in pipeline.table.columns.items():
            if column.on_devices is not None and name not in on_host and not column.dtype.hasobject:
                loads[name] = _from_device_cache(column, transfer)
    return loads


def _task_bytes(pipeline: Pipeline, transfer: Transfer) -> int:
    """A task's own Python would still show beside a bare copy of samples, and with the many calls that steps make."""
    columns = pipeline.table.columns.values()
    is_quick = not (transfer.upload or pipeline.steps or any(column.costly for column in columns))
    return 2 * TASK_BYTES if pipeline.host_steps or (is_quick and len(columns) > 1) else TASK_BYTES


def _task_rows(pipeline: Pipeline, steps: list[Step], task_bytes: int) -> int:
    """For a task that goes through ``steps`` as a whole. Those may enlarge a sample, or make that unknown."""
    rows = min(task_bytes // max(1, pipeline.row_bytes), _MOST_ROWS)
    fields = pipeline.table.fields
    changed = {name for step in steps for name in step.names if role_of(name) != LABEL}
    for step in steps:
        fields = step.output(fields)
        # A task is allowed the growth from bytes to floats, and no more.
        rows = min(rows, 4 * task_bytes // max(1, *(bytes_of(fields[name]) for name in step.names if name in fields)))
    is_known = all(fields[name].stacks for name in changed if name in fields)
    return max(1, rows) if is_known and not any(isinstance(step, BySize) for step in steps) else 1


def _before_user_code(pipeline: Pipeline) -> list[Step]:
    first = next(place for place, step in enumerate(pipeline.steps) if step.runs_custom_code)
    return list(pipeline.steps[:first])


def batch_runner(backend: Backend, transfer: Transfer, keeps_user_code: bool) -> Runner:
    """For a dataset that is read a whole batch at a time."""
    pipeline = backend.pipeline
    waits_for_caller = keeps_user_code and pipeline.runs_custom_code
    loads = _loads(pipeline, transfer, waits_for_caller) | dict(backend.loads)
    steps = _before_user_code(pipeline) if waits_for_caller else list(pipeline.steps)
    rows = _task_rows(pipeline, steps, backend.task_bytes or _task_bytes(pipeline, transfer))
    if waits_for_caller and loads:
        rows = 1  # What has not been read cannot be split into batches.
    return Runner(
        [*with_sharing(pipeline).stages(transfer.upload, loads), *transfer.closing],
        transfer,
        keeps_user_code,
        pipeline,
        pipeline.is_random,
        rows,
        Footprint.of(pipeline),
        backend.decoders,
    )


@dataclass(frozen=True)
class _Collate:
    """Calls a ``collate_fn`` on what ``read`` gives for one batch."""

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
    many = getattr(dataset, "__getitems__", None)
    return many(_keys_of(batch)) if many else [dataset[key] for key in _keys_of(batch)]


def _read_items(pipeline: Pipeline, is_batched: bool, batch: Batch) -> Any:
    seeds = [None] * len(batch) if batch.seeds is None else batch.seeds
    items = [pipeline.item(key, seed) for key, seed in zip(_keys_of(batch), seeds, strict=True)]
    return items if is_batched else items[0]


@dataclass(frozen=True)
class Recipe:
    """What a loader's batches are made of. A worker process makes its own runner from this."""

    collate_fn: Callable[[Any], Any]
    is_batched: bool  # If not, each of the sampler's keys gives a whole batch, as with torch's batch_size=None.
    has_plain_keys: bool = True  # whether the sampler gives numbers, and not lists or slices
    pad: float | None = None

    @property
    def takes_rows(self) -> bool:
        """Whether each batch is a list of numbers."""
        return self.is_batched and self.has_plain_keys

    def collate_for(self, dataset: Any) -> Callable[[Any], Any]:
        """The ``collate_fn``, or with ``pad`` one that pads."""
        if self.pad is None:
            return self.collate_fn
        return PaddingCollate(self.pad, paths_to(IMAGE, dataset), paths_to(MASK, dataset))

    def whole_batches(self, dataset: Any) -> Pipeline | None:
        """The dataset's pipeline, if that alone makes the batches."""
        is_plain = self.takes_rows and self.collate_fn is default_collate
        pipeline = pipeline_of(dataset) if is_plain else None
        if pipeline is None or self.pad is None:
            return pipeline
        return with_padding(pipeline, self.pad) if can_pad(pipeline) else None

    def of_samples(self, dataset: Any) -> Pipeline | None:
        """The dataset's pipeline, if that makes what the ``collate_fn`` is given."""
        takes_keys = self.takes_rows or opened_in(dataset)
        return pipeline_of(dataset) if takes_keys and gives_samples_of_pipeline(dataset) else None

    def sample_runner(self, dataset: Any, transfer: Transfer, keeps_user_code: bool) -> Runner:
        """For a ``collate_fn``, and for a dataset that only Python can read."""
        closing = [*transfer.upload, *transfer.closing]
        if self.pad is not None:
            padding = replace(self, collate_fn=self.collate_for(dataset), pad=None)
            return padding.sample_runner(dataset, transfer, keeps_user_code)
        pipeline = self.of_samples(dataset)
        if pipeline is None:
            collate = _Collate(functools.partial(_read_as_torch, dataset, self.is_batched), self.collate_fn)
            return Runner([collate, *closing], transfer, keeps_user_code)
        if self.takes_rows:
            stages: list[Stage] = [
                *pipeline.stages()[:-1],
                _Collate(pipeline.packer.samples, self.collate_fn),
                *closing,
            ]
            return Runner(
                stages, transfer, keeps_user_code, pipeline, pipeline.is_random, footprint=Footprint.of(pipeline)
            )
        is_users = pipeline.runs_custom_code or self.collate_fn not in (default_collate, default_convert)
        collate = _Collate(functools.partial(_read_items, pipeline, self.is_batched), self.collate_fn, is_users)
        return Runner([collate, *closing], transfer, keeps_user_code, None, pipeline.is_random)

    def runner(self, dataset: Any, transfer: Transfer, keeps_user_code: bool) -> Runner:
        if pipeline := self.whole_batches(dataset):
            return batch_runner(Backend(pipeline), transfer, keeps_user_code)
        return self.sample_runner(dataset, transfer, keeps_user_code)
