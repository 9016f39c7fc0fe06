"""The steps that change an image's scale."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..table.field import MASK, Field
from ..table.pictures import Picture
from . import parameters, picking_kernels, resampling_kernels
from .base import Uniform, box_limits, sums_dtype
from .crops import Geometric
from .images import Images
from .parameters import InterpolationMode, Size
from .pictures import resized

# A JPEG is decoded at a smaller scale only so far that the filter still shrinks the whole picture this many times.
# With less, the fine detail of a photograph comes out more than one level away from what torchvision gives.
_LEFT_TO_THE_FILTER = 3


class Resizing(Geometric):
    """A step that scales a box of each image to a new size. A subclass chooses the boxes and the size in ``_boxes``."""

    interpolation: Any
    antialias: bool | None

    def _blends(self) -> bool:
        return self.interpolation == InterpolationMode.BILINEAR

    def _nearest(self, starts: np.ndarray, lengths: np.ndarray, side: int, is_picture: bool) -> np.ndarray:
        """Along one axis, the source of each of ``side`` new pixels, for boxes with these starts and lengths."""
        # The arithmetic is Pillow's or torch's, so that a place exactly between two pixels gives the same pixel.
        if is_picture:
            places = np.cumsum((lengths / side) * np.r_[0.5, np.ones(side - 1)], axis=1)
        else:  # For tensors, "nearest" looks at each new pixel's corner, not at its centre.
            pixels = np.arange(side, dtype=np.float32) + 0.5 * (self.interpolation != InterpolationMode.NEAREST)
            places = pixels * (lengths.astype(np.float32) / np.float32(side))
        return starts + np.minimum(places.astype(np.int64), lengths - 1)

    def _resize(self, images: Images, boxes: np.ndarray, size: tuple[int, int]) -> None:
        """``boxes`` has (top, left, height, width) for each image, or once for all."""
        if not self._blends() or images.role == MASK:
            top, left, height, width = boxes.T[:, :, None]
            rows = self._nearest(top, height, size[0], images.is_picture)
            images.pick(rows, self._nearest(left, width, size[1], images.is_picture))
            return
        values, out, antialias = images.values, images.empty(size), bool(self.antialias or images.like_pillow)
        line, offset = np.empty(values.shape[3] + 1, sums_dtype(values)), -1.0 if values.dtype.kind == "f" else 0.5
        resampling_kernels.resample(values, boxes, antialias, line, offset, out)
        images.values = out

    def _boxes(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, tuple[int, int]]:
        """For images of this size: the boxes, as ``_resize`` takes them, and the size that they are given."""
        raise NotImplementedError

    def _most_reduction(self, height: int, width: int) -> float:
        """How many times smaller a picture of this size may be decoded, whichever box is drawn for it.

        Decoding a JPEG at a reduced scale clips different values than decoding it whole. On coloured print, that shifts
        the colours by several levels. So only a random step, whose result need not be exact, allows it.
        """
        return 1

    def _apply(self, images: Images, uniform: Uniform) -> None:
        boxes, size = self._boxes(uniform, *images.size)
        if self._random or size != images.size:
            self._resize(images, boxes, size)

    def _of_picture(self, picture: Picture, uniform: Uniform) -> np.ndarray:
        """What ``_apply`` gives with antialiasing, as (C, H, W), but decoding at a smaller scale where that is enough.

        The scale does not depend on the draws, so that a cache can keep the picture and give the same results.
        """
        _, height, width = picture.shape
        (box, *_), size = self._boxes(uniform, height, width)
        return resized(picture, box.tolist(), size, self._most_reduction(height, width))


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

    def _boxes(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, tuple[int, int]]:
        return np.array([[0, 0, height, width]]), self._size_for(height, width)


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
