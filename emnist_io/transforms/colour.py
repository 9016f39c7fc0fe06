"""The steps that change an image's values and move nothing, so that a mask stays as it is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..base.errors import check_choice
from ..table.field import Field
from . import colour_kernels, parameters, picking_kernels
from .base import Transform, Uniform, box_limits, check_colour, spread_over
from .geometry import sums_dtype
from .images import Images, bits
from .parameters import Range

_CHANGES = ("brightness", "contrast", "saturation", "hue")  # in the order of their numbers in colour_kernels


def _check_grey_or_rgb(what: str, field: Field) -> None:
    if field.shape[0] not in (None, 1, 3):
        raise ValueError(f"{what} needs images of 1 or 3 channels, but they are {field}.")


def _planes(values: np.ndarray) -> np.ndarray:
    """The images as (count, channels, pixels), which is how ``colour_kernels`` takes them."""
    return values.reshape(*values.shape[:2], -1)


@dataclass(repr=False)
class ColorJitter(Transform):
    """Changes the brightness, contrast, saturation and hue of each image by random amounts, in a random order.

    Results are clipped to 0..1 for floats, and to the range from 0 to the dtype's maximum for integers. Saturation and
    hue need images of three channels, or of one channel, which they leave as it is.

    Args:
        brightness: The range ``(min, max)`` of the factor, where 1 changes nothing and 0 gives black. One number ``x``
            means ``(max(0, 1 - x), 1 + x)``.
        contrast: The range of the factor, given as for ``brightness``. A factor of 0 gives an even grey.
        saturation: The range of the factor, given as for ``brightness``. A factor of 0 removes all colour.
        hue: The range ``(min, max)`` of the shift, as shares of the colour circle within -0.5..0.5. One number ``x``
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
            _check_grey_or_rgb("A change of saturation or hue", field)
        if field.dtype == torch.bool:
            raise ValueError("ColorJitter needs numbers, but the images are bool.")
        return field

    def _draw(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray]:
        """Each image's order of the four changes, and its four factors."""
        drawn, limits = uniform(8), np.array([getattr(self, name) or (np.nan, np.nan) for name in _CHANGES])
        spread_over(limits, drawn)
        return np.argsort(drawn[:, 4:]), drawn[:, :4].copy()

    def _apply(self, images: Images, uniform: Uniform) -> None:
        with images.widened():
            planes = _planes(images.values)
            whole = planes.dtype.kind != "f"
            white = float(np.iinfo(planes.dtype).max) if whole else 1.0
            base = np.empty(planes.shape[2], sums_dtype(planes))
            colour_kernels.jitter(planes, *self._draw(uniform), white, whole, images.is_pil, base)


@dataclass(repr=False)
class Grayscale(Transform):
    """Makes an RGB image grey. An image of one channel keeps its values.

    Args:
        num_output_channels: 1 for a single channel, or 3 for three equal channels.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        check_choice("num_output_channels", self.num_output_channels, (1, 3))

    def _output(self, field: Field) -> Field:
        _check_grey_or_rgb("Grayscale", field)
        return replace(field, shape=(self.num_output_channels, *field.shape[1:]))

    def _apply(self, images: Images, uniform: Uniform) -> None:
        with images.widened():
            planes = _planes(images.values)
            out = images.empty(images.size, self.num_output_channels)
            if planes.shape[1] == 1:
                out[:] = images.values
            else:
                line = np.empty(planes.shape[2], sums_dtype(planes))
                colour_kernels.to_grey(planes, planes.dtype.kind != "f", images.is_pil, line, _planes(out))
            images.values = out


@dataclass(repr=False)
class RandomErasing(Transform):
    """Overwrites a random box in some of the images. A mask is left as it is.

    A PIL image is converted first, as ``ToTensor`` does.

    Ten boxes are tried for an image, and nothing is erased if none of them fits.

    Args:
        p: The probability that a box is erased from an image.
        scale: The range ``(min, max)`` of the box's area, as shares of the image's area.
        ratio: The range ``(min, max)`` of the box's height divided by its width.
        value: What fills the box: a number, a number for each channel, or ``"random"`` for standard normal noise. Noise
            needs float images.
        inplace: Accepted as in torchvision, but without effect. The tensor that you pass is never changed.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False

    _random = _needs_tensor = True

    def __post_init__(self) -> None:
        self.p, self.scale = parameters.probability(self.p), parameters.interval("scale", self.scale, 0, 1)
        self.ratio = parameters.positive_interval("ratio", self.ratio)
        if not (isinstance(self.value, str) and self.value == "random"):
            self.value = parameters.numbers("value", self.value)

    @property
    def _any_device(self) -> bool:  # type: ignore[override]
        return self.value != "random"

    def _output(self, field: Field) -> Field:
        if self.value != "random":
            check_colour("value", self.value, field)
        elif field.dtype and not field.dtype.is_floating_point:
            raise ValueError(f'value="random" needs floats, but the images are {field}. Put the step after ToTensor.')
        return field

    def _draw(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image's box (top, left, height, width), which is empty if nothing is erased, and a seed for noise."""
        drawn = uniform(24)
        boxes = np.zeros((len(drawn), 4), np.int64)
        picking_kernels.try_boxes(drawn, height, width, box_limits(self.scale, self.ratio), True, boxes)
        return boxes * (drawn[:, 22:23] < self.p), (drawn[:, 23] * 2**32).astype(np.uint32)

    def _apply(self, images: Images, uniform: Uniform) -> None:
        boxes, seeds = self._draw(uniform, *images.size)
        if self.value == "random":
            with images.widened():
                colour_kernels.erase_with_noise(images.values, boxes, seeds)
        elif isinstance(values := images.values, np.ndarray):
            colour_kernels.erase(bits(values), boxes, bits(images.colour(self.value)))
        else:
            top, left, height, width = (
                torch.from_numpy(boxes).to(values.device, non_blocking=True).T[..., None, None, None]
            )
            rows, columns = (torch.arange(side, device=values.device) for side in images.size)
            inside = (
                (rows[:, None] >= top) & (rows[:, None] < top + height) & (columns >= left) & (columns < left + width)
            )
            images.values = torch.where(inside, per_channel(self.value, values), values)


def per_channel(numbers: tuple[float, ...], like: torch.Tensor) -> torch.Tensor:
    """The numbers as a tensor (channels, 1, 1) with the dtype and the device of ``like``."""
    return torch.tensor(numbers, dtype=like.dtype, device="cpu").view(-1, 1, 1).to(like.device, non_blocking=True)
