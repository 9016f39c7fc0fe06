"""The warps that are not affine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base import rng
from ...table.field import Field
from ..kernels import warping
from . import parameters
from .base import Uniform, size_of
from .filters import check_window
from .geometry import Geometry, OnSome
from .parameters import MODES, Fill, InterpolationMode, Range
from .warp_geometry import Elastic, Perspective
from .warps import Warp, outline_of

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])  # (x, y), clockwise from the upper left


def _from_basis(corners: np.ndarray) -> np.ndarray:
    """The homographies that take the three axes and (1, 1, 1) to four corners, up to a factor."""
    points = np.concatenate([corners, np.ones_like(corners[..., :1])], axis=2, dtype=np.float64)
    weights = (_adjugate(points[:, :3].swapaxes(1, 2)) * points[:, 3:]).sum(axis=2)
    return np.asarray(points[:, :3].swapaxes(1, 2) * weights[:, None])


def _adjugate(matrices: np.ndarray) -> np.ndarray:
    """The inverses, up to a factor. Unlike those, it exists when three corners have been drawn onto one line."""
    columns = matrices.swapaxes(1, 2)
    return np.cross(np.roll(columns, -1, axis=1), np.roll(columns, -2, axis=1))


@dataclass(repr=False)
class RandomPerspective(Warp):
    """Pushes the four corners of some of the images inwards, as if they were seen at a slant. They keep their size.

    Args:
        distortion_scale: How far a corner can move, as a share of half the width and of half the height.
        p: The probability that an image is changed.
        interpolation: As for ``RandomAffine``.
        fill: As for ``RandomAffine``.
    """

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Any = InterpolationMode.BILINEAR
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.distortion_scale = parameters.number("distortion_scale", self.distortion_scale, 0, 1)
        self.p = parameters.probability(self.p)

    def _draw(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each image is changed, and the places that its corners move to."""
        drawn = uniform(9)
        choices = [int(self.distortion_scale * (side // 2)) + 1 for side in (width, height)]
        inwards = (drawn[:, 1:].reshape(-1, 4, 2) * choices).astype(np.int64)
        return drawn[:, 0] < self.p, _CORNERS * (width - 1, height - 1) + (1 - 2 * _CORNERS) * inwards

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        height, width = size = size_of(images)
        is_changed, corners = self._draw(uniform, height, width)
        rows = np.flatnonzero(is_changed)
        homographies = _from_basis(_CORNERS[None] * (width - 1, height - 1)) @ _adjugate(_from_basis(corners[rows]))
        return [OnSome(rows, Perspective(size, *self._how(outline_of(images)), homographies))]


@dataclass(repr=False)
class ElasticTransform(Warp):
    """Moves each pixel a little, by smooth random amounts, as if the image were on rubber. It keeps its size.

    Args:
        alpha: The strength of the moves. Two numbers are for x and for y.
        sigma: Their smoothness: the standard deviation of the blur that random moves get, in pixels. Two numbers are
            for x and for y. Four times it must be less than the image.
        interpolation: ``"nearest"`` or ``"bilinear"``. A mask always takes the nearest value.
        fill: As for ``RandomAffine``.
    """

    alpha: Range = 50.0
    sigma: Range = 5.0
    interpolation: Any = InterpolationMode.BILINEAR
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        parameters.interpolation(self.interpolation, MODES[:3])
        self.alpha = tuple(parameters.number("alpha", x, -1e9, 1e9) for x in parameters.pair("alpha", self.alpha))
        self.sigma = parameters.pair("sigma", self.sigma)
        if not all(sigma > 0 for sigma in self.sigma) and any(self.sigma):
            raise ValueError(f"sigma must be above 0 for both axes, or 0 for both, not {self.sigma}.")

    def _sides(self) -> tuple[int, ...]:
        return tuple(int(8 * sigma + 1) | 1 if sigma else 0 for sigma in parameters.pair("sigma", self.sigma))

    def _output(self, field: Field) -> Field:
        check_window(f"ElasticTransform with sigma={self.sigma}", [max(self._sides())] * 2, field)
        return super()._output(field)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        seeds = rng.as_seeds(uniform(1)[:, 0])
        reaches = tuple(alpha / 2 for alpha in parameters.pair("alpha", self.alpha))
        sigmas = parameters.pair("sigma", self.sigma)
        mode, fill, outline = self._how(warping.FADING_TWICE)  # torchvision makes a tensor of a PIL image for this.
        return [Elastic(size_of(images), mode, fill, outline, seeds, reaches, self._sides(), sigmas)]
