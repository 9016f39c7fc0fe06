"""Validation of the transforms' arguments, which also normalizes each to one form.

Each function also accepts its own result, so that a transform can be copied by passing its fields to its class again.
"""

import enum
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

Fill = float | Sequence[float] | Mapping[str, float | Sequence[float]]
Fills = Mapping[str, tuple[float, ...]]  # a checked fill: the values for "image" and for "mask"
Size = int | Sequence[int]
Range = float | Sequence[float]


class InterpolationMode(enum.StrEnum):
    """The interpolation method of a resize or a warp.

    Wherever a transform takes a member of this class, it also takes the member's string value, or torchvision's or
    Pillow's constant.

    Attributes:
        NEAREST: ``"nearest"`` takes the value of one pixel. When a tensor is resized, that is the pixel under the
            output pixel's upper left corner, as in torch.
        NEAREST_EXACT: ``"nearest-exact"`` takes the value of the pixel under the output pixel's center. It differs from
            ``NEAREST`` only when a tensor is resized.
        BILINEAR: ``"bilinear"`` takes a weighted mean of the surrounding pixels.
        BICUBIC: ``"bicubic"`` fits a cubic curve through four pixels along each axis, which keeps edges sharper.
        LANCZOS: ``"lanczos"`` uses six pixels along each axis, and is sharper still. It is for resizing only.
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    LANCZOS = "lanczos"


MODES = tuple(InterpolationMode)
NEAREST_MODES = MODES[:2]
WARP_MODES = MODES[:4]
_PILLOWS_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def interpolation(value: Any, allowed: Sequence[InterpolationMode] = MODES) -> InterpolationMode:
    """Return the mode for a member of this enum or torchvision's, a string, or a Pillow constant."""
    name = getattr(value, "value", value)
    name = _PILLOWS_MODES.get(name, name)
    if name not in allowed:
        raise ValueError(f"interpolation must be {', '.join(allowed[:-1])} or {allowed[-1]}, not {name!r}.")
    return InterpolationMode(name)


def number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """Return one number, which must be within ``least``..``most``."""
    (result,) = numbers(name, value, (1,))
    if not least <= result <= most:
        raise ValueError(f"{name} must be within {least:g}..{most:g}, not {value!r}.")
    return result


def numbers(name: str, value: Any, lengths: Sequence[int] = ()) -> tuple[float, ...]:
    """Return one or several numbers as a tuple. If ``lengths`` is given, the tuple's length must be among them."""
    is_column = isinstance(value, torch.Tensor | np.ndarray) and all(side == 1 for side in value.shape[1:])
    if is_column and value.ndim != 2:
        items = value.reshape(-1).tolist()
    elif isinstance(value, Sequence):
        items = value
    else:
        items = [value]
    if not items or not all(isinstance(item, float | int | Real) for item in items):
        raise ValueError(f"{name} must be a number or a sequence of numbers, not {value!r:.60}.")
    if lengths and len(items) not in lengths:
        raise ValueError(f"{name} must have {' or '.join(map(str, lengths))} values, not {value!r:.60}.")
    return tuple(map(float, items))


def pair(name: str, value: Any) -> tuple[float, ...]:
    """Return two numbers. One number stands for two equal ones."""
    values = numbers(name, value, (1, 2))
    return values[0], values[-1]


def whole(name: str, value: Any, lengths: Sequence[int], least: float = -math.inf) -> tuple[int, ...]:
    """Return integers of at least ``least``. ``lengths`` is as for ``numbers``."""
    values = numbers(name, value, lengths)
    if not all(item.is_integer() and item >= least for item in values):
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ValueError(f"{name} must be in whole numbers{bound}, not {value!r}.")
    return tuple(map(int, values))


def size(value: Any) -> tuple[int, int]:
    """Return (height, width), from one number or two."""
    sides = whole("size", value, (1, 2), 1)
    return sides[0], sides[-1]


def padding(value: Any) -> tuple[int, ...]:
    """Return (left, top, right, bottom), by repeating one, two or four numbers."""
    return (whole("padding", value, (1, 2, 4)) * 4)[:4]


def interval(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    """Return a finite range (min, max) within ``least``..``most``."""
    low, high = numbers(name, value, (2,))
    if not (least <= low <= high <= most and math.isfinite(high - low)):
        bounds = f" within {least:g}..{most:g}" if least > -math.inf else ""
        raise ValueError(f"{name} must be (min, max){bounds}, not {value!r}.")
    return low, high


def positive_interval(name: str, value: Any) -> tuple[float, float]:
    """Return a finite range (min, max) whose min is above 0."""
    low, high = interval(name, value)
    if low <= 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}.")
    return low, high


def angles(name: str, value: Any) -> tuple[float, float]:
    """Return a range (min, max) of degrees. One number ``x`` means ``(-x, x)``."""
    degrees = numbers(name, value, (1, 2))
    if len(degrees) == 2:
        return interval(name, degrees)
    if degrees[0] < 0:
        raise ValueError(f"{name} must not be negative if it is one number, but it is {value!r}.")
    return interval(name, (-degrees[0], degrees[0]))


def probability(value: Any) -> float:
    """Return the argument ``p``, which must be within 0..1."""
    (p,) = numbers("p", value, (1,))
    if not 0 <= p <= 1:
        raise ValueError(f"p must be a probability within 0..1, not {value!r}.")
    return p


def fill(value: Any) -> Fills:
    """Return the fill values for the image and for its mask. A value that is not a dict is for the image alone."""
    given = value if isinstance(value, Mapping) else {"image": value}
    if given.keys() - {"image", "mask"}:
        raise ValueError(f'A fill that is a dict has the keys "image" and "mask", not {list(given)}.')
    return {role: numbers("fill", given.get(role, 0)) for role in ("image", "mask")}
