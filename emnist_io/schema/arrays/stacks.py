"""Whether an array is one image, a stack of images or a scan."""

import math
from collections.abc import Sequence

from ...base.errors import NotImages
from ...emnist import splits
from ...formats.listing import Arrays
from .. import names
from ..axes import colour_side, square_side
from ..choices import choice, undecided
from ..options import Options
from ..scans import MOST_COLOURS, looks_like_a_scan
from .roles import coordinates, has_a_label_each

Shape = tuple[int, ...]

_BANDS = 16  # Satellite pictures have up to about this many.


def _by_argument(shape: Shape, options: Options) -> bool | None:
    """Whether shape= says that the array is a stack. None if it does not say."""
    size = math.prod(options.shape) if options.shape else None
    return None if size not in (math.prod(shape), math.prod(shape[1:])) else size != math.prod(shape)


def has_values_for_each_row(arrays: Arrays, images: str) -> bool:
    """Whether another array, which is no axis, goes with the first axis of the images."""
    passed_over = {images, *coordinates(arrays)}
    others = [array for key, array in arrays.items() if key not in passed_over and not names.is_bookkeeping(key)]
    return any(has_a_label_each(array, arrays[images].count) for array in others)


def single_labels(arrays: Arrays) -> Arrays:
    """The arrays that are called a label and hold one value."""
    return {
        key: array
        for key, array in arrays.items()
        if names.last_step(key).lower() in names.LABEL_NAMES | {"cls"} and array.shape in ((), (1,), (1, 1))
    }


def _stack_or_image(path: str, place: str | None, shape: Shape, row: Shape) -> Exception:
    choices = [choice(f"for {shape[0]:,} images", shape=row), choice("for one image", shape=shape)]
    last = " If its last axis counts the images, move that first with numpy.moveaxis." * (shape[:1] == shape[1:2])
    return undecided(path, f"has shape {shape}, which may be a stack of images or one image.{last}", choices, place)


def is_one_image(path: str, arrays: Arrays, images: str, options: Options) -> bool:
    """Whether a file or group of named arrays is one sample."""
    array = arrays[images]
    if array.encoded or not array.field.stacks:
        return array.count is None
    shape: Shape = array.shape  # type: ignore[assignment]
    if len(shape) not in (2, 3):
        return False
    if (is_stack := _by_argument(shape, options)) is not None:
        return not is_stack and shape[0] > 1
    has_given_rows = not images and (options.has_given_labels or options.masks is not None)
    if has_given_rows or has_values_for_each_row(arrays, images):
        return False
    is_singular, labels = names.last_step(images).lower() in ("image", "img"), single_labels(arrays)
    if len(shape) == 2:
        # A stack would seldom have as many rows as a row has values.
        if MOST_COLOURS < shape[0] == shape[1] != splits.PIXELS:
            return True
        is_like_one = not _row_as_image(shape)
    else:
        is_plural, (short, long) = names.last_step(images).lower() == "images", sorted(shape[:2])
        has_sides = short > MOST_COLOURS and (short == long or (long <= 4 * short and not is_plural))
        if has_sides and (shape[2] in (3, 4) or (shape[2] == 1 and short == long)):
            return True
        is_like_one = shape[0] <= MOST_COLOURS or shape[0] == shape[1] > shape[2]
    if is_like_one or (is_singular and labels):
        return bool(labels) or (is_singular and shape[0] > 1)
    if any(label.field.stacks for label in labels.values()) and (row := _row_as_image(shape)):
        raise _stack_or_image(path, images, shape, row)
    return False


def refuse_scan(path: str, row: Shape, arrays: Arrays, images: str, options: Options) -> None:
    """Four long axes are a scan of frames, unless labels, masks, a name or shape= show that the first counts images."""
    if len(row) != 3 or not looks_like_a_scan(row) or options.shape or options.masks is not None:
        return
    if not (options.has_given_labels or names.says_images(images) or has_values_for_each_row(arrays, images)):
        problem = f"has shape {arrays[images].shape}, which may be a 4D scan or images of many channels."
        problem += " If its last axis counts the images, move that first with numpy.moveaxis."
        choices = [choice(f"for images of {row[0]} channels", shape=row), "FrameDataset(..., frame_dims=2) for a scan"]
        raise undecided(path, problem, choices, images or None, NotImages)


def _row_as_image(shape: Shape) -> Shape | None:
    if len(shape) != 2:
        return shape[1:]
    side, coloured = square_side(shape[1]), colour_side(shape[1])
    return (side, side) if side and side >= 4 else (coloured, coloured, 3) if coloured and coloured >= 16 else None


def are_stacks(path: str, shapes: Sequence[Shape], stems: Sequence[str], options: Options, has_classes: bool) -> bool:
    """Whether .npy files are stacks of images. If not, each is one image.

    ``shapes`` are those of a few files, first the one at ``path``. ``stems`` are all files' names without the suffix.
    ``has_classes`` says that class folders or label files give each file one label.
    """
    if len(shape := shapes[0]) not in (2, 3):
        return len(shape) == 4
    if (is_stack := _by_argument(shape, options)) is not None:
        return is_stack
    alone, row = len(stems) == 1, _row_as_image(shape)
    if alone and not has_classes and options.has_given_labels:
        return shape[0] > 1
    if len(shape) == 3 and len({each[1:] for each in shapes}) == 1 < len(set(shapes)) and shape[2] > MOST_COLOURS:
        return True  # Images do not differ in their number of channels.
    if (
        alone
        and not has_classes
        and not stems[0].isdecimal()
        and len(shape) == 3
        and shape[2] > MOST_COLOURS >= shape[0]
    ):
        return True  # as in any other file
    if row is None or has_classes or (len(shape) == 3 and min(shape[0], shape[2]) <= MOST_COLOURS):
        return False
    # Files with numbers or ids in their names are more often samples than stacks, and files named by words are classes.
    are_named = alone or not any(letter.isdigit() for stem in stems for letter in stem)
    if len(shape) == 2:
        is_suspect = shape[1] == splits.PIXELS
        is_plain = is_suspect or shape[0] >= 4 * shape[1] or (alone and shape[1] >= 4 * shape[0])
        if shape[0] == shape[1] and not is_suspect:
            return False
    else:
        is_suspect = shape[0] > _BANDS and shape[1] == shape[2] != shape[0]
        is_plain = shape[0] != shape[1] or shape[1] == shape[2]
    if are_named and is_plain:
        return True
    if are_named or is_suspect:
        raise _stack_or_image(path, None, shape, row)
    return False
