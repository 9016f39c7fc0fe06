"""The DALI graph and the pipelines that run it. Sampling, reading and the random parameters stay outside DALI."""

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
    """Return the module ``nvidia.dali``, or raise an error that says how to install it."""
    try:
        import nvidia.dali
    except ImportError as error:
        raise ImportError(
            "DALI is not installed. In the emnist-io folder run: pip install '.[dali-cuda13]' (or '.[dali-cuda12]'). "
            "Those are nvidia-dali-cuda130 and nvidia-dali-cuda120; plain nvidia-dali is only a placeholder."
        ) from error
    return nvidia.dali


def can_do(geometry: Geometry) -> bool:
    """Return whether DALI has an operator for this geometry. Its operators take one fill value for all channels."""
    if isinstance(geometry, Resample):  # Its cubic and Lanczos filters are not Pillow's.
        return geometry.filters is not None and geometry.filters.tolist() == [BILINEAR]
    if isinstance(geometry, Affine) and geometry.interpolation == InterpolationMode.BICUBIC:
        return False
    if isinstance(geometry, Crop | Affine):
        return len(set(geometry.fill[IMAGE])) == 1
    return isinstance(geometry, Flip)


def arguments_of(geometry: Geometry, size: tuple[int, int]) -> np.ndarray:
    """Return the graph's input for a geometry on images of this ``size``: a row per image, or one row for all."""
    if isinstance(geometry, Affine):
        return geometry.maps.reshape(-1, 2, 3).astype(np.float32)
    if isinstance(geometry, Flip):
        return geometry.flipped.astype(np.int32)
    assert isinstance(geometry, Crop | Resample)
    regions = geometry.corners if isinstance(geometry, Crop) else geometry.boxes
    if regions is None:
        regions = np.array([[0, 0, *size]])
    output_sizes = np.broadcast_to(geometry.size, (len(regions), 2))
    return np.column_stack([regions, output_sizes]).astype(np.int32)


@dataclass(frozen=True)
class Graph:
    """A description of DALI's work. Its input is encoded images if it ``decodes``, and otherwise (C, H, W) arrays."""

    decodes: bool
    channels: int
    dtype: np.dtype
    transposed: bool
    geometries: Sequence[Geometry]  # Only their kinds matter: each batch is fed its own ``arguments_of`` them.
    mean: Sequence[float] | None  # With a mean, the result is (image - mean) / std in float32.
    std: Sequence[float]

    @property
    def decodes_a_crop(self) -> bool:
        """Whether only a region of each image is decoded, because the first geometry crops to it."""
        if not self.decodes or self.transposed or not self.geometries:
            return False
        first = self.geometries[0]
        return isinstance(first, Resample) and first.boxes is not None

    def _decoded(self, images: Any, box: Any, on_gpu: bool) -> Any:
        fn = dali().fn
        types = dali().types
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
        if self.transposed:
            images = fn.transpose(images, perm=[1, 0, 2], transpose_layout=False)
        return images

    def _transformed(self, images: Any, geometry: Geometry, arguments: Any, is_cropped: bool) -> Any:
        fn = dali().fn
        types = dali().types
        if isinstance(geometry, Flip):
            if geometry.axis == 0:
                return fn.flip(images, vertical=arguments, horizontal=0)
            return fn.flip(images, horizontal=arguments)
        if isinstance(geometry, Affine):
            interpolation = types.INTERP_NN if geometry.interpolation in NEAREST_MODES else types.INTERP_LINEAR
            fill = geometry.fill[IMAGE][0]
            return fn.warp_affine(images, matrix=arguments, fill_value=fill, interp_type=interpolation)
        window = {"start": arguments[:2], "shape": arguments[2:4], "axes": (0, 1)}
        if isinstance(geometry, Crop):
            return fn.slice(images, **window, out_of_bounds_policy="pad", fill_values=geometry.fill[IMAGE][0])
        assert isinstance(geometry, Resample)
        if not is_cropped and geometry.boxes is not None:
            images = fn.slice(images, **window)
        size = fn.cast(arguments[4:], dtype=types.FLOAT)
        return fn.resize(images, size=size, interp_type=types.INTERP_LINEAR, antialias=geometry.antialias)

    @property
    def _subtracts_mean(self) -> bool:
        return self.mean is not None and any(self.mean)

    def _from_arrays(self, images: Any, on_gpu: bool) -> Any:
        """Move (C, H, W) arrays to the device, and make them (H, W, C) if a later operator needs that."""
        if on_gpu:
            images = images.gpu()
        if self.geometries or self._subtracts_mean:
            images = dali().fn.transpose(images, perm=[1, 2, 0], output_layout="HWC")
        return images

    def _normalized(self, images: Any) -> Any:
        """Make the images (C, H, W), and apply any ``mean`` and ``std``."""
        fn = dali().fn
        if self._subtracts_mean:
            return fn.crop_mirror_normalize(images, mean=list(self.mean or ()), std=list(self.std), output_layout="CHW")
        if self.decodes or self.geometries:
            images = fn.transpose(images, perm=[2, 0, 1])
        if self.mean is None:
            return images
        # crop_mirror_normalize multiplies. Dividing matches Loader to the last bit.
        divisor: Any
        if len(self.std) > 1:
            divisor = np.array(self.std, np.float32).reshape(-1, 1, 1)
        else:
            divisor = np.float32(self.std[0])
        return fn.cast(images, dtype=dali().types.FLOAT) / divisor

    def build(self, batch_size: int, threads: int, device_id: int | None, on_gpu: bool) -> Any:
        """Return a DALI pipeline that runs this graph."""
        fn = dali().fn
        pipeline = dali().Pipeline(batch_size, threads, device_id, prefetch_queue_depth=1)
        with pipeline:
            images = fn.external_source(name="images")
            arguments = [fn.external_source(name=f"arguments{number}") for number in range(len(self.geometries))]
            if self.decodes:
                box = arguments[0] if arguments else None
                images = self._decoded(images, box, on_gpu)
            else:
                images = self._from_arrays(images, on_gpu)
            for number, geometry in enumerate(self.geometries):
                is_cropped = number == 0 and self.decodes_a_crop
                images = self._transformed(images, geometry, arguments[number], is_cropped)
            images = self._normalized(images)
            if signed := AS_SIGNED.get(self.dtype.name):
                images = fn.reinterpret(images, dtype=getattr(dali().types, signed.upper()))
            pipeline.set_outputs(images)
        return pipeline


class Pipelines:
    """A few pipelines of one graph, which the loader's threads share. No thread waits for the GPU."""

    def __init__(self, graph: Graph, threads: int, cuda: Cuda | None) -> None:
        count = max(1, min(threads, _PIPELINES))
        self._graph = graph
        self._cuda = cuda
        self._threads = max(1, threads // count)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(None)

    def run(self, images: Any, arguments: Sequence[np.ndarray], out: torch.Tensor) -> None:
        """Run the graph on ``images`` and fill ``out``. On a GPU the copy is only queued, on the current stream."""
        from nvidia.dali.plugin.pytorch import feed_ndarray

        pipeline = self._idle.get()
        reusable = None  # A pipeline that has raised an error cannot be used again.
        try:
            if pipeline is None or pipeline.max_batch_size < len(out):
                device_id = self._cuda.device.index if self._cuda else None
                pipeline = self._graph.build(len(out), self._threads, device_id, self._cuda is not None)
                never_free_in_child(pipeline)
            inputs = {f"arguments{number}": rows for number, rows in enumerate(arguments)}
            # DALI frees its output in the order of the stream that it is given, and so not before the copy has run.
            stream = torch.cuda.current_stream() if self._cuda else None
            result = pipeline.run(stream, images=images, **inputs)[0].as_tensor()
            if tuple(result.shape()) != out.shape:
                raise RuntimeError(f"DALI gave images of shape {result.shape()[1:]}, not {tuple(out.shape[1:])}.")
            if signed := AS_SIGNED.get(self._graph.dtype.name):
                out = out.view(getattr(torch, signed))
            feed_ndarray(result, out, cuda_stream=stream)
            reusable = pipeline
        finally:
            self._idle.put(reusable)
