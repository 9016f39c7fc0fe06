"""The step that decodes pictures, a few at a time, so that a batch of them is never held at full size."""

from dataclasses import dataclass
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
from ..ops.images import PIL_MODES, Images, to_pil
from ..ops.parameters import InterpolationMode
from ..ops.resizing import Resizing
from .batched import BatchedTransform
from .casting import as_given
from .custom_code import PerSampleCalls
from .large_images import LoadLargeImages, read_deferred
from .stacking import as_images, groups_of, one_by_one, rejoin
from .step import Batch, Step


def _resize(picture: EncodedImage, box: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    """Decodes a picture, and resizes its box. ``box``, ``filters`` and ``out`` each have one row."""

    def resample(pixels: np.ndarray) -> np.ndarray:
        resizing.resample(pixels[None, None], box, filters, True, resizing.AS_PILLOW, out)
        return out

    picture.with_pixels(resample)


def shrunk(picture: EncodedImage, size: tuple[int, int]) -> np.ndarray:
    """The whole picture, as (C, H, W)."""
    channels, height, width = picture.shape
    out = np.empty((1, channels, *size), np.uint8)
    _resize(picture, np.array([[0, 0, height, width]]), np.array([resizing.BILINEAR]), out)
    return np.asarray(out[0])


def resizes_while_decoding(step: Step, images: Field) -> bool:
    """Whether a step's work on such images can be done as each one is decoded, which gives Pillow's result.

    Of tensors, only a bilinear resize is within a level of that. The other filters overshoot, and Pillow clips them.
    An alpha channel needs the step's own treatment.
    """
    if not isinstance(step, BatchedTransform) or not isinstance(step.transform, Resizing) or images.shape[0] == 4:
        return False
    if images.is_pil:
        return step.transform._blends()
    return bool(step.transform.antialias) and step.transform.interpolation == InterpolationMode.BILINEAR


def _as_array(pixels: np.ndarray) -> np.ndarray:
    """What NumPy makes of the PIL image."""
    return (pixels[..., 0] if pixels.shape[2] == 1 else pixels).copy()


def _field_of(picture: EncodedImage) -> Field:
    return as_given(Field(IMAGE, torch.uint8, picture.shape))


def as_decoded(pixels: np.ndarray, memory: Buffers = FRESH) -> Images:
    images = Images(pixels, IMAGE, memory)
    images.is_pil = pixels.shape[1] in PIL_MODES
    return images


@dataclass(frozen=True)
class Decode(LoadLargeImages):
    """Decodes a few images, and runs ``steps`` on them, which make them small, before it decodes the next."""

    resizes: bool  # whether the first of the steps ``resizes_while_decoding``

    @property
    def _later_steps(self) -> tuple[Step, ...]:
        return self.steps[self.resizes :]

    def __call__(self, batch: Batch) -> Batch:
        if self.steps and not self._later_steps and not is_lazy(batch.values.get(MASK)):
            return self._load(batch)  # Each is small as soon as it is loaded.
        return super().__call__(batch)

    def _load(self, piece: Batch) -> Batch:
        read_deferred(piece)
        if self.resizes:
            return self._resize_each(piece)
        piece.values[IMAGE] = [self._decoded(picture) for picture in decoded_together(piece.values[IMAGE])]
        return piece

    def _decoded(self, picture: EncodedImage) -> Any:
        first = self.steps[0] if self.steps else None
        if isinstance(first, PerSampleCalls) and first.is_albumentations and first.is_last:
            return picture.with_pixels(_as_array)
        if first and first.runs_custom_code and picture.shape[0] in PIL_MODES:
            return picture.with_pixels(partial(to_pil, info=picture.info()))  # Both have the channels last.
        return as_decoded(picture.image()[None])

    def _room_for(self, batch: Batch, sizes: np.ndarray) -> list[np.ndarray]:
        """Gives the batch new images of these sizes, and returns the memory of each."""
        channels = batch.values[IMAGE][0].shape[0]
        if (sizes == sizes[0]).all():
            stack = batch.memory.empty((len(batch), channels, *sizes[0].tolist()), np.dtype(np.uint8))
            batch.values[IMAGE] = as_decoded(stack, batch.memory)
            return list(stack[:, None])
        arrays = [np.empty((1, channels, *size), np.uint8) for size in sizes.tolist()]
        batch.values[IMAGE] = [as_decoded(array) for array in arrays]
        return arrays

    def _resize_each(self, batch: Batch) -> Batch:
        step: Any = self.steps[0]
        transform, uniform, encoded_images = (
            step.transform,
            step.uniform(batch.seeds),
            decoded_together(batch.values[IMAGE]),
        )
        with timing.stage("transform"):
            sizes = np.array([picture.shape[1:] for picture in encoded_images])
            boxes, new_sizes = transform._boxes(uniform, sizes), transform._new_sizes(uniform, sizes)
            largest = int(new_sizes.prod(axis=1, dtype=float).argmax())
            step.check_size(new_sizes[largest].tolist(), _field_of(encoded_images[largest]), batch, largest)
            boxes = np.column_stack([np.zeros_like(sizes), sizes]) if boxes is None else boxes
            filters = np.resize(transform._filters(uniform), len(batch))
            outs = self._room_for(batch, new_sizes)
            for picture, box, its_filter, out in zip(
                encoded_images, boxes[:, None], filters[:, None], outs, strict=True
            ):
                _resize(picture, box, its_filter, out)
            if MASK not in step.names:
                return batch
            masks = batch.values[MASK] = one_by_one(as_images(batch.values[MASK], MASK, FRESH))
            for mask, picture, box, size in zip(masks, encoded_images, boxes[:, None], new_sizes.tolist(), strict=True):
                transform._resample(box, size, None, _field_of(picture)).apply(mask)
            return rejoin(batch, groups_of(batch, [MASK]), [MASK])
