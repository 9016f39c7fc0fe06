"""The steps that change an image's scale."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..table.field import Field
from . import parameters, picking_kernels
from .base import Geometric, Uniform, box_limits, size_of
from .geometry import Geometry, Nearest, Resample
from .parameters import InterpolationMode, Size

# A JPEG is decoded at a smaller scale only so far that the filter still shrinks the whole picture this many times.
# With less, the fine detail of a photograph comes out more than one level away from what torchvision gives.
_LEFT_TO_THE_FILTER = 3


class Resizing(Geometric):
    """A step that scales a box of each image to a new size. A subclass chooses the boxes and the size in ``_boxes``."""

    interpolation: Any
    antialias: bool | None
    _mask_nearest: Nearest | None = None  # By default a mask takes the pixels that its image would.

    def _blends(self) -> bool:
        return self.interpolation == InterpolationMode.BILINEAR

    def _boxes(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray | None, tuple[int, int]]:
        """For images of this size: the boxes, as ``Resample`` takes them, and the size that they are given."""
        raise NotImplementedError

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        boxes, size = self._boxes(uniform, *size_of(images))
        for_tensors = Nearest.CORNER if self.interpolation == InterpolationMode.NEAREST else Nearest.CENTRE
        nearest = Nearest.PILLOW if images.is_pil else for_tensors
        antialias = bool(self.antialias or images.is_pil)
        return [Resample(boxes, size, self._blends(), antialias, nearest, self._mask_nearest or nearest)]

    def _most_reduction(self, height: int, width: int) -> float:
        """How many times smaller a picture of this size may be decoded, whichever box is drawn for it.

        Decoding a JPEG at a reduced scale clips different values than decoding it whole. On coloured print, that shifts
        the colours by several levels. So only a random step, whose result need not be exact, allows it.
        """
        return 1


@dataclass(repr=False)
class Resize(Resizing):
    """Scales each image to a given size.

    Args:
        size: The ``(height, width)`` of the result. One number is the length of the shorter side, and keeps the image's
            proportions. With ``None``, the longer side becomes ``max_size``.
        interpolation: ``"nearest"``, ``"nearest-exact"`` or ``"bilinear"``, as text or as an ``InterpolationMode``. A
            mask always takes the nearest value.
        max_size: The most that the longer side may have. An image that would exceed it is scaled down further. It must
            be greater than ``size``, and cannot be combined with ``(height, width)``.
        antialias: Whether bilinear shrinking averages over all the pixels that a new pixel covers. PIL images are
            always shrunk in that way.
    """

    size: Size | None
    interpolation: Any = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation)
        sides = () if self.size is None else parameters.whole("size", self.size, (1, 2), 1)
        self.size = sides or None
        if self.max_size is not None or not sides:
            (self.max_size,) = parameters.whole("max_size", self.max_size, (1,), sides[0] + 1 if sides else 1)
            if len(sides) == 2:
                raise ValueError(f"max_size needs a size that is one number, the shorter side, not {sides}.")

    def _size_for(self, height: Any, width: Any) -> Any:
        sides: Any = self.size
        if sides and len(sides) == 2:
            return sides
        if height is None or width is None:
            return None, None
        short, long = sorted((height, width))
        short, long = (sides[0], int(sides[0] * long / short)) if sides else (short, long)
        if self.max_size and (long > self.max_size or not sides):
            short, long = int(self.max_size * short / long), self.max_size
        if not short:
            raise ValueError(f"max_size={self.max_size} leaves nothing of an image of {height} x {width}.")
        return (long, short) if width <= height else (short, long)

    def _output(self, field: Field) -> Field:
        return replace(field, shape=(field.shape[0], *self._size_for(*field.shape[1:])))

    def _boxes(self, uniform: Uniform, height: int, width: int) -> tuple[None, tuple[int, int]]:
        return None, self._size_for(height, width)


@dataclass(repr=False)
class RandomResizedCrop(Resizing):
    """Takes a box of random size and shape from each image, and scales the box to a fixed size.

    Ten boxes are tried for an image. If none of them fits, the largest central box with an allowed ratio is taken.

    Args:
        size: The ``(height, width)`` of the result, or one number for a square.
        scale: The range ``(min, max)`` of the box's area, as shares of the image's area.
        ratio: The range ``(min, max)`` of the box's width divided by its height.
        interpolation: ``"nearest"``, ``"nearest-exact"`` or ``"bilinear"``, as text or as an ``InterpolationMode``. A
            mask always takes the nearest value.
        antialias: Whether bilinear shrinking averages over all the pixels that a new pixel covers. PIL images are
            always shrunk in that way.
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = InterpolationMode.BILINEAR
    antialias: bool | None = True

    _random = True

    def __post_init__(self) -> None:
        self.size, self.interpolation = parameters.size(self.size), parameters.interpolation(self.interpolation)
        self.scale = parameters.interval("scale", self.scale, 0)
        self.ratio = parameters.positive_interval("ratio", self.ratio)

    def _output(self, field: Field) -> Field:
        return replace(field, shape=(field.shape[0], *parameters.size(self.size)))

    def _draw(self, uniform: Uniform, height: int, width: int) -> np.ndarray:
        # Where no random box fits, the largest central box with an allowed ratio is taken.
        high, wide = (
            max(1, min(height, round(width / self.ratio[0]))),
            max(1, min(width, round(height * self.ratio[1]))),
        )
        drawn = uniform(22)
        boxes = np.tile([(height - high) // 2, (width - wide) // 2, high, wide], (len(drawn), 1))
        picking_kernels.try_boxes(drawn, height, width, box_limits(self.scale, self.ratio), False, boxes)
        return boxes

    def _boxes(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, tuple[int, int]]:
        return self._draw(uniform, height, width), parameters.size(self.size)

    def _most_reduction(self, height: int, width: int) -> float:
        area, (high, wide) = self.scale[0] * height * width, parameters.size(self.size)
        smallest = (
            min(height, math.sqrt(area / self.ratio[1])) / high,
            min(width, math.sqrt(area * self.ratio[0])) / wide,
        )
        return min(*smallest, min(height / high, width / wide) / _LEFT_TO_THE_FILTER)
