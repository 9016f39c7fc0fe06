"""Which axes of an array count the samples, and which are an image's channels, rows and columns."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..base import limits
from ..base.errors import DataError, NotImages, data_error
from ..emnist import splits
from ..table.layout import Layout
from ..table.table import Typed
from .choices import choice, undecided
from .convention import Convention
from .options import Options

_EVIDENCE_ROWS = 200_000


def square_side(size: int) -> int | None:
    side = math.isqrt(max(size, 0))
    return side if side and side * side == size else None


def colour_side(size: int) -> int | None:
    """The side of a square image with three channels and this many values."""
    return None if size % 3 or size < 12 else square_side(size // 3)


def colours_undecided(path: str, side: int) -> DataError:
    choices = [
        choice("for R,G,B,R,G,B", shape=(side, side, 3)),
        choice("for one colour after another", shape=(3, side, side)),
    ]
    problem = f"rows of {3 * side * side} values may be colour images, but do not show how the colours are ordered."
    return undecided(path, problem, choices, kind=NotImages)


def _roughness(images: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(images, axis=axis)).mean() for axis in (2, 3)))


def with_colour_order(path: str, rows: np.ndarray, options: Options) -> Options:
    """For flat rows of colour images: ``options`` with the shape under which neighbouring pixels are far more alike.

    A shape that was given is kept, unless the rows speak against it.
    """
    side = colour_side(rows.shape[1])
    planar = options.shape or ((3, side, side) if side else ())
    if len(planar) != 3 or planar[0] != 3 or min(planar[1:]) < 4 or math.prod(planar) != rows.shape[1]:
        return options
    values, interleaved = rows[:64].astype(np.float64), (*planar[1:], 3)
    as_planes = _roughness(values.reshape(-1, *planar))
    as_pixels = _roughness(values.reshape(-1, *interleaved).transpose(0, 3, 1, 2))
    if not min(as_planes, as_pixels) < 0.7 * max(as_planes, as_pixels):
        return options
    if options.shape and as_pixels < as_planes:
        problem = f"shape={planar} reads one colour after another, but the values look like R,G,B,R,G,B."
        raise undecided(path, problem, [choice(shape=interleaved)])
    return replace(options, shape=options.shape or (interleaved if as_pixels < as_planes else planar))


def image_size(options: Options, convention: Convention) -> int | None:
    """Values per image, where the arguments settle that."""
    return math.prod(options.shape) if options.shape else math.prod(splits.SHAPE) if convention.split else None


def layout_of(
    path: str,
    raw: tuple[int, ...],
    options: Options,
    convention: Convention,
    channels_last: bool | None = None,
    skip: int = 0,
) -> Layout:
    """Read the shape of a file's rows as an image. ``channels_last`` is given where the format settles it."""
    size = math.prod(raw)
    limits.require(path, None, "the number of values in one image", size, limits.IMAGE_BYTES)
    shape = raw
    if options.shape:
        if math.prod(options.shape) != size:
            raise data_error(path, None, f"a sample has {size} values, which does not fit shape={options.shape}.")
        sides = [side for side in options.shape if side > 1]
        if len(raw) == 1:
            shape, channels_last = options.shape, None
        elif len(raw) == 3 and options.shape == (raw[2], *raw[:2]) != raw and channels_last is not False:
            channels_last = True
        elif sides != [side for side in raw if side > 1]:
            raise data_error(path, None, f"a sample has shape {raw}, which shape={options.shape} would scramble.")
    elif len(raw) == 1 and size > 1 and (side := square_side(size)):
        shape = (side, side)
    elif len(raw) == 1 and (side := colour_side(size)):
        raise colours_undecided(path, side)
    if len(shape) not in (2, 3) or not size:
        problem = f"a sample has shape {raw}, which is no image. Pass shape=(height, width)."
        raise data_error(path, None, problem, NotImages)
    if channels_last is None:
        is_given = options.shape == shape and len(raw) > 1
        channels_last = shape[-1] < shape[0] and (shape[-1] <= 4 or (shape[0] == shape[1] and not is_given))
    return Layout.of(shape, channels_last, convention.transposed, skip)


def image_layout(path: str, images: Typed, options: Options, convention: Convention, ours: bool) -> Layout | None:
    """None for pictures, whose layout ``pictures.settle`` gives."""
    field, column = images
    if field.kind == "picture":
        return None
    shape = column.shape if field.stacks else column.take(np.zeros(1, np.int64))[0].shape
    return layout_of(path, shape, options, convention, False if ours else None)


def _unlike(one: np.ndarray, other: np.ndarray) -> float:
    """The largest gap between two columns' distributions (the Kolmogorov-Smirnov distance)."""
    points = np.concatenate([one, other])
    below = [np.searchsorted(np.sort(column), points, "right") for column in (one, other)]
    return float(np.abs(below[0] - below[1]).max() / len(one))


def label_end(corners: Iterable[np.ndarray]) -> str | None:
    """ "first" or "last", from blocks of the first two and last two columns; None if the values do not say.

    A corner pixel takes the same values as the pixel next to it, and a label does not. The rows may be
    sorted by label, so this reads on until the two ends differ.
    """
    seen = np.empty((0, 4))
    for block in corners:
        seen = np.concatenate([seen[-_EVIDENCE_ROWS:], block])
        if not len(seen):
            continue
        # Most rows, not all: one damaged label must not move the label to the other end.
        whole = [(seen[:, end] == np.floor(seen[:, end])).mean() >= 0.5 for end in (0, 3)]
        if whole[0] != whole[1]:
            return "first" if whole[0] else "last"
        first, last = _unlike(seen[:, 0], seen[:, 1]), _unlike(seen[:, 3], seen[:, 2])
        if max(first, last) >= max(0.2, 2.5 * min(first, last)):
            return "first" if first > last else "last"
    return None


def label_end_undecided(path: str) -> DataError:
    choices = [choice(label="first"), choice(label="last")]
    return undecided(path, "the label may be the first column or the last.", choices)
