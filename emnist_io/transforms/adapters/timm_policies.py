"""timm's RandAugment and AutoAugment, for whole batches. They take PIL images only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...base import rng
from ...table.field import IMAGE, Field
from ..kernels import warping
from ..ops.base import Geometric, Uniform, check_color, size_of
from ..ops.color_operations import ColorTransform, Operation
from ..ops.geometry import Geometry
from ..ops.parameters import Fills, InterpolationMode
from ..ops.policies import moves

# The random numbers of one operation: whether it is applied, two for its level, its sign, and its interpolation.
_NUMBERS_PER_OPERATION = 5


class Level(NamedTuple):
    """All that an operation's amount depends on."""

    share: np.ndarray  # of timm's level 10
    signed: np.ndarray  # the same, negated for half of the images
    height: int
    width: int
    shift: float  # at level 10, in pixels
    relative_shift: float  # the same as a share of the side


def _factor(level: Level) -> np.ndarray:
    return level.share * 1.8 + 0.1


def _increasing_factor(level: Level) -> np.ndarray:
    return np.maximum(0.1, 1 + level.signed * 0.9)


def _threshold(level: Level) -> np.ndarray:
    return np.minimum(256, np.trunc(level.share * 256))


def _no_amount(level: Level) -> np.ndarray:
    return level.share


OPERATIONS: dict[str, tuple[Operation, Callable[[Level], np.ndarray]]] = {
    "AutoContrast": (Operation.AUTOCONTRAST, _no_amount),
    "Equalize": (Operation.EQUALIZE, _no_amount),
    "Invert": (Operation.INVERT, _no_amount),
    "Posterize": (Operation.POSTERIZE, lambda level: np.trunc(level.share * 4).clip(0, 8)),
    "PosterizeIncreasing": (Operation.POSTERIZE, lambda level: (4 - np.trunc(level.share * 4)).clip(0, 8)),
    "PosterizeOriginal": (Operation.POSTERIZE, lambda level: (4 + np.trunc(level.share * 4)).clip(0, 8)),
    "Solarize": (Operation.SOLARIZE, _threshold),
    "SolarizeIncreasing": (Operation.SOLARIZE, lambda level: 256 - _threshold(level)),
    "SolarizeAdd": (Operation.LIFT_DARKS, lambda level: np.minimum(128, np.trunc(level.share * 110))),
    "Color": (Operation.SATURATION, _factor),
    "ColorIncreasing": (Operation.SATURATION, _increasing_factor),
    "Desaturate": (Operation.SATURATION, lambda level: 1 - (0.5 + 0.5 * level.share).clip(0.5, 1)),
    "Contrast": (Operation.CONTRAST, _factor),
    "ContrastIncreasing": (Operation.CONTRAST, _increasing_factor),
    "Brightness": (Operation.BRIGHTNESS, _factor),
    "BrightnessIncreasing": (Operation.BRIGHTNESS, _increasing_factor),
    "Sharpness": (Operation.SHARPNESS, _factor),
    "SharpnessIncreasing": (Operation.SHARPNESS, _increasing_factor),
    "Rotate": (Operation.ROTATE, lambda level: level.signed * 30),
    "ShearX": (Operation.SHEAR_X, lambda level: level.signed * 0.3),
    "ShearY": (Operation.SHEAR_Y, lambda level: level.signed * 0.3),
    "TranslateX": (Operation.SHIFT_X, lambda level: level.signed * level.shift),
    "TranslateY": (Operation.SHIFT_Y, lambda level: level.signed * level.shift),
    "TranslateXRel": (Operation.SHIFT_X, lambda level: level.signed * level.relative_shift * level.width),
    "TranslateYRel": (Operation.SHIFT_Y, lambda level: level.signed * level.relative_shift * level.height),
}


class Settings(NamedTuple):
    """What all operations of a policy have in common."""

    level_std: float  # Infinity means that the level is uniform from 0 up to the operation's.
    most_level: float
    shift: float
    relative_shift: float
    interpolations: tuple[InterpolationMode, ...]
    fill: Fills


@dataclass(repr=False)
class TimmPolicy(Geometric):
    """Base of timm's policies. A subclass chooses which of the operations each image gets."""

    names: tuple[str, ...]  # of the operations
    probabilities: tuple[float, ...]
    levels: tuple[float, ...]
    settings: Settings
    layers: int

    _random = True

    def __repr__(self) -> str:
        return f"timm's {type(self).__name__}"

    def _blends(self) -> bool:
        return True

    def _output(self, field: Field) -> Field:
        if field.name == IMAGE and not field.is_pil:
            raise ValueError("timm's operations take only PIL images.")
        check_color("The fill", self.settings.fill[field.name], field)
        return field

    def _choose(self, uniform: Uniform) -> np.ndarray:
        """Return an index into ``names`` for each image and layer."""
        raise NotImplementedError

    def _levels(self, means: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return random levels around ``means``, from two arrays of uniform numbers."""
        spread = self.settings.level_std
        if spread == np.inf:
            levels = means * first
        else:
            levels = means + spread * rng.normal(first, second)
        return np.asarray(levels.clip(0, self.settings.most_level))

    def _make_params(self, uniform: Uniform, height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return for each image and layer the operation, its amount, and an index into the settings' interpolations.

        Operation 0 leaves the image as it is.
        """
        seeds = rng.as_seeds(uniform(1)[:, 0])
        chosen = self._choose(lambda count: rng.uniform(seeds, 0, count))
        numbers = rng.uniform(seeds, 1, _NUMBERS_PER_OPERATION * self.layers)
        numbers = numbers.reshape(len(seeds), self.layers, _NUMBERS_PER_OPERATION)
        for_applying, first_for_level, second_for_level, for_sign, for_mode = numbers.transpose(2, 0, 1)

        shares = self._levels(np.array(self.levels)[chosen], first_for_level, second_for_level) / 10
        signed = np.where(for_sign < 0.5, -shares, shares)
        level = Level(shares, signed, height, width, self.settings.shift, self.settings.relative_shift)
        amounts_by_name = {name: OPERATIONS[name][1](level) for name in set(self.names)}
        all_amounts = np.array([amounts_by_name[name] for name in self.names])
        amounts = np.take_along_axis(all_amounts, chosen[None], axis=0)[0]

        operations = np.array([OPERATIONS[name][0] for name in self.names])[chosen]
        is_applied = for_applying < np.array(self.probabilities)[chosen]
        modes = (for_mode * len(self.settings.interpolations)).astype(np.int64)
        return np.where(is_applied, operations, 0), amounts, modes

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = size_of(images)
        all_operations, all_amounts, all_modes = self._make_params(uniform, *size)
        geometries: list[Geometry] = []
        for operations, amounts, modes in zip(all_operations.T, all_amounts.T, all_modes.T, strict=True):  # by layer
            geometries.append(ColorTransform(operations, amounts))
            for number, mode in enumerate(self.settings.interpolations):
                with_this_mode = np.where(modes == number, operations, 0)
                geometries.append(moves(with_this_mode, amounts, size, mode, self.settings.fill, warping.SHARP))
        return geometries


@dataclass(repr=False)
class RandAugment(TimmPolicy):
    """Gives each image ``layers`` random operations."""

    weights: tuple[float, ...] | None  # With weights, no operation is chosen twice for an image.

    def _choose(self, uniform: Uniform) -> np.ndarray:
        if self.weights is None:
            return (uniform(self.layers) * len(self.names)).astype(np.int64)
        # Sorting exponential waiting times is the same as weighted sampling without replacement.
        with np.errstate(divide="ignore"):
            waiting_times = -np.log(uniform(len(self.names))) / self.weights
        return np.argsort(waiting_times)[:, : self.layers]


@dataclass(repr=False)
class AutoAugment(TimmPolicy):
    """Gives each image one random sub-policy, which is a run of ``layers`` operations."""

    def _choose(self, uniform: Uniform) -> np.ndarray:
        choices = (uniform(1) * (len(self.names) // self.layers)).astype(np.int64)
        return choices * self.layers + np.arange(self.layers)
