"""Whether values are pixels, which are divided by 255, or keep their scale."""

import itertools

import numpy as np
import torch

from ..base.errors import data_error
from ..codecs.pixels import narrow
from ..table.column import Column
from ..table.field import numpy_dtype
from ..table.layout import Layout
from ..table.table import Typed
from .choices import choice, undecided
from .options import Options
from .part import Part, Values

AS_PIXELS, AS_STORED = choice("to divide by 255", pixels=True), choice("to keep the values", pixels=False)
_TOP = 250  # Whole numbers that reach this, and do not pass 255, are pixels.
_LOOKED_AT_BYTES = 64 << 20


def _brightest_pixel(raw: Column, layout: Layout) -> int | None:
    """None at the first value that is no pixel. A guess from the first rows could scale later ones wrongly."""
    brightest = 0
    for rows in itertools.chain([np.zeros(1, np.int64)], raw.slabs()):
        values = raw.take_any_size(rows)
        for some in values if values.dtype.hasobject else [layout.view(values)]:
            pixels, non_pixels = narrow(some)
            if non_pixels:
                return None
            brightest = max(brightest, int(pixels.max()))
    return brightest


def _values_of(part: Part, images: Typed, layout: Layout) -> Values:
    field, raw = images
    dtype = numpy_dtype(field.dtype)
    if part.values is not None:
        return part.values
    if part.ours or dtype in (np.uint8, np.bool_) or field.dtype == torch.bfloat16:
        return Values.PIXELS if dtype == np.uint8 else Values.OTHER  # We write pixels as uint8, and nothing else so.
    if part.convention.split and field.stacks:  # Each read checks EMNIST's pixels, unless they were scaled to 0..1.
        is_scaled = dtype.kind == "f" and 0 < layout.view(raw.take(np.arange(min(raw.count, 16)))).max() <= 1
        return Values.OTHER if is_scaled else Values.PIXELS
    brightest = _brightest_pixel(raw, layout)
    if brightest is None or (brightest == 1 and dtype.kind == "f"):
        return Values.OTHER
    if brightest <= 1:
        return Values.BINARY
    # A picture says itself that it has more than 8 bits.
    return Values.PIXELS if brightest >= _TOP and field.kind != "picture" else Values.DIM


def are_pixels(found: list[tuple[Part, Typed, Layout]], options: Options) -> bool:
    """One answer for all parts of a dataset, each given with its images and their layout.

    If the values leave it open, it is False, and the first part gets the error as its ``unknown_scale``.
    """
    if options.pixels is not None:
        return options.pixels
    parts: dict[Values, Part] = {}
    for part, images, layout in found:
        parts.setdefault(_values_of(part, images, layout), part)
    if Values.OTHER in parts:
        dtypes = {numpy_dtype(field.dtype) for _, (field, _), _ in found}
        are_samples = all(column.count == 1 for _, (_, column), _ in found)
        have_one_source = len(dtypes) == 1 and (are_samples or dtypes.pop().kind != "f")
        if Values.PIXELS in parts and not have_one_source:
            problem = f"holds values that are not pixels, unlike {parts[Values.PIXELS].path}, so their scales differ."
            raise undecided(parts[Values.OTHER].path, problem, [AS_STORED])
        return False
    if Values.PIXELS in parts or options.dtype == torch.uint8:
        return True
    if Values.DIM in parts and (options.dtype is None or options.dtype.is_floating_point):
        dtype = numpy_dtype(found[0][1][0].dtype)
        problem = f"holds whole numbers as {dtype} that are all below 256. They may be 8-bit pixels, or low counts."
        found[0][0].unknown_scale = str(undecided(parts[Values.DIM].path, problem, [AS_PIXELS, AS_STORED]))
    return False


def largest_value(images: Column) -> float:
    """The largest magnitude in up to 64 MiB of rows from all over."""
    count, largest = min(images.count, max(1, _LOOKED_AT_BYTES // max(images.row_bytes, images.chunk_bytes))), 0.0
    rows = np.unique(np.linspace(0, images.count - 1, count).astype(np.int64))
    if images.count * images.row_bytes <= _LOOKED_AT_BYTES:
        rows = np.arange(images.count)
    for some in np.array_split(rows, min(16, len(rows))):
        for values in images.take(some) if images.dtype.hasobject else [images.take(some)]:
            largest = max(largest, abs(float(values.min())), abs(float(values.max())))
    return largest


def refuse_rounding(path: str, images: Typed, dtype: torch.dtype | None) -> None:
    """For whole numbers that are to become floats. Whoever names a ``dtype`` accepts its rounding, but no overflow."""
    stored = numpy_dtype(images[0].dtype)
    limit = torch.finfo(dtype).max if dtype else 2 / torch.finfo(torch.float32).eps
    if stored.kind not in "iu" or np.iinfo(stored).max <= limit or (largest := largest_value(images[1])) <= limit:
        return
    problem = f"holds whole numbers up to {largest:,.0f}, but {dtype or torch.float32}"
    if dtype:
        raise data_error(path, None, f"{problem} ends at {limit:,.0f}. Use dtype=torch.float32.")
    choices = [choice("to keep them", dtype=images[0].dtype), choice("to round them", dtype=torch.float32)]
    raise undecided(path, f"{problem} rounds those above {limit:,.0f}.", choices)
