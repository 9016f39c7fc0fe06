"""The transforms that change an image's dtype and scale. They run on any device, and so can follow the upload."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...base.tensors import as_tensor
from ...table.field import Field
from ..kernels import color
from . import parameters
from .base import Transform, Uniform
from .erasing import per_channel
from .images import WHITE, Images, to_values
from .parameters import Range

# Floats are not scaled to these dtypes, because float32 could round 1.0 to a value past the dtype's maximum.
_TOO_WIDE = (torch.uint16, torch.int32, torch.uint32, torch.int64, torch.uint64)


class Conversion(Transform):
    """A transform that returns a tensor, perhaps of another dtype, and treats every value alike."""

    _any_device = True

    def conversion_of(self, dtype: torch.dtype) -> tuple[torch.dtype, bool]:
        """Return the output dtype for images of ``dtype``, and whether their range is scaled to that dtype's."""
        return dtype, False

    def _output(self, field: Field) -> Field:
        assert field.dtype is not None
        dtype, scales = self.conversion_of(field.dtype)
        if scales and dtype != field.dtype:
            has_no_float = not field.dtype.is_floating_point and not dtype.is_floating_point
            if has_no_float or torch.bool in (field.dtype, dtype) or dtype in _TOO_WIDE:
                raise ValueError(f"{field.dtype} cannot be scaled to {dtype}. Scale to torch.float32.")
        return replace(field, dtype=dtype, is_pil=False)

    def _apply(self, images: Images, uniform: Uniform) -> None:
        before = images.dtype
        dtype, scales = self.conversion_of(before)
        if scales and before.is_floating_point and not dtype.is_floating_point:
            images.values = as_tensor(images.values).float() * (torch.iinfo(dtype).max + 0.999)
        elif scales and before not in (torch.uint8, dtype) and not before.is_floating_point:
            wide = as_tensor(images.values).to(torch.promote_types(dtype, torch.float32))
            images.values = to_values(wide / torch.iinfo(before).max)
        divides_by_255 = scales and before == torch.uint8 and dtype != torch.uint8
        images.convert(dtype, divides_by_255)


@dataclass(repr=False)
class ToTensor(Conversion):
    """Convert an image to a float tensor, and divide uint8 pixels by 255. Other dtypes keep their scale.

    Integers get torch's default dtype, or a dataset's ``dtype`` if that is a float other than float32. Called directly,
    the transform also takes an ``(H, W, C)`` NumPy array.
    """

    _takes_arrays = True

    def conversion_of(self, dtype: torch.dtype) -> tuple[torch.dtype, bool]:
        if dtype.is_floating_point:
            return dtype, False
        return torch.get_default_dtype(), dtype == torch.uint8


@dataclass(repr=False)
class ToTensorOf(ToTensor):
    """``ToTensor`` in a dataset, where the floats have the dataset's ``dtype``."""

    dtype: torch.dtype

    def conversion_of(self, dtype: torch.dtype) -> tuple[torch.dtype, bool]:
        return self.dtype, dtype == torch.uint8

    def __repr__(self) -> str:
        return "ToTensor()"


@dataclass(repr=False)
class PILToTensor(Conversion):
    """Convert an image to a ``(C, H, W)`` tensor with the stored dtype. The values are not scaled."""

    _takes_arrays = True


@dataclass(repr=False)
class ToImage(Conversion):
    """Convert an image to a plain ``(C, H, W)`` tensor. The values are not scaled.

    For uint8 pixels, ``ToImage()`` followed by ``ToDtype(torch.float32, scale=True)`` does what ``ToTensor()`` does.
    """

    _takes_arrays = True


@dataclass(repr=False)
class ToPureTensor(Conversion):
    """A no-op that matches torchvision's transform of this name. The tensors here are always plain ones."""


@dataclass(repr=False)
class ToDtype(Conversion):
    """Convert an image to another dtype, and optionally scale its values to match.

    Args:
        dtype: The torch dtype of the output.
        scale: Whether to scale the values, so that an integer dtype's maximum corresponds to the float 1. If so, uint8
            is divided by 255 and uint16 by 65,535, and floats can be scaled back to uint8, int8 or int16. Scaling from
            one integer dtype to another raises ``ValueError``.
    """

    dtype: torch.dtype
    scale: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, torch.dtype):
            raise ValueError(f"dtype must be a torch dtype such as torch.float32, not {self.dtype!r:.80}.")

    def conversion_of(self, dtype: torch.dtype) -> tuple[torch.dtype, bool]:
        return self.dtype, self.scale


@dataclass(repr=False)
class ConvertImageDtype(Conversion):
    """Convert an image to another dtype and scale its values, as ``ToDtype(dtype, scale=True)`` does.

    Args:
        dtype: The torch dtype of the output.
    """

    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        ToDtype(self.dtype)  # validates the dtype

    def conversion_of(self, dtype: torch.dtype) -> tuple[torch.dtype, bool]:
        return self.dtype, True


@dataclass(repr=False)
class Normalize(Transform):
    """Normalize each image as ``(image - mean) / std``. A PIL image is converted to a tensor first, as by ``ToTensor``.

    Args:
        mean: The mean to subtract: one number, or a number for each channel.
        std: The standard deviation to divide by: one number, or a number for each channel. It must not be 0.
        inplace: Accepted for compatibility with torchvision, and ignored. The input tensor is never modified.
    """

    mean: Range
    std: Range
    inplace: bool = False

    _any_device = True
    _needs_tensor = True

    def __post_init__(self) -> None:
        self.mean = parameters.numbers("mean", self.mean)
        self.std = parameters.numbers("std", self.std)
        if not all(self.std):
            raise ValueError(f"std must not be 0, as the image is divided by it, but it is {self.std}.")

    def _output(self, field: Field) -> Field:
        if field.dtype and not field.dtype.is_floating_point:
            raise ValueError(f"Normalize needs floats, but the images are {field}. Put ToTensor() before it.")
        for name in ("mean", "std"):
            count = len(getattr(self, name))
            if count != 1 and field.shape[0] not in (None, count):
                raise ValueError(f"Normalize has {count} values of {name}, but the images are {field}.")
        return field

    def _apply(self, images: Images, uniform: Uniform) -> None:
        mean = parameters.numbers("mean", self.mean)
        std = parameters.numbers("std", self.std)
        if not isinstance(images.pixels, np.ndarray) or images.dtype != torch.float32:
            # The kernel is only for float32 on the host.
            values = as_tensor(images.values)
            values.sub_(per_channel(mean, values)).div_(per_channel(std, values))
            images.values = to_values(values)
            return
        pixels = np.ascontiguousarray(images.pixels)
        count, channels = pixels.shape[:2]
        white = np.float32(WHITE if images.is_unscaled else 1)
        means = np.array(mean * (channels // len(mean)), np.float32)
        stds = np.array(std * (channels // len(std)), np.float32)
        out = images.memory.empty(pixels.shape, np.dtype(np.float32))
        color.normalize(pixels.reshape(count, channels, -1), white, means, stds, out.reshape(count, channels, -1))
        images.values = out
