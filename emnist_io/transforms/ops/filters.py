"""The steps that blur an image, or add noise to it."""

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
from .color_operations import check_tones
from .images import WHITE, Images, as_numbers
from .parameters import Range, Size

_VALUES_AT_ONCE = 1 << 18  # for which noise is made, so that it stays in the cache


def check_window(what: str, sides: Sequence[int], field: Field) -> None:
    """``sides`` are the width and the height of a blur's window, which must fit the image once it is mirrored."""
    if any(length and side // 2 >= length for side, length in zip(sides, field.shape[:0:-1], strict=True)):
        raise ValueError(
            f"{what} blurs over {' x '.join(map(str, sides[::-1]))} pixels, too many for images of {field}."
        )


@dataclass(repr=False)
class GaussianBlur(Transform):
    """Blurs each image by a random amount. The edges are mirrored.

    Args:
        kernel_size: The ``(width, height)`` of the blur's window in odd numbers, or one number for a square. Half of it
            must be less than the image.
        sigma: The range ``(min, max)`` of the standard deviation, in pixels. One number is a fixed value.
    """

    kernel_size: Size
    sigma: Range = (0.1, 2.0)

    _random = True

    def __post_init__(self) -> None:
        self.kernel_size = (parameters.whole("kernel_size", self.kernel_size, (1, 2), 1) * 2)[:2]
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size}.")
        self.sigma = parameters.positive_interval("sigma", parameters.pair("sigma", self.sigma))

    def _output(self, field: Field) -> Field:
        check_window("GaussianBlur", parameters.size(self.kernel_size), field)
        return field

    def _draw(self, uniform: Uniform) -> np.ndarray:
        least, most = parameters.numbers("sigma", self.sigma)
        return least + (most - least) * uniform(1)

    def _apply(self, images: Images, uniform: Uniform) -> None:
        with images.widened():
            blurring.blur(
                as_numbers(images.values), parameters.size(self.kernel_size), self._draw(uniform).repeat(2, 1)
            )


@dataclass(repr=False)
class GaussianNoise(Transform):
    """Adds normal noise to every value. A PIL image is converted first, as ``ToTensor`` does.

    Args:
        mean: The mean of the noise, on the scale where white is 1. For uint8 it is multiplied by 255, as ``sigma`` is.
        sigma: The standard deviation of the noise.
        clip: Whether the result is clipped to 0..1, or to 0..255 for uint8. Otherwise uint8 wraps around.
    """

    mean: float = 0.0
    sigma: float = 0.1
    clip: bool = True

    _random = _needs_tensor = True

    def __post_init__(self) -> None:
        self.mean = parameters.number("mean", self.mean)
        self.sigma = parameters.number("sigma", self.sigma, 0)

    def _output(self, field: Field) -> Field:
        check_tones("GaussianNoise", field, (torch.uint8,))
        return field

    def _noisy(self, values: np.ndarray, seeds: np.ndarray) -> Any:
        first, second = rng.noise(seeds, values.shape[1]).swapaxes(0, 1)
        white = WHITE if values.dtype == np.uint8 else 1
        noise = self.mean * white + rng.normal(first, second) * (self.sigma * white)
        noisy = values + (noise.astype(np.int16) if values.dtype == np.uint8 else noise)
        return noisy.clip(0, white) if self.clip else noisy

    def _apply(self, images: Images, uniform: Uniform) -> None:
        seeds = rng.as_seeds(uniform(1)[:, 0])
        with images.widened():
            values = images.values.reshape(len(images), -1)
            step = max(1, _VALUES_AT_ONCE // values.shape[1])
            for start in range(0, len(values), step):
                rows = slice(start, start + step)
                values[rows] = self._noisy(values[rows], seeds[rows])
