"""Decides how a pipeline's images are loaded: a whole batch at once or a few at a time, and through which cache."""

import math
from collections.abc import Sequence

from ...table.column import Column
from ...table.deferred import Deferred, OddDeferred
from ...table.encoded_images import LARGE_IMAGE
from ...table.field import IMAGE, MASK, Field, role_of
from ...table.table import Table
from ..ops.conversions import Conversion
from .batched import BatchedTransform
from .branching import BySize
from .caching import CachedDecode, settings_of, steps_before_cache
from .casting import ToPIL, as_given
from .decoding import Decode, resizes_while_decoding
from .large_images import LoadLargeImages
from .prefixed import Prefixed
from .stacking import InGroups
from .step import Compound, Fields, Step
from .views import Fork

# Bytes of one image.
_LARGE_ARRAY = 1 << 19  # From here on, a Python call of its own adds no noticeable time to its copying.
_SMALL_RESULT = 1 << 20  # Up to here, a whole batch may be held.


def given_fields(table: Table) -> Fields:
    """Return the table's fields as a transform receives them."""
    return table.fields | {IMAGE: as_given(table.fields[IMAGE])}


def _bytes_of(field: Field) -> float:
    if not field.stacks or field.dtype is None:
        return math.inf
    return math.prod(field.shape) * field.dtype.itemsize  # type: ignore[arg-type]


def _with_resize_first(steps: list[Step], fields: Fields) -> list[Step]:
    """Move a resize before the conversions that the steps begin with, so that it can be done while decoding.

    That rounds the resized image to whole levels, but spares making floats of the full-size image.
    """
    for position, step in enumerate(steps):
        if resizes_while_decoding(step, fields[IMAGE]):
            return [step, *steps[:position], *steps[position + 1 :]]
        is_conversion = isinstance(step, BatchedTransform) and isinstance(step.transform, Conversion)
        if not is_conversion or step.scaling(fields[IMAGE]) is None:
            break
        fields = step.output(fields)
    return steps


def grouped_by_size(steps: list[Step], fields: Fields) -> list[Step]:
    """Put each run of built-in steps, within which the images of a batch have several sizes, into a ``BySize``."""
    grouped: list[Step] = []
    start = None  # the position in `grouped` at which the current run began
    for step in steps:
        stacked_before = fields[IMAGE].stacks
        fields = step.output(fields)
        if stacked_before and not fields[IMAGE].stacks and isinstance(step, InGroups):
            start = len(grouped)
        grouped.append(step)
        if start is None:
            continue
        if step.runs_custom_code or not set(step.names) <= set(grouped[start].names):
            start = None
        elif fields[IMAGE].stacks:
            grouped[start:] = [BySize(tuple(grouped[start:]))]
            start = None
    return grouped


def _sets_size(step: Step) -> bool:
    if isinstance(step, Prefixed):
        return _sets_size(step.step)
    if isinstance(step, Compound):
        return any(map(_sets_size, step.steps))
    return isinstance(step, BatchedTransform) and step.transform._sets_size


def steps_until_small(steps: Sequence[Step], fields: Fields) -> int:
    """Return how many of the steps it takes to make the images small.

    Custom code counts as a step that may do so, until a built-in transform has set the size.
    """
    count = 0
    sized: set[str] = set()  # the fields whose size a step has set
    for number, step in enumerate(steps, 1):
        fields = step.output(fields)
        images = {name: field for name, field in fields.items() if role_of(name) == IMAGE}
        if step.runs_custom_code and sized >= images.keys():
            break
        if step.runs_custom_code or _sets_size(step):
            count = number
        if _sets_size(step):
            sized.update(step.names)
            if sized >= images.keys() and max(map(_bytes_of, images.values())) <= _SMALL_RESULT:
                break
    return count


def decodes_one_by_one(table: Table, steps: Sequence[Step]) -> bool:
    """Return whether to leave the images encoded until the steps, which then decode them a few at a time."""
    if table.encoded_images is None:
        return False
    is_large = table.columns[IMAGE].row_bytes >= LARGE_IMAGE
    if not table.fields[IMAGE].stacks:
        return True
    return is_large and steps_until_small(steps, given_fields(table)) > 0


def decoding(table: Table, steps: list[Step]) -> tuple[Decode, list[Step]]:
    """Return a ``Decode`` that holds the steps that make the images small, and the remaining steps."""
    fields = given_fields(table)
    steps = _with_resize_first(steps, fields)
    count = steps_until_small(steps, fields)
    resizes = bool(steps) and resizes_while_decoding(steps[0], fields[IMAGE])
    return Decode(tuple(steps[:count]), resizes), steps[count:]


def _with_deferred(table: Table, images: Column, step: Step) -> Table:
    """Return the table for a step that loads its images a few at a time. Large masks are then loaded with them."""
    table = table.with_column(IMAGE, images)
    if MASK in step.names and table.columns[MASK].row_bytes >= _LARGE_ARRAY:
        return table.with_column(MASK, Deferred(table.columns[MASK]))
    return table


def encoded(table: Table, step: Step, before_cache: Sequence[Step] = ()) -> Table:
    """Return the table for a step that decodes, with its images still encoded or else cached."""
    assert table.encoded_images is not None
    images = table.encoded_images
    if table.image_caches:
        images = table.image_caches.after(settings_of(before_cache))
    return _with_deferred(table, images, step)


def _with_decoding(table: Table, steps: list[Step]) -> tuple[Table, list[Step]]:
    """Return the table and the steps for images that are decoded a few at a time."""
    decode, others = decoding(table, steps)
    steps = [*decode.steps, *others]
    cached = steps_before_cache(steps, given_fields(table), table.columns[IMAGE].row_bytes)
    if not cached or table.image_caches is None:
        return encoded(table, decode), [decode, *others]
    count = max(cached, len(decode.steps))
    decode = CachedDecode(tuple(steps[:count]), decode.resizes, cached)
    return encoded(table, decode, steps[:cached]), [decode, *steps[count:]]


def _shrinks_large_arrays(table: Table, steps: Sequence[Step]) -> bool:
    """Return whether the images are large at some point of these steps, and may be much smaller after them."""
    fields = given_fields(table)
    if not steps or len(fields[IMAGE].shape) != 3 or table.columns[IMAGE].on_devices is not None:
        return False
    sizes = [float(table.columns[IMAGE].row_bytes)]
    for step in steps:
        fields = step.output(fields)
        sizes.append(sum(_bytes_of(field) for name, field in fields.items() if role_of(name) == IMAGE))
    *earlier, last = sizes
    largest = max(size for size in earlier if size < math.inf)
    return largest >= _LARGE_ARRAY and (last == math.inf or 2 * last <= largest)


def _grouped_until_fork(steps: list[Step], fields: Fields) -> list[Step]:
    """Apply ``grouped_by_size`` to the steps that all views share."""
    for position, step in enumerate(steps):
        if isinstance(step, Fork):
            return [*grouped_by_size(steps[:position], fields), *steps[position:]]
    return grouped_by_size(steps, fields)


def _with_whole_batches(table: Table, steps: list[Step]) -> tuple[Table, list[Step]]:
    """Return the table and the steps for images that are read a batch at a time.

    If the column may hold an image of an unexpected size, a batch that has one is still loaded in pieces.
    """
    fields = given_fields(table)
    steps = _grouped_until_fork(steps, fields)
    count = steps_until_small(steps, fields) if table.columns[IMAGE].may_vary else 0
    if not count:
        return table, [ToPIL(), *steps]
    load = LoadLargeImages(tuple(steps[:count]))
    for role in {IMAGE, MASK}.intersection(load.names):
        table = table.with_column(role, OddDeferred(table.columns[role]))
    return table, [load, *steps[count:]]


def with_loading(table: Table, steps: list[Step]) -> tuple[Table, list[Step]]:
    """Return the table to read, and the steps led by one that loads the images. That one may hold the first steps."""
    if decodes_one_by_one(table, steps):
        return _with_decoding(table, steps)
    count = steps_until_small(steps, given_fields(table))
    if _shrinks_large_arrays(table, steps[:count]):
        load = LoadLargeImages(tuple(steps[:count]))
        return _with_deferred(table, Deferred(table.columns[IMAGE]), load), [load, *steps[count:]]
    return _with_whole_batches(table, steps)
