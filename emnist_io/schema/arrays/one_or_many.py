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
    """Return the shape of each image, if the array can be a stack."""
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


def _fits_one_image(shape: Shape, evidence: Evidence) -> bool:
    """Whether an array that can be a stack can also be one image."""
    if len(shape) == 3:
        return _may_be_channels(shape, evidence)
    if shape[1] == splits.PIXELS:
        return False
    return evidence is Evidence.FILE or _starts_square(shape)


def _starts_square(shape: Shape) -> bool:
    """Whether the first two axes are alike, and too long for channels."""
    return shape[0] == shape[1] and shape[0] > MOST_COLORS


def _is_doubtful_stack(shape: Shape, evidence: Evidence) -> bool:
    """Whether something speaks against reading the array as a stack."""
    if evidence in (Evidence.LABEL, Evidence.FILE):
        return True
    if len(shape) == 3:
        return _starts_square(shape) and shape[2] != shape[1]
    if shape[1] == splits.PIXELS:
        return False
    is_plainly_flat = shape[0] >= 4 * shape[1]
    return _starts_square(shape) or (evidence is Evidence.NAME and not is_plainly_flat)


def is_one_image(path: str, name: str | None, shape: Shape, given: Shape | None, evidence: Evidence) -> bool:
    """Whether the array is one image. Raise if it may as well be a stack.

    ``name`` is the array's in its file, and ``given`` is shape=.
    """
    if len(shape) not in (2, 3):
        return False
    if given and math.prod(given) == math.prod(shape[1:]):
        return evidence is Evidence.FILE and shape[0] == 1
    if given and math.prod(given) == math.prod(shape):
        return True
    if evidence is Evidence.ROWS:
        return False
    if _is_color_image(shape, is_plural=(name or "").lower().endswith("images")):
        return True

    has_evidence = evidence is not Evidence.NONE
    row = _row_as_image(shape)
    if row is None:
        return _starts_square(shape) or (has_evidence and shape[0] > 1)
    if has_evidence and _fits_one_image(shape, evidence):
        return True
    if _is_doubtful_stack(shape, evidence):
        raise _undecided(path, name, shape, row)
    return False
