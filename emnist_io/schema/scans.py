"""Arrays whose first axes are the positions of a scan, and whose last axes are a frame."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from ..base.errors import data_error
from ..table.column import OneRow
from ..table.table import FieldColumn

Shape = tuple[int, ...]

MOST_COLORS = 4  # An axis that is no longer than this is taken for channels.


def looks_like_a_scan(frame: Sequence[int | None]) -> bool:
    """Whether rows of this shape are rather whole lines of a scan than single frames, in gray or in color."""
    return len(frame) > 3 or (len(frame) == 3 and min(frame[0] or 0, frame[2] or 0) > MOST_COLORS)


def as_frames(path: str, key: str | None, stack: FieldColumn, frame_dims: int | None) -> tuple[FieldColumn, Shape]:
    """Return an array's frames, and the shape of its other axes."""
    field, column = stack
    shape = (column.count, *column.shape)
    if frame_dims is None:
        return stack, shape[:1]
    if frame_dims > len(shape):
        raise data_error(path, key, f"has shape {shape}, which has fewer axes than frame_dims={frame_dims}.")
    scan = shape[: len(shape) - frame_dims]
    if len(scan) > 1:
        column = column.unfolded(len(scan) - 1)
    elif not scan:  # The whole array is one frame.
        column = OneRow(column)
        scan = (1,)
    return (replace(field, shape=column.shape), column), scan


def on_the_scan(array: FieldColumn, scan: Shape) -> FieldColumn:
    """Give another array of the file a row for each frame, if its first axes are those of the scan."""
    field, column = array
    if len(scan) < 2 or not field.stacks or (column.count, *column.shape)[: len(scan)] != scan:
        return array
    return replace(field, shape=field.shape[len(scan) - 1 :]), column.unfolded(len(scan) - 1)


def whole_scan(paths: list[str], scans: list[Shape], given: Sequence[int] | None) -> Shape:
    """Return the shape of the files' scans, joined along their first axis, unless a shape is ``given``."""
    count = sum(map(math.prod, scans))
    if given is None:
        for path, scan in zip(paths, scans, strict=True):
            if scan[1:] != scans[0][1:]:
                raise data_error(path, None, f"has a scan of {scan}, but the first has {scans[0]}. Pass scan_shape=.")
        return (sum(scan[0] for scan in scans), *scans[0][1:])
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        shape = ()
    if not shape or min(shape) < 1:
        raise ValueError(f"scan_shape must be whole numbers above 0, such as (48, 64), not {given!r}.")
    if math.prod(shape) != count:
        problem = f"scan_shape={shape} has {math.prod(shape):,} positions, but there are {count:,} frames."
        raise data_error(paths[0], None, f"{problem} If a frame has fewer axes than were taken, pass frame_dims=.")
    return shape
