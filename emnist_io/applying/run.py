"""Read once, feed every function, and merge the ranks' results."""

import functools
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..base import resources
from ..base.choices import COMPRESSIONS
from ..base.errors import DataError, check_choice
from ..base.progress import progress_bar
from ..base.resources import process_group
from ..datasets.adapters.queries import opened_in, refuse_path
from ..datasets.files.frames import FrameDataset, scan_hint
from ..datasets.indices import as_indices
from ..loading.device import cuda as cudas
from ..schema.scans import Shape
from ..storage.atomic import refuse_existing, resolved
from ..storage.buffers import let_malloc_keep_large_blocks
from ..storage.paths import PathLike
from .caller import Caller
from .frame_blocks import block_frames, example_of, read_blocks
from .functions import Function
from .merging import Share, array_name, join_files, merged, moved, on_the_scan, together
from .results import Reduced, Result, Rows
from .returned import Key, as_returned
from .stored import ResultsFile, RowsInFile, Stored, results_file

_LARGEST_STEP = 32 << 20  # bytes. A larger stack is put together from blocks, so that several threads read it.


def _share(frames: np.ndarray, step: int, rank: int, world_size: int) -> np.ndarray:
    """This rank's frames. Shares are cut at multiples of ``step``, so that the stacks are those of a single process."""
    stacks = -(-len(frames) // step)
    return frames[stacks * rank // world_size * step : stacks * (rank + 1) // world_size * step]


def _compute(
    dataset: Any,
    functions: Mapping[str, Function],
    frames: np.ndarray,
    example: torch.Tensor,
    step: int,
    new_rows: Callable[[str], Result],
    device: torch.device,
    progress: bool | None,
) -> dict[str, dict[Key, Any]]:
    def new_result(name: str, key: Key) -> Result:
        return new_rows(array_name(name, key)) if (reduce := functions[name].reduce) is None else Reduced(reduce)

    let_malloc_keep_large_blocks()
    callers = [
        Caller(name, each, functools.partial(new_result, name), frames, example, _scan_of(dataset), device)
        for name, each in functions.items()
    ]
    is_spread = any(each.thread_safe for each in functions.values())  # Then each core needs several blocks.
    unit = 1 if step * example.nbytes > (resources.in_flight_budget() // 8 if is_spread else _LARGEST_STEP) else step
    size = block_frames(example.nbytes, unit, len(frames) // (4 * resources.cores() if is_spread else 1))
    blocks = read_blocks(dataset, frames, size, device, callers)
    with closing(blocks), progress_bar(len(frames), "frames", progress) as bar, torch.no_grad():
        for block, computed in blocks:
            for caller in callers:
                if caller in computed:
                    caller.keep(computed[caller])
                else:
                    caller.feed(block, shared=caller is not callers[-1])
            bar.update(len(block))
        return {name: caller.finish() for name, caller in zip(functions, callers, strict=True)}


def _scan_of(dataset: Any) -> Shape:
    is_whole = isinstance(dataset, FrameDataset) and math.prod(dataset.scan_shape) == len(dataset)
    return dataset.scan_shape if is_whole else (len(dataset),)


def _chosen(frames: Any, scan: Shape) -> np.ndarray:
    if frames is not None and not isinstance(frames, slice | range):
        mask = np.asarray(frames.cpu() if isinstance(frames, torch.Tensor) else frames)
        if mask.dtype == np.bool_ and mask.shape == scan:
            return np.flatnonzero(mask)
        if mask.ndim > 1:
            raise TypeError(f"frames= is {mask.dtype} of shape {mask.shape}, but a mask is bool of shape {scan}.")
    return as_indices(slice(None) if frames is None else frames, math.prod(scan))


def _write(file: ResultsFile, results: dict[str, dict[Key, Any]], scan: Shape, apart: list[Share]) -> None:
    """Writes the results that are not in the file yet. ``apart`` has the ranks' shares, if each has its own file."""
    for name, values in results.items():
        for key, value in values.items():
            if not isinstance(value, Stored):
                file.put(array_name(name, key), value, scan)
            elif apart:
                join_files(file, apart, array_name(name, key), scan, value)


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
    compression: str | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Runs several functions over the frames of a dataset, which is read and decoded only once.

    The functions run without gradients. If one fails, ``apply`` raises a ``RuntimeError`` that names the function and
    the frames. In a process group every rank must call ``apply``. Each rank then takes a share of the frames, and all
    ranks get the whole result.

    Args:
        dataset: A ``FrameDataset``, or any other dataset of this package. Of labelled images, the functions get only
            the images.
        functions: A dict from a name of your choice to a function that is wrapped in ``per_frame``, ``per_stack``,
            ``per_tile`` or ``per_partition``, or that ``per_mask`` has made.
        device: The device on which the functions get their input, and on which the results are returned. By default it
            is the CPU.
        frames: Which frames to use: a slice, a list of indices, or a boolean mask over the frames or over the scan. The
            rows come in that order. By default all frames are used.
        out: An HDF5 file to write the results to, each under its name. The file appears only when it is complete. Rows
            of one shape are then not held in memory, and are returned as a ``FrameDataset``.
        overwrite: Replace ``out`` if it exists. Otherwise an existing file is an error.
        compression: How ``out`` is compressed: ``"lz4"``, ``"bitshuffle-lz4"``, ``"zstd"`` or ``"gzip"``. By default it
            is not compressed.
        progress: Whether to show a progress bar. By default there is one only on a terminal.

    Returns:
        A dict with a result for each name in ``functions``. A result is a tensor with a row for each frame, or the one
        reduced row if the function has ``reduce``. On a scan, the tensor's first axes are the dataset's ``scan_shape``,
        unless ``frames`` is given. Rows that vary in length come as a list. A function that returns a dict or a tuple
        gives a dict or a tuple of such results.
    """
    _check_arguments(dataset, functions, out, overwrite)
    check_choice("compression", compression, (None, *COMPRESSIONS))
    if compression and out is None:
        raise ValueError("compression= is for the file that out= names.")
    if hint := scan_hint(dataset):
        raise DataError(hint)
    chosen = _chosen(frames, _scan_of(dataset))
    scan = _scan_of(dataset) if frames is None else chosen.shape
    if not len(chosen):
        raise ValueError("There are no frames to apply the functions to.")
    (rank, world_size), target = process_group(), cudas.resolve(device)
    example = example_of(dataset, int(chosen[0]))
    sizes = [
        each.frames(tuple(example.shape), example.nbytes, target)
        for each in functions.values()
        if each.unit != "partition"
    ]
    step = math.lcm(*sizes)
    # With several ranks each writes its rows to a file of its own, and rank 0 joins those.
    parts = [] if out is None or world_size == 1 else [f"{resolved(out)}.rank{n}.partial" for n in range(world_size)]
    mine = _share(chosen, step, rank, world_size)
    with ExitStack() as stack:
        with together(world_size, target) as shares, ExitStack() as own:
            new_rows: Callable[[str], Result] = lambda name: Rows(len(mine))  # noqa: E731
            if parts:
                stack.callback(Path(parts[rank]).unlink, missing_ok=True)
                file = own.enter_context(results_file(parts[rank], True, None))
                new_rows = functools.partial(RowsInFile, file, scan=mine.shape)
            elif out is not None:
                file = stack.enter_context(results_file(out, overwrite, compression))
                new_rows = functools.partial(RowsInFile, file, scan=scan)
            if len(mine):
                found = _compute(dataset, functions, mine, example, step, new_rows, target, False if rank else progress)
                for values in found.values() if world_size > 1 else ():
                    values |= {key: moved(value, "cpu") for key, value in values.items()}
                shares.append(Share(len(mine), found, parts[rank] if parts else ""))
        with together(world_size, target), ExitStack() as own:
            results = {name: merged(name, function.reduce, shares) for name, function in functions.items()}
            if out is not None and rank == 0:
                file = own.enter_context(results_file(out, overwrite, compression)) if parts else file
                _write(file, results, scan, shares if parts else [])

    def delivered(name: str, key: Key, value: Any) -> Any:
        if isinstance(value, Stored):
            return FrameDataset(str(out), array_name(name, key), frame_dims=len(value.shape))
        return moved(value, target) if functions[name].reduce else on_the_scan(moved(value, target), scan)

    return {
        name: as_returned({key: delivered(name, key, value) for key, value in values.items()})
        for name, values in results.items()
    }
