"""The steps that do one change of color to some of the images."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from ...table.field import Field
from . import parameters
from .base import Transform, Uniform
from .color_operations import ColorTransform, Operation, check_gray_or_rgb, check_tones, white_of
from .images import Images


class RandomOperation(Transform):
    """A step that does its ``_operation`` to each image with the probability ``p``."""

    p: float

    _random = True
    _operation: ClassVar[Operation]
    _integers: ClassVar[tuple[torch.dtype, ...]] = (torch.uint8, torch.uint16)  # that it takes, beside floats

    def __post_init__(self) -> None:
        self.p = parameters.probability(self.p)

    def _amount(self) -> float:
        return 0.0

    def _output(self, field: Field) -> Field:
        check_tones(type(self).__name__, field, self._integers)
        return field

    def _apply(self, images: Images, uniform: Uniform) -> None:
        operations = (uniform(1)[:, 0] < self.p) * self._operation
        ColorTransform(operations, np.full(len(operations), self._amount())).apply(images)


@dataclass(repr=False)
class RandomGrayscale(RandomOperation):
    """Makes some of the images gray. They keep their number of channels, which must be 1 or 3.

    Args:
        p: The probability that an image is made gray.
    """

    p: float = 0.1

    _operation = Operation.GRAY

    def _output(self, field: Field) -> Field:
        check_gray_or_rgb("RandomGrayscale", field)
        return super()._output(field)


@dataclass(repr=False)
class RandomInvert(RandomOperation):
    """Turns some of the images into their negatives. White is 1 for floats, and the dtype's maximum for integers.

    Args:
        p: The probability that an image is inverted.
    """

    p: float = 0.5

    _operation = Operation.INVERT


@dataclass(repr=False)
class RandomSolarize(RandomOperation):
    """Inverts the bright values in some of the images.

    Args:
        threshold: The least value that is inverted, on the scale that the image has at this step.
        p: The probability that an image is changed.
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
    """Rounds the values of some of the images down to a few levels.

    Args:
        bits: How many of each value's upper bits are kept, from 0 to 8.
        p: The probability that an image is changed.
    """

    bits: int
    p: float = 0.5

    _operation = Operation.POSTERIZE

    def __post_init__(self) -> None:
        super().__post_init__()
        (self.bits,) = parameters.whole("bits", parameters.number("bits", self.bits, 0, 8), (1,))

    def _amount(self) -> float:
        return float(self.bits)


@dataclass(repr=False)
class RandomAutocontrast(RandomOperation):
    """Stretches each channel of some of the images, so that its values reach from black to white.

    Args:
        p: The probability that an image is changed.
    """

    p: float = 0.5

    _operation = Operation.AUTOCONTRAST


@dataclass(repr=False)
class RandomEqualize(RandomOperation):
    """Flattens the histogram of each channel in some of the images. Floats are rounded down to 256 levels for that.

    Args:
        p: The probability that an image is changed.
    """

    p: float = 0.5

    _operation = Operation.EQUALIZE
    _integers = (torch.uint8,)


@dataclass(repr=False)
class RandomAdjustSharpness(RandomOperation):
    """Sharpens or softens some of the images. Their outermost pixels stay as they are.

    Args:
        sharpness_factor: 0 gives a smoothed image, 1 changes nothing, and 2 doubles the distance from the smoothed one.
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
