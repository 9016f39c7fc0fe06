"""The steps at the two ends of a transform: stored pixels become PIL images, and what is left of those, tensors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...base.tensors import as_tensor
from ...codecs.image import pillow_mode
from ...table.field import ANYTHING, IMAGE, MASK, Field
from ..ops.images import WHITE, Images, cast, fits_pil
from .stacking import as_images, groups_of, rejoin
from .step import Batch, Fields, Line, Scaling, Step


def as_given(image: Field) -> Field:
    """Return the field as a transform receives it: PIL images if the pixels fit one, else tensors of stored values."""
    if image.kind == ANYTHING:
        return image
    if image.dtype == torch.uint8 and image.shape[:1] == (None,):
        return image.unknown()
    return replace(image, is_pil=fits_pil(image))


@dataclass(frozen=True)
class ToPIL(Step):
    """Notes that torchvision would have PIL images here. None is made until custom code needs it."""

    on_any_device = True
    is_splittable = True

    def output(self, fields: Fields) -> Fields:
        return fields | {IMAGE: as_given(fields[IMAGE])}

    def scaling(self, image: Field) -> Scaling:
        return Scaling()

    def describe(self, name: str) -> list[Line]:
        return []

    def __call__(self, batch: Batch) -> Batch:
        values = as_images(batch.values[IMAGE], IMAGE, batch.memory)
        batch.values[IMAGE] = values
        stacks = values if isinstance(values, list) else [values]
        for images in stacks:
            if isinstance(images, Images):
                images.is_pil = fits_pil(images.field)
        return batch


@dataclass(frozen=True)
class Cast(Step):
    """Makes tensors of ``dtype`` from PIL images, and from values that are still as stored.

    For a floating-point dtype, bytes are divided by 255. Other tensors, which a step has made, stay as they are.
    """

    dtype: torch.dtype
    stored: torch.dtype | None  # the dtype of the stored values, unless a step or custom code has converted them

    on_any_device = True
    is_splittable = True

    def _converts(self, image: Field) -> bool:
        return bool(image.is_pil) or (self.stored is not None and image.dtype == self.stored)

    def _scales(self, dtype: torch.dtype | None) -> bool:
        return dtype == torch.uint8 and self.dtype.is_floating_point

    def output(self, fields: Fields) -> Fields:
        image = fields[IMAGE]
        dtype = self.dtype if self._converts(image) else image.dtype
        return fields | {IMAGE: replace(image, dtype=dtype, is_pil=False)}

    def scaling(self, image: Field) -> Scaling | None:
        if not self._converts(image) or image.dtype == self.dtype:
            return Scaling()
        if self._scales(image.dtype):
            return Scaling(divisor=(WHITE,))
        return None

    def describe(self, name: str) -> list[Line]:
        if self.stored is None:
            return [Line(f"convert to {self.dtype}, only if it is still a PIL image")]
        if self._scales(self.stored):
            return [Line(f"convert to {self.dtype}, and divide by 255")]
        return [Line(f"convert to {self.dtype}")]

    def __call__(self, batch: Batch) -> Batch:
        values = batch.values[IMAGE]
        if self.stored is None and isinstance(values, list) and set(map(type, values)) == {torch.Tensor}:
            return batch
        groups = groups_of(batch, [IMAGE])
        for _, group in groups:
            images = group.values[IMAGE]
            if not isinstance(images, Images):
                group.values[IMAGE] = [self._cast_sample(value) for value in images]
            elif self._converts(images.field):
                images.convert(self.dtype, self._scales(images.dtype))
        return rejoin(batch, groups, [IMAGE])

    def _cast_sample(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype == self.stored:
            return as_tensor(cast(value, self.dtype, self._scales(value.dtype)))
        return without_pil(value, self.dtype)


def without_pil(value: Any, dtype: torch.dtype) -> Any:
    """Return the value with each PIL image in it as a tensor, as a dataset of that ``dtype`` would give the image."""
    if type(value) in (tuple, list):
        return type(value)(without_pil(item, dtype) for item in value)
    if type(value) is dict:
        return {key: without_pil(item, dtype) for key, item in value.items()}
    if not isinstance(value, Image.Image):
        return value
    mode = pillow_mode(value)
    if value.mode != mode:
        value = value.convert(mode)
    pixels = np.atleast_3d(np.asarray(value)).transpose(2, 0, 1)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), order="C")
    if pixels.dtype != np.uint8 and not dtype.is_floating_point:
        return torch.from_numpy(pixels)
    scales = pixels.dtype == np.uint8 and dtype.is_floating_point
    return as_tensor(cast(pixels, dtype, scales))


@dataclass(frozen=True)
class CastMask(Step):
    """The part of a v2 ``ToDtype`` that is for masks."""

    dtype: torch.dtype

    @property
    def names(self) -> tuple[str, ...]:
        return (MASK,)

    def output(self, fields: Fields) -> Fields:
        mask = fields[MASK]
        if mask.kind == ANYTHING:
            return fields
        return fields | {MASK: replace(mask, dtype=self.dtype)}

    def describe(self, name: str) -> list[Line]:
        return [Line(f"convert to {self.dtype}")]

    def __call__(self, batch: Batch) -> Batch:
        groups = groups_of(batch, [MASK])
        for _, group in groups:
            masks = group.values[MASK]
            if isinstance(masks, Images):
                masks.convert(self.dtype, scales=False)
            else:
                group.values[MASK] = [mask.to(self.dtype) for mask in masks]
        return rejoin(batch, groups, [MASK])
