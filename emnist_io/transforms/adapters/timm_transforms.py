"""Batched versions of the transforms in timm's ``create_transform``. ``from_timm`` makes them from timm's objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base import rng
from ...table.field import Field
from ..kernels import color, cropping
from ..ops.base import Transform, Uniform, box_limits, check_color
from ..ops.crops import CenterCrop
from ..ops.geometry import Crop, Geometry
from ..ops.images import Images, bits
from ..ops.parameters import InterpolationMode
from ..ops.resizing import FILTERS, RandomResizedCrop, Resizing

_NUMBERS_PER_BOX = 22  # the random numbers that ``cropping.try_boxes`` takes for one image


@dataclass(repr=False)
class RandomResizedCropAndInterpolation(RandomResizedCrop):
    """A ``RandomResizedCrop`` that gives each image one of several ``interpolations`` at random."""

    interpolations: tuple[InterpolationMode, ...] = ()

    def _filters(self, uniform: Uniform) -> np.ndarray:
        if not self.interpolations:
            return super()._filters(uniform)
        filters = np.array([FILTERS[mode] for mode in self.interpolations])
        numbers = uniform(_NUMBERS_PER_BOX + 1)[:, _NUMBERS_PER_BOX]
        choices = (numbers * len(filters)).astype(np.int64)
        return np.asarray(filters[choices])


@dataclass(repr=False)
class ResizeKeepRatio(Resizing):
    """Scales an image to cover ``size`` if ``longest`` is 0, and to fit into it if that is 1."""

    size: tuple[int, int]
    longest: float
    interpolation: Any

    antialias = True

    def _size_for(self, height: Any, width: Any) -> Any:
        if height is None or width is None:
            return None, None
        least, most = sorted((height / self.size[0], width / self.size[1]))
        ratio = most * self.longest + least * (1 - self.longest)
        if not round(min(height, width) / ratio):
            raise ValueError(f"{self} leaves nothing of an image of {height} x {width}.")
        return round(height / ratio), round(width / ratio)


@dataclass(repr=False)
class CenterCropOrPad(CenterCrop):
    """A ``CenterCrop`` that pads with ``fill``."""

    fill: Any = 0

    def _output(self, field: Field) -> Field:
        check_color("fill", self.fill[field.name], field)
        return super()._output(field)

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        (crop,) = super()._geometry(uniform, images)
        assert isinstance(crop, Crop)
        return [Crop(crop.corners, crop.size, self.fill)]


@dataclass(repr=False)
class RandomErasing(Transform):
    """Erases some boxes, which share the area. ``mode`` is "const" for 0, "rand" for a color or "pixel" for noise."""

    probability: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    counts: tuple[int, int]  # the least and the most boxes
    mode: str

    _random = True
    _needs_tensor = True

    def _output(self, field: Field) -> Field:
        if self.mode != "const" and field.dtype and not field.dtype.is_floating_point:
            raise ValueError(f"Erasing with noise needs floats, but the images are {field}.")
        return field

    def _make_params(self, uniform: Uniform, height: int, width: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return for each round a box and a noise seed for each image.

        An image that has had all its boxes gets empty ones.
        """
        least, most = self.counts
        numbers = uniform(2 + most)  # for the count of boxes, for whether to erase, and a seed for each round
        counts = least + (numbers[:, 0] * (most + 1 - least)).astype(np.int64)
        counts = np.where(numbers[:, 1] < self.probability, counts, 0)
        rounds = []
        for index in range(most):
            round_numbers = rng.uniform(rng.as_seeds(numbers[:, 2 + index]), 0, _NUMBERS_PER_BOX + 1)
            boxes = np.zeros((len(numbers), 4), np.int64)
            for count in range(max(least, index + 1), most + 1):
                rows = np.flatnonzero(counts == count)
                new_boxes = boxes[rows]
                limits = box_limits(np.divide(self.scale, count).tolist(), self.ratio)
                cropping.try_boxes(round_numbers[rows], np.array([[height, width]]), limits, True, new_boxes)
                boxes[rows] = new_boxes
            noise_seeds = (round_numbers[:, _NUMBERS_PER_BOX] * 2**32).astype(np.uint32)
            rounds.append((boxes, noise_seeds))
        return rounds

    def _apply(self, images: Images, uniform: Uniform) -> None:
        with images.widened():
            for boxes, seeds in self._make_params(uniform, *images.size):
                if self.mode == "const":
                    color.erase(bits(images.values), boxes, bits(images.color((0,))))
                else:
                    color.erase_with_noise(images.values, boxes, seeds, self.mode == "pixel")
