"""Reads the frames in blocks, on threads that also run the thread-safe functions."""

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
from ..loading.device.transfer import transfer_to
from ..loading.execution.executor import execute
from ..loading.execution.memory_budget import ALONE, MemoryBudget, budget_for, default_threads
from ..loading.execution.prefetch import Prefetcher
from ..loading.execution.runners import Recipe, Runner, batch_runner
from ..loading.execution.tasks import Task, tasks_of
from ..loading.sampling import order
from ..loading.sampling.block_sizes import WINDOW_MB
from ..storage.chunk_cache import more_room
from ..table.field import ANYTHING
from .caller import Caller, Computed
from .copy_on_write import SharingTransfer

_BLOCK_BYTES = 4 << 20


def _frames_of(dataset: Any, batch: Any) -> torch.Tensor:
    return as_tensor(batch[place_of_images(dataset)] if isinstance(batch, list | tuple | dict) else batch)  # type: ignore[index]


def _pipeline_of_frames(dataset: Any) -> Pipeline | None:
    """The pipeline that reads the frames. Unless a transform may need the other fields, it reads none of those."""
    if (pipeline := pipeline_of(dataset)) is None:
        return None
    name = name_of_images(pipeline)
    if (field := pipeline.fields[name]).kind == ANYTHING:
        return pipeline
    if not field.stacks:
        raise ValueError(f"apply needs arrays of one shape, but {name!r} is {field}.")
    steps = tuple(step for step in pipeline.steps if name in step.names)
    names = [column for column in pipeline.table.columns if any(column in step.names for step in steps)]
    return Pipeline(pipeline.table.only(names or [name]), steps, name)


def example_of(dataset: Any, index: int) -> torch.Tensor:
    """A tensor with the shape and dtype of a frame."""
    pipeline = _pipeline_of_frames(dataset)
    if pipeline is None or (field := pipeline.fields[name_of_images(pipeline)]).kind == ANYTHING:
        return _frames_of(dataset, dataset[index])
    return torch.empty(field.shape, dtype=field.dtype, device="meta")  # type: ignore[arg-type]


def block_frames(frame_bytes: int, step: int, most: int) -> int:
    """How many frames to read at a time, given that the size of every stack divides ``step``.

    It is a power of two times ``step``, so that the stacks are views of one block. If it can, it stays within ``most``.
    """
    fitting = min(_BLOCK_BYTES // max(1, frame_bytes), 1 << 14, most) // step
    return step << max(0, fitting.bit_length() - 1)


class _WithFunctions(Runner):
    """Runs functions on each block on the thread that has read it, while the block is in that core's cache."""

    def __init__(self, inner: Runner, dataset: Any, callers: Sequence[Caller], shared: bool) -> None:
        vars(self).update(vars(inner))
        self._dataset, self._callers, self._shared = dataset, callers, shared
        self.task_rows = 1
        self.footprint = inner.footprint._replace(row=4 * inner.footprint.row)  # A function's floats need room too.

    def start(self, task: Task, flight: MemoryBudget = ALONE) -> Any:
        (batch,) = super().finish(super().start(task, flight))
        block = _frames_of(self._dataset, batch)
        return block, {caller: caller.run_ahead(task.starts[0], block, self._shared) for caller in self._callers}

    def finish(self, piece: Any) -> Iterable[Any]:
        return [piece]


def read_blocks(
    dataset: Any, frames: np.ndarray, size: int, device: torch.device, callers: Sequence[Caller]
) -> Generator[tuple[torch.Tensor, dict[Caller, Computed]], None, None]:
    """Blocks of ``size`` frames, each with the results of those callers that have run on it already."""
    pipeline, on_host = _pipeline_of_frames(dataset), device.type == "cpu"
    # The user's own reading code runs on the caller's thread, and so must all that follows it.
    is_read_ahead = on_host and pipeline is not None and not pipeline.runs_custom_code
    ahead = [caller for caller in callers if is_read_ahead and caller.can_run_ahead(size)]
    threads = resources.cores() if ahead else default_threads(pipeline)
    shared = on_host and len(callers) > 1
    transfer = SharingTransfer(threads) if shared else transfer_to(device, False, threads)
    if pipeline is None:
        runner = Recipe(default_collate, is_batched=True).runner(dataset, transfer, keeps_user_code=True)
    else:
        runner = batch_runner(with_kernel(pipeline, transfer, "auto"), transfer, keeps_user_code=True)
    runner = _WithFunctions(runner, dataset, ahead, shared) if ahead else runner
    seed = (int(rng.new_seeds(1)[0]),) if runner.is_random else ()
    rows = 1 if shared else runner.task_rows
    tasks = tasks_of(frames, order.steps(len(frames), size, False, 0, 1), rows, seed, seed)
    flight = budget_for(runner.footprint, max(1, rows // size) * size, threads if runner.ahead else 0, prefetch=2)
    run = functools.partial(execute, runner, flight=flight, threads=threads, totals=defaultdict(float))
    # The chunks of a scan may each span many of its lines, and must stay decoded until those have all been read.
    room = min(2 * pipeline.table.lead.chunk_bytes, resources.cache_budget()) if pipeline else 0
    with (
        closing(Prefetcher(pipeline.table, WINDOW_MB).run(run, tasks, False) if pipeline else run(tasks)) as results,
        more_room(room),
    ):
        for _, batches in results:
            yield from batches if ahead else ((_frames_of(dataset, batch), {}) for batch in batches)
