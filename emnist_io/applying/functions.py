"""What a user asks for: a function, the shape of its input, and what becomes of its results."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Reduce: TypeAlias = str | Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None

PARTITION_BYTES = 256 << 20
# The bytes in a stack with size="auto". NumPy, and torch on our threads, work on one core, in whose cache the stack and
# its floats should fit. torch on the caller's thread spreads a stack over all cores, and a GPU needs more still.
_AUTO_BYTES = {"one core": 512 << 10, "cores": 4 << 20, "gpu": 128 << 20}
_AUTO_FRAMES = 1024


@dataclass(frozen=True)
class Function:
    """A user's function with its settings, as the ``per_*`` functions make it. It holds no results."""

    call: Callable[..., Any]
    unit: str  # "frame", "stack", "tile" or "partition"
    reduce: Reduce
    numpy: bool
    size: int | None = None  # frames in a stack; None: as many as fill _AUTO_BYTES
    tile: tuple[int, ...] = ()  # the shape of a tile
    memory: int = 0  # the most bytes in a partition
    thread_safe: bool = False
    makes_floats: bool = True  # whether it may copy its stack, which should then fit the core's cache

    def __post_init__(self) -> None:
        if not callable(self.call):
            raise TypeError(f"A function is needed, not {self.call!r}.")
        if self.reduce not in (None, "sum", "mean", "min", "max") and not callable(self.reduce):
            raise ValueError(f'reduce={self.reduce!r} is not "sum", "mean", "min", "max" or a function of two results.')

    def stack_size(self, shape: tuple[int, ...], frame_bytes: int, device: torch.device) -> int:
        """Return how many frames of this shape one call is given."""
        if self.unit == "partition":
            if frame_bytes > self.memory:
                raise ValueError(
                    f"One frame has {frame_bytes:,} bytes, more than the partition's memory={self.memory:,}."
                )
            return self.memory // max(1, frame_bytes)
        if self.unit == "tile" and len(self.tile) > len(shape) + 1:
            raise ValueError(f"The tile shape {self.tile} has too many axes for frames of shape {shape}.")
        if self.size is None:
            return self._auto_size(frame_bytes, device)
        if len(self.tile) > len(shape):
            return self.tile[0]
        return self.size

    def _auto_size(self, frame_bytes: int, device: torch.device) -> int:
        if device.type != "cpu":
            stack_bytes = _AUTO_BYTES["gpu"]
        elif (self.numpy or self.thread_safe) and self.makes_floats:
            stack_bytes = _AUTO_BYTES["one core"]
        else:
            stack_bytes = _AUTO_BYTES["cores"]
        fitting = min(_AUTO_FRAMES, max(1, stack_bytes // max(1, frame_bytes)))
        return 1 << (fitting.bit_length() - 1)  # Stacks of a power of two are views of the blocks that are read.


def _positive(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return operator.index(value)


def per_frame(
    fn: Callable[..., Any], *, reduce: Reduce = None, numpy: bool = False, thread_safe: bool = False
) -> Function:
    """Tell ``apply`` to call ``fn(frame)`` on each frame.

    What ``fn`` returns is that frame's row of the result: a tensor, an array or a number. It may also return a dict or
    a tuple of such values, and the result is then a dict or a tuple too. A row's first axis may differ from frame to
    frame, as in a list of peaks, and the result is then a list.

    Args:
        fn: The function. It may change its input, which no other function will see. If it has a parameter named
            ``where``, with no default or the default ``None``, that gets an index into the dataset: a slice for the
            frames, and then a slice for each axis of a frame. Frames that are not consecutive are named by a list. On a
            scan, the first slice is replaced by the position along each axis of the scan.
        reduce: Folds all rows into one. It is ``"sum"``, ``"mean"``, ``"min"``, ``"max"``, or an associative function
            ``merge(a, b)`` of two tensors. Sums, means and merges work in int64, float64 or complex128. By default
            every row is kept.
        numpy: Give ``fn`` NumPy arrays instead of tensors.
        thread_safe: Declares that ``fn`` may run on several threads at once, which it then does on the CPU. It must
            return new values, and change nothing that another call sees. The results still come in order.

    Returns:
        An object to put into the ``functions`` of ``apply``.
    """
    return Function(fn, "frame", reduce, numpy, size=1, thread_safe=thread_safe)


def per_stack(
    fn: Callable[..., Any],
    size: int | str = "auto",
    *,
    reduce: Reduce = None,
    numpy: bool = False,
    thread_safe: bool = False,
) -> Function:
    """Tell ``apply`` to call ``fn(stack)`` on several frames at a time, stacked along a new first axis.

    ``fn`` returns a row for each frame of the stack, or a dict or a tuple of such values. Rows that differ in length
    are returned as a list.

    Args:
        fn: The function. If it has a parameter named ``where``, that says which frames it was given, as in
            ``per_frame``.
        size: The number of frames in a stack. The last stack may have fewer. ``"auto"`` takes as many as fit the
            processor's cache, going by their bytes alone, so that it is the same in every run.
        reduce: Folds all rows into one, as in ``per_frame``. ``fn`` may then return a single row that it has reduced in
            the same way, such as ``stack.sum(0, keepdim=True)`` for ``"sum"``.
        numpy: Give ``fn`` NumPy arrays instead of tensors.
        thread_safe: As in ``per_frame``.

    Returns:
        An object to put into the ``functions`` of ``apply``.
    """
    frames = None if size == "auto" else _positive("size", size)
    return Function(fn, "stack", reduce, numpy, size=frames, thread_safe=thread_safe)


def per_tile(
    fn: Callable[..., Any],
    shape: Sequence[int],
    *,
    reduce: Reduce = None,
    numpy: bool = False,
    thread_safe: bool = False,
) -> Function:
    """Tell ``apply`` to cut each frame into tiles, and to call ``fn(tile)`` on each tile.

    If ``fn`` returns values of the tile's own shape, they are stitched together, so that a frame's row has the frame's
    shape. Any other values are laid out on the grid of tiles. For example, one number for each 32 x 32 tile of a 64 x
    96 frame gives a row of 2 x 3.

    Args:
        fn: The function. If it has a parameter named ``where``, that says which frames and which part of them it was
            given, as in ``per_frame``.
        shape: The size of a tile along the last axes of a frame. Tiles at the edge may be smaller. If ``shape`` has one
            axis more than a frame, its first number counts frames. ``fn`` then gets the same tile of that many frames,
            and returns a row for each.
        reduce: Folds the rows of all frames into one, as in ``per_frame``. The tiles stay apart.
        numpy: Give ``fn`` NumPy arrays instead of tensors.
        thread_safe: As in ``per_frame``.

    Returns:
        An object to put into the ``functions`` of ``apply``.
    """
    if not hasattr(shape, "__len__") or not len(shape):
        raise ValueError(f"shape needs a side for at least one axis, such as (32, 32), not {shape!r}.")
    tile = tuple(_positive("Each side of shape", side) for side in shape)
    return Function(fn, "tile", reduce, numpy, size=1, tile=tile, thread_safe=thread_safe)


def per_partition(
    fn: Callable[..., Any], *, memory: int = PARTITION_BYTES, reduce: Reduce = None, numpy: bool = False
) -> Function:
    """Tell ``apply`` to call ``fn(partition)`` on the largest stacks of frames that fit a given amount of memory.

    ``fn`` returns a row for each frame, as in ``per_stack``. In a process group, a partition also ends where a rank's
    share of the frames does.

    Args:
        fn: The function. If it has a parameter named ``where``, that says which frames it was given, as in
            ``per_frame``.
        memory: The most bytes that the frames of one partition may have. The default is 256 MiB. It does not affect
            what the other functions are given.
        reduce: Folds all rows into one, as in ``per_stack``.
        numpy: Give ``fn`` NumPy arrays instead of tensors.

    Returns:
        An object to put into the ``functions`` of ``apply``.
    """
    return Function(fn, "partition", reduce, numpy, memory=_positive("memory", memory))
