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
    """For the shape that HDF5 shows. ``counts`` are the lengths of the arrays that may be labels."""
    if len(shape) < 2 or (shape[0] in counts) != (shape[-1] in counts):
        return len(shape) > 1 and shape[-1] in counts
    if given and len(shape) > 2 and (sorted(shape[:-1]) == sorted(given)) != (sorted(shape[1:]) == sorted(given)):
        return sorted(shape[:-1]) == sorted(given)
    if len(shape) == 2:
        return bool(square_side(shape[0])) and not square_side(shape[1])
    return shape[0] == shape[1] != shape[2] if len(shape) == 3 else min(shape[0], shape[2]) <= 4 < shape[1]


def _reversed(path: str, array: Array) -> FieldColumn:
    column = array.open()[1]
    limits.require(
        path, None, "the size of an array with its samples last", column.count * column.row_bytes, limits.CHUNK_BYTES
    )
    return typed(column_major(column))


def check_axes(path: str, arrays: Arrays, images: str, options: Options) -> None:
    """With three different lengths and no labels, nothing says which axis counts the images."""
    shape = arrays[images].shape[::-1]
    if len(set(shape)) == len(shape) == 3 and not (options.shape or has_values_for_each_row(arrays, images)):
        choices = [choice(f"for {shape[end]} images", shape=rest) for end, rest in ((2, shape[:2]), (0, shape[1:]))]
        raise undecided(
            path, f"is {shape} in MATLAB, where the first axis or the last may count the images.", choices, images
        )


def with_samples_first(
    path: str, arrays: Arrays, shape_given: tuple[int, ...] | None = None
) -> tuple[Arrays, set[str]]:
    """The arrays with a sample in each row, and the names of those that have MATLAB's order of axes again.

    MATLAB's usual H x W x C x N is read in place, and so has its rows and columns swapped. N x H x W is read whole.
    """
    shapes = {key: tuple(side or 0 for side in x.shape) for key, x in arrays.items() if x.field.stacks and x.count}
    counts = {max(x) for key, x in shapes.items() if len(x) == 2 and (min(x) == 1 or names.says_labels(key))} - {1}
    found = dict(arrays)
    restored = {key for key, shape in shapes.items() if _has_samples_last(shape, counts, shape_given)}
    for key in restored:
        count, *row = shapes[key][::-1]
        opened = functools.cache(functools.partial(_reversed, path, arrays[key]))
        found[key] = Array(replace(arrays[key].field, shape=tuple(row)), count, opened)
    return found, restored
