"""The steps that change an image's scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ...table.field import Field
from ..kernels import cropping, resizing
from . import parameters
from .base import Geometric, Uniform, box_limits, size_of
from .geometry import Geometry, Nearest, Resample
from .parameters import NEAREST_MODES, InterpolationMode, Size

FILTERS = {
    InterpolationMode.BILINEAR: resizing.BILINEAR,
    InterpolationMode.BICUBIC: resizing.BICUBIC,
    InterpolationMode.LANCZOS: resizing.LANCZOS,
}


class Resizing(Geometric):
    """A step that scales a box of each image to a new size.

    The methods that draw take ``sizes``, with a height and a width for each image or one row for all. So pictures of
    several sizes need no Python for each.
    """

    interpolation: Any
    antialias: bool | None
    _mask_nearest: Nearest | None = None  # By default a mask takes the pixels that its image would.

    def _blends(self) -> bool:
        return self.interpolation not in NEAREST_MODES

    def _output(self, field: Field) -> Field:
        if self.interpolation == InterpolationMode.LANCZOS and not (self.antialias or field.is_pil):
            raise ValueError("Lanczos resizing of tensors needs antialias=True.")
        return replace(field, shape=(field.shape[0], *self._size_for(*field.shape[1:])))

    def _size_for(self, height: Any, width: Any) -> Any:
        """The new height and width. A side is None if it varies."""
        return None, None

    def _boxes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray | None:
        """As ``Resample`` takes them."""
        return None

    def _new_sizes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray:
        return np.array([self._size_for(*size) for size in sizes.tolist()])

    def _filters(self, uniform: Uniform) -> np.ndarray:
        return np.array([FILTERS[self.interpolation]])

    def _drawn_sizes(self, uniform: Uniform, images: Field) -> np.ndarray:
        return self._new_sizes(uniform, np.array([size_of(images)]))

    def _resample(self, boxes: np.ndarray | None, size: Any, filters: np.ndarray | None, images: Field) -> Resample:
        for_tensors = Nearest.CORNER if self.interpolation == InterpolationMode.NEAREST else Nearest.CENTRE
        nearest = Nearest.PILLOW if images.is_pil else for_tensors
        antialias = bool(self.antialias or images.is_pil)
        of_tensors = resizing.AFTER_EACH_PASS if images.dtype == torch.uint8 and not self._is_v1 else resizing.ONCE
        rounding = resizing.AS_PILLOW if images.is_pil else of_tensors
        return Resample(boxes, tuple(size), filters, antialias, rounding, nearest, self._mask_nearest or nearest)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        sizes = np.array([size_of(images)])
        filters = self._filters(uniform) if self._blends() else None
        return [
            self._resample(self._boxes(uniform, sizes), self._new_sizes(uniform, sizes)[0].tolist(), filters, images)
        ]


@dataclass(repr=False)
class Resize(Resizing):
    """Scales each image to a given size.

    Args:
        size: The ``(height, width)`` of the result. One number is the length of the shorter side, and keeps the image's
            proportions. With ``None``, the longer side becomes ``max_size``.
        interpolation: An ``InterpolationMode``, or its text. A mask always takes the nearest value.
        max_size: The most that the longer side may have. An image that would exceed it is scaled down further. It must
            be greater than ``size``, and cannot be combined with ``(height, width)``.
        antialias: Whether shrinking averages over all the pixels that a new pixel covers. PIL images are always
            shrunk in that way.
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


@dataclass(repr=False)
class RandomResizedCrop(Resizing):
    """Takes a box of random size and shape from each image, and scales the box to a fixed size.

    Ten boxes are tried for an image. If none of them fits, the largest central box with an allowed ratio is taken.

    Args:
        size: The ``(height, width)`` of the result, or one number for a square.
        scale: The range ``(min, max)`` of the box's area, as shares of the image's area.
        ratio: The range ``(min, max)`` of the box's width divided by its height.
        interpolation: An ``InterpolationMode``, or its text. A mask always takes the nearest value.
        antialias: Whether shrinking averages over all the pixels that a new pixel covers. PIL images are always
            shrunk in that way.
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

    def _size_for(self, height: Any, width: Any) -> Any:
        return self.size

    def _boxes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray:
        drawn = uniform(22)
        boxes = np.empty((len(drawn), 4), np.int64)
        # Where no random box fits, the largest central box with an allowed ratio is taken.
        largest = np.column_stack([sizes[:, 1] / self.ratio[0], sizes[:, 0] * self.ratio[1]]).round()
        boxes[:, 2:] = largest.clip(1, sizes)
        boxes[:, :2] = (sizes - boxes[:, 2:]) // 2
        cropping.try_boxes(drawn, sizes, box_limits(self.scale, self.ratio), False, boxes)
        return boxes
