"""Our order and our reads, with DALI doing the decoding, normalising and augmenting."""

import functools
import itertools
import logging
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..base import timing
from ..base.errors import DataError, DataWarning
from ..datasets.planning import columns_in_role, name_of_images
from ..formats.member_fields import spread
from ..plans.plan import Plan
from ..plans.steps import Cast, Values
from ..table.column import Column
from ..table.field import MASK, torch_dtype
from ..table.layout import Arranged
from . import cuda as cudas
from .executor import Runner, Task
from .loader import Loader
from .order import derive_seed
from .runners import Fetch, PlanRunner
from .transfer import CudaTransfer, Load, Transfer

_AS_SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}  # DALI hands no such tensors to torch.
_WARPED = ("uint8", "int16", "int32", "float32")  # the dtypes that DALI's warp takes
_CAST_FOR_WARP = {"int8": "INT8", "uint16": "UINT16", "float16": "FLOAT16"}  # those that float32 holds exactly


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("emnist_io.dali").log(logging.INFO if torch.cuda.is_available() else logging.WARNING, message)


def _dali() -> Any:
    try:
        import nvidia.dali
    except ImportError as error:
        raise ImportError(
            "DALI is not installed. In the emnist-io folder run: pip install '.[dali-cuda13]' (or '.[dali-cuda12]'). "
            "Those are nvidia-dali-cuda130 and nvidia-dali-cuda120; plain nvidia-dali is only a placeholder."
        ) from error
    return nvidia.dali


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


class _Pipeline:
    """Fetches a plan's images through DALI. Threads read side by side, and take turns at the one pipeline."""

    def __init__(self, plan: Plan, name: str, transfer: Transfer, threads: int, rotate: float, shift: float) -> None:
        self._before_transform = plan.steps_on_host(name) > 0
        self._cuda = transfer.cuda if isinstance(transfer, CudaTransfer) and not self._before_transform else None
        self._threads, self._rotate, self._shift = max(1, threads), rotate, shift
        self._column, steps = plan.table.columns[name], plan.steps[name]
        # DALI takes over the division by 255, unless that is wanted in float64.
        self.scales = any(isinstance(step, Cast) and step.scales and step.dtype != torch.float64 for step in steps)
        self.encoding, self._transposed, images = None, False, self._column.uncached
        if (
            isinstance(images, Arranged)
            and images.dtype == images.inner.dtype == np.uint8
            and images.shape[0] in (1, 3)
        ):
            self.encoding, self._transposed = images.encoding, images.layout.transposed
        self._lock = threading.Lock()
        self._pipeline: Any = None

    def where(self) -> str:
        if self._before_transform:
            does = f"decodes {self.encoding.upper()}" if self.encoding else "has no encoded images to decode, and runs"
            return f"DALI {does} on the CPU, as the dataset's transform needs the images there."
        rest = "on the GPU" if self._cuda else "on its CPU backend, as no GPU is in use"
        if self.encoding is None:
            return f"DALI has no encoded images to decode here. It normalises {rest}."
        on_gpu = self._cuda and self.encoding == "jpeg"
        place = "on the GPU (small images keep their Huffman stage on the CPU)" if on_gpu else "on the CPU"
        never = " (never on the GPU)" if self.encoding == "png" else ""
        return f"DALI decodes {self.encoding.upper()} {place}{never}. It normalises {rest}."

    def _build(self, batch_size: int) -> Any:
        dali = _dali()
        fn, types = dali.fn, dali.types
        device_id = self._cuda.device.index if self._cuda else None
        pipeline = dali.Pipeline(batch_size, self._threads, device_id, prefetch_queue_depth=1)
        with pipeline:
            images = fn.external_source(name="images")
            augments = bool(self._rotate or self._shift)
            if self.encoding:
                colours = types.GRAY if self._column.shape[0] == 1 else types.RGB  # ANY_DATA crashes on grey JPEG.
                device = "mixed" if self._cuda else "cpu"
                images = fn.decoders.image(images, device=device, output_type=colours, adjust_orientation=False)
                images = fn.transpose(images, perm=[1, 0, 2], transpose_layout=False) if self._transposed else images
            else:
                images = images.gpu() if self._cuda else images
                images = fn.transpose(images, perm=[1, 2, 0], output_layout="HWC") if augments else images
            if augments:
                own_type = _CAST_FOR_WARP.get(self._column.dtype.name)
                images = fn.cast(images, dtype=types.FLOAT) if own_type else images
                images = fn.warp_affine(images, matrix=fn.external_source(name="warps"), fill_value=0)
                images = fn.cast(images, dtype=getattr(types, own_type)) if own_type else images
            if self.encoding or augments:
                images = fn.transpose(images, perm=[2, 0, 1])
            if self.scales:
                images = fn.cast(images, dtype=types.FLOAT) / np.float32(Cast.WHITE)
            if signed := _AS_SIGNED.get(self._column.dtype.name):
                images = fn.reinterpret(images, dtype=getattr(types, signed.upper()))
            pipeline.set_outputs(images)
        pipeline.build()
        return pipeline

    def _run(self, inputs: Any, seed: int, out: torch.Tensor) -> None:
        from nvidia.dali.plugin.pytorch import feed_ndarray

        if self._pipeline is None or self._pipeline.max_batch_size < len(inputs):
            self._pipeline = self._build(len(inputs))
        pipeline, self._pipeline = self._pipeline, None  # After an error a pipeline is of no further use.
        pipeline.feed_input("images", inputs)
        if self._rotate or self._shift:
            pipeline.feed_input("warps", _warps(len(out), out.shape[2], out.shape[3], self._rotate, self._shift, seed))
        found = pipeline.run()[0].as_tensor()
        if tuple(found.shape()) != out.shape:
            raise RuntimeError(f"DALI decoded images of shape {found.shape()[1:]}, not {self._column.shape}.")
        signed = _AS_SIGNED.get(self._column.dtype.name)
        out = out.view(getattr(torch, signed)) if signed else out
        feed_ndarray(found, out, cuda_stream=torch.cuda.current_stream() if self._cuda else None)
        if self._cuda:
            self._cuda.record().synchronize()  # DALI reuses its output buffer at the next run.
        self._pipeline = pipeline

    def __call__(self, rows: np.ndarray, task: Task) -> Values:
        column = self._column
        inputs = column.encoded(rows) if self.encoding else column.take(rows)
        dtype = torch.float32 if self.scales else torch_dtype(column.dtype)
        with self._cuda.side() if self._cuda else nullcontext():
            out = torch.empty(
                (len(rows), *column.shape), dtype=dtype, device=self._cuda.device if self._cuda else "cpu"
            )
            for batch, seed in _batches(task):
                with self._lock, timing.stage("decode" if self.encoding else "transform"):
                    try:
                        self._run(inputs[batch], seed, out[batch])
                    except (RuntimeError, ValueError):
                        column.uncached.take(rows[batch])  # DALI cannot name a damaged sample, but this read does.
                        raise
        return out if self._cuda else out.numpy()


class DaliLoader(Loader):
    """A ``Loader`` whose batches pass through NVIDIA DALI: the same order, last batch, ranks and resume.

    It takes ``Loader``'s arguments, and two for augmentation that repeats after a resume. ``backend`` says
    where each step runs.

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
        rotate: float = 0,
        shift: float = 0,
        **options: Any,
    ) -> None:
        _dali()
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
        if plan.of_several_sizes:
            some = spread(plan.table.count)
            plan.stacked(
                name, [*map(torch.as_tensor, plan.read(some)[name])], some
            )  # This names two that differ, if it sees them.
            raise DataError("For DaliLoader all images must be alike in size, and these are not. Use Loader.")
        if not field.stacks or not field.shape:
            raise ValueError(f"DaliLoader needs images, but {name!r} is {field}. Use Loader.")
        if augments and len(field.shape) != 3:
            raise ValueError(f"rotate and shift need images of shape (C, H, W), not {field.shape}.")
        dtype = plan.table.columns[name].dtype
        if dtype.kind == "c" or (augments and dtype.name not in (*_WARPED, *_CAST_FOR_WARP)):
            remedy = "Use Loader, with a RandomAffine as the dataset's transform." if augments else "Use Loader."
            raise ValueError(f"DALI cannot {'rotate or shift' if augments else 'take'} images of {dtype}. {remedy}")
        pipeline = _Pipeline(plan, name, transfer, self.num_workers, self.rotate, self.shift)
        fetches: dict[str, Fetch] = {name: pipeline}
        for mask in columns_in_role(plan, MASK) if augments else ():
            if (stored := plan.table.fields[mask]).shape[-2:] != field.shape[-2:]:
                raise ValueError(f"rotate and shift need masks of the images' size, not {stored}.")
            fetches[mask] = functools.partial(_warped_masks, plan.table.columns[mask], self.rotate, self.shift)
        if pipeline.scales:
            plan = replace(plan, steps=plan.steps | {name: (Cast(plan.field(name).dtype or torch.float32),)})
        self.backend = pipeline.where()
        return PlanRunner(plan, transfer, fetches, self.backend)
