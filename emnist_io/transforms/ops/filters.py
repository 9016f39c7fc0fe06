"""The transforms that blur an image, or add noise to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...base import rng
from ...table.field import Field
from ..kernels import blurring
from . import parameters
from .base import Transform, Uniform
from .color_operations import check_dtype
from .images import WHITE, Images, as_numbers
from .parameters import Range, Size

_VALUES_AT_ONCE = 1 << 18  # Noise is made for this many values at a time, so that it stays in the CPU cache.


def check_window(what: str, sides: Sequence[int], field: Field) -> None:
    """Raise if a blur's window, whose ``sides`` are (width, height), does not fit the image once it is mirrored."""
    image_sides = field.shape[:0:-1]  # also (width, height)
    for side, image_side in zip(sides, image_sides, strict=True):
        if image_side and side // 2 >= image_side:
            window = " x ".join(map(str, sides[::-1]))
            raise ValueError(f"{what} blurs over {window} pixels, too many for images of {field}.")


@dataclass(repr=False)
class GaussianBlur(Transform):
    """Blur each image with a Gaussian kernel of a random standard deviation. The edges are padded by reflection.

    Args:
        kernel_size: The ``(width, height)`` of the kernel in odd numbers, or one number for a square. Half of it must
            be less than the image's size.
        sigma: The range ``(min, max)`` of the standard deviation, in pixels. One number is a fixed value.
    """

    kernel_size: Size
    sigma: Range = (0.1, 2.0)

    _random = True

    def __post_init__(self) -> None:
        sides = parameters.whole("kernel_size", self.kernel_size, (1, 2), 1)
        self.kernel_size = (sides[0], sides[-1])
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size}.")
        self.sigma = parameters.positive_interval("sigma", parameters.pair("sigma", self.sigma))

    def _output(self, field: Field) -> Field:
        check_window("GaussianBlur", parameters.size(self.kernel_size), field)
        return field

    def _make_params(self, uniform: Uniform) -> np.ndarray:
        """Return each image's sigma, as a column."""
        low, high = parameters.numbers("sigma", self.sigma)
        return low + (high - low) * uniform(1)

    def _apply(self, images: Images, uniform: Uniform) -> None:
        with images.widened():
            sigmas = self._make_params(uniform).repeat(2, axis=1)  # the same for x and for y
            blurring.blur(as_numbers(images.values), parameters.size(self.kernel_size), sigmas)


@dataclass(repr=False)
class GaussianNoise(Transform):
    """Add Gaussian noise to every value. A PIL image is converted to a tensor first, as by ``ToTensor``.

    Args:
        mean: The mean of the noise, on the scale where white is 1. For uint8 it is multiplied by 255, as ``sigma`` is.
        sigma: The standard deviation of the noise.
        clip: Whether to clip the result to 0..1, or to 0..255 for uint8. Without clipping, uint8 wraps around.
    """

    mean: float = 0.0
    sigma: float = 0.1
    clip: bool = True

    _random = True
    _needs_tensor = True

    def __post_init__(self) -> None:
        self.mean = parameters.number("mean", self.mean)
        self.sigma = parameters.number("sigma", self.sigma, 0)

    def _output(self, field: Field) -> Field:
        check_dtype("GaussianNoise", field, (torch.uint8,))
        return field

    def _noisy(self, values: np.ndarray, seeds: np.ndarray) -> Any:
        first, second = rng.noise(seeds, values.shape[1]).swapaxes(0, 1)
        is_uint8 = values.dtype == np.uint8
        white = WHITE if is_uint8 else 1
        noise = self.mean * white + rng.normal(first, second) * (self.sigma * white)
        if is_uint8:
            noise = noise.astype(np.int16)
        noisy = values + noise
        if self.clip:
            return noisy.clip(0, white)
        return noisy

    def _apply(self, images: Images, uniform: Uniform) -> None:
        seeds = rng.as_seeds(uniform(1)[:, 0])
        with images.widened():
            values = images.values.reshape(len(images), -1)
            images_at_once = max(1, _VALUES_AT_ONCE // values.shape[1])
            for start in range(0, len(values), images_at_once):
                rows = slice(start, start + images_at_once)
                values[rows] = self._noisy(values[rows], seeds[rows])
