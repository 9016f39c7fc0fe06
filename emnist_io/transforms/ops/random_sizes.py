"""The transforms that resize each image to a random size, and keep its aspect ratio."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import parameters
from .base import Uniform
from .parameters import InterpolationMode
from .resizing import Resizing


class RandomSize(Resizing):
    """Base class of the resizes to a random size. A subclass gives the ``_scaled`` sizes, which are rounded down."""

    _random = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation)

    @property
    def _has_random_size(self) -> bool:
        return True

    def _scaled(self, random: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the output sizes before rounding. ``random`` is a column, with a number in [0, 1) for each image."""
        raise NotImplementedError

    def _new_sizes(self, uniform: Uniform, sizes: np.ndarray) -> np.ndarray:
        new_sizes = self._scaled(uniform(1), sizes).astype(np.int64)
        if not new_sizes.all():
            smallest = new_sizes.min(axis=1).argmin()
            height, width = np.broadcast_to(sizes, new_sizes.shape)[smallest]
            raise ValueError(f"{self} leaves nothing of an image of {height} x {width}.")
        return new_sizes


@dataclass(repr=False)
class RandomResize(RandomSize):
    """Resize each image so that its shorter side has a random length. The aspect ratio is kept.

    Args:
        min_size: The minimum length of the shorter side (inclusive).
        max_size: The maximum length of the shorter side (exclusive).
        interpolation: As for ``Resize``.
        antialias: As for ``Resize``.
    """

    min_size: int
    max_size: int
    interpolation: Any = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        (self.min_size,) = parameters.whole("min_size", self.min_size, (1,), 1)
        (self.max_size,) = parameters.whole("max_size", self.max_size, (1,), self.min_size + 1)

    def _scaled(self, random: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        shorter_sides = self.min_size + np.floor(random * (self.max_size - self.min_size))
        return np.asarray(shorter_sides * sizes / sizes.min(axis=1, keepdims=True))


@dataclass(repr=False)
class RandomShortestSize(RandomSize):
    """Resize each image so that its shorter side has one of several lengths, chosen at random.

    Args:
        min_size: The lengths to choose from, or one length.
        max_size: The maximum length of the longer side. An image that would exceed it is scaled down further.
        interpolation: As for ``Resize``.
        antialias: As for ``Resize``.
    """

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.min_size = parameters.whole("min_size", self.min_size, (), 1)
        if self.max_size is not None:
            (self.max_size,) = parameters.whole("max_size", self.max_size, (1,), 1)

    def _scaled(self, random: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        choices = np.array(self.min_size)
        shorter_sides = choices[(random * len(choices)).astype(np.int64)]
        factors = shorter_sides / sizes.min(axis=1, keepdims=True)
        max_factors = (self.max_size or np.inf) / sizes.max(axis=1, keepdims=True)
        return np.asarray(sizes * np.minimum(factors, max_factors))


@dataclass(repr=False)
class ScaleJitter(RandomSize):
    """Resize each image to fit into ``target_size``, and then by a random factor. The aspect ratio is kept.

    Args:
        target_size: The size to fit into. As in torchvision, it is ``(width, height)``.
        scale_range: The range ``(min, max)`` of the factor.
        interpolation: As for ``Resize``.
        antialias: As for ``Resize``.
    """

    target_size: tuple[int, int]
    scale_range: tuple[float, float] = (0.1, 2.0)
    interpolation: Any = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.target_size = parameters.size(self.target_size)
        self.scale_range = parameters.positive_interval("scale_range", self.scale_range)

    def _scaled(self, random: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        low, high = self.scale_range
        fit_factors = (self.target_size[::-1] / sizes).min(axis=1, keepdims=True)
        jitter = low + random.astype(np.float32) * (high - low)  # torchvision's float32 decides how a side rounds.
        return np.asarray(sizes.astype(np.float32) * (fit_factors.astype(np.float32) * jitter))
