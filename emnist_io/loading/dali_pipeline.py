"""Runs a batch through DALI's operators. The order, the reads and the random draws stay ours."""

import queue
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..transforms.operations import Operation
from .cuda import Cuda

AS_SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}  # DALI hands no such tensors to torch.
CAST_FOR_WARP = {"int8": "INT8", "uint16": "UINT16", "float16": "FLOAT16"}  # those that float32 holds exactly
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


@dataclass(frozen=True)
class Graph:
    """What DALI is to do. It is given encoded pictures if it ``decodes``, and else (C, H, W) arrays."""

    decodes: bool
    channels: int
    dtype: np.dtype
    transposed: bool
    moves: Sequence[Operation]
    mean: Sequence[float] | None  # With a mean, the result is (image - mean) / std in float32.
    std: Sequence[float]

    @property
    def decodes_a_crop(self) -> bool:
        return self.decodes and not self.transposed and [move.kind for move in self.moves[:1]] == ["box"]

    def _decoded(self, images: Any, box: Any, on_gpu: bool) -> Any:
        fn, types = dali().fn, dali().types
        options = {
            "device": "mixed" if on_gpu else "cpu",
            "output_type": types.GRAY if self.channels == 1 else types.RGB,  # ANY_DATA crashes on grey JPEG.
            "adjust_orientation": False,
            "jpeg_fancy_upsampling": True,  # as libjpeg does. Without it, colours on a GPU differ by up to 42 levels.
        }
        if self.decodes_a_crop:
            absolute = {"axes": (0, 1), "normalized_anchor": False, "normalized_shape": False}
            return fn.decoders.image_slice(images, box[:2], box[2:], **absolute, **options)
        images = fn.decoders.image(images, **options)
        return fn.transpose(images, perm=[1, 0, 2], transpose_layout=False) if self.transposed else images

    def _moved(self, images: Any, move: Operation, drawn: Any) -> Any:
        fn, types = dali().fn, dali().types
        how = types.INTERP_LINEAR if move.blends else types.INTERP_NN
        if move.kind in ("box", "crop"):
            return fn.slice(
                images, start=drawn[:2], shape=drawn[2:], axes=(0, 1), out_of_bounds_policy="pad", fill_values=move.fill
            )
        if move.kind == "resize":
            return fn.resize(images, size=drawn, interp_type=how, antialias=move.antialias)
        if move.kind == "flip":
            return fn.flip(images, vertical=drawn[0], horizontal=drawn[1])
        own_type = CAST_FOR_WARP.get(self.dtype.name)
        images = fn.cast(images, dtype=types.FLOAT) if own_type else images
        images = fn.warp_affine(images, matrix=drawn, fill_value=move.fill, interp_type=how)
        return fn.cast(images, dtype=getattr(types, own_type)) if own_type else images

    def build(self, batch_size: int, threads: int, device_id: int | None, on_gpu: bool) -> Any:
        fn, types = dali().fn, dali().types
        with (pipeline := dali().Pipeline(batch_size, threads, device_id, prefetch_queue_depth=1)):
            images = fn.external_source(name="images")
            drawn = [fn.external_source(name=f"drawn{number}") for number in range(len(self.moves))]
            is_normalised = self.mean is not None and any(self.mean)
            if self.decodes:
                images = self._decoded(images, drawn and drawn[0], on_gpu)
            else:
                images = images.gpu() if on_gpu else images
                images = (
                    fn.transpose(images, perm=[1, 2, 0], output_layout="HWC") if self.moves or is_normalised else images
                )
            for move, each in list(zip(self.moves, drawn, strict=True))[self.decodes_a_crop :]:
                images = self._moved(images, move, each)
            if is_normalised:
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
            inputs = {f"drawn{number}": np.ascontiguousarray(each) for number, each in enumerate(drawn)}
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
