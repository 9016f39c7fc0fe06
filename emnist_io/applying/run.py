"""Read once, feed every function, and merge the ranks' results."""

import functools
import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import distributed
from torch.utils.data import default_collate

from ..base.progress import progress_bar
from ..base.resources import process_group
from ..datasets.frames import FrameDataset
from ..datasets.indices import as_indices
from ..datasets.planning import name_of_images, opened_in, place_of_images, plan_for, refuse_path
from ..formats.hdf5 import open_frames
from ..formats.hdf5.checksums import RESULTS
from ..formats.hdf5.library import opened
from ..formats.hdf5.output import new_file
from ..loading import cuda as cudas
from ..loading import order
from ..loading.ahead import Ahead
from ..loading.blocks import WINDOW_MB
from ..loading.executor import default_threads, execute, tasks_of
from ..loading.kernel_decoding import decoding_runner
from ..loading.runners import SampleRunner
from ..loading.transfer import transfer_to
from ..plans.plan import Plan
from ..plans.steps import Cast
from ..storage.atomic import atomic_file, refuse_existing, resolved
from ..storage.paths import PathLike
from ..table.field import storable
from .caller import Caller
from .functions import Function
from .results import Reduced, Result, Rows, RowsInFile, create_array
from .sharing import SharingTransfer

_BLOCK_BYTES = 4 << 20

Values = dict[str, torch.Tensor | None]  # None: the rows are in a file, or this rank had no frames


def _frames_of(dataset: Any, batch: Any) -> torch.Tensor:
    return torch.as_tensor(batch[place_of_images(dataset)] if isinstance(batch, list | tuple | dict) else batch)  # type: ignore[index]


def _plan_of_frames(dataset: Any) -> Plan | None:
    """The plan that reads the frames, and no other field."""
    if (plan := plan_for(dataset)) is None:
        return None
    name = name_of_images(plan)
    if not all(isinstance(step, Cast) for step in plan.steps[name]):
        return None  # A transform may give frames of any shape, which only a sample can show.
    if not plan.field(name).stacks:
        raise ValueError(f"apply needs arrays of one shape, but {name!r} is {plan.field(name)}.")
    return plan.only(name)


def _example(dataset: Any, index: int) -> torch.Tensor:
    """A tensor with the shape and dtype of a frame."""
    if plan := _plan_of_frames(dataset):
        return torch.empty(plan.table.lead.shape, dtype=plan.field(str(plan.packing)).dtype, device="meta")
    return _frames_of(dataset, dataset[index])


def _blocks(
    dataset: Any, frames: np.ndarray, size: int, device: torch.device, shared: bool
) -> Generator[Any, None, None]:
    """The frames, ``size`` at a time. ``shared``: several functions will be given each block."""
    plan, threads = _plan_of_frames(dataset), default_threads()
    shared = shared and device.type == "cpu"
    transfer = SharingTransfer(threads) if shared else transfer_to(device, False, threads)
    runner = decoding_runner(plan, transfer, "auto") if plan else SampleRunner(dataset, default_collate, transfer)
    steps = order.steps(len(frames), size, False, 0, 1)
    tasks = tasks_of(frames, steps, 1 if shared else runner.task_rows)
    run = functools.partial(execute, runner, batch_size=size, threads=threads, prefetch=2, totals=defaultdict(float))
    with closing(Ahead(plan.table, WINDOW_MB).run(run, tasks, False) if plan else run(tasks)) as results:
        for _, batches in results:
            yield from (_frames_of(dataset, batch) for batch in batches)


def _share(frames: np.ndarray, step: int, rank: int, world_size: int) -> np.ndarray:
    """Cut between stacks, so that each function sees the stacks that a single process would give it."""
    stacks = -(-len(frames) // step)
    return frames[stacks * rank // world_size * step : stacks * (rank + 1) // world_size * step]


def _block_frames(frame_bytes: int, step: int) -> int:
    """A power of two times ``step``, so that fixed and "auto" stacks alike are views of one block."""
    if step * frame_bytes > 8 * _BLOCK_BYTES:
        step = 1
    fitting = min(_BLOCK_BYTES // max(1, frame_bytes), 1 << 14) // step
    return step << max(0, fitting.bit_length() - 1)


def _compute(
    dataset: Any,
    functions: Mapping[str, Function],
    frames: np.ndarray,
    example: torch.Tensor,
    step: int,
    file: Any,
    device: cudas.Device,
    progress: bool | None,
) -> Values:
    def result(name: str, function: Function) -> Result:
        if function.reduce is not None:
            return Reduced(function.reduce)
        return Rows(len(frames)) if file is None else RowsInFile(file, name, len(frames))

    if not len(frames):
        return dict.fromkeys(functions)
    callers = [Caller(name, each, result(name, each), frames, example) for name, each in functions.items()]
    blocks = _blocks(dataset, frames, _block_frames(example.nbytes, step), cudas.resolve(device), len(callers) > 1)
    with closing(blocks), progress_bar(len(frames), "frames", progress) as bar, torch.no_grad():
        for stack in blocks:
            for caller in callers:
                caller.feed(stack, shared=caller is not callers[-1])
            bar.update(len(stack))
    return {name: caller.finish() for name, caller in zip(functions, callers, strict=True)}


@contextmanager
def _together(world_size: int, device: torch.device) -> Iterator[list[Any]]:
    """Yields a list for this rank's contribution, which afterwards holds every rank's.

    If the block fails on one rank it fails on all, so that none is left waiting.
    """
    mine: list[Any] = []
    if world_size == 1:
        yield mine
        return
    everyone: list[Any] = [None] * world_size
    try:
        yield mine
    except Exception as error:
        with cudas.as_current(device):
            distributed.all_gather_object(everyone, f"{type(error).__name__}: {error}")
        raise
    with cudas.as_current(device):
        distributed.all_gather_object(everyone, mine)
    for rank, found in enumerate(everyone):
        if isinstance(found, str):
            raise RuntimeError(f"apply failed on rank {rank}: {found}")
    mine[:] = [item for found in everyone for item in found]


def _merged(name: str, function: Function, shares: list[Values]) -> torch.Tensor | None:
    values = [value for share in shares if (value := share[name]) is not None]
    if len(values) < 2:
        return next(iter(values), None)
    kinds = {(value.dtype, value.shape[function.reduce is None :]) for value in values}
    if len(kinds) > 1:
        raise ValueError(f"{name!r} returned rows of different shapes or dtypes on different ranks: {kinds}.")
    if function.reduce is None:
        return torch.cat(values)
    total = Reduced(function.reduce)
    total.add(torch.stack(values))
    return total.value()


def _join_files(file: Any, parts: list[str], name: str, count: int) -> None:
    done = 0
    for part in parts:
        with opened(part) as source:
            if name not in source:
                continue
        (rows,) = open_frames(part, name)
        array = file[name] if done else create_array(file, name, (count, *rows.shape), rows.dtype)
        for slab in rows.slabs():
            array[done : done + len(slab)] = rows.take(slab)
            done += len(slab)


@contextmanager
def _results_file(path: PathLike, overwrite: bool) -> Iterator[h5py.File]:
    with atomic_file(path, overwrite) as partial, new_file(partial, RESULTS) as (file, _):
        yield file


def _check_arguments(dataset: Any, functions: Mapping[str, Function], out: PathLike | None, overwrite: bool) -> None:
    refuse_path(dataset)
    if not isinstance(functions, Mapping) or not functions:
        raise TypeError('functions must be a dict such as {"name": per_frame(fn)}.')
    for name, function in functions.items():
        if not isinstance(function, Function):
            raise TypeError(f"Wrap the function {name!r} in per_frame, per_stack, per_tile or per_partition.")
    if out is not None:
        if any(resolved(out) in map(resolved, each.paths) for each in opened_in(dataset)):
            raise ValueError(f"out={str(out)!r} is the dataset's own file, which the results would replace.")
        refuse_existing(out, overwrite)


def apply(
    dataset: Any,
    functions: Mapping[str, Function],
    device: cudas.Device = None,
    *,
    frames: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Read and decode ``dataset`` once, and run all ``functions`` over it. Returns a tensor for each name.

    Inside a process group every rank must call this; each takes a share, and all get the whole result.

    Args:
        dataset: Any of our datasets. Of labelled images, the functions get the images.
        functions: Names, each with a ``per_frame``, ``per_stack``, ``per_tile`` or ``per_partition``.
        device: Where the functions' inputs are.
        frames: A slice, a mask or a list of indices. Rows come in that order.
        out: An HDF5 file for the results, written atomically. Rows then come back as ``FrameDataset``s.
        overwrite: Replace ``out`` if it exists.
        progress: Show a bar. By default, only on a terminal.
    """
    _check_arguments(dataset, functions, out, overwrite)
    chosen = as_indices(slice(None) if frames is None else frames, len(dataset))
    if not len(chosen):
        raise ValueError("There are no frames to apply the functions to.")
    (rank, world_size), target = process_group(), cudas.resolve(device)
    example = _example(dataset, int(chosen[0]))
    sizes = [
        each.frames(tuple(example.shape), example.nbytes) or 1
        for each in functions.values()
        if each.unit != "partition"
    ]
    step = math.lcm(*sizes)
    # With several ranks each writes its rows to a file of its own, and rank 0 joins those.
    parts = [] if out is None or world_size == 1 else [f"{resolved(out)}.rank{n}.partial" for n in range(world_size)]
    with ExitStack() as stack:
        file = None
        with _together(world_size, target) as shares, ExitStack() as own:
            if parts:
                stack.callback(Path(parts[rank]).unlink, missing_ok=True)
                file = own.enter_context(_results_file(parts[rank], overwrite=True))
            elif out is not None:
                file = stack.enter_context(_results_file(out, overwrite))
            mine = _share(chosen, step, rank, world_size)
            values = _compute(dataset, functions, mine, example, step, file, device, False if rank else progress)
            shares.append(values if world_size == 1 else {k: v if v is None else v.cpu() for k, v in values.items()})
        results = {name: _merged(name, function, shares) for name, function in functions.items()}
        with _together(world_size, target), ExitStack() as own:
            if out is not None and rank == 0:
                file = own.enter_context(_results_file(out, overwrite)) if parts else file
                for name, value in results.items():
                    if value is not None:
                        create_array(file, name, tuple(value.shape), storable(value).dtype)[()] = storable(value)
                    elif parts:
                        _join_files(file, parts, name, len(chosen))
    return {
        name: FrameDataset(str(out), name) if value is None else value.to(target) for name, value in results.items()
    }
