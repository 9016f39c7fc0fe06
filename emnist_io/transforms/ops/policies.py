"""RandAugment, TrivialAugmentWide and AutoAugment, which pick a few operations for each image from a fixed set."""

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
from .color_operations import ColorTransform, Operation, check_dtype, check_gray_or_rgb, white_of
from .geometry import Geometry, OnRows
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
# The entry of the flat 2 x 3 matrix that an operation's amount is added to.
_MATRIX_ENTRIES = {Operation.SHEAR_X: 1, Operation.SHIFT_X: 2, Operation.SHEAR_Y: 3, Operation.SHIFT_Y: 5}


def _maps(operations: np.ndarray, amounts: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the ``maps`` of an ``Affine``, for operations that move pixels."""
    angles = np.radians(np.where(operations == Operation.ROTATE, amounts, 0))
    cos = np.cos(angles)
    sin = np.sin(angles)
    center_x = width / 2
    center_y = height / 2
    shift_x = center_x - cos * center_x + sin * center_y
    shift_y = center_y - sin * center_x - cos * center_y
    maps = np.column_stack([cos, -sin, shift_x, sin, cos, shift_y])
    for operation, entry in _MATRIX_ENTRIES.items():
        has_operation = operations == operation
        maps[:, entry] += amounts * has_operation
    return maps


def moves(
    operations: np.ndarray,
    amounts: np.ndarray,
    size: tuple[int, int],
    mode: InterpolationMode,
    fill: Fills,
    outline: int,
) -> Geometry:
    """Return the geometry for those of the operations that move pixels."""
    rows = np.flatnonzero(operations >= Operation.SHEAR_X)
    maps = _maps(operations[rows], amounts[rows], *size)
    return OnRows(rows, Affine(size, mode, fill, outline, maps))


class _Strongest(NamedTuple):
    """The amounts at the highest magnitude."""

    shear: float
    shift_x: float
    shift_y: float
    degrees: float
    factor: float  # its distance from 1
    dropped_bits: int


@functools.lru_cache(64)
def _amounts(strongest: _Strongest, bins: int, white: float, is_v1: bool) -> np.ndarray:
    """Return the amount for each operation, magnitude and sign. torch computes it, as its rounding decides pixels."""

    def evenly(first: float, last: float) -> np.ndarray:
        return torch.linspace(first, last, bins, dtype=torch.float32, device="cpu").double().numpy()[:, None]

    table = np.zeros((len(Operation), bins, 2))
    signs = np.array([1, -1])
    table[[Operation.SHEAR_X, Operation.SHEAR_Y]] = evenly(0, strongest.shear) * signs
    table[Operation.SHIFT_X] = np.trunc(evenly(0, strongest.shift_x)) * -signs
    table[Operation.SHIFT_Y] = np.trunc(evenly(0, strongest.shift_y)) * -signs
    table[Operation.ROTATE] = evenly(0, strongest.degrees) * signs
    table[Operation.BRIGHTNESS : Operation.SHARPNESS + 1] = 1 + evenly(0, strongest.factor) * signs
    dropped = np.arange(bins, dtype=np.float32) / np.float32((bins - 1) / strongest.dropped_bits)
    table[Operation.POSTERIZE] = 8 - dropped.round()[:, None]
    if is_v1:
        table[Operation.SOLARIZE] = evenly(white, 0)
    else:
        table[Operation.SOLARIZE] = white * evenly(1, 0)
    return table


class Policy(Geometric):
    """Base class of the augmentation policies. A subclass chooses the operations and their magnitudes.

    The operations that move pixels move a mask too.
    """

    interpolation: Any
    fill: Any
    num_magnitude_bins: int

    _random = True

    def __post_init__(self) -> None:
        self.interpolation = parameters.interpolation(self.interpolation, WARP_MODES)
        if self.fill is not None:
            self.fill = parameters.fill(self.fill)
        (self.num_magnitude_bins,) = parameters.whole("num_magnitude_bins", self.num_magnitude_bins, (1,), 2)

    def _blends(self) -> bool:
        return True

    def _output(self, field: Field) -> Field:
        if field.name == IMAGE:
            check_gray_or_rgb(type(self).__name__, field)
            check_dtype(type(self).__name__, field, (torch.uint8,), floats=not self._is_v1)
        if self.fill:
            check_color("fill", self.fill[field.name], field)
        return field

    def _strongest(self, height: int, width: int) -> _Strongest:
        return _Strongest(
            shear=0.3, shift_x=150 / 331 * width, shift_y=150 / 331 * height, degrees=30, factor=0.9, dropped_bits=4
        )

    def _make_params(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each image's operations in order, their magnitudes, and a random number for each (< 0.5 negates)."""
        raise NotImplementedError

    def _geometry(self, uniform: Uniform, images: Field) -> list[Geometry]:
        size = size_of(images)
        table = _amounts(self._strongest(*size), self.num_magnitude_bins, white_of(images.dtype), self._is_v1)
        operations, magnitudes, signs = self._make_params(uniform)
        amounts = table[operations, magnitudes, (signs < 0.5).astype(np.int64)]
        if self.fill or images.is_pil:
            outline = outline_of(images)
        else:
            outline = warping.FADING
        fill = self.fill or parameters.fill(0)
        geometries: list[Geometry] = []
        for layer_operations, layer_amounts in zip(operations.T, amounts.T, strict=True):
            geometries.append(ColorTransform(layer_operations, layer_amounts))
            geometries.append(moves(layer_operations, layer_amounts, size, self.interpolation, fill, outline))
        return geometries


@dataclass(repr=False)
class RandAugment(Policy):
    """Apply a few operations to each image, each chosen at random from 14, and all with the same magnitude.

    The operations are shear and translation along each axis, rotation, brightness, saturation, contrast, sharpness,
    posterize, solarize, autocontrast, equalize and the identity. Images must be uint8 or float, with 1 or 3 channels.

    Args:
        num_ops: The number of operations for each image.
        magnitude: The magnitude of the operations, from 0 to ``num_magnitude_bins - 1``.
        num_magnitude_bins: The number of magnitudes, which range from no change to the strongest.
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

    def _make_params(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices, signs = np.hsplit(uniform(2 * self.num_ops), 2)
        operations = _RANDOM_CHOICES[(choices * len(_RANDOM_CHOICES)).astype(np.int64)]
        return operations, np.array(self.magnitude), signs


@dataclass(repr=False)
class TrivialAugmentWide(Policy):
    """Apply one of ``RandAugment``'s operations to each image, with a random magnitude from a wider range.

    Args:
        num_magnitude_bins: The number of magnitudes, which range from no change to the strongest.
        interpolation: As for ``RandomAffine``.
        fill: As for ``RandomAffine``. By default it is 0.
    """

    num_magnitude_bins: int = 31
    interpolation: Any = InterpolationMode.NEAREST
    fill: Fill | None = None

    def _strongest(self, height: int, width: int) -> _Strongest:
        return _Strongest(shear=0.99, shift_x=32, shift_y=32, degrees=135, factor=0.99, dropped_bits=6)

    def _make_params(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices, magnitudes, signs = np.hsplit(uniform(3), 3)
        operations = _RANDOM_CHOICES[(choices * len(_RANDOM_CHOICES)).astype(np.int64)]
        return operations, (magnitudes * self.num_magnitude_bins).astype(np.int64), signs


class AutoAugmentPolicy(enum.StrEnum):
    """The dataset on which an ``AutoAugment`` policy was learned. The transform also takes a member's string value.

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
    """Return a policy as an array (sub-policies, 2, 3): two operations, each with its probability and magnitude."""
    sub_policies = []
    for line in POLICIES[policy].strip().splitlines():
        operations = []
        for entry in line.split(","):
            name, probability, magnitude = entry.split()
            operations.append((BY_NAME[name], float(probability), float(magnitude)))
        sub_policies.append(operations)
    return np.array(sub_policies)


@dataclass(repr=False)
class AutoAugment(Policy):
    """Apply one of 25 learned sub-policies to each image, chosen at random.

    A sub-policy is a pair of operations, each with its own probability and magnitude.

    Args:
        policy: An ``AutoAugmentPolicy``, or its string value.
        interpolation: As for ``RandomAffine``.
        fill: As for ``RandomAffine``. By default it is 0.
    """

    policy: Any = AutoAugmentPolicy.IMAGENET
    interpolation: Any = InterpolationMode.NEAREST
    fill: Fill | None = None

    num_magnitude_bins: ClassVar[int] = 10  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        name = getattr(self.policy, "value", self.policy)
        check_choice("policy", name, tuple(POLICIES))
        self.policy = AutoAugmentPolicy(name)

    def _make_params(self, uniform: Uniform) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        random = uniform(5)
        sub_policies = learned(self.policy)
        chosen = sub_policies[(random[:, 0] * len(sub_policies)).astype(np.int64)]
        operations, probabilities, magnitudes = chosen.transpose(2, 0, 1)
        applied = random[:, 1:3] < probabilities
        operations = operations * applied  # The others become 0, which is Operation.NONE.
        signs = random[:, 3:]
        return operations.astype(np.int64), magnitudes.astype(np.int64), signs
