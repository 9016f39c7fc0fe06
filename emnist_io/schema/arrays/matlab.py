"""MATLAB's format 7.3, which is HDF5 with the axes of every array reversed."""

import functools
from dataclasses import replace

from ...base import limits
from ...formats.listing import Array, Arrays
from ...table.file_rows import column_major
from ...table.table import FieldColumn, typed
from .. import names
from ..axes import square_side
from ..choices import choice, undecided
from ..options import Options
from .roles import has_values_for_each_row


def _has_samples_last(shape: tuple[int, ...], counts: set[int], given: tuple[int, ...] | None) -> bool:
    """Whether the last axis counts the samples.

    ``shape`` is as HDF5 shows it, ``counts`` are the lengths of the arrays that may be labels, and ``given`` is the
    user's ``shape=``.
    """
    if len(shape) < 2:
        return False
    first_fits_labels = shape[0] in counts
    last_fits_labels = shape[-1] in counts
    if first_fits_labels != last_fits_labels:
        return last_fits_labels
    if len(shape) == 2:
        return bool(square_side(shape[0])) and not square_side(shape[1])
    if given:
        image_is_first = sorted(shape[:-1]) == sorted(given)
        image_is_last = sorted(shape[1:]) == sorted(given)
        if image_is_first != image_is_last:
            return image_is_first
    if len(shape) == 3:
        return shape[0] == shape[1] and shape[1] != shape[2]
    has_channels = min(shape[0], shape[2]) <= 4
    return has_channels and shape[1] > 4


def _reversed(path: str, array: Array) -> FieldColumn:
    _, column = array.open()
    size = column.count * column.row_bytes
    limits.require(path, None, "the size of an array with its samples last", size, limits.CHUNK_BYTES)
    return typed(column_major(column))


def check_axes(path: str, arrays: Arrays, images: str, options: Options) -> None:
    """Raise if nothing says which axis counts the images: they have three different lengths, and no labels."""
    shape = arrays[images].shape[::-1]
    if len(shape) != 3 or len(set(shape)) != 3:
        return
    if options.shape or has_values_for_each_row(arrays, images):
        return
    choices = [choice(f"for {shape[2]} images", shape=shape[:2]), choice(f"for {shape[0]} images", shape=shape[1:])]
    problem = f"is {shape} in MATLAB, where the first axis or the last may count the images."
    raise undecided(path, problem, choices, images)


def _label_counts(shapes: dict[str, tuple[int, ...]]) -> set[int]:
    """Return the lengths of the arrays that may be labels: vectors, and matrices that are called labels."""
    counts = set()
    for key, shape in shapes.items():
        if len(shape) == 2 and (min(shape) == 1 or names.says_labels(key)):
            counts.add(max(shape))
    return counts - {1}


def with_samples_first(
    path: str, arrays: Arrays, shape_given: tuple[int, ...] | None = None
) -> tuple[Arrays, set[str]]:
    """Return the arrays with a sample in each row, and the names of those that have MATLAB's order of axes again.

    MATLAB's usual H x W x C x N is read in place, and so has its rows and columns swapped. N x H x W is read whole.
    """
    shapes = {}
    for key, array in arrays.items():
        if array.field.stacks and array.count:
            shapes[key] = tuple(side or 0 for side in array.shape)
    counts = _label_counts(shapes)
    restored = {key for key, shape in shapes.items() if _has_samples_last(shape, counts, shape_given)}

    reordered = dict(arrays)
    for key in restored:
        count, *row_shape = shapes[key][::-1]
        open_column = functools.cache(functools.partial(_reversed, path, arrays[key]))
        reordered[key] = Array(replace(arrays[key].field, shape=tuple(row_shape)), count, open_column)
    return reordered, restored
