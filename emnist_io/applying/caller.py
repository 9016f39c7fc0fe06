"""Cut the stream of frames to the shape that one function asked for, and call it."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from ..base.errors import FunctionError
from ..storage.buffers import Buffers
from ..table.field import storable
from .copy_on_write import lazy_copy
from .functions import Function
from .results import Output, Result
from .returned import Key, as_tensor, rows_of_stack, values_in

Stack = torch.Tensor | np.ndarray  # as the function asked for it
Computed = list[tuple[int, dict[Key, Any]]]  # for each stack, its number of frames and the function's values


def _takes_where(function: Any) -> bool:
    """Return whether the function has a ``where`` parameter for ``apply`` to fill."""
    try:
        parameter = inspect.signature(function).parameters.get("where")
    except (TypeError, ValueError):
        return False
    return parameter is not None and parameter.default in (inspect.Parameter.empty, None)  # np.sum has one too.


def _keys_in_words(values: dict[Key, Any]) -> str:
    if None in values:
        return "one value"
    return f"the values {list(values)}"


def _check_keys(values: dict[Key, Any], earlier: dict[Key, Any]) -> None:
    if values.keys() != earlier.keys():
        raise ValueError(f"it returned {_keys_in_words(values)}, but earlier {_keys_in_words(earlier)}")


def _tile_mismatch(position: tuple[int, ...], rows: torch.Tensor, target: torch.Tensor, one_frame: bool) -> ValueError:
    first_axis = 1 if one_frame else 0  # A function of one frame returns no axis for the frames.
    expected = f"{target.dtype} of shape {tuple(target.shape[first_axis:])}"
    actual = f"{rows.dtype} of shape {tuple(rows.shape[first_axis:])}"
    return ValueError(f"for tile {position} it returned {actual}, not {expected}")


class Caller:
    """Calls one user's function on all frames, and collects its results.

    The frames arrive in blocks, whose size has nothing to do with the function. The caller cuts them into the stacks or
    tiles that the function asked for, and gives it each frame once, in order.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        new_result: Callable[[Key], Result],
        frames: np.ndarray,
        example: torch.Tensor,
        scan: tuple[int, ...],
        device: torch.device,
    ) -> None:
        """Prepare to call ``function`` on ``frames``, the indices of the frames that will come, in order.

        ``example`` has the shape and dtype of a frame. ``new_result`` makes the ``Result`` for one returned value.
        """
        self._name = name
        self._function = function
        self._new_result = new_result
        self._frames = frames
        self._scan = scan
        self._outputs: dict[Key, Output] = {}
        self._frame_shape = tuple(example.shape)
        self._takes_where = _takes_where(function.call)
        self._stack_size = function.stack_size(self._frame_shape, example.nbytes, device)
        self._buffers = Buffers(2)
        self._partial: torch.Tensor | None = None  # a stack that is being assembled from several blocks
        self._filled = 0  # frames in that stack so far
        self._done = 0  # frames whose results have been stored
        self._autocast_dtype: torch.dtype | None = None
        if torch.is_autocast_enabled("cpu"):
            self._autocast_dtype = torch.get_autocast_dtype("cpu")
        self._is_stitched: dict[Key, bool] = {}  # for each returned value, whether its tiles are stitched into frames

    def _empty(self, count: int, like: torch.Tensor) -> torch.Tensor:
        nbytes = count * like[0].nbytes
        if not like.is_cpu or not nbytes:
            return like.new_empty((count, *self._frame_shape))
        buffer = self._buffers.empty((nbytes,), np.dtype(np.uint8))
        return torch.from_numpy(buffer).view(like.dtype).view(count, *self._frame_shape)

    def _private_copy(self, block: torch.Tensor) -> torch.Tensor:
        clone = lazy_copy(block)
        if clone is None:
            return self._empty(len(block), block).copy_(block)
        return clone

    def feed(self, block: torch.Tensor, shared: bool) -> None:
        """Take the next frames. If other functions have yet to see this block (``shared``), ours is given a copy."""
        if self._partial is not None:
            block = self._assemble(block)
        ready = len(block)  # frames that need not wait for the next block
        if self._done + ready != len(self._frames):
            ready -= ready % self._stack_size
        if ready:
            source = self._private_copy(block) if shared else block
            for stack in self._stacks(source[:ready]):
                self._run(stack)
        if ready < len(block):
            self._assemble(block[ready:])

    def _stacks(self, frames: torch.Tensor) -> Sequence[Stack]:
        """Split frames into stacks. Each call to torch releases the GIL, so none is made per stack."""
        if not self._function.numpy:
            return frames.split(self._stack_size)
        array = storable(frames)
        return [array[start : start + self._stack_size] for start in range(0, len(array), self._stack_size)]

    def _assemble(self, frames: torch.Tensor) -> torch.Tensor:
        """Copy frames into a stack that spans blocks, and run it once it is full. Returns the frames left over."""
        size = min(self._stack_size, len(self._frames) - self._done)
        if self._partial is None:
            self._partial = self._empty(size, frames)
            self._filled = 0
        taken = min(size - self._filled, len(frames))
        self._partial[self._filled : self._filled + taken] = frames[:taken]
        self._filled += taken
        if self._filled == size:
            (stack,) = self._stacks(self._partial)
            self._partial = None
            self._run(stack)
        return frames[taken:]

    @contextmanager
    def _naming_errors(self, start: int, count: int) -> Iterator[None]:
        """Add the function's name and the frames to an error in storing its results."""
        try:
            yield
        except OSError:
            raise  # A full disk is not the function's fault, and keeps its errno.
        except Exception as error:
            raise self._failure(start, count, error) from error

    def _failure(self, start: int, count: int, error: Exception) -> FunctionError:
        ends = self._frames[[start, start + count - 1]]
        if len(self._scan) > 1:
            first, last = np.stack(np.unravel_index(ends, self._scan), 1).tolist()
        else:
            first, last = ends
        frames = f"frame {first}" if count == 1 else f"frames {first}..{last}"
        return FunctionError(f"{self._name!r} failed on {frames}: {type(error).__name__}: {error}")

    def _compute(self, start: int, stack: Stack) -> dict[Key, Any]:
        """Return the function's values for a stack, whose first frame is at ``start`` among the chosen frames."""
        unit = self._function.unit
        try:
            if unit == "tile":
                return self._call_on_tiles(start, stack)
            return self._call(start, stack, one_frame=unit == "frame")
        except Exception as error:  # Unlike in _naming_errors, an OSError here comes from the function.
            raise self._failure(start, len(stack), error) from error

    def can_run_ahead(self, block_frames: int) -> bool:
        """Return whether ``run_ahead`` may replace ``feed``, for blocks of this many frames."""
        return self._function.thread_safe and block_frames % self._stack_size == 0

    def run_ahead(self, start: int, block: torch.Tensor, shared: bool) -> Computed:
        """Call the function on a block's stacks, on any thread. Pass the results to ``keep``, in order."""
        if shared:
            block = self._private_copy(block)
        # torch keeps these modes for each thread.
        autocast: AbstractContextManager[Any] = nullcontext()
        if self._autocast_dtype:
            autocast = torch.autocast("cpu", self._autocast_dtype)
        with torch.no_grad(), autocast:
            return [
                (len(stack), self._compute(start + number * self._stack_size, stack))
                for number, stack in enumerate(self._stacks(block))
            ]

    def keep(self, computed: Computed) -> None:
        """Store the function's values for the next stacks."""
        for count, values in computed:
            with self._naming_errors(self._done, count):
                if not self._outputs:
                    self._outputs = {key: Output(self._new_result(key)) for key in values}
                _check_keys(values, self._outputs)
                for key, rows in values.items():
                    self._outputs[key].add(rows, count)
            self._done += count

    def _run(self, stack: Stack) -> None:
        self.keep([(len(stack), self._compute(self._done, stack))])

    def _frame_index(self, start: int, count: int, one_frame: bool) -> tuple[Any, ...]:
        """Return the part of ``where`` that says which frames a call is given."""
        frames = self._frames[start : start + count]
        if len(self._scan) > 1:
            coordinates = np.unravel_index(frames, self._scan)
            if one_frame:
                return tuple(int(along_axis[0]) for along_axis in coordinates)
            return coordinates
        if (np.diff(frames) == 1).all():
            return (slice(int(frames[0]), int(frames[-1]) + 1),)
        return (frames.tolist(),)

    def _call(
        self, start: int, stack: Stack, one_frame: bool, region: tuple[slice, ...] | None = None
    ) -> dict[Key, Any]:
        """Call the function once, and return its values, each with a first axis for the frames."""
        view: Any = stack[0, ...] if one_frame else stack[:]  # The function may change the shape of its input.
        keywords = {}
        if self._takes_where:
            if not region:
                region = tuple(slice(0, side) for side in self._frame_shape)
            keywords["where"] = (*self._frame_index(start, len(stack), one_frame), *region)
        values = values_in(self._function.call(view, **keywords))
        if one_frame:
            return {key: as_tensor(value)[None] for key, value in values.items()}
        is_reduced = self._function.reduce is not None
        return {key: rows_of_stack(value, len(stack), is_reduced) for key, value in values.items()}

    def _call_on_tiles(self, start: int, stack: Stack) -> dict[Key, Any]:
        """Call the function on each tile of the stack, and put its values together into a row for each frame."""
        one_frame = len(self._function.tile) <= len(self._frame_shape)
        uncut, cuts = self._tile_slices
        grid = tuple(map(len, cuts))
        outputs: dict[Key, torch.Tensor] = {}
        for position in itertools.product(*map(range, grid)):
            region = (*uncut, *(cut[number] for cut, number in zip(cuts, position, strict=True)))
            tile = stack[(slice(None), *region)]
            values = self._call(start, tile, one_frame, region)
            _check_keys(values, outputs or values)
            for key, rows in values.items():
                if isinstance(rows, list):
                    raise ValueError("the rows of tiles cannot vary in length")
                is_stitched = self._is_stitched.setdefault(key, rows.shape[1:] == tile.shape[1:])
                index = region if is_stitched else position
                if key not in outputs:
                    row_shape = self._frame_shape if is_stitched else (*grid, *rows.shape[1:])
                    outputs[key] = rows.new_empty((len(rows), *row_shape))
                target = outputs[key][(slice(None), *index)]
                if rows.shape != target.shape or rows.dtype != target.dtype:
                    raise _tile_mismatch(position, rows, target, one_frame)
                target.copy_(rows)
        return outputs

    @functools.cached_property
    def _tile_slices(self) -> tuple[tuple[slice, ...], list[list[slice]]]:
        """A slice for each leading axis of a frame that is not tiled, and the tiles' slices along each other axis."""
        sides = self._function.tile
        if len(sides) > len(self._frame_shape):
            sides = sides[1:]  # The first number counts frames.
        uncut_axes = len(self._frame_shape) - len(sides)
        uncut = tuple(slice(0, size) for size in self._frame_shape[:uncut_axes])
        cuts = []
        for size, side in zip(self._frame_shape[uncut_axes:], sides, strict=True):
            cuts.append([slice(first, min(first + side, size)) for first in range(0, size, side)])
        return uncut, cuts

    def finish(self) -> dict[Key, Any]:
        """Return the result for each value that the function returns."""
        with self._naming_errors(0, len(self._frames)):
            return {key: output.value() for key, output in self._outputs.items()}
