"""Which axes of an array count the samples, and which are an image's channels, rows and columns."""

import math
from collections.abc import Iterable

import numpy as np

from ..base import limits
from ..base.errors import DataError, NotImages, data_error
from ..emnist import splits
from ..table.layout import Layout
from ..table.table import FieldColumn
from .choices import choice, undecided
from .convention import Convention
from .options import Options
from .scans import MOST_COLORS, Shape

_EVIDENCE_ROWS = 200_000


def square_side(size: int) -> int | None:
    """Return the side of a square image with this many values, if there is one."""
    side = math.isqrt(max(size, 0))
    if side and side * side == size:
        return side
    return None


def color_side(size: int) -> int | None:
    """Return the side of a square image with three channels and this many values, if there is one."""
    if size % 3 or size < 12:
        return None
    return square_side(size // 3)


def colors_undecided(path: str, side: int) -> DataError:
    choices = [
        choice("for R,G,B,R,G,B", shape=(side, side, 3)),
        choice("for one color after another", shape=(3, side, side)),
    ]
    problem = f"rows of {3 * side * side} values may be color images, but do not show how the colors are ordered."
    return undecided(path, problem, choices, kind=NotImages)


def _roughness(images: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(images, axis=axis)).mean() for axis in (2, 3)))


def color_shape(rows: np.ndarray) -> Shape | None:
    """Return the shape of flat color images under which neighboring pixels are far more alike, if there is one."""
    side = color_side(rows.shape[1])
    if side is None or side < 4:
        return None
    values = rows[:64].astype(np.float64)
    as_planes = _roughness(values.reshape(-1, 3, side, side))
    as_pixels = _roughness(values.reshape(-1, side, side, 3).transpose(0, 3, 1, 2))
    if as_planes < 0.7 * as_pixels:
        return 3, side, side
    if as_pixels < 0.7 * as_planes:
        return side, side, 3
    return None


def image_size(options: Options, convention: Convention) -> int | None:
    """Return the number of values in an image, where the arguments settle that."""
    if options.shape:
        return math.prod(options.shape)
    if convention.split:
        return math.prod(splits.SHAPE)
    return None


def _flat_as_image(path: str, size: int) -> Shape:
    side = square_side(size)
    if side and size > 1:
        return side, side
    if side := color_side(size):
        raise colors_undecided(path, side)
    return (size,)


def _long_sides(shape: Shape) -> list[int]:
    return [side for side in shape if side > 1]


def _ends_in_channels(shape: Shape) -> bool:
    """Whether only the last of three axes is short enough for channels."""
    return shape[-1] <= MOST_COLORS < shape[0] or shape[-1] == 3 < shape[0]


def _given_axes(path: str, stored: Shape, given: Shape, channels_last: bool | None) -> tuple[Shape, bool]:
    """Return the stored image's shape by shape=, and whether its channels are last."""
    if math.prod(given) != math.prod(stored):
        raise data_error(path, None, f"a sample has {math.prod(stored)} values, which does not fit shape={given}.")
    if len(stored) == 1:
        return given, _ends_in_channels(given)
    is_rotated = len(stored) == 3 and given == (stored[2], *stored[:2]) and given != stored
    if is_rotated and channels_last is not False:
        return stored, True
    if _long_sides(given) != _long_sides(stored):
        raise data_error(path, None, f"a sample has shape {stored}, which shape={given} would scramble.")
    if channels_last is None:
        channels_last = _ends_in_channels(stored)
    return stored, channels_last


def _has_channels_last(path: str, shape: Shape) -> bool:
    """Whether the channels are last in an image whose axes nobody has stated."""
    if len(shape) != 3:
        return False
    if shape[2] < shape[0] == 3 and shape[1] > MOST_COLORS:
        choices = [choice("for the first", shape=shape), choice("for the last", shape=(shape[2], *shape[:2]))]
        raise undecided(path, f"a sample has shape {shape}, whose first or last axis may be the channels.", choices)
    return shape[2] < shape[0] and (shape[2] <= MOST_COLORS or shape[0] == shape[1])


def layout_of(
    path: str,
    stored: Shape,
    given: Shape | None,
    convention: Convention,
    channels_last: bool | None = None,
    skip: int = 0,
) -> Layout:
    """Read the shape of a file's rows as an image.

    ``given`` is shape=, which always wins. ``channels_last`` is passed where the format settles it.
    """
    size = math.prod(stored)
    limits.require(path, None, "the number of values in one image", size, limits.IMAGE_BYTES)
    shape = stored
    if given:
        shape, channels_last = _given_axes(path, stored, given, channels_last)
    elif len(stored) == 1:
        shape = _flat_as_image(path, size)
    if len(shape) not in (2, 3) or not size:
        problem = f"a sample has shape {stored}, which is not an image. Pass shape=(height, width)."
        raise data_error(path, None, problem, NotImages)
    if channels_last is None:
        channels_last = _has_channels_last(path, shape)
    return Layout.of(shape, channels_last, convention.transposed, skip)


def image_layout(
    path: str, images: FieldColumn, given: Shape | None, convention: Convention, is_ours: bool = False
) -> Layout | None:
    """Return the images' layout, or None for encoded images, whose headers give it later."""
    field, column = images
    if field.kind == "picture":
        return None
    shape = column.shape
    if not field.stacks:
        shape = column.take(np.zeros(1, np.int64))[0].shape
    return layout_of(path, shape, given, convention, channels_last=False if is_ours else None)


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    """Return the largest gap between two columns' distributions (the Kolmogorov-Smirnov distance)."""
    points = np.concatenate([one, other])
    below = [np.searchsorted(np.sort(column), points, "right") for column in (one, other)]
    return float(np.abs(below[0] - below[1]).max() / len(one))


def _is_mostly_whole(values: np.ndarray) -> bool:
    # Most rows, not all: one corrupt label must not move the label to the other end.
    return bool((values == np.floor(values)).mean() >= 0.5)


def label_end(corners: Iterable[np.ndarray]) -> str | None:
    """Return whether the label is "first" or "last", or None if the values do not say.

    ``corners`` are blocks of the first two and the last two columns. A corner pixel takes the same values as the pixel
    next to it, and a label does not. The rows may be sorted by label, so this reads on until the two ends differ.
    """
    rows = np.empty((0, 4))
    for block in corners:
        rows = np.concatenate([rows[-_EVIDENCE_ROWS:], block])
        if not len(rows):
            continue
        first_is_whole = _is_mostly_whole(rows[:, 0])
        if first_is_whole != _is_mostly_whole(rows[:, 3]):
            return "first" if first_is_whole else "last"
        first = _distance(rows[:, 0], rows[:, 1])
        last = _distance(rows[:, 3], rows[:, 2])
        if max(first, last) >= max(0.2, 2.5 * min(first, last)):
            return "first" if first > last else "last"
    return None


def label_end_undecided(path: str) -> DataError:
    choices = [choice(label="first"), choice(label="last")]
    return undecided(path, "the label may be the first column or the last.", choices)
