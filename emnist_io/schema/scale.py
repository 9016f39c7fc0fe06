"""Whether values are pixels, which are divided by 255, or keep their scale. That follows the stored type."""

import itertools
from collections.abc import Callable

import numpy as np
import torch

from ..base.errors import DataError, data_error
from ..codecs.pixels import narrow
from ..table.column import Column
from ..table.field import numpy_dtype
from ..table.layout import Layout
from ..table.table import FieldColumn
from .choices import UnknownScale, choice, undecided
from .options import Options
from .part import Images, Part, Values

AS_PIXELS = choice("to divide by 255", pixels=True)
AS_STORED = choice("to keep the values", pixels=False)
_LOOKED_AT_BYTES = 64 << 20


def _brightest_pixel(column: Column, layout: Layout) -> int | None:
    """Return the largest value, or None if one is no pixel. A guess from the first rows could misscale later ones."""
    brightest = 0
    for rows in itertools.chain([np.zeros(1, np.int64)], column.slabs()):
        values = column.take_any_size(rows)
        arrays = values if values.dtype.hasobject else [layout.view(values)]
        for array in arrays:
            pixels, non_pixels = narrow(array)
            if non_pixels:
                return None
            brightest = max(brightest, int(pixels.max()))
    return brightest


def _emnist_values(column: Column, layout: Layout, dtype: np.dtype) -> Values:
    """Judge EMNIST's values by the first images. Each read checks its pixels, unless they were scaled to 0..1."""
    first_images = layout.view(column.take(np.arange(min(column.count, 16))))
    is_scaled = dtype.kind == "f" and 0 < first_images.max() <= 1
    return Values.OTHER if is_scaled else Values.PIXELS


def _values_of(part: Part, images: Images, options: Options) -> Values:
    assert images.layout is not None
    dtype = numpy_dtype(images.field.dtype)
    if images.values is not None:
        return images.values
    if dtype == np.uint8:
        return Values.PIXELS
    if part.is_ours or dtype == np.bool_ or images.field.dtype == torch.bfloat16:
        return Values.OTHER  # We write pixels as uint8.
    if part.convention.split and images.field.stacks:
        return _emnist_values(images.column, images.layout, dtype)
    brightest = _brightest_pixel(images.column, images.layout)
    if brightest is None or (brightest == 1 and dtype.kind == "f"):
        return Values.OTHER
    if brightest <= 1:
        return Values.BINARY
    if options.by_emnist_class and images.field.kind != "picture":  # An image file states its own depth.
        return Values.PIXELS
    return Values.SMALL_WHOLE


def _have_one_source(all_images: list[Images]) -> bool:
    """Whether parts with pixels and parts with other values are plainly one kind of data."""
    dtypes = {numpy_dtype(images.field.dtype) for images in all_images}
    are_samples = all(images.column.count == 1 for images in all_images)
    return len(dtypes) == 1 and (are_samples or dtypes.pop().kind != "f")


def are_pixels(parts: list[Part], options: Options, on_question: Callable[[DataError], None]) -> bool:
    """Whether the values are pixels, in one answer for all parts. It is False if ``on_question`` returns."""
    if options.pixels is not None:
        return options.pixels
    first_with: dict[Values, tuple[str, Images]] = {}
    for part in parts:
        assert part.images is not None
        first_with.setdefault(_values_of(part, part.images, options), (part.path, part.images))

    if Values.OTHER in first_with:
        if Values.PIXELS in first_with and not _have_one_source([part.images for part in parts if part.images]):
            pixel_path, _ = first_with[Values.PIXELS]
            other_path, _ = first_with[Values.OTHER]
            problem = f"holds values that are not pixels, unlike {pixel_path}, so their scales differ."
            raise undecided(other_path, problem, [AS_STORED])
        return False
    if options.dtype == torch.uint8:
        return True
    if Values.SMALL_WHOLE not in first_with:
        return Values.PIXELS in first_with
    if options.dtype is None or options.dtype.is_floating_point:  # As whole numbers, both readings are the same.
        path, images = first_with[Values.SMALL_WHOLE]
        dtype = numpy_dtype(images.field.dtype)
        problem = f"holds whole numbers as {dtype} that are all below 256. They may be 8-bit pixels, or low counts."
        on_question(undecided(path, problem, [AS_PIXELS, AS_STORED], kind=UnknownScale))
    return False


def largest_value(images: Column) -> float:
    """Return the largest magnitude in up to 64 MiB of rows from all over."""
    count = min(images.count, max(1, _LOOKED_AT_BYTES // max(images.row_bytes, images.chunk_bytes)))
    rows = np.unique(np.linspace(0, images.count - 1, count).astype(np.int64))
    if images.count * images.row_bytes <= _LOOKED_AT_BYTES:
        rows = np.arange(images.count)
    largest = 0.0
    for block in np.array_split(rows, min(16, len(rows))):
        values = images.take(block)
        arrays = values if images.dtype.hasobject else [values]
        for array in arrays:
            largest = max(largest, abs(float(array.min())), abs(float(array.max())))
    return largest


def refuse_rounding(path: str, images: FieldColumn, dtype: torch.dtype | None) -> None:
    """Raise if whole numbers would change as floats. Whoever names a ``dtype`` accepts rounding, but no overflow."""
    field, column = images
    stored = numpy_dtype(field.dtype)
    if dtype:
        limit = torch.finfo(dtype).max
    else:
        limit = 2 / torch.finfo(torch.float32).eps
    if stored.kind not in "iu" or np.iinfo(stored).max <= limit:
        return
    largest = largest_value(column)
    if largest <= limit:
        return
    problem = f"holds whole numbers up to {largest:,.0f}, but {dtype or torch.float32}"
    if dtype:
        raise data_error(path, None, f"{problem} ends at {limit:,.0f}. Use dtype=torch.float32.")
    choices = [choice("to keep them", dtype=field.dtype), choice("to round them", dtype=torch.float32)]
    raise undecided(path, f"{problem} rounds those above {limit:,.0f}.", choices)
