"""The steps that draw a few operations for each image from a fixed set: RandAugment and its kin."""

import enum
import functools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from ...base.errors import check_choice
from ...table.field import IMAGE, Field
from ..kernels import warping
from . import parameters
from .base import Geometric, Uniform, check_color, size_of
from .color_operations import ColorTransform, Operation, check_gray_or_rgb, check_tones, white_of
from .geometry import Geometry, OnSome
from .learned_policies import POLICIES
from .parameters import WARP_MODES, Fill, Fills, InterpolationMode
from .warp_geometry import Affine
from .warps import outline_of

BY_NAME = {
    "Identity": Operation.NONE,
    "ShearX": Operation.SHEAR_X,
    "ShearY": Operation.SHEAR_Y,
    "TranslateX": Operation.SHIFT_X,
    "TranslateY": Operation.SHIFT_Y,
    "Rotate": Operation.ROTATE,
    "Brightness": Operation.BRIGHTNESS,
    "Color": Operation.SATURATION,
    "Contrast": Operation.CONTRAST,
    "Sharpness": Operation.SHARPNESS,
    "Posterize": Operation.POSTERIZE,
    "Solarize": Operation.SOLARIZE,
    "AutoContrast": Operation.AUTOCONTRAST,
    "Equalize": Operation.EQUALIZE,
    "Invert": Operation.INVERT,
}
_RANDOM_CHOICES = np.array([operation for operation in BY_NAME.values() if operation != Operation.INVERT])


def _maps(operations: np.ndarray, amounts: np.ndarray, height: int, width: int) -> np.ndarray:
    """For operations that move pixels: what ``Affine`` takes."""
    angles = np.radians(np.where(operations == Operation.ROTATE, amounts, 0))
    cos, sin = np.cos(angles), np.sin(angles)
    x, y = width / 2, height / 2
    maps = np.column_stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y])
    for operation, entry in {
        Operation.SHEAR_X: 1,
        Operation.SHIFT_X: 2,
        Operation.SHEAR_Y: 3,
        Operation.SHIFT_Y: 5,
    }.items():
        maps[:, entry] += amounts * (operations == operation)
    return maps


def moves(
    operations: np.ndarray,
    amounts: np.ndarray,
    size: tuple[int, int],
    mode: InterpolationMode,
    fill: Fills,
    outline: int,
) -> Geometry:
    """Those of the operations that move pixels."""
    rows = np.flatnonzero(operations >= Operation.SHEAR_X)
    return OnSome(rows, Affine(size, mode, fill, outline, _maps(operations[rows], amounts[rows], *size)))


class _Strongest(NamedTuple):
    """The amounts at the last of the strengths."""

    shear: float
    shift_x: float
    shift_y: float
    degrees: float
    factor: float  # its distance from 1
    dropped_bits: int


@functools.lru_cache(64)
def _amounts(strongest: _Strongest, bins: int, white: float, is_v1: bool) -> np.ndarray:
    """The amount for each operation, strength and sign. torch computes them, as its rounding decides some pixels."""

    def evenly(first: float, last: float) -> np.ndarray:
        return torch.linspace(first, last, bins, dtype=torch.float32, device="cpu").double().numpy()[:, None]

    table, signs = np.zeros((len(Operation), bins, 2)), np.array([1, -1])
    table[[Operation.SHEAR_X, Operation.SHEAR_Y]] = evenly(0, strongest.shear) * signs
    table[Operation.SHIFT_X] = np.trunc(evenly(0, strongest.shift_x)) * -signs
    table[Operation.SHIFT_Y] = np.trunc(evenly(0, strongest.shift_y)) * -signs
    table[Operation.ROTATE] = evenly(0, strongest.degrees) * signs
    table[Operation.BRIGHTNESS : Operation.SHARPNESS + 1] = 1 + evenly(0, strongest.factor) * signs
    dropped = np.arange(bins, dtype=np.float32) / np.float32((bins - 1) / strongest.dropped_bits)
    table[Operation.POSTERIZE] = 8 - dropped.round()[:, None]
    table[Operation.SOLARIZE] = evenly(white, 0) if is_v1 else white * evenly(1, 0)
    return table


class Policy(Geometric):
    """A subclass draws the operations and their strengths. Those that move pixels move a mask too."""

    interpolation: Any
    fill: Any
    num_magnitude_bins: int

    _random = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation, WARP_MODES)
        self.fill = None if self.fill is None else parameters.fill(self.fill)
        (self.num_magnitude_bins,) = parameters.whole("num_magnitude_bins", self.num_magnitude_bins, (1,), 2)

    def _blends(self) -> bool:
        return True

    def _output(self, field: Field) -> Field:
        if field.name == IMAGE:
            check_gray_or_rgb(type(self).__name__, field)
            check_tones(type(self).__name__, field, (torch.uint8,), floats=not self._is_v1)
        if self.fill:
            check_color("fill", self.fill[field.name], field)
        return field

    def _strongest(self, height: int, width: int) -> _Strongest:
        return _Strongest(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)

    def _draw(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each image's operations in order, their strengths, and a number for each that is under 0.5 to negate it."""
        raise NotImplementedError

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        table = _amounts(
            self._strongest(*size_of(images)), self.num_magnitude_bins, white_of(images.dtype), self._is_v1
        )
        operations, strengths, signs = self._draw(uniform)
        amounts = table[operations, strengths, (signs < 0.5).astype(np.int64)]
        outline = outline_of(images) if self.fill or images.is_pil else warping.FADING
        fill = self.fill or parameters.fill(0)
        geometries: list[Geometry] = []
        for layer, layers_amounts in zip(operations.T, amounts.T, strict=True):
            geometries.append(ColorTransform(layer, layers_amounts))
            geometries.append(moves(layer, layers_amounts, size_of(images), self.interpolation, fill, outline))
        return geometries


@dataclass(repr=False)
class RandAugment(Policy):
    """Does a few operations to each image, each chosen from 14, and all with one strength.

    The operations are shearing, shifting, turning, changing the brightness, saturation, contrast or sharpness,
    posterizing, solarizing, autocontrast, equalizing, and doing nothing. They take uint8 or floats, in 1 or 3 channels.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their strength, from 0 to ``num_magnitude_bins - 1``.
        num_magnitude_bins: How many strengths there are, from none to the strongest.
        interpolation: As for ``RandomAffine``.
        fill: As for ``RandomAffine``. By default it is 0.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = InterpolationMode.NEAREST
    fill: Fill | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        (self.num_ops,) = parameters.whole("num_ops", self.num_ops, (1,), 0)
        parameters.number("magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)
        (self.magnitude,) = parameters.whole("magnitude", self.magnitude, (1,))

    def _draw(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices, signs = np.hsplit(uniform(2 * self.num_ops), 2)
        return _RANDOM_CHOICES[(choices * len(_RANDOM_CHOICES)).astype(np.int64)], np.array(self.magnitude), signs


@dataclass(repr=False)
class TrivialAugmentWide(Policy):
    """Does one of ``RandAugment``'s operations to each image, with a random strength from a wider range.

    Args:
        num_magnitude_bins: How many strengths there are, from none to the strongest.
        interpolation: As for ``RandomAffine``.
        fill: As for ``RandomAffine``. By default it is 0.
    """

    num_magnitude_bins: int = 31
    interpolation: Any = InterpolationMode.NEAREST
    fill: Fill | None = None

    def _strongest(self, height: int, width: int) -> _Strongest:
        return _Strongest(0.99, 32, 32, 135, 0.99, 6)

    def _draw(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices, strengths, signs = np.hsplit(uniform(3), 3)
        operations = _RANDOM_CHOICES[(choices * len(_RANDOM_CHOICES)).astype(np.int64)]
        return operations, (strengths * self.num_magnitude_bins).astype(np.int64), signs


class AutoAugmentPolicy(enum.StrEnum):
    """The dataset on which a policy of ``AutoAugment`` was learned. The step also takes a member's text.

    Attributes:
        IMAGENET: ``"imagenet"``
        CIFAR10: ``"cifar10"``
        SVHN: ``"svhn"``
    """

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


@functools.cache
def learned(policy: str) -> np.ndarray:
    """For each choice of a policy, and each of its two parts: the operation, its probability and its strength."""
    choices = [[part.split() for part in line.split(",")] for line in POLICIES[policy].strip().splitlines()]
    return np.array([[(BY_NAME[name], float(p), float(strength)) for name, p, strength in parts] for parts in choices])


@dataclass(repr=False)
class AutoAugment(Policy):
    """Picks one of 25 learned pairs of operations for each image. Each operation has its own probability and strength.

    Args:
        policy: An ``AutoAugmentPolicy``, or its text.
        interpolation: As for ``RandomAffine``.
        fill: As for ``RandomAffine``. By default it is 0.
    """

    policy: Any = AutoAugmentPolicy.IMAGENET
    interpolation: Any = InterpolationMode.NEAREST
    fill: Fill | None = None

    num_magnitude_bins: ClassVar[int] = 10  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("policy", name := getattr(self.policy, "value", self.policy), tuple(POLICIES))
        self.policy = AutoAugmentPolicy(name)

    def _draw(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        drawn, choices = uniform(5), learned(self.policy)
        operations, probabilities, strengths = choices[(drawn[:, 0] * len(choices)).astype(np.int64)].transpose(2, 0, 1)
        return (operations * (drawn[:, 1:3] < probabilities)).astype(np.int64), strengths.astype(np.int64), drawn[:, 3:]
