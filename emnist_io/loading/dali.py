"""Our order and our reads, with DALI doing the decoding, normalising and augmenting."""

import functools
import itertools
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..base.errors import DataError, DataWarning
from ..codecs import CodecError, image
from ..datasets.planning import columns_in_role, name_of_images
from ..formats.member_fields import spread
from ..plans.plan import Plan
from ..plans.steps import Cast, Step, Values
from ..table.column import Column, Wrapper
from ..table.field import IMAGE, MASK, Field, numpy_dtype
from ..table.pictures import Picture
from ..transforms.operations import Operation, Operations, operations_of
from . import cuda as cudas
from .blocks import WINDOW_MB
from .dali_pipeline import CAST_FOR_WARP, Graph, Pipelines, dali
from .executor import Runner, Task
from .loader import Loader
from .order import derive_seed
from .runners import Fetch, PlanRunner
from .transfer import CudaTransfer, Load, Transfer

_WARPED = ("uint8", "int16", "int32", "float32")  # the dtypes that DALI's warp takes


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("emnist_io.dali").log(logging.INFO if torch.cuda.is_available() else logging.WARNING, message)


def _warps(count: int, height: int, width: int, degrees: float, pixels: float, seed: int) -> np.ndarray:
    """From our seed, not DALI's, whose generator would depend on which batches it had seen before a resume."""
    turn, x, y = np.random.RandomState(seed % 2**32).uniform(-1, 1, (3, count))
    cos, sin = np.cos(turn * math.radians(degrees)), np.sin(turn * math.radians(degrees))
    across = [cos, -sin, (width - cos * width + sin * height) / 2 + x * pixels]
    down = [sin, cos, (height - sin * width - cos * height) / 2 + y * pixels]
    return np.ascontiguousarray(np.array([across, down], np.float32).transpose(2, 0, 1))


def _batches(task: Task) -> Iterator[tuple[slice, int]]:
    """Where each batch lies in a task, and the seed of its augmentation."""
    for end, size, position in zip(itertools.accumulate(task.sizes), task.sizes, task.positions, strict=True):
        yield slice(end - size, end), derive_seed(*task.seed, position, "dali")


def _warped_masks(column: Column, rotate: float, shift: float, rows: np.ndarray, task: Task) -> Load:
    """Masks moved as their images are, each value taken from the nearest place. DALI's warp knows too few dtypes."""
    height, width = column.shape[-2:]
    y, x = np.indices((height, width), np.float32).reshape(2, -1) + 0.5

    def fill(out: np.ndarray) -> None:
        masks, flat = (each.reshape(len(rows), -1, height * width) for each in (column.take(rows), out))
        with timing.stage("transform"):
            for batch, seed in _batches(task):
                warps = _warps(batch.stop - batch.start, height, width, rotate, shift, seed)
                across, down = np.floor(warps @ np.stack([x, y, np.ones_like(x)])).astype(np.int64).swapaxes(0, 1)
                inside = (0 <= across) & (across < width) & (0 <= down) & (down < height)
                moved = np.take_along_axis(masks[batch], ((down * width + across) * inside)[:, None], axis=2)
                flat[batch] = np.where(inside[:, None], moved, column.dtype.type(0))

    return Load((len(rows), *column.shape), column.dtype, fill)


class _FromDali(Wrapper):
    """Stands in a plan for the column that DALI delivers, with the shape and dtype that it has then."""

    def __init__(self, inner: Column, field: Field) -> None:
        super().__init__(inner)
        self.shape, self.dtype = tuple(side or 0 for side in field.shape), numpy_dtype(field.dtype)


def _without_transform(steps: tuple[Step, ...], field: Field) -> Operations:
    """DALI takes over the division by 255, unless that is wanted in float64."""
    for step in steps:
        if isinstance(step, Cast) and step.scales and step.dtype != torch.float64:
            return Operations((), (), (0,), (Cast.WHITE,), replace(field, dtype=torch.float32), (Cast(step.dtype),))
    return Operations((), (), None, (), field, steps)


def _for_dali(picture: Picture, transposed: bool) -> np.ndarray:
    """Its bytes, if DALI would decode them as we do. Any other picture is decoded here, and handed over as a PNG."""
    header, channels = picture.header, picture.shape[0]
    is_plain = header.mode in ("L", "RGB") and header.channels <= channels and header.dtype == np.uint8
    if is_plain and header.encoding in ("jpeg", "png") and picture.turn == (transposed, False, False):
        try:
            if header.encoding == "jpeg":
                image.check_jpeg_end(picture.data.data)
            return picture.data
        except CodecError:
            pass  # Decoding it raises, with its name.
    pixels = picture.pixels().swapaxes(0, 1) if transposed else picture.pixels()
    return np.frombuffer(image.encode(pixels if channels > 1 else pixels[..., 0], "png"), np.uint8)


class _Images:
    """Fetches a plan's images through DALI, with ``operations`` done."""

    def __init__(
        self, plan: Plan, name: str, operations: Operations, cuda: cudas.Cuda | None, loader: "DaliLoader"
    ) -> None:
        self._plan, self._name, self._operations, self._cuda = plan, name, operations, cuda
        self._rotate, self._shift, field = loader.rotate, loader.shift, plan.table.fields[name]
        pictures = plan.table.pictures if name == IMAGE and field.shape[0] in (1, 3) else None
        self._column, self._encodings, self._transposed = plan.table.columns[name], set[str](), False
        if pictures is not None:
            self._column = pictures.uncached
            for row in spread(pictures.count):
                with suppress(DataError):  # It is reported when its batch is read.
                    (picture,) = self._column.take(np.array([row]))
                    self._encodings.add(picture.header.encoding.upper())
                    self._transposed = picture.source.transposed
        moves = [Operation("warp", blends=True)] * bool(self._rotate or self._shift) + [*operations.moves]
        what = field.shape[0] or 0, numpy_dtype(field.dtype), self._transposed, moves, operations.mean, operations.std
        self.graph = Graph(pictures is not None, *what)
        self._pipelines = Pipelines(self.graph, loader.num_workers, cuda)

    def where(self) -> str:
        # Any other encoding is decoded by us, and reaches DALI as a PNG.
        names = " and ".join(sorted({name if name == "JPEG" else "PNG" for name in self._encodings}))
        is_followed = any(step.on_host for step in self._operations.rest)
        if is_followed:
            does = f"decodes {names}" if names else "has no encoded images to decode, and runs"
            return f"DALI {does} on the CPU, as the dataset's transform needs the images there."
        does = "transforms" if self._operations.entries else "normalises"
        rest = f"It {does} {'on the GPU' if self._cuda else 'on its CPU backend, as no GPU is in use'}."
        if not names:
            return f"DALI has no encoded images to decode here. {rest}"
        on_gpu = self._cuda and "JPEG" in self._encodings
        place = "on the GPU (small images keep their Huffman stage on the CPU)" if on_gpu else "on the CPU"
        never = " (never on the GPU)" * (names == "PNG")
        cropped = ", and only the part that is cropped" * self.graph.decodes_a_crop
        return f"DALI decodes {names} {place}{never}{cropped}. {rest}"

    def _run(self, found: Any, seeds: np.ndarray | None, seed: int, out: torch.Tensor) -> None:
        shapes = [each.shape for each in found] if found.dtype.hasobject else [found.shape[1:]] * len(found)
        drawn = self._operations.draw(shapes, seeds)
        if self._rotate or self._shift:
            drawn.insert(0, _warps(len(out), shapes[0][1], shapes[0][2], self._rotate, self._shift, seed))
        if self.graph.decodes:
            found = [_for_dali(picture, self._transposed) for picture in found]
        elif isinstance(found[0], Picture):
            found = [picture.image() for picture in found]
        self._pipelines.run(
            list(found) if not isinstance(found, np.ndarray) or found.dtype.hasobject else found, drawn, out
        )

    def __call__(self, rows: np.ndarray, task: Task) -> Values:
        found, output = self._column.take(rows), self._operations.output
        seeds, cuda = task.seeds() if self._operations.moves else None, self._cuda
        if self.graph.decodes and self._plan.table.fields[self._name].stacks and not self._operations.moves:
            for row, picture in zip(rows, found, strict=True):
                if picture.shape != output.shape:
                    self._plan.table.columns[self._name].take(np.array([row]))  # This raises, with its name.
        with cuda.side() if cuda else nullcontext():
            out = torch.empty((len(rows), *output.shape), dtype=output.dtype, device=cuda.device if cuda else "cpu")  # type: ignore[arg-type]
            for batch, seed in _batches(task):
                with timing.stage("decode" if self.graph.decodes else "transform"):
                    try:
                        self._run(found[batch], None if seeds is None else seeds[batch], seed, out[batch])
                    except (RuntimeError, ValueError):
                        for picture in found[batch] if self.graph.decodes else ():
                            picture.pixels()  # DALI cannot name a damaged sample, but our decoder does.
                        raise
        return out if cuda else out.numpy()


def _checked_masks(plan: Plan, rows: np.ndarray, task: Task) -> np.ndarray:
    """Masks of several sizes, compared with their images here, because DALI delivers those already resized."""
    masks = plan.table.columns[MASK].take(rows)
    plan.check_masks({IMAGE: plan.table.columns[IMAGE].take(rows), MASK: masks}, task.samples)
    return masks


class DaliLoader(Loader):
    """A ``Loader`` whose batches pass through NVIDIA DALI: the same order, last batch, ranks and resume.

    DALI decodes the pictures, and runs the crops, resizes, flips, warps and ``Normalize`` of the dataset's
    ``transform`` with our draws. ``explain()`` says where each step runs, and ``backend`` sums that up. It takes
    ``Loader``'s arguments, and these two.

    Args:
        rotate: Turn each image, and its mask, by up to this many degrees either way.
        shift: Move each image by up to this many pixels along each axis.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | str = False,
        *,
        seed: int | None = None,
        prefetch: int = 2,
        device: cudas.Device = None,
        decode: str = "auto",
        batch_transform: Callable[..., Any] | None = None,
        distributed: bool = True,
        errors: str = "raise",
        window_mb: float = WINDOW_MB,
        rotate: float = 0,
        shift: float = 0,
        **options: Any,
    ) -> None:
        dali()
        if decode in ("device", "opencl"):
            raise ValueError(f"decode={decode!r} runs our own kernel. Use Loader for that.")
        if device is not None and torch.device(device).type == "cuda" and not torch.cuda.is_available():
            warnings.warn("There is no CUDA GPU, so DALI runs on its CPU backend.", DataWarning, stacklevel=2)
            device = None
        self.rotate, self.shift = rotate, shift
        if options.get("processes"):
            raise ValueError("DALI cannot run in worker processes. Use Loader for processes=True.")
        # Lightning rebuilds a loader from its signature, and takes **options to be those of DataLoader.
        own: Any = {"seed": seed, "prefetch": prefetch, "device": device, "decode": decode, "distributed": distributed}
        own |= {"errors": errors, "window_mb": window_mb}
        super().__init__(
            dataset, batch_size, shuffle, batch_transform=batch_transform, **options | own | {"processes": False}
        )
        self.backend = ""
        self._current_runner()
        _say_once(self.backend)

    def _harm_of_rebuild(self) -> str:
        return "leaves out rotate and shift" if self.rotate or self.shift else super()._harm_of_rebuild()

    def _make_runner(self, plan: Plan | None, transfer: Transfer) -> Runner:
        if plan is None:
            raise ValueError(
                "DaliLoader needs a dataset that Loader reads at full speed, with no collate_fn or __getitem__ of its "
                "own. Use Loader."
            )
        name, augments = name_of_images(plan), bool(self.rotate or self.shift)
        field = plan.table.fields[name]
        operations = operations_of(plan.steps[name], field) or _without_transform(plan.steps[name], field)
        if not field.stacks and (augments or not operations.output.stacks) and name in plan.of_several_sizes:
            if any(step.on_host for step in plan.steps[name]) and not augments:
                self.backend = "DALI is not used, as it has no operator for the step that gives the images one size."
                return PlanRunner(plan, transfer, {})
            some, remedy = spread(plan.table.count), "Use a transform that ends in one size, without rotate or shift."
            plan.stacked(name, [torch.empty(each.shape, device="meta") for each in plan.read(some)[name]], some)
            raise DataError(f"For DaliLoader all images must be alike in size, and these are not. {remedy}")
        if not operations.output.stacks or not field.shape:
            raise ValueError(f"DaliLoader needs images, but {name!r} is {field}. Use Loader.")
        if augments and len(field.shape) != 3:
            raise ValueError(f"rotate and shift need images of shape (C, H, W), not {field.shape}.")
        dtype = numpy_dtype(field.dtype)
        if dtype.kind == "c" or (augments and dtype.name not in (*_WARPED, *CAST_FOR_WARP)):
            remedy = "Use Loader, with a RandomAffine as the dataset's transform." if augments else "Use Loader."
            raise ValueError(f"DALI cannot {'rotate or shift' if augments else 'take'} images of {dtype}. {remedy}")
        on_gpu = isinstance(transfer, CudaTransfer) and not any(step.on_host for step in operations.rest)
        images = _Images(plan, name, operations, transfer.cuda if on_gpu else None, self)  # type: ignore[attr-defined]
        fetches: dict[str, Fetch] = {name: images}
        if plan.of_several_sizes and name == IMAGE and MASK in plan.steps:
            fetches[MASK] = functools.partial(_checked_masks, plan)
        for mask in columns_in_role(plan, MASK) if augments else ():
            if (stored := plan.table.fields[mask]).shape[-2:] != field.shape[-2:]:
                raise ValueError(f"rotate and shift need masks of the images' size, not {stored}.")
            fetches[mask] = functools.partial(_warped_masks, plan.table.columns[mask], self.rotate, self.shift)
        table = plan.table.with_column(name, _FromDali(plan.table.columns[name], operations.output))
        table = replace(table, fields=table.fields | {name: replace(operations.output, name=name)})
        self.backend = images.where()
        runner = PlanRunner(replace(plan, table=table, steps=plan.steps | {name: operations.rest}), transfer, fetches)
        runner.random, runner.decoders = plan.random, {name: self.backend}
        runner.handed_over = {name: (len(operations.entries), f"in DALI, on the {'GPU' if on_gpu else 'CPU'}")}
        return runner
