"""The steps' arguments, checked and brought into one form.

Each function also accepts its own result, so that a step can be copied by passing its fields to its class again.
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
    """How a step finds a value that lies between pixels.

    Wherever a step takes a member of this class, it also takes the member's text, or torchvision's or Pillow's
    constant.

    Attributes:
        NEAREST: ``"nearest"`` takes the value of one pixel. When a tensor is resized, that is the pixel under the new
            pixel's upper left corner, as in torch.
        NEAREST_EXACT: ``"nearest-exact"`` takes the value of the pixel under the new pixel's center. It differs from
            ``NEAREST`` only when a tensor is resized.
        BILINEAR: ``"bilinear"`` takes a weighted mean of the surrounding pixels.
        BICUBIC: ``"bicubic"`` fits a cubic curve through four pixels each way, which keeps edges sharper.
        LANCZOS: ``"lanczos"`` uses six pixels each way, and is sharper still. It is for resizing only.
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    LANCZOS = "lanczos"


MODES = tuple(InterpolationMode)
NEAREST_MODES, WARP_MODES = MODES[:2], MODES[:4]
_PILLOWS_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def interpolation(value: Any, allowed: Sequence[InterpolationMode] = MODES) -> InterpolationMode:
    name = getattr(value, "value", value)
    name = _PILLOWS_MODES.get(name, name)
    if name not in allowed:
        raise ValueError(f"interpolation must be {', '.join(allowed[:-1])} or {allowed[-1]}, not {name!r}.")
    return InterpolationMode(name)


def number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if not least <= (found := numbers(name, value, (1,))[0]) <= most:
        raise ValueError(f"{name} must be within {least:g}..{most:g}, not {value!r}.")
    return found


def numbers(name: str, value: Any, lengths: Sequence[int] = ()) -> tuple[float, ...]:
    """A number or several, as a tuple. If ``lengths`` is given, the tuple's length must be among them."""
    is_column = isinstance(value, torch.Tensor | np.ndarray) and all(side == 1 for side in value.shape[1:])
    found = value.reshape(-1).tolist() if is_column and value.ndim != 2 else value
    found = found if isinstance(found, Sequence) else [found]
    if not found or not all(isinstance(each, float | int | Real) for each in found):
        raise ValueError(f"{name} must be a number or a sequence of numbers, not {value!r:.60}.")
    if lengths and len(found) not in lengths:
        raise ValueError(f"{name} must have {' or '.join(map(str, lengths))} values, not {value!r:.60}.")
    return tuple(map(float, found))


def pair(name: str, value: Any) -> tuple[float, ...]:
    """One number stands for two equal ones."""
    return (numbers(name, value, (1, 2)) * 2)[:2]


def whole(name: str, value: Any, lengths: Sequence[int], least: float = -math.inf) -> tuple[int, ...]:
    found = numbers(name, value, lengths)
    if not all(each.is_integer() and each >= least for each in found):
        bound = f" of at least {least}" if least > -math.inf else ""
        raise ValueError(f"{name} must be in whole numbers{bound}, not {value!r}.")
    return tuple(map(int, found))


def size(value: Any) -> tuple[int, int]:
    """Height and width."""
    sides = whole("size", value, (1, 2), 1)
    return sides[0], sides[-1]


def padding(value: Any) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    return (whole("padding", value, (1, 2, 4)) * 4)[:4]


def interval(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    low, high = numbers(name, value, (2,))
    if not (least <= low <= high <= most and math.isfinite(high - low)):
        bounds = f" within {least:g}..{most:g}" if least > -math.inf else ""
        raise ValueError(f"{name} must be (min, max){bounds}, not {value!r}.")
    return low, high


def positive_interval(name: str, value: Any) -> tuple[float, float]:
    if (found := interval(name, value))[0] <= 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}.")
    return found


def angles(name: str, value: Any) -> tuple[float, float]:
    """One number means as many degrees either way."""
    found = numbers(name, value, (1, 2))
    if len(found) == 1 and found[0] < 0:
        raise ValueError(f"{name} must not be negative if it is one number, but it is {value!r}.")
    return interval(name, found if len(found) == 2 else (-found[0], found[0]))


def probability(value: Any) -> float:
    if not 0 <= (found := numbers("p", value, (1,))[0]) <= 1:
        raise ValueError(f"p must be a probability within 0..1, not {value!r}.")
    return found


def fill(value: Any) -> Fills:
    """The values for the empty parts of the image and of its mask. What is not a dict is for the image alone."""
    given = value if isinstance(value, Mapping) else {"image": value}
    if given.keys() - {"image", "mask"}:
        raise ValueError(f'A fill that is a dict has the keys "image" and "mask", not {list(given)}.')
    return {role: numbers("fill", given.get(role, 0)) for role in ("image", "mask")}
