"""The transforms that apply one color operation to each image with a probability."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from ...table.field import Field
from . import parameters
from .base import Transform, Uniform
from .color_operations import ColorTransform, Operation, check_dtype, check_gray_or_rgb, white_of
from .images import Images


class RandomOperation(Transform):
    """A transform that applies its ``_operation`` to each image with probability ``p``."""

    p: float

    _random = True
    _operation: ClassVar[Operation]
    _integers: ClassVar[tuple[torch.dtype, ...]] = (torch.uint8, torch.uint16)  # the dtypes it takes besides floats

    def __post_init__(self) -> None:
        self.p = parameters.probability(self.p)

    def _amount(self) -> float:
        """Return the operation's parameter, whose meaning ``Operation`` gives."""
        return 0.0

    def _output(self, field: Field) -> Field:
        check_dtype(type(self).__name__, field, self._integers)
        return field

    def _apply(self, images: Images, uniform: Uniform) -> None:
        selected = uniform(1)[:, 0] < self.p
        operations = selected * self._operation  # The others get 0, which is Operation.NONE.
        amounts = np.full(len(operations), self._amount())
        ColorTransform(operations, amounts).apply(images)


@dataclass(repr=False)
class RandomGrayscale(RandomOperation):
    """Convert each image to grayscale with probability ``p``. It keeps its number of channels, which must be 1 or 3.

    Args:
        p: The probability that an image is converted.
    """

    p: float = 0.1

    _operation = Operation.GRAY

    def _output(self, field: Field) -> Field:
        check_gray_or_rgb("RandomGrayscale", field)
        return super()._output(field)


@dataclass(repr=False)
class RandomInvert(RandomOperation):
    """Invert the colors of each image with probability ``p``.

    White is 1 for floats, and the dtype's maximum for integers.

    Args:
        p: The probability that an image is inverted.
    """

    p: float = 0.5

    _operation = Operation.INVERT


@dataclass(repr=False)
class RandomSolarize(RandomOperation):
    """Solarize each image with probability ``p``, by inverting all values at or above a threshold.

    Args:
        threshold: The smallest value that is inverted, on the image's scale at this point of the pipeline.
        p: The probability that an image is solarized.
    """

    threshold: float
    p: float = 0.5

    _operation = Operation.SOLARIZE

    def __post_init__(self) -> None:
        super().__post_init__()
        self.threshold = parameters.number("threshold", self.threshold)

    def _amount(self) -> float:
        return self.threshold

    def _output(self, field: Field) -> Field:
        super()._output(field)
        if not field.is_pil and self.threshold > white_of(field.dtype):
            raise ValueError(f"threshold is {self.threshold:g}, which is above white for images that are {field}.")
        return field


@dataclass(repr=False)
class RandomPosterize(RandomOperation):
    """Posterize each image with probability ``p``, by rounding its values down to a few levels.

    Args:
        bits: The number of high bits to keep of each value, from 0 to 8.
        p: The probability that an image is posterized.
    """

    bits: int
    p: float = 0.5

    _operation = Operation.POSTERIZE

    def __post_init__(self) -> None:
        super().__post_init__()
        bits = parameters.number("bits", self.bits, 0, 8)
        (self.bits,) = parameters.whole("bits", bits, (1,))

    def _amount(self) -> float:
        return float(self.bits)


@dataclass(repr=False)
class RandomAutocontrast(RandomOperation):
    """Maximize the contrast of each image with probability ``p``, by stretching each channel from black to white.

    Args:
        p: The probability that an image is changed.
    """

    p: float = 0.5

    _operation = Operation.AUTOCONTRAST


@dataclass(repr=False)
class RandomEqualize(RandomOperation):
    """Equalize the histogram of each image with probability ``p``, channel by channel.

    Floats are first rounded down to 256 levels.

    Args:
        p: The probability that an image is equalized.
    """

    p: float = 0.5

    _operation = Operation.EQUALIZE
    _integers = (torch.uint8,)


@dataclass(repr=False)
class RandomAdjustSharpness(RandomOperation):
    """Adjust the sharpness of each image with probability ``p``. Its outermost pixels are unchanged.

    Args:
        sharpness_factor: 0 gives a blurred image, 1 the original, and 2 doubles the difference from the blurred one.
        p: The probability that an image is changed.
    """

    sharpness_factor: float
    p: float = 0.5

    _operation = Operation.SHARPNESS

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sharpness_factor = parameters.number("sharpness_factor", self.sharpness_factor, 0)

    def _amount(self) -> float:
        return self.sharpness_factor
