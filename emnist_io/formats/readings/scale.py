"""Whether values are pixels, which are divided by 255, or keep their scale."""

import numpy as np
import torch

from ...base.errors import data_error
from ...codecs.pixels import narrow
from ...table.column import Column
from ...table.field import numpy_dtype
from ...table.layout import Layout
from ...table.table import Typed
from ..parts import Options, Part
from .choices import choice, doubt, undecided

AS_PIXELS, AS_STORED = choice("to divide by 255", pixels=True), choice("to keep the values", pixels=False)
_LOOKED_AT_BYTES = 64 << 20


def _holds_pixels(raw: Column, layout: Layout) -> bool:
    """Reads until it finds a value that is no pixel. A guess from the first rows could scale later ones wrongly."""
    brightest = 0
    for rows in raw.slabs():
        pixels, non_pixels = narrow(layout.view(raw.take(rows)))
        if non_pixels:
            return False
        brightest = max(brightest, pixels.max())
    return raw.dtype.kind != "f" or brightest != 1  # Floats that are all 0 or 1 have been scaled already.


def _has_pixels(part: Part, images: Typed, layout: Layout, options: Options) -> bool:
    field, raw = images
    if not field.stacks:
        if options.pixels and numpy_dtype(field.dtype) != np.uint8:
            raise data_error(part.path, None, f"has {field} images, and pixels=True needs them uint8 or of one size.")
        return numpy_dtype(field.dtype) == np.uint8 and options.pixels is not False
    if options.pixels is not None or part.pixels is not None:
        return bool(part.pixels if options.pixels is None else options.pixels)
    if part.ours or raw.dtype in (np.uint8, np.bool_):  # We write pixels as uint8, and nothing else so.
        return raw.dtype == np.uint8
    if part.convention.split:  # EMNIST is pixels, which each read checks, unless it was saved already scaled to 0..1.
        return raw.dtype.kind != "f" or not 0 < layout.view(raw.take(np.arange(min(raw.count, 16)))).max() <= 1
    return _holds_pixels(raw, layout)


def are_pixels(found: list[tuple[Part, Typed, Layout]], options: Options) -> bool:
    """One answer for all parts of a dataset, each given with its images and their layout."""
    pixels, (part, (field, raw), _) = [_has_pixels(*each, options) for each in found], found[0]
    # Files of one sample each are judged together, as one dark image says nothing about the scale.
    are_samples = all((column.count, column.dtype) == (1, raw.dtype) for _, (_, column), _ in found)
    if any(pixels) and not all(pixels) and not are_samples:
        problem = (
            f"holds values that are not pixels, unlike {found[pixels.index(True)][0].path}, so their scales differ."
        )
        raise undecided(found[pixels.index(False)][0].path, problem, [AS_STORED])
    is_guess = all(pixels) and options.pixels is None and not part.convention.split
    if is_guess and raw.dtype.kind in "iu" and raw.dtype.itemsize == 2:
        if field.kind == "picture":
            how = "They keep their scale, as those of every 16-bit picture do."
        else:
            how = "They are taken for 8-bit pixels and divided by 255, but those of a brighter file would not be."
        problem = f"holds 16-bit values that are all below 256. {how}"
        part.doubts.append(doubt(part.path, problem, [AS_PIXELS, AS_STORED]))
        return field.kind != "picture"
    return all(pixels)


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


def doubt_of_precision(path: str, images: Typed, dtype: torch.dtype) -> str | None:
    """For whole numbers that have more digits than the floating-point ``dtype``."""
    stored, exact = numpy_dtype(images[0].dtype), 2 / torch.finfo(dtype).eps
    if stored.kind not in "iu" or np.iinfo(stored).max <= exact or (largest := largest_value(images[1])) <= exact:
        return None
    problem = f"holds whole numbers up to {largest:,.0f}, but {dtype} rounds those above {exact:,.0f}."
    return doubt(path, problem, [choice("to keep them", dtype=images[0].dtype)])
