"""The transforms that change an image's colors. They move no pixels, so a mask is left unchanged."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...base.errors import check_choice
from ...table.field import Field
from ..kernels import color
from . import parameters
from .alpha import has_alpha, without_alpha
from .base import Transform, Uniform, scale_to_ranges
from .color_operations import ColorTransform, Operation, check_gray_or_rgb, planes_of
from .images import WHITE, Images, compute_dtype
from .parameters import Range

_CHANGES = ("brightness", "contrast", "saturation", "hue")


def _jitter_range(name: str, value: Range) -> Range:
    """Return an argument of ``ColorJitter`` as (min, max), or as 0 if it changes nothing."""
    limits = parameters.numbers(name, value or 0, (1, 2))
    if name == "hue":
        neutral = 0.0
        if len(limits) == 1:
            limits = (neutral - limits[0], neutral + limits[0])
        limits = parameters.interval(name, limits, -0.5, 0.5)
    else:
        neutral = 1.0
        if len(limits) == 1:
            limits = (max(0, neutral - limits[0]), neutral + limits[0])
        limits = parameters.interval(name, limits, 0.0, np.inf)
    if limits == (neutral, neutral):
        return 0
    return limits


@dataclass(repr=False)
class ColorJitter(Transform):
    """Change the brightness, contrast, saturation and hue of each image by random amounts, in a random order.

    Results are clipped to 0..1 for floats, and to the range from 0 to the dtype's maximum for integers. Saturation and
    hue need images of three channels, or of one channel, which they leave unchanged.

    Args:
        brightness: The range ``(min, max)`` of the factor, where 1 changes nothing and 0 gives black. One number ``x``
            means ``(max(0, 1 - x), 1 + x)``.
        contrast: The range of the factor, given as for ``brightness``. A factor of 0 gives a solid gray image.
        saturation: The range of the factor, given as for ``brightness``. A factor of 0 removes all color.
        hue: The range ``(min, max)`` of the shift, as fractions of the color circle within -0.5..0.5. One number ``x``
            means ``(-x, x)``.
    """

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0

    _random = True

    def __post_init__(self) -> None:
        for name in _CHANGES:
            setattr(self, name, _jitter_range(name, getattr(self, name)))

    def _output(self, field: Field) -> Field:
        if self.saturation or self.hue:
            check_gray_or_rgb("A change of saturation or hue", without_alpha(field))
        if field.dtype == torch.bool:
            raise ValueError("ColorJitter needs numbers, but the images are bool.")
        return field

    def _make_params(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's order of the four changes, and its four factors."""
        random = uniform(8)  # four numbers for the factors, and four for the order
        limits = np.array([getattr(self, name) or (np.nan, np.nan) for name in _CHANGES])
        scale_to_ranges(limits, random)
        return np.argsort(random[:, 4:]), random[:, :4].copy()

    def _apply(self, images: Images, uniform: Uniform) -> None:
        order, factors = self._make_params(uniform)
        operations = np.array([Operation[name.upper()] if getattr(self, name) else Operation.NONE for name in _CHANGES])
        ordered_factors = np.take_along_axis(factors, order, axis=1)
        with images.widened():
            for changes, amounts in zip(order.T, ordered_factors.T, strict=True):
                ColorTransform(operations[changes], amounts).apply(images)
        if self.hue and has_alpha(images.field):  # Pillow's HSV has no transparency.
            images.values[:, -1] = WHITE


@dataclass(repr=False)
class Grayscale(Transform):
    """Convert an RGB image to grayscale. An image of one channel keeps its values.

    Args:
        num_output_channels: 1 for a single channel, or 3 for three equal channels.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        check_choice("num_output_channels", self.num_output_channels, (1, 3))

    def _output(self, field: Field) -> Field:
        check_gray_or_rgb("Grayscale", without_alpha(field))
        if self._is_no_op(field):
            return field
        return replace(field, shape=(self.num_output_channels, *field.shape[1:]))

    def _is_no_op(self, field: Field) -> bool:
        """Whether the images stay unchanged, as a tensor of one channel does in v1 for any ``num_output_channels``."""
        return self._is_v1 and not field.is_pil and field.shape[0] == 1

    def _apply(self, images: Images, uniform: Uniform) -> None:
        if self._is_no_op(images.field):
            return
        if has_alpha(images.field):
            images.values = images.values[:, :-1]
        with images.widened():
            planes = planes_of(images.values)
            out = images.empty(images.size, self.num_output_channels)
            if planes.shape[1] == 1:
                out[:] = images.values
            else:
                rows = np.arange(len(planes))
                is_integer = planes.dtype.kind != "f"
                scratch = np.empty(planes.shape[2], compute_dtype(planes))
                color.to_gray(planes, rows, is_integer, images.is_pil, scratch, planes_of(out))
            images.values = out


@dataclass(repr=False)
class RGB(Transform):
    """Convert a grayscale image to RGB by repeating its channel. An image of three or more channels is unchanged."""

    def _output(self, field: Field) -> Field:
        channels = field.shape[0]
        if channels == 2:
            raise ValueError(f"RGB needs images of 1 channel, or of 3 or more, but they are {field}.")
        if channels == 1:
            channels = 3
        return replace(field, shape=(channels, *field.shape[1:]))

    def _apply(self, images: Images, uniform: Uniform) -> None:
        if images.channels == 1:
            with images.widened():
                out = images.empty(images.size, 3)
                out[:] = images.pixels
                images.pixels = out
