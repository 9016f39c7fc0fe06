"""Our order and our reads, with DALI doing the decoding, normalising and augmenting."""

import functools
import logging
import math
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from .base import timing
from .base.errors import DataWarning
from .loading import cuda as devices
from .loading.feeds import Feed, ReaderFeed, Task
from .loading.loader import Loader
from .loading.order import derive_seed
from .plans.plan import Reader
from .table.layout import Arranged

__all__ = ["DaliLoader"]


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger(__name__).log(logging.INFO if torch.cuda.is_available() else logging.WARNING, message)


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


class _DaliFeed(ReaderFeed):
    """Threads read side by side, and take turns at the one pipeline."""

    def __init__(self, reader: Reader, loader: "DaliLoader") -> None:
        super().__init__(reader)
        self._cuda = devices.cuda_for(loader._target)
        self._threads, self._rotate, self._shift = max(1, loader.num_workers), loader.rotate, loader.shift
        self._pin = loader.pin_memory and devices.can_pin()
        stored = reader.stored
        decodable = isinstance(stored, Arranged) and stored.dtype == stored.inner.dtype == np.uint8
        self.encoding = stored.encoding if decodable and stored.shape[0] in (1, 3) else None
        self._transposed = self.encoding is not None and isinstance(stored, Arranged) and stored.layout.transposed
        self._lock = threading.Lock()
        self._pipeline: Any = None

    def where(self) -> str:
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
                colours = (
                    types.GRAY if self.reader.source.shape[0] == 1 else types.RGB
                )  # ANY_DATA crashes on grey JPEG.
                images = fn.decoders.image(
                    images,
                    device="mixed" if self._cuda else "cpu",
                    output_type=colours,
                    adjust_orientation=False,
                )
                images = fn.transpose(images, perm=[1, 0, 2], transpose_layout=False) if self._transposed else images
            else:
                images = images.gpu() if self._cuda else images
                images = fn.transpose(images, perm=[1, 2, 0], output_layout="HWC") if augments else images
            if augments:
                images = fn.warp_affine(images, matrix=fn.external_source(name="warps"), fill_value=0)
            if self.encoding or augments:
                images = fn.transpose(images, perm=[2, 0, 1])
            if self._scales():
                images = fn.cast(images, dtype=types.FLOAT) / np.float32(255)
            pipeline.set_outputs(images)
        pipeline.build()
        return pipeline

    def _scales(self) -> bool:
        return self.reader.scaled and self.reader.dtype != torch.float64

    def _run(self, inputs: Any, seed: int) -> torch.Tensor:
        from nvidia.dali.plugin.pytorch import feed_ndarray

        if self._pipeline is None or self._pipeline.max_batch_size < len(inputs):
            self._pipeline = self._build(len(inputs))
        pipeline, self._pipeline = self._pipeline, None  # After an error a pipeline is of no further use.
        pipeline.feed_input("images", inputs)
        shape = self.reader.source.shape
        if self._rotate or self._shift:
            pipeline.feed_input("warps", _warps(len(inputs), shape[1], shape[2], self._rotate, self._shift, seed))
        found = pipeline.run()[0].as_tensor()
        if tuple(found.shape()[1:]) != shape:
            raise RuntimeError(f"DALI decoded images of shape {found.shape()[1:]}, not {shape}.")
        dtype = torch.float32 if self._scales() else self.reader.stored_dtype
        with self._cuda.side() if self._cuda else nullcontext():
            images = torch.empty(found.shape(), dtype=dtype, device=self._cuda.device if self._cuda else "cpu")
            feed_ndarray(found, images, cuda_stream=torch.cuda.current_stream() if self._cuda else None)
        if self._cuda:
            self._cuda.record().synchronize()  # DALI reuses its output buffer at the next run.
        self._pipeline = pipeline
        return images

    def produce(self, task: Task) -> list[torch.Tensor]:
        stored, batches, start = self.reader.stored, [], 0
        inputs = stored.encoded(task.indices) if self.encoding else self.reader.source.take(task.indices)
        for size, position in zip(task.sizes, task.positions, strict=True):
            with self._lock, timing.stage("decode" if self.encoding else "transform"):
                try:
                    batches.append(self._run(inputs[start : start + size], derive_seed(*task.key, position, "dali")))
                except (RuntimeError, ValueError):
                    stored.take(task.indices[start : start + size])  # DALI cannot name a damaged sample; this does.
                    raise
            start += size
        return batches

    def deliver(self, task: Task, produced: Any) -> list[Any]:
        if self._cuda:
            self._cuda.hand_over(self._cuda.record(), produced)
        batches = [images.to(self.reader.dtype) if self._scales() else self.reader.cast(images) for images in produced]
        labels = self.labels(task.indices)
        if self._pin and not self._cuda:
            batches = [images.pin_memory() for images in batches]
        if labels is None:
            return batches
        each = torch.from_numpy(labels).to(batches[0].device).split(task.sizes)
        return list(map(list, zip(batches, each, strict=True)))


class DaliLoader(Loader):
    """A ``Loader`` whose batches pass through NVIDIA DALI: the same order, last batch, ranks and resume.

    It takes ``Loader``'s arguments, and two for augmentation that repeats after a resume. ``backend`` says
    where each step runs.

    Args:
        rotate: Turn each image by up to this many degrees either way.
        shift: Move each image by up to this many pixels along each axis.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | str = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        num_workers: int | None = None,
        prefetch: int = 2,
        pin_memory: bool | None = None,
        device: devices.Device = None,
        decode: str = "auto",
        batch_transform: Callable[..., Any] | None = None,
        distributed: bool = True,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        rotate: float = 0,
        shift: float = 0,
    ) -> None:
        _dali()
        if decode in ("device", "opencl"):
            raise ValueError(f"decode={decode!r} runs our own kernel. Use Loader for that.")
        if device is not None and torch.device(device).type == "cuda" and not torch.cuda.is_available():
            warnings.warn("There is no CUDA GPU, so DALI runs on its CPU backend.", DataWarning, stacklevel=2)
            device = None
        self.rotate, self.shift = rotate, shift
        # The parameters are spelled out because Lightning rebuilds a loader from its signature.
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            seed=seed,
            drop_last=drop_last,
            num_workers=num_workers,
            prefetch=prefetch,
            pin_memory=pin_memory,
            device=device,
            decode=decode,
            batch_transform=batch_transform,
            distributed=distributed,
            sampler=sampler,
            batch_sampler=batch_sampler,
            collate_fn=collate_fn,
        )
        feed = self._current_feed()
        assert isinstance(feed, _DaliFeed)
        self.backend = feed.where()
        _say_once(self.backend)

    def _make_feed(self, reader: Reader | None) -> Feed:
        if reader is None:
            raise ValueError(
                "DaliLoader needs one of our datasets, or a Subset of one, with no transform, collate_fn or "
                "__getitem__ of its own. Use batch_transform, or Loader."
            )
        if (self.rotate or self.shift) and len(reader.source.shape) != 3:
            raise ValueError(f"rotate and shift need images of shape (C, H, W), not {reader.source.shape}.")
        return _DaliFeed(reader, self)
