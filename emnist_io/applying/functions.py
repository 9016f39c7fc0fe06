"""What a user asks for: a function, the shape of its input, and what becomes of its results."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

Reduce: TypeAlias = str | Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None

PARTITION_BYTES = 256 << 20


@dataclass(frozen=True)
class Function:
    call: Callable[..., Any]
    unit: str  # "frame", "stack", "tile" or "partition"
    reduce: Reduce
    numpy: bool
    size: int | None = None  # frames in a stack; None: chosen by timing
    tile: tuple[int, ...] = ()
    memory: int = 0

    def __post_init__(self) -> None:
        if not callable(self.call):
            raise TypeError(f"A function is needed, not {self.call!r}.")
        if self.reduce not in (None, "sum", "mean", "min", "max") and not callable(self.reduce):
            raise ValueError(f'reduce={self.reduce!r} is not "sum", "mean", "min", "max" or a function of two results.')

    def frames(self, shape: tuple[int, ...], frame_bytes: int) -> int | None:
        """How many frames one call needs."""
        if self.unit == "partition":
            if frame_bytes > self.memory:
                raise ValueError(
                    f"One frame has {frame_bytes:,} bytes, more than the partition's memory={self.memory:,}."
                )
            return self.memory // max(1, frame_bytes)
        if self.unit == "tile" and len(self.tile) > len(shape) + 1:
            raise ValueError(f"The tile shape {self.tile} has too many axes for frames of shape {shape}.")
        return self.tile[0] if len(self.tile) > len(shape) else self.size


def _positive(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return operator.index(value)


def per_frame(fn: Callable[..., Any], *, reduce: Reduce = None, numpy: bool = False) -> Function:
    """``fn(frame)`` returns that frame's row of the result, or a dict or a tuple of several.

    A row's first axis may differ from frame to frame, as in a list of peaks. The result is then a list.

    Args:
        fn: If it has a parameter named ``where``, that gets a slice for the frames and for each of their axes.
            On a scan, the first slice gives way to the position along each axis of the scan.
        reduce: Fold the rows into one: "sum", "mean", "min", "max", or an associative ``merge(a, b)`` of tensors.
        numpy: Give ``fn`` NumPy arrays.
    """
    return Function(fn, "frame", reduce, numpy, size=1)


def per_stack(
    fn: Callable[..., Any], size: int | str = "auto", *, reduce: Reduce = None, numpy: bool = False
) -> Function:
    """``fn(stack)`` gets ``size`` frames (the last stack may be short) and returns a row for each.

    With ``reduce`` it may instead return one row, already reduced. "auto" times a few sizes on the first
    frames and keeps the fastest. The other arguments are ``per_frame``'s.
    """
    return Function(fn, "stack", reduce, numpy, size=None if size == "auto" else _positive("size", size))


def per_tile(fn: Callable[..., Any], shape: Sequence[int], *, reduce: Reduce = None, numpy: bool = False) -> Function:
    """``fn(tile)`` gets each tile of each frame; edge tiles may be short.

    ``shape`` covers a frame's last axes. With one axis more than a frame has, the first counts frames, and
    ``fn`` returns a row for each. Results of the tile's own shape are stitched into frames; any others are
    laid out on the grid of tiles. The other arguments are ``per_frame``'s.
    """
    if not hasattr(shape, "__len__") or not len(shape):
        raise ValueError(f"shape needs a side for at least one axis, such as (32, 32), not {shape!r}.")
    return Function(
        fn, "tile", reduce, numpy, size=1, tile=tuple(_positive("Each side of shape", side) for side in shape)
    )


def per_partition(
    fn: Callable[..., Any], *, memory: int = PARTITION_BYTES, reduce: Reduce = None, numpy: bool = False
) -> Function:
    """As ``per_stack``, with as many frames as fit ``memory`` bytes. Other functions are not affected."""
    return Function(fn, "partition", reduce, numpy, memory=_positive("memory", memory))
