"""Cut the stream of frames to the shape that one function asked for, and call it."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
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
    try:
        parameter = inspect.signature(function).parameters.get("where")
    except (TypeError, ValueError):
        return False
    return parameter is not None and parameter.default in (inspect.Parameter.empty, None)  # np.sum has one too.


def _check_keys(found: dict[Key, Any], earlier: dict[Key, Any]) -> None:
    if found.keys() != earlier.keys():
        now, before = ("one value" if None in each else f"the values {list(each)}" for each in (found, earlier))
        raise ValueError(f"it returned {now}, but earlier {before}")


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
        """``frames`` has the indices of the frames that will come, in order.

        ``example`` has the shape and dtype of a frame, and ``new_result`` makes the place for one returned value's
        rows.
        """
        self._name, self._function, self._new_result, self._frames = name, function, new_result, frames
        self._scan, self._outputs = scan, dict[Key, Output]()
        self._shape, self._where = tuple(example.shape), _takes_where(function.call)
        self._size = function.frames(self._shape, example.nbytes, device)
        self._buffers = Buffers(2)
        self._partial: torch.Tensor | None = None  # a stack being put together
        self._filled = self._done = 0
        self._autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        self._stitches: dict[Key, bool] = {}  # for each returned value, whether its tiles are stitched into frames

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
        """Takes the next frames. If other functions have yet to see this block (``shared``), ours is given a copy."""
        if self._partial is not None:
            block = self._assemble(block)
        is_last = self._done + len(block) == len(self._frames)
        if whole := len(block) if is_last else len(block) // self._size * self._size:
            for stack in self._stacks((self._private(block) if shared else block)[:whole]):
                self._run(stack)
        if whole < len(block):
            self._assemble(block[whole:])

    def _stacks(self, frames: torch.Tensor) -> Sequence[Stack]:
        """Each call to torch hands over the GIL, so there is none for each stack."""
        if not self._function.numpy:
            return frames.split(self._size)
        array = storable(frames)
        return [array[start : start + self._size] for start in range(0, len(array), self._size)]

    def _assemble(self, frames: torch.Tensor) -> torch.Tensor:
        """Copy frames into a stack that spans blocks, and run it once it is full. Returns the frames left over."""
        size = min(self._size, len(self._frames) - self._done)
        if self._partial is None:
            self._partial, self._filled = self._empty(size, frames), 0
        taken = min(size - self._filled, len(frames))
        self._partial[self._filled : self._filled + taken] = frames[:taken]
        self._filled += taken
        if self._filled == size:
            (stack,), self._partial = self._stacks(self._partial), None
            self._run(stack)
        return frames[taken:]

    @contextmanager
    def _named(self, start: int, count: int) -> Iterator[None]:
        """Adds the function's name and the frames to an error in storing its results."""
        try:
            yield
        except OSError:
            raise  # A full disk is not the function's fault, and keeps its errno.
        except Exception as error:
            raise self._failure(start, count, error) from error

    def _failure(self, start: int, count: int, error: Exception) -> FunctionError:
        ends = self._frames[[start, start + count - 1]]
        first, last = np.stack(np.unravel_index(ends, self._scan), 1).tolist() if len(self._scan) > 1 else ends
        frames = f"frame {first}" if count == 1 else f"frames {first}..{last}"
        return FunctionError(f"{self._name!r} failed on {frames}: {type(error).__name__}: {error}")

    def _compute(self, start: int, stack: Stack) -> dict[Key, Any]:
        """``start`` is the place of the stack's first frame among the frames."""
        unit = self._function.unit
        try:
            return self._tiles(start, stack) if unit == "tile" else self._call(start, stack, unit == "frame")
        except Exception as error:  # Unlike in _named, an OSError here comes from the function.
            raise self._failure(start, len(stack), error) from error

    def can_run_ahead(self, block_frames: int) -> bool:
        """Whether ``run_ahead`` may take the place of ``feed``, for blocks of so many frames."""
        return self._function.thread_safe and block_frames % self._size == 0

    def run_ahead(self, start: int, block: torch.Tensor, shared: bool) -> Computed:
        """Calls the function on a block's stacks, on any thread. ``keep`` takes the results, in order."""
        block = self._private(block) if shared else block
        # torch keeps these modes for each thread.
        with torch.no_grad(), torch.autocast("cpu", self._autocast) if self._autocast else nullcontext():
            stacks = enumerate(self._stacks(block))
            return [(len(stack), self._compute(start + number * self._size, stack)) for number, stack in stacks]

    def keep(self, computed: Computed) -> None:
        for count, found in computed:
            with self._named(self._done, count):
                self._outputs = self._outputs or {key: Output(self._new_result(key)) for key in found}
                _check_keys(found, self._outputs)
                for key, rows in found.items():
                    self._outputs[key].add(rows, count)
            self._done += count

    def _run(self, stack: Stack) -> None:
        self.keep([(len(stack), self._compute(self._done, stack))])

    def _places(self, start: int, count: int, one_frame: bool) -> tuple[Any, ...]:
        """The part of ``where`` that says which frames a call is given."""
        frames = self._frames[start : start + count]
        if len(self._scan) > 1:
            return tuple(int(each[0]) if one_frame else each for each in np.unravel_index(frames, self._scan))
        return (slice(int(frames[0]), int(frames[-1]) + 1) if (np.diff(frames) == 1).all() else frames.tolist(),)

    def _call(
        self, start: int, stack: Stack, one_frame: bool, region: tuple[slice, ...] | None = None
    ) -> dict[Key, Any]:
        """The function's values, each with a first axis for the frames."""
        given: Any = stack[0, ...] if one_frame else stack[:]  # A view, whose shape the function may change.
        extra = {}
        if self._where:
            extra["where"] = (
                *self._places(start, len(stack), one_frame),
                *(region or (slice(0, x) for x in self._shape)),
            )
        found = values_in(self._function.call(given, **extra))
        if one_frame:
            return {key: as_tensor(value)[None] for key, value in found.items()}
        return {
            key: rows_of_stack(value, len(stack), self._function.reduce is not None) for key, value in found.items()
        }

    def _tiles(self, start: int, stack: Stack) -> dict[Key, Any]:
        """Calls the function on each tile of the stack, and puts its values together into a row for each frame."""
        one_frame = len(self._function.tile) <= len(self._shape)
        sides = self._function.tile[0 if one_frame else 1 :]
        whole = tuple(slice(0, side) for side in self._shape[: len(self._shape) - len(sides)])
        cuts = [
            [slice(at, min(at + side, size)) for at in range(0, size, side)]
            for size, side in zip(self._shape[len(whole) :], sides, strict=True)
        ]
        rows: dict[Key, torch.Tensor] = {}
        for place in itertools.product(*(range(len(cut)) for cut in cuts)):
            region = (*whole, *(cut[number] for cut, number in zip(cuts, place, strict=True)))
            tile = stack[(slice(None), *region)]
            values = self._call(start, tile, one_frame, region)
            _check_keys(values, rows or values)
            for key, found in values.items():
                if isinstance(found, list):
                    raise ValueError("the rows of tiles cannot vary in length")
                stitch = self._stitches.setdefault(key, found.shape[1:] == tile.shape[1:])
                if key not in rows:
                    shape = self._shape if stitch else (*map(len, cuts), *found.shape[1:])
                    rows[key] = found.new_empty((len(found), *shape))
                target = rows[key][(slice(None), *(region if stitch else place))]
                if (found.shape, found.dtype) != (target.shape, target.dtype):
                    expected = f"{target.dtype} of shape {tuple(target.shape[one_frame:])}"
                    got = f"{found.dtype} of shape {tuple(found.shape[one_frame:])}"
                    raise ValueError(f"for tile {place} it returned {got}, not {expected}")
                target.copy_(found)
        return rows

    def finish(self) -> dict[Key, Any]:
        with self._named(0, len(self._frames)):
            return {key: output.value() for key, output in self._outputs.items()}
