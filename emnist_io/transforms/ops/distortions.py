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
from .geometry import Geometry, OnRows
from .parameters import MODES, Fill, InterpolationMode, Range
from .warp_geometry import Elastic, Perspective
from .warps import Warp, outline_of

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])  # (x, y), clockwise from the upper left


def _from_basis(corners: np.ndarray) -> np.ndarray:
    """Return the homographies that take the three axes and (1, 1, 1) to four corners, up to a factor."""
    points = np.concatenate([corners, np.ones_like(corners[..., :1])], axis=2, dtype=np.float64)
    basis = points[:, :3].swapaxes(1, 2)
    weights = (_adjugate(basis) * points[:, 3:]).sum(axis=2)
    return np.asarray(basis * weights[:, None])


def _adjugate(matrices: np.ndarray) -> np.ndarray:
    """Return the inverses, up to a factor. Unlike an inverse, this exists when three corners lie on one line."""
    columns = matrices.swapaxes(1, 2)
    return np.cross(np.roll(columns, -1, axis=1), np.roll(columns, -2, axis=1))


@dataclass(repr=False)
class RandomPerspective(Warp):
    """Apply a random perspective distortion to each image with probability ``p``.

    The four corners move inward, as if the image were seen at an angle. The image keeps its size.

    Args:
        distortion_scale: How far a corner can move, as a fraction of half the width and of half the height.
        p: The probability that an image is distorted.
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

    def _make_params(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each image is distorted, and the points that its corners move to."""
        random = uniform(9)
        is_distorted = random[:, 0] < self.p
        distance_counts = [int(self.distortion_scale * (side // 2)) + 1 for side in (width, height)]
        distances = (random[:, 1:].reshape(-1, 4, 2) * distance_counts).astype(np.int64)
        inward = 1 - 2 * _CORNERS
        return is_distorted, _CORNERS * (width - 1, height - 1) + inward * distances

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = size_of(images)
        height, width = size
        is_distorted, corners = self._make_params(uniform, height, width)
        rows = np.flatnonzero(is_distorted)
        source_corners = _CORNERS[None] * (width - 1, height - 1)
        homographies = _from_basis(source_corners) @ _adjugate(_from_basis(corners[rows]))
        outline = outline_of(images)
        perspective = Perspective(size, self.interpolation, self.fill, outline, homographies)  # type: ignore[arg-type]
        return [OnRows(rows, perspective)]


@dataclass(repr=False)
class ElasticTransform(Warp):
    """Displace each pixel by a smooth random field, as if the image were printed on rubber. The image keeps its size.

    Args:
        alpha: The magnitude of the displacements. Two numbers are for x and for y.
        sigma: The smoothness of the displacements: the standard deviation of the Gaussian blur that they get, in
            pixels. Two numbers are for x and for y. ``4 * sigma`` must be less than the image's size.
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
        alphas = parameters.pair("alpha", self.alpha)
        self.alpha = tuple(parameters.number("alpha", alpha, -1e9, 1e9) for alpha in alphas)
        self.sigma = parameters.pair("sigma", self.sigma)
        if not all(sigma > 0 for sigma in self.sigma) and any(self.sigma):
            raise ValueError(f"sigma must be above 0 for both axes, or 0 for both, not {self.sigma}.")

    def _kernel_sizes(self) -> tuple[int, ...]:
        """Return the odd size of the blur's kernel for the displacements in x and in y, or 0 for no blur."""
        sizes = []
        for sigma in parameters.pair("sigma", self.sigma):
            sizes.append((int(8 * sigma + 1) | 1) if sigma else 0)
        return tuple(sizes)

    def _output(self, field: Field) -> Field:
        side = max(self._kernel_sizes())
        check_window(f"ElasticTransform with sigma={self.sigma}", [side, side], field)
        return super()._output(field)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        seeds = rng.as_seeds(uniform(1)[:, 0])
        reaches = tuple(alpha / 2 for alpha in parameters.pair("alpha", self.alpha))
        sigmas = parameters.pair("sigma", self.sigma)
        outline = warping.FADING_TWICE  # even for a PIL image, which torchvision converts to a tensor for this
        size = size_of(images)
        sides = self._kernel_sizes()
        fill: Any = self.fill  # __post_init__ has normalized it.
        return [Elastic(size, self.interpolation, fill, outline, seeds, reaches, sides, sigmas)]
