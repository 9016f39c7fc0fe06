"""Read the frames in blocks, on threads that also run the thread-safe functions."""

import functools
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..base import resources, rng
from ..base.tensors import as_tensor
from ..datasets.adapters.queries import name_of_images, pipeline_of, place_of_images
from ..datasets.pipeline import Pipeline
from ..loading.backends.kernel_decoding import with_kernel
from ..loading.device.transfer import Transfer, transfer_to
from ..loading.execution.executor import Results, execute
from ..loading.execution.memory_budget import ALONE, MemoryBudget, budget_for, default_threads
from ..loading.execution.prefetch import Prefetcher
from ..loading.execution.runners import CollateOptions, Runner, batch_runner
from ..loading.execution.tasks import Task, tasks_of
from ..loading.sampling import order
from ..loading.sampling.block_sizes import WINDOW_MB
from ..storage.chunk_cache import more_room
from ..table.field import ANYTHING
from .caller import Caller, Computed
from .copy_on_write import SharingTransfer

_BLOCK_BYTES = 4 << 20
_MAX_BLOCK_FRAMES = 1 << 14


def _frames_of(dataset: Any, batch: Any) -> torch.Tensor:
    if isinstance(batch, list | tuple | dict):
        batch = batch[place_of_images(dataset)]  # type: ignore[index]
    return as_tensor(batch)


def _pipeline_of_frames(dataset: Any) -> Pipeline | None:
    """Return the pipeline that reads the frames. It reads other fields only if a transform may need them."""
    pipeline = pipeline_of(dataset)
    if pipeline is None:
        return None
    name = name_of_images(pipeline)
    field = pipeline.fields[name]
    if field.kind == ANYTHING:
        return pipeline
    if not field.stacks:
        raise ValueError(f"apply needs arrays of one shape, but {name!r} is {field}.")
    steps = tuple(step for step in pipeline.steps if name in step.names)
    names = [column for column in pipeline.table.columns if any(column in step.names for step in steps)]
    return Pipeline(pipeline.table.only(names or [name]), steps, name)


def example_of(dataset: Any, index: int) -> torch.Tensor:
    """Return a tensor with the shape and dtype of a frame. Frame ``index`` is read only if those are not declared."""
    pipeline = _pipeline_of_frames(dataset)
    if pipeline is not None:
        field = pipeline.fields[name_of_images(pipeline)]
        if field.kind != ANYTHING:
            return torch.empty(field.shape, dtype=field.dtype, device="meta")  # type: ignore[arg-type]
    return _frames_of(dataset, dataset[index])


def block_frames(frame_bytes: int, period: int, max_frames: int) -> int:
    """Return how many frames to read at a time, given that the size of every stack divides ``period``.

    It is a power of two times ``period``, so that the stacks are views of one block. If it can, it stays within
    ``max_frames``.
    """
    fitting = min(_BLOCK_BYTES // max(1, frame_bytes), _MAX_BLOCK_FRAMES, max_frames) // period
    doublings = max(0, fitting.bit_length() - 1)
    return period << doublings


class _WithFunctions(Runner):
    """Runs functions on each block on the thread that has read it, while the block is in that core's cache."""

    def __init__(self, inner: Runner, dataset: Any, callers: Sequence[Caller], shared: bool) -> None:
        vars(self).update(vars(inner))
        self._dataset = dataset
        self._callers = callers
        self._shared = shared
        self.task_rows = 1
        self.footprint = inner.footprint._replace(row=4 * inner.footprint.row)  # A function's floats need room too.

    def start(self, task: Task, budget: MemoryBudget = ALONE) -> Any:
        (batch,) = super().finish(super().start(task, budget))
        block = _frames_of(self._dataset, batch)
        return block, {caller: caller.run_ahead(task.starts[0], block, self._shared) for caller in self._callers}

    def finish(self, piece: Any) -> Iterable[Any]:
        return [piece]


def _runner_for(dataset: Any, pipeline: Pipeline | None, transfer: Transfer) -> Runner:
    if pipeline is None:
        return CollateOptions(default_collate, is_batched=True).runner(dataset, transfer, keeps_custom_code=True)
    return batch_runner(with_kernel(pipeline, transfer, "auto"), transfer, keeps_custom_code=True)


def _run_tasks(
    runner: Runner, pipeline: Pipeline | None, frames: np.ndarray, block_size: int, task_rows: int, threads: int
) -> Results:
    """Read ``frames`` in order with the loader's executor, within its memory budget. Each batch is a block."""
    seed: tuple[int, ...] = ()
    if runner.is_random:
        seed = (int(rng.new_seeds(1)[0]),)
    tasks = tasks_of(frames, order.steps(len(frames), block_size, False, 0, 1), task_rows, seed, seed)
    frames_per_task = max(1, task_rows // block_size) * block_size
    budget = budget_for(runner.footprint, frames_per_task, threads if runner.ahead else 0, prefetch=2)
    run = functools.partial(execute, runner, budget=budget, threads=threads, totals=defaultdict(float))
    if pipeline:
        return Prefetcher(pipeline.table, WINDOW_MB).run(run, tasks, False)
    return run(tasks)


def read_blocks(
    dataset: Any, frames: np.ndarray, block_size: int, device: torch.device, callers: Sequence[Caller]
) -> Generator[tuple[torch.Tensor, dict[Caller, Computed]], None, None]:
    """Yield blocks of ``block_size`` frames, each with the results of those callers that have run on it already."""
    pipeline = _pipeline_of_frames(dataset)
    on_host = device.type == "cpu"
    shared = on_host and len(callers) > 1

    # Custom reading code runs on the calling thread, and so must all that follows it.
    threaded_callers = []
    if on_host and pipeline is not None and not pipeline.runs_custom_code:
        threaded_callers = [caller for caller in callers if caller.can_run_ahead(block_size)]
    threads = resources.cores() if threaded_callers else default_threads(pipeline)

    transfer = SharingTransfer(threads) if shared else transfer_to(device, False, threads)
    runner = _runner_for(dataset, pipeline, transfer)
    if threaded_callers:
        runner = _WithFunctions(runner, dataset, threaded_callers, shared)
    task_rows = 1 if shared else runner.task_rows  # SharingTransfer needs one block for each task.

    # The chunks of a scan may each span many of its lines, and must stay decoded until those have all been read.
    chunk_cache_bytes = 0
    if pipeline:
        chunk_cache_bytes = min(2 * pipeline.table.lead.chunk_bytes, resources.cache_budget())

    results = _run_tasks(runner, pipeline, frames, block_size, task_rows, threads)
    with closing(results), more_room(chunk_cache_bytes):
        for _, batches in results:
            if threaded_callers:
                yield from batches
            else:
                yield from ((_frames_of(dataset, batch), {}) for batch in batches)
