"""The transforms that resize an image, or a crop of it."""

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
    """Base class of the transforms that resize a box of each image.

    ``_boxes`` and ``_new_sizes`` take ``sizes``, with a height and a width for each image or one row for all. So images
    of several sizes need no Python call for each.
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
        """Return the output height and width for an image of this size. A side is None if it varies."""
        return None, None

    def _boxes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray | None:
        """Return each image's box (top, left, height, width), or None to resize the whole image."""
        return None

    def _new_sizes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray:
        """Return the output (height, width) for each row of ``sizes``."""
        return np.array([self._size_for(*size) for size in sizes.tolist()])

    def _filters(self, uniform: Uniform) -> np.ndarray:
        """Return the interpolation filter of each image, or one for all."""
        return np.array([FILTERS[self.interpolation]])

    def _random_sizes(self, uniform: Uniform, images: Field) -> np.ndarray:
        return self._new_sizes(uniform, np.array([size_of(images)]))

    def _resample(self, boxes: np.ndarray | None, size: Any, filters: np.ndarray | None, images: Field) -> Resample:
        """Return the geometry, with the rules that torchvision follows for such images."""
        if images.is_pil:
            nearest = Nearest.PILLOW
        elif self.interpolation == InterpolationMode.NEAREST:
            nearest = Nearest.CORNER
        else:
            nearest = Nearest.CENTER

        if images.is_pil:
            rounding = resizing.AS_PILLOW
        elif images.dtype == torch.uint8 and not self._is_v1:
            rounding = resizing.AFTER_EACH_PASS
        else:
            rounding = resizing.ONCE

        antialias = bool(self.antialias or images.is_pil)
        return Resample(boxes, tuple(size), filters, antialias, rounding, nearest, self._mask_nearest or nearest)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        sizes = np.array([size_of(images)])
        filters = self._filters(uniform) if self._blends() else None
        boxes = self._boxes(uniform, sizes)
        new_size = self._new_sizes(uniform, sizes)[0].tolist()
        return [self._resample(boxes, new_size, filters, images)]


@dataclass(repr=False)
class Resize(Resizing):
    """Resize each image to a given size.

    Args:
        size: The ``(height, width)`` of the output. One number is the length of the shorter side, and keeps the aspect
            ratio. With ``None``, the longer side becomes ``max_size``.
        interpolation: An ``InterpolationMode``, or its string value. A mask always takes the nearest value.
        max_size: The maximum length of the longer side. An image that would exceed it is scaled down further. It must
            be greater than ``size``, and cannot be combined with ``(height, width)``.
        antialias: Whether downscaling averages over all the pixels that an output pixel covers. PIL images are always
            antialiased.
    """

    size: Size | None
    interpolation: Any = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation)
        if self.size is None:
            (self.max_size,) = parameters.whole("max_size", self.max_size, (1,), 1)
            return
        sides = parameters.whole("size", self.size, (1, 2), 1)
        self.size = sides
        if self.max_size is not None:
            (self.max_size,) = parameters.whole("max_size", self.max_size, (1,), sides[0] + 1)
            if len(sides) == 2:
                raise ValueError(f"max_size needs a size that is one number, the shorter side, not {sides}.")

    def _size_for(self, height: Any, width: Any) -> Any:
        sides: Any = self.size
        if sides and len(sides) == 2:
            return sides
        if height is None or width is None:
            return None, None
        short, long = sorted((height, width))
        if sides:
            long = int(sides[0] * long / short)
            short = sides[0]
        if self.max_size and (long > self.max_size or not sides):
            short = int(self.max_size * short / long)
            long = self.max_size
        if not short:
            raise ValueError(f"max_size={self.max_size} leaves nothing of an image of {height} x {width}.")
        if width <= height:
            return long, short
        return short, long


@dataclass(repr=False)
class RandomResizedCrop(Resizing):
    """Crop a region of random area and aspect ratio from each image, and resize it to a fixed size.

    Ten crops are tried for an image. If none of them fits, the largest center crop with an allowed ratio is taken.

    Args:
        size: The ``(height, width)`` of the output, or one number for a square.
        scale: The range ``(min, max)`` of the crop's area, as fractions of the image's area.
        ratio: The range ``(min, max)`` of the crop's aspect ratio, as width divided by height.
        interpolation: An ``InterpolationMode``, or its string value. A mask always takes the nearest value.
        antialias: Whether downscaling averages over all the pixels that an output pixel covers. PIL images are always
            antialiased.
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = InterpolationMode.BILINEAR
    antialias: bool | None = True

    _random = True

    def __post_init__(self) -> None:
        self.size = parameters.size(self.size)
        self.interpolation = parameters.interpolation(self.interpolation)
        self.scale = parameters.interval("scale", self.scale, 0)
        self.ratio = parameters.positive_interval("ratio", self.ratio)

    def _size_for(self, height: Any, width: Any) -> Any:
        return self.size

    def _boxes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray:
        random = uniform(22)
        boxes = np.empty((len(random), 4), np.int64)
        # Where no random box fits, the largest central box with an allowed ratio is taken.
        largest = np.column_stack([sizes[:, 1] / self.ratio[0], sizes[:, 0] * self.ratio[1]]).round()
        boxes[:, 2:] = largest.clip(1, sizes)
        boxes[:, :2] = (sizes - boxes[:, 2:]) // 2
        cropping.try_boxes(random, sizes, box_limits(self.scale, self.ratio), False, boxes)
        return boxes
