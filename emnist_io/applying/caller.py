"""Cut the stream of frames to the shape that one function asked for, and call it."""

import inspect
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import torch

from ..loading import cuda as cudas
from ..storage.buffers import Buffers
from ..table.field import storable
from .functions import Function
from .results import Result
from .sharing import lazy_copy
from .sizing import Sizer

_AUTO_BYTES = {"cpu": 64 << 20, "gpu": 1 << 30}
_AUTO_FRAMES = 1024


class FunctionError(RuntimeError):
    """A user's function raised, or returned the wrong shape. The original exception is the cause."""


def _takes_where(function: Any) -> bool:
    try:
        parameter = inspect.signature(function).parameters.get("where")
    except (TypeError, ValueError):
        return False
    return parameter is not None and parameter.default in (inspect.Parameter.empty, None)  # np.sum has one too.


class Caller:
    def __init__(
        self, name: str, function: Function, result: Result, frames: np.ndarray, example: torch.Tensor
    ) -> None:
        """``frames``: the dataset's indices that will come, in order. ``example``: a frame's shape and dtype."""
        self._name, self._function, self._result, self._frames = name, function, result, frames
        self._shape, self._where = tuple(example.shape), _takes_where(function.call)
        self._size = function.frames(self._shape, example.nbytes)
        self._sizer: Sizer | None = None
        self._buffers = Buffers(2)
        self._partial: torch.Tensor | None = None  # a stack being put together
        self._copying = 0.0  # seconds spent on that
        self._filled = self._done = 0
        self._row: tuple[torch.Size, torch.dtype] | None = None
        self._stitch: bool | None = None

    def _next_size(self, block: torch.Tensor) -> int:
        if self._size is None and self._sizer is None:
            room = _AUTO_BYTES["cpu" if block.is_cpu else "gpu"] // max(1, block[0].nbytes)
            self._sizer = Sizer(max(1, min(room, _AUTO_FRAMES)))
        return min(self._sizer.size if self._sizer else self._size or 1, len(self._frames) - self._done)

    def _empty(self, count: int, like: torch.Tensor) -> torch.Tensor:
        size = count * like[0].nbytes
        if not like.is_cpu or not size:
            return like.new_empty((count, *self._shape))
        return (
            torch.from_numpy(self._buffers.empty((size,), np.dtype(np.uint8)))
            .view(like.dtype)
            .view(count, *self._shape)
        )

    def _private(self, block: torch.Tensor) -> torch.Tensor:
        lazy = lazy_copy(block)
        return self._empty(len(block), block).copy_(block) if lazy is None else lazy

    def feed(self, block: torch.Tensor, shared: bool) -> None:
        """``shared``: other functions have yet to see the block, so this one works on a copy."""
        rest = block
        while len(rest):
            size = self._next_size(rest) if self._partial is None else len(self._partial)
            if self._sizer and self._partial is None and len(block) % size == 0:
                size = min(size, len(rest))  # One short stack, after which none has to be put together.
            if self._partial is None and size <= len(rest):
                if shared:
                    rest, shared = self._private(rest), False
                self._run(rest[:size])
                rest = rest[size:]
            else:
                rest = self._assemble(rest, size)

    def _assemble(self, frames: torch.Tensor, size: int) -> torch.Tensor:
        """Copy frames into a stack that spans blocks, and run it once it is full. Returns the frames left over."""
        start = perf_counter()
        if self._partial is None:
            self._partial, self._filled, self._copying = self._empty(size, frames), 0, 0.0
        taken = min(size - self._filled, len(frames))
        self._partial[self._filled : self._filled + taken] = frames[:taken]
        self._filled += taken
        self._copying += perf_counter() - start
        if self._filled == size:
            stack, self._partial = self._partial, None
            self._run(stack, self._copying)
        return frames[taken:]

    @contextmanager
    def _named(self, start: int, count: int) -> Iterator[None]:
        try:
            yield
        except OSError:
            raise  # A full disk is not the function's fault, and keeps its errno.
        except Exception as error:
            raise self._failure(start, count, error) from error

    def _failure(self, start: int, count: int, error: Exception) -> FunctionError:
        first, last = self._frames[start], self._frames[start + count - 1]
        frames = f"frame {first}" if count == 1 else f"frames {first}..{last}"
        return FunctionError(f"{self._name!r} failed on {frames}: {type(error).__name__}: {error}")

    def _run(self, stack: torch.Tensor, copying: float = 0.0) -> None:
        sizer = self._sizer if self._sizer and not self._sizer.settled and len(stack) == self._sizer.size else None
        if sizer:
            cudas.synchronize(stack.device)
            start = perf_counter()
        try:
            rows = self._tiles(stack) if self._function.unit == "tile" else self._whole(stack)
            self._check_like_earlier(rows)
        except Exception as error:
            raise self._failure(self._done, len(stack), error) from error
        with self._named(self._done, len(stack)):
            self._result.add(rows)
        self._done += len(stack)
        if sizer:
            cudas.synchronize(stack.device)
            sizer.report(perf_counter() - start + copying)

    def _call(self, stack: torch.Tensor, one_frame: bool, region: tuple[slice, ...] | None = None) -> torch.Tensor:
        """The function's result, with a first axis for the frames."""
        given: Any = stack[0] if one_frame else stack[:]  # A view, whose shape the function may change.
        extra = {}
        if self._where:
            frames = self._frames[self._done : self._done + len(stack)]
            span = slice(int(frames[0]), int(frames[-1]) + 1) if (np.diff(frames) == 1).all() else frames.tolist()
            extra["where"] = (span, *(region or (slice(0, side) for side in self._shape)))
        found = self._function.call(storable(given) if self._function.numpy else given, **extra)
        if not isinstance(found, torch.Tensor):
            if not isinstance(found, np.ndarray | np.generic | int | float | complex | list):
                raise TypeError(f"it returned {type(found).__name__}, but a tensor, an array or a number is needed")
            found = torch.from_numpy(np.array(found))
        found = found.detach() if found.requires_grad else found
        if one_frame:
            return found[None]
        reduced = self._function.reduce is not None
        if not found.ndim or (len(found) != len(stack) and not (reduced and len(found) == 1)):
            one = ", or one row that is reduced already (keepdim=True)" if reduced else ""
            raise ValueError(f"it returned shape {tuple(found.shape)}, not a row for each of {len(stack)} frames{one}")
        return found

    def _whole(self, stack: torch.Tensor) -> torch.Tensor:
        return self._call(stack, self._function.unit == "frame")

    def _tiles(self, stack: torch.Tensor) -> torch.Tensor:
        one_frame = len(self._function.tile) <= len(self._shape)
        sides = self._function.tile[0 if one_frame else 1 :]
        whole = tuple(slice(0, side) for side in self._shape[: len(self._shape) - len(sides)])
        cuts = [
            [slice(at, min(at + side, size)) for at in range(0, size, side)]
            for size, side in zip(self._shape[len(whole) :], sides, strict=True)
        ]
        rows = None
        for place in itertools.product(*(range(len(cut)) for cut in cuts)):
            region = (*whole, *(cut[number] for cut, number in zip(cuts, place, strict=True)))
            tile = stack[(slice(None), *region)]
            found = self._call(tile, one_frame, region)
            if self._stitch is None:
                self._stitch = found.shape[1:] == tile.shape[1:]
            if rows is None:
                rows = found.new_empty(
                    (len(found), *(self._shape if self._stitch else (*map(len, cuts), *found.shape[1:])))
                )
            target = rows[(slice(None), *(region if self._stitch else place))]
            if (found.shape, found.dtype) != (target.shape, target.dtype):
                expected = f"{target.dtype} of shape {tuple(target.shape[one_frame:])}"
                got = f"{found.dtype} of shape {tuple(found.shape[one_frame:])}"
                raise ValueError(f"for tile {place} it returned {got}, not {expected}")
            target.copy_(found)
        assert rows is not None
        return rows

    def _check_like_earlier(self, rows: torch.Tensor) -> None:
        row = rows.shape[1:], rows.dtype
        self._row = self._row or row
        if row != self._row:
            earlier = f"{self._row[1]} of shape {tuple(self._row[0])}"
            raise ValueError(f"it returned rows of {row[1]} and shape {tuple(row[0])}, but earlier rows are {earlier}")

    def finish(self) -> torch.Tensor | None:
        with self._named(0, len(self._frames)):
            return self._result.value()
