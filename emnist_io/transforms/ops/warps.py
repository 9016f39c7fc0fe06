"""The steps that rotate, shift, scale and shear an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...base.compiling import kernel
from ...table.field import Field
from ..kernels import warping
from . import parameters
from .alpha import has_alpha
from .base import Uniform, size_of, spread_over
from .crops import Filling
from .geometry import Geometry
from .parameters import NEAREST_MODES, WARP_MODES, Fill, Fills, InterpolationMode, Range
from .warp_geometry import Affine


@kernel
def _undoing(motions: np.ndarray, x: float, y: float, maps: np.ndarray) -> bool:
    """Writes each motion's inverse to ``maps``: the six numbers that ``Affine`` takes.

    A motion is a row of ``RandomMotion._draw``, about the point (x, y). Returns whether all the numbers are small
    enough for the warp's sums to stay finite.
    """
    finite = True
    for image in range(len(motions)):
        motion, inverse = motions[image], maps[image]
        angle, scale, to_x, to_y = np.radians(motion[0]), motion[3], x + motion[1], y + motion[2]
        # The image is sheared along x, then along y, then turned. That matrix has the determinant 1.
        cos, sin = np.cos(angle), np.sin(angle)
        slant_x, slant_y = np.tan(np.radians(motion[4])), np.tan(np.radians(motion[5]))
        a, c = cos + sin * slant_y, sin - cos * slant_y
        b, d = -a * slant_x - sin, cos - c * slant_x
        inverse[0], inverse[1], inverse[2] = d / scale, -b / scale, x - (d * to_x - b * to_y) / scale
        inverse[3], inverse[4], inverse[5] = -c / scale, a / scale, y - (a * to_y - c * to_x) / scale
        for number in range(6):
            finite &= abs(inverse[number]) < 1e25
    return finite


class Warp(Filling):
    """A step that finds each new pixel between the pixels of the image."""

    interpolation: Any

    _random = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation, WARP_MODES)
        self.fill = parameters.fill(self.fill)

    def _blends(self) -> bool:
        return self.interpolation not in NEAREST_MODES

    def _how(self, outline: int) -> tuple[InterpolationMode, Fills, int]:
        """What a ``Warped`` takes after the size."""
        return self.interpolation, self.fill, outline


def outline_of(images: Field) -> int:
    return warping.SHARP if images.is_pil else warping.FADING_TWICE


class RandomMotion(Warp):
    """A step that moves each image by a random affine motion. A subclass gives the ``_limits``."""

    center: Sequence[float] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.center = None if self.center is None else parameters.numbers("center", self.center, (2,))

    def _limits(self, height: int, width: int) -> list[Any]:
        """The range (min, max) of each of the six numbers that ``_draw`` gives."""
        raise NotImplementedError

    def _draw(self, uniform: Uniform, height: int, width: int) -> np.ndarray:
        """Each image's motion: degrees clockwise, whole pixels right and down, scale, and shear in x and y."""
        spread_over(np.array(self._limits(height, width), np.float64), motions := uniform(6))
        for shift in motions.T[1:3]:
            np.rint(shift, out=shift)
        return motions

    def _maps(self, uniform: Uniform, height: int, width: int) -> np.ndarray:
        motions = self._draw(uniform, height, width)
        maps = np.empty((len(motions), 6))
        if not _undoing(motions, *(self.center or (width / 2, height / 2)), maps):
            raise ValueError(f"{self} moves an image infinitely far.")
        return maps

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = size_of(images)
        return [Affine(size, *self._how(outline_of(images)), self._maps(uniform, *size))]


@dataclass(repr=False)
class RandomRotation(RandomMotion):
    """Turns each image by a random angle.

    Args:
        degrees: The range ``(min, max)`` of the angle, anticlockwise. One number ``x`` means ``(-x, x)``.
        interpolation: An ``InterpolationMode`` other than Lanczos, or its text. A mask always takes the nearest value.
        expand: Enlarge each image to hold its corners, which gives each a size of its own. Otherwise it keeps its size.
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

    @property
    def _draws_size(self) -> bool:
        return bool(self.expand)

    def _output(self, field: Field) -> Field:
        field = super()._output(field)
        return replace(field, shape=(field.shape[0], None, None)) if self.expand else field

    def _drawn_sizes(self, uniform: Uniform, images: Field) -> np.ndarray:
        """As in Pillow: the whole pixels that the corners' sources span."""
        height, width = size_of(images)
        maps = self._maps(uniform, height, width).reshape(-1, 2, 3, 1)[:, ::-1]
        corners = (maps * np.array([[0, width, width, 0], [0, 0, height, height], [1, 1, 1, 1]])).sum(axis=2)
        corners = corners.round(9) if images.is_pil else np.trunc(corners.round(9) * 1e4) / 1e4
        sizes = np.ceil(corners.max(axis=2)) - np.floor(corners.min(axis=2))
        if self.center is None and (images.is_pil or not self._is_v1):  # A quarter turn just swaps the sides.
            sizes[self._draw(uniform, height, width)[:, 0] % 180 == 90] = width, height
        return np.asarray(sizes, np.int64)

    def _only_moves_pixels(self, images: Field) -> bool:
        """Pillow makes a half or a quarter turn without blending, which shows where pixels are transparent."""
        least, most = parameters.numbers("degrees", self.degrees)
        keeps_all = least % 180 == 0 or (least % 90 == 0 and (self.expand or images.shape[1] == images.shape[2]))
        return has_alpha(images) and least == most and keeps_all and self.center is None

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        if self._blends() and self._only_moves_pixels(images):
            return replace(self, interpolation="nearest")._geometry(uniform, images)
        if not self.expand:
            return super()._geometry(uniform, images)
        height, width = size_of(images)
        new_height, new_width = self._drawn_sizes(uniform, images)[0].tolist()
        maps = self._maps(uniform, height, width)
        maps[:, 2::3] -= maps[:, 0::3] * (new_width - width) / 2 + maps[:, 1::3] * (new_height - height) / 2
        return [Affine((new_height, new_width), *self._how(outline_of(images)), maps)]

    def _limits(self, height: int, width: int) -> list[Any]:
        return [np.negative(self.degrees), (0, 0), (0, 0), (1, 1), (0, 0), (0, 0)]


@dataclass(repr=False)
class RandomAffine(RandomMotion):
    """Turns, shifts, scales and shears each image by random amounts. The image keeps its size.

    Args:
        degrees: The range ``(min, max)`` of the angle, clockwise. One number ``x`` means ``(-x, x)``, and 0 turns
            nothing.
        translate: The largest shifts ``(across, down)`` in either direction, as shares of the image's width and height.
            A shift is rounded to whole pixels. By default nothing is shifted.
        scale: The range ``(min, max)`` of the factor by which the content is enlarged. By default the factor is 1.
        shear: The range of the shear in degrees: ``(min, max)`` along x, or ``(min, max, min, max)`` along x and then
            y. One number ``x`` means ``(-x, x)``. By default nothing is sheared.
        interpolation: An ``InterpolationMode`` other than Lanczos, or its text. A mask always takes the nearest value.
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
