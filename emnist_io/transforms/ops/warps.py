"""The transforms that rotate, translate, scale and shear an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...base.compiling import kernel
from ...table.field import Field
from ..kernels import warping
from . import parameters
from .alpha import has_alpha
from .base import Uniform, scale_to_ranges, size_of
from .crops import Filling
from .geometry import Geometry
from .parameters import NEAREST_MODES, WARP_MODES, Fill, InterpolationMode, Range
from .warp_geometry import Affine


@kernel
def _invert_motions(motions: np.ndarray, center_x: float, center_y: float, maps: np.ndarray) -> bool:
    """Write each motion's inverse to ``maps``, as the six numbers that ``Affine`` takes.

    A motion is a row of ``RandomMotion._make_params``, about the center. Returns whether all the numbers are small
    enough for the warp's sums to stay finite.
    """
    finite = True
    for image in range(len(motions)):
        motion = motions[image]
        inverse = maps[image]
        angle = np.radians(motion[0])
        scale = motion[3]
        moved_x = center_x + motion[1]
        moved_y = center_y + motion[2]
        cos = np.cos(angle)
        sin = np.sin(angle)
        shear_x = np.tan(np.radians(motion[4]))
        shear_y = np.tan(np.radians(motion[5]))
        # [[a, b], [c, d]] shears along x, then along y, and then rotates. Its determinant is 1.
        a = cos + sin * shear_y
        c = sin - cos * shear_y
        b = -a * shear_x - sin
        d = cos - c * shear_x
        inverse[0] = d / scale
        inverse[1] = -b / scale
        inverse[2] = center_x - (d * moved_x - b * moved_y) / scale
        inverse[3] = -c / scale
        inverse[4] = a / scale
        inverse[5] = center_y - (a * moved_y - c * moved_x) / scale
        for entry in range(6):
            finite &= abs(inverse[entry]) < 1e25
    return finite


class Warp(Filling):
    """Base class of the transforms that sample each output pixel from an arbitrary position in the image."""

    interpolation: Any

    _random = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation, WARP_MODES)
        self.fill = parameters.fill(self.fill)

    def _blends(self) -> bool:
        return self.interpolation not in NEAREST_MODES


def outline_of(images: Field) -> int:
    """Return how the edge of such images meets the fill in torchvision. See ``kernels.warping``."""
    return warping.SHARP if images.is_pil else warping.FADING_TWICE


class RandomMotion(Warp):
    """Base class of the random affine transforms. A subclass gives the ``_limits``."""

    center: Sequence[float] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.center is not None:
            self.center = parameters.numbers("center", self.center, (2,))

    def _limits(self, height: int, width: int) -> list[Any]:
        """Return the range (min, max) of each of the six numbers that ``_make_params`` gives."""
        raise NotImplementedError

    def _make_params(self, uniform: Uniform, height: int, width: int) -> np.ndarray:
        """Return each image's motion: degrees clockwise, whole pixels right and down, scale, and shear in x and y."""
        limits = np.array(self._limits(height, width), np.float64)
        motions = uniform(6)
        scale_to_ranges(limits, motions)
        for shift in motions.T[1:3]:
            np.rint(shift, out=shift)
        return motions

    def _maps(self, uniform: Uniform, height: int, width: int) -> np.ndarray:
        """Return the ``maps`` of an ``Affine`` for each image's motion."""
        motions = self._make_params(uniform, height, width)
        maps = np.empty((len(motions), 6))
        center_x, center_y = self.center or (width / 2, height / 2)
        if not _invert_motions(motions, center_x, center_y, maps):
            raise ValueError(f"{self} moves an image infinitely far.")
        return maps

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = size_of(images)
        return [Affine(size, self.interpolation, self.fill, outline_of(images), self._maps(uniform, *size))]


@dataclass(repr=False)
class RandomRotation(RandomMotion):
    """Rotate each image by a random angle.

    Args:
        degrees: The range ``(min, max)`` of the angle, counterclockwise. One number ``x`` means ``(-x, x)``.
        interpolation: An ``InterpolationMode`` other than Lanczos, or its string value. A mask always takes the nearest
            value.
        expand: Enlarge the output to hold the whole rotated image, so that sizes differ between images. Otherwise the
            image keeps its size.
        center: The center of rotation ``(x, y)``, in pixels from the upper left corner. By default it is the center of
            the image.
        fill: The value of the area outside the rotated image: a number, or a number for each channel, on the image's
            scale at this point of the pipeline. A mask gets 0, unless you pass a dict such as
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
    def _has_random_size(self) -> bool:
        return bool(self.expand)

    def _output(self, field: Field) -> Field:
        field = super()._output(field)
        if self.expand:
            return replace(field, shape=(field.shape[0], None, None))
        return field

    def _random_sizes(self, uniform: Uniform, images: Field) -> np.ndarray:
        """Return each image's expanded size. As in Pillow, it is the whole pixels that the corners' sources span."""
        height, width = size_of(images)
        maps = self._maps(uniform, height, width).reshape(-1, 2, 3, 1)[:, ::-1]  # y first, as in a size
        corners = np.array([[0, width, width, 0], [0, 0, height, height], [1, 1, 1, 1]])
        sources = (maps * corners).sum(axis=2).round(9)
        if not images.is_pil:
            sources = np.trunc(sources * 1e4) / 1e4
        sizes = np.ceil(sources.max(axis=2)) - np.floor(sources.min(axis=2))
        if self.center is None and (images.is_pil or not self._is_v1):
            angles = self._make_params(uniform, height, width)[:, 0]
            sizes[angles % 180 == 90] = (width, height)  # A quarter turn just swaps the sides.
        return np.asarray(sizes, np.int64)

    def _only_moves_pixels(self, images: Field) -> bool:
        """Whether this is a half or a quarter turn of images with an alpha channel.

        Pillow makes those without interpolating, which shows where pixels are transparent.
        """
        low, high = parameters.numbers("degrees", self.degrees)
        if not has_alpha(images) or low != high or self.center is not None:
            return False
        quarter_turn_fits = self.expand or images.shape[1] == images.shape[2]
        return low % 180 == 0 or (low % 90 == 0 and quarter_turn_fits)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        if self._blends() and self._only_moves_pixels(images):
            return replace(self, interpolation="nearest")._geometry(uniform, images)
        if not self.expand:
            return super()._geometry(uniform, images)
        height, width = size_of(images)
        new_height, new_width = self._random_sizes(uniform, images)[0].tolist()
        maps = self._maps(uniform, height, width)
        # Shift each map so that the image lies in the center of the larger output.
        maps[:, 2::3] -= maps[:, 0::3] * (new_width - width) / 2 + maps[:, 1::3] * (new_height - height) / 2
        new_size = (new_height, new_width)
        return [Affine(new_size, self.interpolation, self.fill, outline_of(images), maps)]  # type: ignore[arg-type]

    def _limits(self, height: int, width: int) -> list[Any]:
        return [np.negative(self.degrees), (0, 0), (0, 0), (1, 1), (0, 0), (0, 0)]


@dataclass(repr=False)
class RandomAffine(RandomMotion):
    """Rotate, translate, scale and shear each image by random amounts. The image keeps its size.

    Args:
        degrees: The range ``(min, max)`` of the angle, clockwise. One number ``x`` means ``(-x, x)``, and 0 means no
            rotation.
        translate: The maximum ``(horizontal, vertical)`` shift in either direction, as fractions of the image's width
            and height. A shift is rounded to whole pixels. By default there is no translation.
        scale: The range ``(min, max)`` of the factor by which the content is enlarged. By default the factor is 1.
        shear: The range of the shear in degrees: ``(min, max)`` along x, or ``(min, max, min, max)`` along x and then
            y. One number ``x`` means ``(-x, x)``. By default there is no shear.
        interpolation: An ``InterpolationMode`` other than Lanczos, or its string value. A mask always takes the nearest
            value.
        fill: The value of the area outside the transformed image: a number, or a number for each channel, on the
            image's scale at this point of the pipeline. A mask gets 0, unless you pass a dict such as
            ``{"image": 0, "mask": 255}``.
        center: The center ``(x, y)`` of the rotation, the scaling and the shear, in pixels from the upper left corner.
            By default it is the center of the image.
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
        if self.scale is not None:
            self.scale = parameters.positive_interval("scale", self.scale)
        if self.translate is not None:
            self.translate = parameters.numbers("translate", self.translate, (2,))
            if not all(0 <= fraction <= 1 for fraction in self.translate):
                raise ValueError(f"translate must be shares of the sides within 0..1, not {self.translate}.")
        if self.shear is not None:
            shear = parameters.numbers("shear", self.shear, (1, 2, 4))
            along_x = parameters.angles("shear", shear[:2])
            along_y = parameters.angles("shear", shear[2:] or 0)
            self.shear = along_x + along_y

    def _limits(self, height: int, width: int) -> list[Any]:
        max_shifts = np.multiply(self.translate or (0, 0), (width, height))
        shifts = np.outer(max_shifts, (-1, 1))
        shears = np.reshape(self.shear or (0, 0, 0, 0), (2, 2))
        return [self.degrees, *shifts, self.scale or (1, 1), *shears]
