"""The steps that change an image's colors. They move nothing, so a mask stays as it is."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...base.errors import check_choice
from ...table.field import Field
from ..kernels import color
from . import parameters
from .alpha import has_alpha, without_alpha
from .base import Transform, Uniform, spread_over
from .color_operations import ColorTransform, Operation, check_gray_or_rgb, planes_of
from .images import WHITE, Images, sums_dtype
from .parameters import Range

_CHANGES = ("brightness", "contrast", "saturation", "hue")


@dataclass(repr=False)
class ColorJitter(Transform):
    """Changes the brightness, contrast, saturation and hue of each image by random amounts, in a random order.

    Results are clipped to 0..1 for floats, and to the range from 0 to the dtype's maximum for integers. Saturation and
    hue need images of three channels, or of one channel, which they leave as it is.

    Args:
        brightness: The range ``(min, max)`` of the factor, where 1 changes nothing and 0 gives black. One number ``x``
            means ``(max(0, 1 - x), 1 + x)``.
        contrast: The range of the factor, given as for ``brightness``. A factor of 0 gives an even gray.
        saturation: The range of the factor, given as for ``brightness``. A factor of 0 removes all color.
        hue: The range ``(min, max)`` of the shift, as shares of the color circle within -0.5..0.5. One number ``x``
            means ``(-x, x)``.
    """

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0

    _random = True

    def __post_init__(self) -> None:
        for name in _CHANGES:
            neutral, least, most = (0.0, -0.5, 0.5) if name == "hue" else (1.0, 0.0, np.inf)
            given = parameters.numbers(name, getattr(self, name) or 0, (1, 2))
            if len(given) == 1:
                given = neutral - given[0] if name == "hue" else max(0, neutral - given[0]), neutral + given[0]
            limits = parameters.interval(name, given, least, most)
            setattr(self, name, 0 if limits == (neutral, neutral) else limits)

    def _output(self, field: Field) -> Field:
        if self.saturation or self.hue:
            check_gray_or_rgb("A change of saturation or hue", without_alpha(field))
        if field.dtype == torch.bool:
            raise ValueError("ColorJitter needs numbers, but the images are bool.")
        return field

    def _draw(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray]:
        """Each image's order of the four changes, and its four factors."""
        drawn, limits = uniform(8), np.array([getattr(self, name) or (np.nan, np.nan) for name in _CHANGES])
        spread_over(limits, drawn)
        return np.argsort(drawn[:, 4:]), drawn[:, :4].copy()

    def _apply(self, images: Images, uniform: Uniform) -> None:
        order, factors = self._draw(uniform)
        operations = np.array([Operation[name.upper()] if getattr(self, name) else Operation.NONE for name in _CHANGES])
        with images.widened():
            for changes, amounts in zip(order.T, np.take_along_axis(factors, order, 1).T, strict=True):
                ColorTransform(operations[changes], amounts).apply(images)
        if self.hue and has_alpha(images.field):  # Pillow's HSV has no transparency.
            images.values[:, -1] = WHITE


@dataclass(repr=False)
class Grayscale(Transform):
    """Makes an RGB image gray. An image of one channel keeps its values.

    Args:
        num_output_channels: 1 for a single channel, or 3 for three equal channels.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        check_choice("num_output_channels", self.num_output_channels, (1, 3))

    def _output(self, field: Field) -> Field:
        check_gray_or_rgb("Grayscale", without_alpha(field))
        return field if self._passes_over(field) else replace(field, shape=(self.num_output_channels, *field.shape[1:]))

    def _passes_over(self, field: Field) -> bool:
        """v1 leaves a tensor of one channel as it is, whatever ``num_output_channels`` says."""
        return self._is_v1 and not field.is_pil and field.shape[0] == 1

    def _apply(self, images: Images, uniform: Uniform) -> None:
        if self._passes_over(images.field):
            return
        if has_alpha(images.field):
            images.values = images.values[:, :-1]
        with images.widened():
            planes = planes_of(images.values)
            out = images.empty(images.size, self.num_output_channels)
            if planes.shape[1] == 1:
                out[:] = images.values
            else:
                line = np.empty(planes.shape[2], sums_dtype(planes))
                color.to_gray(
                    planes, np.arange(len(planes)), planes.dtype.kind != "f", images.is_pil, line, planes_of(out)
                )
            images.values = out


@dataclass(repr=False)
class RGB(Transform):
    """Repeats a gray image's channel three times. An image of three or more channels stays as it is."""

    def _output(self, field: Field) -> Field:
        if field.shape[0] == 2:
            raise ValueError(f"RGB needs images of 1 channel, or of 3 or more, but they are {field}.")
        return replace(field, shape=(field.shape[0] and max(3, field.shape[0]), *field.shape[1:]))

    def _apply(self, images: Images, uniform: Uniform) -> None:
        if images.channels == 1:
            with images.widened():
                out = images.empty(images.size, 3)
                out[:] = images.pixels
                images.pixels = out
