"""Runs a batch through DALI's operators. The order, the reads and the random draws stay ours."""

import queue
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...base.forking import never_free_in_child
from ...table.field import IMAGE
from ...transforms.kernels.resizing import BILINEAR
from ...transforms.ops.geometry import Crop, Flip, Geometry, Resample
from ...transforms.ops.parameters import NEAREST_MODES, InterpolationMode
from ...transforms.ops.warp_geometry import Affine
from ..device.cuda import Cuda

AS_SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}  # DALI hands no such tensors to torch.
_PIPELINES = 2  # One is fed and read while the other works. Each has its own memory on a GPU.


def dali() -> Any:
    try:
        import nvidia.dali
    except ImportError as error:
        raise ImportError(
            "DALI is not installed. In the emnist-io folder run: pip install '.[dali-cuda13]' (or '.[dali-cuda12]'). "
            "Those are nvidia-dali-cuda130 and nvidia-dali-cuda120; plain nvidia-dali is only a placeholder."
        ) from error
    return nvidia.dali


def can_do(geometry: Geometry) -> bool:
    """Whether DALI has an operator for this kind of geometry. It takes one fill for all channels."""
    if isinstance(geometry, Resample):  # Its cubic and Lanczos filters are not Pillow's.
        return geometry.filters is not None and geometry.filters.tolist() == [BILINEAR]
    if isinstance(geometry, Affine) and geometry.interpolation == InterpolationMode.BICUBIC:
        return False
    if isinstance(geometry, Crop | Affine):
        return len(set(geometry.fill[IMAGE])) == 1
    return isinstance(geometry, Flip)


def arguments_of(geometry: Geometry, size: tuple[int, int]) -> np.ndarray:
    """What ``Graph`` is fed for a geometry that was drawn for images of this size: a row for each, or one for all."""
    if isinstance(geometry, Affine):
        return geometry.maps.reshape(-1, 2, 3).astype(np.float32)
    if isinstance(geometry, Flip):
        return geometry.flipped.astype(np.int32)
    assert isinstance(geometry, Crop | Resample)
    first = geometry.corners if isinstance(geometry, Crop) else geometry.boxes
    first = np.array([[0, 0, *size]]) if first is None else first
    return np.column_stack([first, np.broadcast_to(geometry.size, (len(first), 2))]).astype(np.int32)


@dataclass(frozen=True)
class Graph:
    """What DALI is to do. It is given encoded pictures if it ``decodes``, and else (C, H, W) arrays."""

    decodes: bool
    channels: int
    dtype: np.dtype
    transposed: bool
    moves: Sequence[Geometry]  # as examples: each batch is fed its own ``arguments_of`` them
    mean: Sequence[float] | None  # With a mean, the result is (image - mean) / std in float32.
    std: Sequence[float]

    @property
    def decodes_a_crop(self) -> bool:
        begins_with_box = any(isinstance(move, Resample) and move.boxes is not None for move in self.moves[:1])
        return self.decodes and not self.transposed and begins_with_box

    def _decoded(self, images: Any, box: Any, on_gpu: bool) -> Any:
        fn, types = dali().fn, dali().types
        options = {
            "device": "mixed" if on_gpu else "cpu",
            "output_type": types.GRAY if self.channels == 1 else types.RGB,  # ANY_DATA crashes on gray JPEG.
            "adjust_orientation": False,
            "jpeg_fancy_upsampling": True,  # as libjpeg does. Without it, colors on a GPU differ by up to 42 levels.
        }
        if self.decodes_a_crop:
            absolute = {"axes": (0, 1), "normalized_anchor": False, "normalized_shape": False}
            return fn.decoders.image_slice(images, box[:2], box[2:4], **absolute, **options)
        images = fn.decoders.image(images, **options)
        return fn.transpose(images, perm=[1, 0, 2], transpose_layout=False) if self.transposed else images

    def _moved(self, images: Any, move: Geometry, drawn: Any, is_cropped: bool) -> Any:
        fn, types = dali().fn, dali().types
        if isinstance(move, Flip):
            return (
                fn.flip(images, vertical=drawn, horizontal=0) if move.axis == 0 else fn.flip(images, horizontal=drawn)
            )
        if isinstance(move, Affine):
            interpolation = types.INTERP_NN if move.interpolation in NEAREST_MODES else types.INTERP_LINEAR
            return fn.warp_affine(images, matrix=drawn, fill_value=move.fill[IMAGE][0], interp_type=interpolation)
        window = {"start": drawn[:2], "shape": drawn[2:4], "axes": (0, 1)}
        if isinstance(move, Crop):
            return fn.slice(images, **window, out_of_bounds_policy="pad", fill_values=move.fill[IMAGE][0])
        assert isinstance(move, Resample)
        images = images if is_cropped or move.boxes is None else fn.slice(images, **window)
        size = fn.cast(drawn[4:], dtype=types.FLOAT)
        return fn.resize(images, size=size, interp_type=types.INTERP_LINEAR, antialias=move.antialias)

    def build(self, batch_size: int, threads: int, device_id: int | None, on_gpu: bool) -> Any:
        fn, types = dali().fn, dali().types
        with (pipeline := dali().Pipeline(batch_size, threads, device_id, prefetch_queue_depth=1)):
            images = fn.external_source(name="images")
            drawn = [fn.external_source(name=f"drawn{number}") for number in range(len(self.moves))]
            is_normalized = self.mean is not None and any(self.mean)
            if self.decodes:
                images = self._decoded(images, drawn and drawn[0], on_gpu)
            else:
                images = images.gpu() if on_gpu else images
                images = (
                    fn.transpose(images, perm=[1, 2, 0], output_layout="HWC") if self.moves or is_normalized else images
                )
            for number, move in enumerate(self.moves):
                images = self._moved(images, move, drawn[number], number == 0 and self.decodes_a_crop)
            if is_normalized:
                images = fn.crop_mirror_normalize(
                    images, mean=list(self.mean or ()), std=list(self.std), output_layout="CHW"
                )
            else:
                images = fn.transpose(images, perm=[2, 0, 1]) if self.decodes or self.moves else images
                if self.mean is not None:  # That operator multiplies. Dividing gives the native loader's last bit.
                    divisor = (
                        np.array(self.std, np.float32).reshape(-1, 1, 1)
                        if len(self.std) > 1
                        else np.float32(self.std[0])
                    )
                    images = fn.cast(images, dtype=types.FLOAT) / divisor
            if signed := AS_SIGNED.get(self.dtype.name):
                images = fn.reinterpret(images, dtype=getattr(types, signed.upper()))
            pipeline.set_outputs(images)
        return pipeline


class Pipelines:
    """A few pipelines of one graph, which the loader's threads share. No thread waits for the GPU."""

    def __init__(self, graph: Graph, threads: int, cuda: Cuda | None) -> None:
        count = max(1, min(threads, _PIPELINES))
        self._graph, self._cuda, self._threads = graph, cuda, max(1, threads // count)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(None)

    def run(self, images: Any, drawn: Sequence[np.ndarray], out: torch.Tensor) -> None:
        """Fill ``out``. On a GPU the copy is only queued, on the current stream."""
        from nvidia.dali.plugin.pytorch import feed_ndarray

        pipeline, sound = self._idle.get(), None  # After an error a pipeline is of no further use.
        try:
            if pipeline is None or pipeline.max_batch_size < len(out):
                device_id = self._cuda.device.index if self._cuda else None
                pipeline = self._graph.build(len(out), self._threads, device_id, self._cuda is not None)
                never_free_in_child(pipeline)
            inputs = {f"drawn{number}": arguments for number, arguments in enumerate(drawn)}
            # DALI frees its output in the order of the stream that it is given, and so not before the copy has run.
            stream = torch.cuda.current_stream() if self._cuda else None
            found = pipeline.run(stream, images=images, **inputs)[0].as_tensor()
            if tuple(found.shape()) != out.shape:
                raise RuntimeError(f"DALI gave images of shape {found.shape()[1:]}, not {tuple(out.shape[1:])}.")
            signed = AS_SIGNED.get(self._graph.dtype.name)
            feed_ndarray(found, out.view(getattr(torch, signed)) if signed else out, cuda_stream=stream)
            sound = pipeline
        finally:
            self._idle.put(sound)
