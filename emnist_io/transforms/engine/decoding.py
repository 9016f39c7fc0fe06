"""The step that decodes images, a few at a time, so that a batch of them is never held at full size."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ...base import timing
from ...storage.buffers import FRESH, Buffers
from ...table.column import is_lazy
from ...table.encoded_images import EncodedImage, decoded_together
from ...table.field import IMAGE, MASK, Field
from ..kernels import resizing
from ..ops.geometry import Nearest, Resample
from ..ops.images import PIL_MODES, Images, to_pil
from ..ops.parameters import InterpolationMode
from ..ops.resizing import Resizing
from .batched import BatchedTransform
from .casting import as_given
from .custom_code import PerSampleCalls
from .large_images import LoadLargeImages, read_deferred
from .stacking import as_images, groups_of, one_by_one, rejoin
from .step import Batch, Step


def decode_resized(image: EncodedImage, size: tuple[int, int]) -> np.ndarray:
    """Decode an image and return all of it resized to ``size``, as (C, H, W)."""
    channels, height, width = image.shape
    geometry = Resample(
        boxes=np.array([[0, 0, height, width]]),
        size=size,
        filters=np.array([resizing.BILINEAR]),
        antialias=True,
        rounding=resizing.AS_PILLOW,
        nearest=Nearest.PILLOW,
        mask_nearest=Nearest.PILLOW,
    )
    out = np.empty((1, channels, *size), np.uint8)
    image.with_pixels(partial(geometry.apply_to_decoded, out=out))
    return np.asarray(out[0])


def resizes_while_decoding(step: Step, images: Field) -> bool:
    """Return whether a step is a resize that can run on each image as it is decoded, which gives Pillow's result.

    For tensors, only a bilinear resize is within one 8-bit level of that. The other filters overshoot, and Pillow clips
    them. An alpha channel needs the step's own treatment.
    """
    if not isinstance(step, BatchedTransform) or not isinstance(step.transform, Resizing) or images.shape[0] == 4:
        return False
    if images.is_pil:
        return step.transform._blends()
    return bool(step.transform.antialias) and step.transform.interpolation == InterpolationMode.BILINEAR


def _as_array(pixels: np.ndarray) -> np.ndarray:
    """Return a copy of (H, W, C) pixels in the shape that ``np.array`` gives a PIL image."""
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return pixels.copy()


def _field_of(image: EncodedImage) -> Field:
    return as_given(Field(IMAGE, torch.uint8, image.shape))


def as_decoded(pixels: np.ndarray, memory: Buffers = FRESH) -> Images:
    """Wrap decoded (N, C, H, W) bytes as ``Images``, which count as PIL images if their channels fit a mode."""
    images = Images(pixels, IMAGE, memory)
    images.is_pil = pixels.shape[1] in PIL_MODES
    return images


def _resize_geometries(step: BatchedTransform, images: list[EncodedImage], batch: Batch) -> list[Resample]:
    """Return the geometry of a resize for each of the batch's encoded images, whose sizes may differ."""
    transform = step.transform
    assert isinstance(transform, Resizing)
    uniform = step.uniform(batch.seeds)
    sizes = np.array([image.shape[1:] for image in images])
    boxes = transform._boxes(uniform, sizes)
    if boxes is None:
        boxes = np.column_stack([np.zeros_like(sizes), sizes])
    new_sizes = transform._new_sizes(uniform, sizes)
    largest = int(new_sizes.prod(axis=1, dtype=float).argmax())
    field = _field_of(images[largest])
    step.check_size(new_sizes[largest].tolist(), field, batch, largest)
    filters = np.resize(transform._filters(uniform), len(images))
    geometries = [
        transform._resample(box, size, image_filter, field)
        for box, size, image_filter in zip(boxes[:, None], new_sizes.tolist(), filters[:, None], strict=True)
    ]
    if field.is_pil:
        return geometries
    # A resize while decoding gives Pillow's result, even with channels that a transform would get as a tensor.
    return [replace(geometry, rounding=resizing.AS_PILLOW) for geometry in geometries]


def _allocate_images(batch: Batch, sizes: list[tuple[int, int]]) -> list[np.ndarray]:
    """Replace the batch's encoded images with uninitialized ones of these sizes, and return the memory of each."""
    channels = batch.values[IMAGE][0].shape[0]
    if len(set(sizes)) == 1:
        stack = batch.memory.empty((len(batch), channels, *sizes[0]), np.dtype(np.uint8))
        batch.values[IMAGE] = as_decoded(stack, batch.memory)
        return list(stack[:, None])
    arrays = [np.empty((1, channels, *size), np.uint8) for size in sizes]
    batch.values[IMAGE] = [as_decoded(array) for array in arrays]
    return arrays


@dataclass(frozen=True)
class Decode(LoadLargeImages):
    """Decodes a few images, and runs ``steps`` on them, which make them small, before it decodes the next."""

    resizes: bool  # whether the first of the steps ``resizes_while_decoding``

    @property
    def _later_steps(self) -> tuple[Step, ...]:
        if self.resizes:
            return self.steps[1:]
        return self.steps

    def __call__(self, batch: Batch) -> Batch:
        if self.steps and not self._later_steps and not is_lazy(batch.values.get(MASK)):
            return self._load(batch)  # Each is small as soon as it is loaded.
        return super().__call__(batch)

    def _load(self, piece: Batch) -> Batch:
        read_deferred(piece)
        if self.resizes:
            return self._resize_each(piece)
        piece.values[IMAGE] = [self._decoded(image) for image in decoded_together(piece.values[IMAGE])]
        return piece

    def _decoded(self, image: EncodedImage) -> Any:
        """Decode an image straight into the form that the first step takes."""
        first = self.steps[0] if self.steps else None
        if isinstance(first, PerSampleCalls) and first.is_albumentations and first.is_last:
            return image.with_pixels(_as_array)
        if first and first.runs_custom_code and image.shape[0] in PIL_MODES:
            return image.with_pixels(partial(to_pil, info=image.info()))  # Both have the channels last.
        return as_decoded(image.image()[None])

    def _resize_each(self, batch: Batch) -> Batch:
        """Run the first step, a resize, on each image as it is decoded. The result goes straight into the batch."""
        step: Any = self.steps[0]
        encoded_images = decoded_together(batch.values[IMAGE])
        with timing.stage("transform"):
            geometries = _resize_geometries(step, encoded_images, batch)
            outputs = _allocate_images(batch, [geometry.size for geometry in geometries])
            for image, geometry, out in zip(encoded_images, geometries, outputs, strict=True):
                image.with_pixels(partial(geometry.apply_to_decoded, out=out))
            if MASK not in step.names:
                return batch
            masks = one_by_one(as_images(batch.values[MASK], MASK, FRESH))
            batch.values[MASK] = masks
            for mask, geometry in zip(masks, geometries, strict=True):
                geometry.apply(mask)
            return rejoin(batch, groups_of(batch, [MASK]), [MASK])
