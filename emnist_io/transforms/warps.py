"""The steps that rotate, shift, scale and shear an image within its frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.compiling import kernel
from ..table.field import Field
from . import parameters
from .base import Uniform, size_of, spread_over
from .crops import Filling
from .geometry import Affine, Geometry
from .parameters import Fill, InterpolationMode, Range


@kernel
def _undoing(motions: np.ndarray, x: float, y: float, height: int, width: int, maps: np.ndarray) -> bool:
    """Writes each motion's inverse to ``maps``: the six numbers that ``Affine`` takes.

    A motion is a row of ``Warp._draw``, about the point (x, y). Returns whether all the numbers are small enough for
    the warp's sums to stay finite.
    """
    finite = True
    for image in range(len(motions)):
        angle, right, down, scale, shear_x, shear_y = motions[image]
        # The image is sheared along x, then along y, then turned. That matrix has the determinant 1.
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        slant_x, slant_y = np.tan(np.radians(shear_x)), np.tan(np.radians(shear_y))
        a, c = cos + sin * slant_y, sin - cos * slant_y
        b, d = -a * slant_x - sin, cos - c * slant_x
        right, down = right + x - width / 2, down + y - height / 2
        for first, per_x, per_y, centre in ((0, d / scale, -b / scale, x), (3, -c / scale, a / scale, y)):
            shift = centre - per_x * right - per_y * down
            maps[image, first], maps[image, first + 1], maps[image, first + 2] = per_x, per_y, shift
            finite &= abs(per_x) + abs(per_y) + abs(shift) < 1e25
    return finite


class Warp(Filling):
    """A step that moves each image by a random affine motion, and keeps its size. A subclass gives the ``_limits``."""

    interpolation: Any
    center: Sequence[float] | None

    _random = True

    def __post_init__(self) -> None:
        self.interpolation, self.fill = parameters.interpolation(self.interpolation), parameters.fill(self.fill)
        self.center = None if self.center is None else parameters.numbers("center", self.center, (2,))

    def _blends(self) -> bool:
        return self.interpolation == InterpolationMode.BILINEAR

    def _limits(self, height: int, width: int) -> list[Any]:
        """The range (min, max) of each of the six numbers that ``_draw`` gives."""
        raise NotImplementedError

    def _draw(self, uniform: Uniform, height: int, width: int) -> np.ndarray:
        """Each image's motion: degrees clockwise, whole pixels right and down, scale, and shear in x and y."""
        spread_over(np.array(self._limits(height, width), np.float64), motions := uniform(6))
        for shift in motions.T[1:3]:
            np.rint(shift, out=shift)
        return motions

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        height, width = size_of(images)
        motions = self._draw(uniform, height, width)
        maps = np.empty((len(motions), 6), np.float32)
        if not _undoing(motions, *(self.center or (width / 2, height / 2)), height, width, maps):
            raise ValueError(f"{self} moves an image infinitely far.")
        return [Affine(maps, self._blends(), self.fill)]


@dataclass(repr=False)
class RandomRotation(Warp):
    """Turns each image by a random angle. The image keeps its size.

    Args:
        degrees: The range ``(min, max)`` of the angle, anticlockwise. One number ``x`` means ``(-x, x)``.
        interpolation: ``"nearest"``, ``"nearest-exact"`` or ``"bilinear"``, as text or as an ``InterpolationMode``. A
            mask always takes the nearest value.
        expand: Must be false, because enlarging each image to hold its corners would give each a size of its own. Put a
            ``Pad`` before this step instead.
        center: The point ``(x, y)`` that stays in place when the image is turned, in pixels from the upper left corner.
            By default it is the middle of the image.
        fill: The value of the places that the turned image does not cover. A number, or a number for each channel, on
            the scale that the image has at this step. A mask gets 0 there, unless you pass a dict such as
            ``{"image": 0, "mask": 255}``.
    """

    degrees: Range
    interpolation: Any = InterpolationMode.NEAREST
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degrees = parameters.angles("degrees", self.degrees)
        if self.expand:
            raise ValueError("expand=True gives each image a size of its own. Pad the images first instead.")

    def _limits(self, height: int, width: int) -> list[Any]:
        return [np.negative(self.degrees), (0, 0), (0, 0), (1, 1), (0, 0), (0, 0)]


@dataclass(repr=False)
class RandomAffine(Warp):
    """Turns, shifts, scales and shears each image by random amounts. The image keeps its size.

    Args:
        degrees: The range ``(min, max)`` of the angle, clockwise. One number ``x`` means ``(-x, x)``, and 0 turns
            nothing.
        translate: The largest shifts ``(across, down)`` in either direction, as shares of the image's width and height.
            A shift is rounded to whole pixels. By default nothing is shifted.
        scale: The range ``(min, max)`` of the factor by which the content is enlarged. By default the factor is 1.
        shear: The range of the shear in degrees: ``(min, max)`` along x, or ``(min, max, min, max)`` along x and then
            y. One number ``x`` means ``(-x, x)``. By default nothing is sheared.
        interpolation: ``"nearest"``, ``"nearest-exact"`` or ``"bilinear"``, as text or as an ``InterpolationMode``. A
            mask always takes the nearest value.
        fill: The value of the places that the moved image does not cover. A number, or a number for each channel, on
            the scale that the image has at this step. A mask gets 0 there, unless you pass a dict such as
            ``{"image": 0, "mask": 255}``.
        center: The point ``(x, y)`` about which the image is turned, scaled and sheared, in pixels from the upper left
            corner. By default it is the middle of the image.
    """

    degrees: Range
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Range | None = None
    interpolation: Any = InterpolationMode.NEAREST
    fill: Fill = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degrees = parameters.angles("degrees", self.degrees)
        self.scale = None if self.scale is None else parameters.positive_interval("scale", self.scale)
        if self.translate is not None:
            self.translate = parameters.numbers("translate", self.translate, (2,))
            if not all(0 <= share <= 1 for share in self.translate):
                raise ValueError(f"translate must be shares of the sides within 0..1, not {self.translate}.")
        if self.shear is not None:
            shear = parameters.numbers("shear", self.shear, (1, 2, 4))
            self.shear = parameters.angles("shear", shear[:2]) + parameters.angles("shear", shear[2:] or 0)

    def _limits(self, height: int, width: int) -> list[Any]:
        shifts = np.outer(np.multiply(self.translate or (0, 0), (width, height)), (-1, 1))
        return [self.degrees, *shifts, self.scale or (1, 1), *np.reshape(self.shear or (0, 0, 0, 0), (2, 2))]
