"""Whether an array is one image or many. Its first axis counts samples, unless something shows that it is one."""

import enum
import math

from ...base.errors import DataError
from ...emnist import splits
from ..axes import color_side, square_side
from ..choices import choice, undecided
from ..scans import MOST_COLORS, Shape

_MOST_BANDS = 16  # Satellite images have up to about this many.


class Evidence(enum.Enum):
    """What the surroundings of an array say about it."""

    NONE = enum.auto()
    ROWS = enum.auto()  # Labels or masks have a value for each of its rows.
    NAME = enum.auto()  # It is called "image", or is one of several files that are named by words.
    LABEL = enum.auto()  # A single label lies beside it.
    FILE = enum.auto()  # Each file is a sample: they are numbered, lie in class folders, or have a label each.


def _row_as_image(shape: Shape) -> Shape | None:
    """The shape of each image, if the array can be a stack."""
    if len(shape) == 3:
        return shape[1:]
    side = square_side(shape[1])
    if side and side >= 4:
        return side, side
    side = color_side(shape[1])
    if side and side >= 16:
        return side, side, 3
    return None


def _is_color_image(shape: Shape, is_plural: bool) -> bool:
    """Whether it is (H, W, C), with sides like an image's. As a stack, its images would be 4 pixels wide at most."""
    short, long = sorted(shape[:2])
    if len(shape) != 3 or short <= MOST_COLORS:
        return False
    if short == long:
        return shape[2] in (1, 3, 4)
    return shape[2] in (3, 4) and long <= 4 * short and not is_plural


def _may_be_channels(shape: Shape, evidence: Evidence) -> bool:
    if evidence is not Evidence.FILE:
        return shape[0] <= MOST_COLORS or shape[0] == shape[1] > shape[2]
    return shape[0] <= _MOST_BANDS or shape[2] <= MOST_COLORS or shape[0] == shape[1] >= shape[2]


def _undecided(path: str, name: str | None, shape: Shape, row: Shape) -> DataError:
    problem = f"has shape {shape}, which may be a stack of images or one image."
    if len(shape) == 3 and shape[0] == shape[1]:
        problem += " If its last axis counts the images, move that first with numpy.moveaxis."
    as_one = shape
    if len(shape) == 3 and shape[0] == shape[1] > shape[2] > MOST_COLORS:  # shape= has so many channels first.
        as_one = (shape[2], *shape[:2])
    choices = [choice(f"for {shape[0]:,} images", shape=row), choice("for one image", shape=as_one)]
    return undecided(path, problem, choices, name or None)


def is_one_image(path: str, name: str | None, shape: Shape, given: Shape | None, evidence: Evidence) -> bool:
    """Raises where both readings fit. ``name`` is the array's in its file, and ``given`` is shape=."""
    if len(shape) not in (2, 3):
        return False
    if given and math.prod(given) in (math.prod(shape), math.prod(shape[1:])):
        return math.prod(given) != math.prod(shape[1:]) or evidence is Evidence.FILE and shape[0] == 1
    if evidence is Evidence.ROWS:
        return False
    if _is_color_image(shape, is_plural=(name or "").lower().endswith("images")):
        return True

    row = _row_as_image(shape)
    is_square = len(shape) == 2 and MOST_COLORS < shape[0] == shape[1]
    if row is None:
        return is_square or (evidence is not Evidence.NONE and shape[0] > 1)
    if len(shape) == 3:
        fits_one = _may_be_channels(shape, evidence)
    elif evidence is Evidence.FILE:
        fits_one = shape[1] != splits.PIXELS
    else:
        fits_one = is_square and shape[1] != splits.PIXELS

    if fits_one and evidence is not Evidence.NONE:
        return True
    starts_square = MOST_COLORS < shape[0] == shape[1] != shape[-1] or is_square and fits_one
    is_plainly_flat = len(shape) == 3 or shape[1] == splits.PIXELS or shape[0] >= 4 * shape[1]
    is_doubted = evidence in (Evidence.LABEL, Evidence.FILE) or (evidence is Evidence.NAME and not is_plainly_flat)
    if is_doubted or starts_square:
        raise _undecided(path, name, shape, row)
    return False
