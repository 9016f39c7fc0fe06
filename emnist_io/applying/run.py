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
from .merging import Share, all_gathered, array_name, join_files, merged, on_the_scan, to_device
from .results import Reduced, Result, Rows
from .returned import Key, as_returned
from .stored import ResultsFile, RowsInFile, Stored, results_file


def _common_period(functions: Mapping[str, Function], example: torch.Tensor, device: torch.device) -> int:
    """Return the fewest frames that make whole stacks for every function. Partitions may end anywhere."""
    stack_sizes = [
        function.stack_size(tuple(example.shape), example.nbytes, device)
        for function in functions.values()
        if function.unit != "partition"
    ]
    return math.lcm(*stack_sizes)


def _frames_of_rank(frames: np.ndarray, period: int, rank: int, world_size: int) -> np.ndarray:
    """Return this rank's frames. Cutting at multiples of ``period`` keeps the stacks those of a single process."""
    periods = -(-len(frames) // period)
    first = periods * rank // world_size
    end = periods * (rank + 1) // world_size
    return frames[first * period : end * period]


def _block_size(functions: Mapping[str, Function], frame_count: int, frame_bytes: int, period: int) -> int:
    """Return how many frames to read at a time."""
    max_frames = frame_count
    if any(function.thread_safe for function in functions.values()):
        max_frames //= 4 * resources.cores()  # Each core needs several blocks.
    # The memory budget must hold several blocks, so that several threads read. Larger stacks are assembled from blocks.
    if period * frame_bytes > resources.in_flight_budget() // 8:
        period = 1
    return block_frames(frame_bytes, period, max_frames)


def _compute(
    dataset: Any,
    functions: Mapping[str, Function],
    frames: np.ndarray,
    example: torch.Tensor,
    period: int,
    new_rows: Callable[[str], Result],
    device: torch.device,
    progress: bool | None,
) -> dict[str, dict[Key, Any]]:
    """Run the functions over ``frames`` in this process, and return each one's results by its name."""

    def new_result(name: str, key: Key) -> Result:
        reduce = functions[name].reduce
        if reduce is None:
            return new_rows(array_name(name, key))
        return Reduced(reduce)

    let_malloc_keep_large_blocks()
    scan = _scan_of(dataset)
    callers = [
        Caller(name, function, functools.partial(new_result, name), frames, example, scan, device)
        for name, function in functions.items()
    ]
    block_size = _block_size(functions, len(frames), example.nbytes, period)
    blocks = read_blocks(dataset, frames, block_size, device, callers)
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
    if isinstance(dataset, FrameDataset) and math.prod(dataset.scan_shape) == len(dataset):
        return dataset.scan_shape
    return (len(dataset),)


def _frame_indices(frames: Any, scan: Shape) -> np.ndarray:
    """Return the indices that ``apply``'s argument ``frames`` selects."""
    if frames is None:
        frames = slice(None)
    if not isinstance(frames, slice | range):
        mask = np.asarray(frames.cpu() if isinstance(frames, torch.Tensor) else frames)
        if mask.dtype == np.bool_ and mask.shape == scan:
            return np.flatnonzero(mask)
        if mask.ndim > 1:
            raise TypeError(f"frames= is {mask.dtype} of shape {mask.shape}, but a mask is bool of shape {scan}.")
    return as_indices(frames, math.prod(scan))


def _write(file: ResultsFile, results: dict[str, dict[Key, Any]], scan: Shape, file_shares: list[Share]) -> None:
    """Write the results that are not in the file yet. ``file_shares`` has the shares, if each rank has a file."""
    for name, values in results.items():
        for key, value in values.items():
            if not isinstance(value, Stored):
                file.put(array_name(name, key), value, scan)
            elif file_shares:
                join_files(file, file_shares, array_name(name, key), scan, value)


def _move_to_host(results: dict[str, dict[Key, Any]]) -> None:
    for values in results.values():
        for key, value in values.items():
            values[key] = to_device(value, "cpu")


def _final_results(
    results: dict[str, dict[Key, Any]],
    functions: Mapping[str, Function],
    scan: Shape,
    device: torch.device,
    out: PathLike | None,
) -> dict[str, Any]:
    """Return the merged results in the form that ``apply`` documents."""

    def final_value(name: str, key: Key, value: Any) -> Any:
        if isinstance(value, Stored):
            return FrameDataset(str(out), array_name(name, key), frame_dims=len(value.shape))
        value = to_device(value, device)
        if functions[name].reduce:
            return value
        return on_the_scan(value, scan)

    return {
        name: as_returned({key: final_value(name, key, value) for key, value in values.items()})
        for name, values in results.items()
    }


def _check_arguments(
    dataset: Any, functions: Mapping[str, Function], out: PathLike | None, overwrite: bool, compression: str | None
) -> None:
    refuse_path(dataset)
    if not isinstance(functions, Mapping) or not functions:
        raise TypeError('functions must be a dict such as {"name": per_frame(fn)}.')
    for name, function in functions.items():
        if not isinstance(function, Function):
            raise TypeError(f"Wrap the function {name!r} in per_frame, per_stack, per_tile or per_partition.")
    if out is not None:
        if any(resolved(out) in map(resolved, schema.paths) for schema in opened_in(dataset)):
            raise ValueError(f"out={str(out)!r} is the dataset's own file, which the results would replace.")
        refuse_existing(out, overwrite)
    check_choice("compression", compression, (None, *COMPRESSIONS))
    if compression and out is None:
        raise ValueError("compression= is for the file that out= names.")
    if hint := scan_hint(dataset):
        raise DataError(hint)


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
    """Run several functions over the frames of a dataset, which is read and decoded only once.

    The functions run without gradients. If one fails, ``apply`` raises a ``RuntimeError`` that names the function and
    the frames. In a process group every rank must call ``apply``. Each rank then takes a share of the frames, and all
    ranks get the whole result.

    Args:
        dataset: A ``FrameDataset``, or any other dataset of this package. Of labeled images, the functions get only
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
    _check_arguments(dataset, functions, out, overwrite, compression)
    indices = _frame_indices(frames, _scan_of(dataset))
    if not len(indices):
        raise ValueError("There are no frames to apply the functions to.")
    scan = _scan_of(dataset) if frames is None else indices.shape
    rank, world_size = process_group()
    if rank:
        progress = False
    target = cudas.resolve(device)
    example = example_of(dataset, int(indices[0]))
    period = _common_period(functions, example, target)
    rank_frames = _frames_of_rank(indices, period, rank, world_size)

    # With several ranks each writes its rows to a file of its own, and rank 0 joins those.
    rank_path = ""
    if out is not None and world_size > 1:
        rank_path = f"{resolved(out)}.rank{rank}.partial"

    with ExitStack() as until_merged:
        # Compute this rank's share. Its file is closed before the other ranks hear of it.
        with all_gathered(world_size, target) as shares, ExitStack() as until_computed:
            new_rows: Callable[[str], Result] = lambda name: Rows(len(rank_frames))  # noqa: E731
            if rank_path:
                until_merged.callback(Path(rank_path).unlink, missing_ok=True)
                file = until_computed.enter_context(results_file(rank_path, overwrite=True, compression=None))
                new_rows = functools.partial(RowsInFile, file, scan=rank_frames.shape)
            elif out is not None:
                file = until_merged.enter_context(results_file(out, overwrite, compression))
                new_rows = functools.partial(RowsInFile, file, scan=scan)
            if len(rank_frames):
                values = _compute(dataset, functions, rank_frames, example, period, new_rows, target, progress)
                if world_size > 1:
                    _move_to_host(values)
                shares.append(Share(len(rank_frames), values, rank_path))

        # Merge the shares. Nothing is gathered here, but all ranks wait for rank 0's file, and fail if it fails.
        with all_gathered(world_size, target):
            results = {name: merged(name, function.reduce, shares) for name, function in functions.items()}
            if out is not None and world_size == 1:
                _write(file, results, scan, [])
            elif out is not None and rank == 0:
                with results_file(out, overwrite, compression) as file:
                    _write(file, results, scan, shares)
    return _final_results(results, functions, scan, target, out)
