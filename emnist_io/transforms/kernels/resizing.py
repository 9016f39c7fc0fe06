"""Resizing with a filter, as one pass along the rows and one along the columns.

This one kernel serves large decoded images too. Unlike torch's resize, it equals Pillow's to the last bit, has Lanczos,
and writes straight into the batch.
"""

import numpy as np
import PIL
from numpy.typing import DTypeLike

from ...base.compiling import inner_kernel, kernel
from ...base.vectors import FIXED_POINT_BITS, transpose_16, weigh_16

# Each filter's number is how many pixels it reaches to either side.
BILINEAR = 1
BICUBIC = 2
LANCZOS = 3

# Where the results are rounded. Bytes are clipped too, so the order of the passes then matters.
ONCE, AFTER_EACH_PASS, AS_PILLOW = range(3)
# Pillow 13 chooses the order of the two passes by the sizes, so the kernel does too when that version is installed.
_PILLOW_CHOOSES_ORDER = int(PIL.__version__.partition(".")[0]) >= 13

u64 = np.uint64


@inner_kernel
def _weight(distance: float, kind: int, antialias: bool) -> float:
    """Return the filter's weight for a source pixel at ``distance``."""
    if distance >= kind:
        return 0.0
    if kind == BILINEAR:
        return 1.0 - distance
    if kind == LANCZOS:
        angle = np.pi * distance
        if distance > 1e-9:
            return 3.0 * np.sin(angle) * np.sin(angle / 3.0) / (angle * angle)
        return 1.0
    slope = -0.5 if antialias else -0.75  # Pillow's, and that of torch without antialiasing
    if distance < 1.0:
        return ((slope + 2.0) * distance - (slope + 3.0)) * distance * distance + 1.0
    return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * slope


@inner_kernel
def _taps(length: int, kind: int, antialias: bool, raw: np.ndarray, spans: np.ndarray, taps: np.ndarray) -> None:
    """Compute the weights (taps) that resize ``length`` pixels to ``len(spans)`` pixels.

    Output pixel k is the sum of ``spans[k, 1]`` source pixels from ``spans[k, 0]``, weighted by ``taps[k]``.
    ``raw`` is scratch for one pixel's weights in float64.
    """
    scale = length / len(spans)
    stretch = scale if antialias and scale > 1.0 else 1.0
    is_fixed_point = taps.dtype.type(0.5) == 0
    last = length - 1
    for pixel in range(len(spans)):
        center = (pixel + 0.5) * scale
        first = 0
        count = 0
        total = 0.0
        for position in range(int(np.floor(center - kind * stretch + 0.5)), int(center + kind * stretch + 0.5)):
            inside = position
            if position < 0:
                inside = 0
            elif position > last:
                inside = last
            weight = _weight(abs(position + 0.5 - center) * (1.0 / stretch), kind, antialias)
            # Pillow leaves out what lies past the edge. Without antialiasing, torch repeats the edge.
            if weight == 0.0 or (antialias and inside != position):
                continue
            if count == 0:
                first = inside
            while count <= inside - first:
                raw[u64(count)] = 0.0
                count += 1
            raw[u64(count - 1)] += weight
            total += weight
        spans[u64(pixel), 0] = first
        spans[u64(pixel), 1] = count
        unit = (1 << FIXED_POINT_BITS if is_fixed_point else 1) / total
        for tap in range(u64(count)):
            weight = raw[tap] * unit
            if is_fixed_point:  # The store truncates, so this rounds to the nearest integer.
                weight += 0.5 if weight > 0 else -0.5
            taps[u64(pixel), tap] = weight


@inner_kernel
def _transpose(
    target: np.ndarray, to: int, pitch: int, source: np.ndarray, start: int, stride: int, rows: int, columns: int
) -> None:
    """Transpose a strip that has at most 16 rows or at most 16 columns."""
    if rows < 16 or columns < 16:
        for row in range(rows):
            for column in range(columns):
                target[u64(to + column * pitch + row)] = source[u64(start + row * stride + column)]
        return
    for block in range(0, rows + columns - 16, 16):  # The last block overlaps the one before it.
        row = min(block, rows - 16)
        column = min(block, columns - 16)
        transpose_16(target, to + column * pitch + row, pitch, source, start + row * stride + column, stride)


@inner_kernel
def _along_rows(
    source: np.ndarray,
    start: int,
    stride: int,
    shape: tuple[int, int, int],
    spans: np.ndarray,
    taps: np.ndarray,
    transposed: np.ndarray,
    line: np.ndarray,
    target: np.ndarray,
    to: int,
) -> None:
    """Resize from (rows, columns, bands) to (bands, rows, new columns). Transposed strips do 16 rows at once."""
    rows, columns, bands = shape
    width = len(spans)
    strip = min(rows, 16)
    # Numba would compile the callee once more for a literal argument.
    zero = np.int64(0)
    sixteen = np.int64(16)
    for next_row in range(0, rows, 16):
        row = min(next_row, rows - strip)
        _transpose(transposed, zero, sixteen, source, start + row * stride, stride, strip, columns * bands)
        for band in range(bands):
            for pixel in range(width):
                first = 16 * (spans[u64(pixel), 0] * bands + band)
                count = spans[u64(pixel), 1]
                weigh_16(line, 16 * pixel, transposed, first, 16 * bands, taps, pixel * taps.shape[1], count)
            _transpose(target, to + (band * rows + row) * width, width, line, zero, sixteen, width, strip)


@inner_kernel
def _along_columns(
    source: np.ndarray,
    start: int,
    stride: int,
    length: int,
    spans: np.ndarray,
    taps: np.ndarray,
    padded: np.ndarray,
    line: np.ndarray,
    target: np.ndarray,
    to: int,
) -> None:
    """Resize from rows of ``length`` values to ``len(spans)`` such rows."""
    for row in range(len(spans)):
        first = start + spans[u64(row), 0] * stride
        count = spans[u64(row), 1]
        weights = row * taps.shape[1]
        if length >= 16:
            for next_column in range(0, length, 16):
                column = min(next_column, length - 16)
                weigh_16(target, to + row * length + column, source, first + column, stride, taps, weights, count)
            continue
        for tap in range(count):  # A vector would reach past the end of the source.
            for column in range(length):
                padded[u64(16 * tap + column)] = source[u64(first + tap * stride + column)]
        weigh_16(line, 0, padded, 0, 16, taps, weights, count)
        for column in range(length):
            target[u64(to + row * length + column)] = line[u64(column)]


@kernel
def _resize(
    images: np.ndarray,
    shape: tuple[int, int, int, int, int],
    boxes: np.ndarray,
    kinds: np.ndarray,
    antialias: bool,
    chooses_order: bool,
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    count, planes, source_height, source_width, bands = shape
    between, row_taps, column_taps, raw, spans, like_images, like_between = scratch
    height = len(row_taps)
    width = len(column_taps)
    stride = source_width * bands
    zero = np.int64(0)
    row_spans = spans[:height]
    column_spans = spans[height:]
    for image in range(count):
        box = boxes[image if len(boxes) > 1 else 0]
        top = box[0]
        left = box[1]
        rows = box[2]
        columns = box[3]
        if image < len(boxes) or image < len(kinds):
            kind = kinds[image if len(kinds) > 1 else 0]
            _taps(rows, kind, antialias, raw, row_spans, row_taps)
            _taps(columns, kind, antialias, raw, column_spans, column_taps)
        for plane in range(image * planes, (image + 1) * planes):
            start = (plane * source_height + top) * stride + left * bands
            to = plane * bands * height * width
            if chooses_order and rows > height and rows - height > 2 * (columns - width):
                length = columns * bands
                half_done = (height, columns, bands)
                _along_columns(
                    images, start, stride, length, row_spans, row_taps, like_images, like_between, between, zero
                )
                _along_rows(
                    between, zero, length, half_done, column_spans, column_taps, like_between, like_images, out, to
                )
                continue
            box_shape = rows, columns, bands
            _along_rows(
                images, start, stride, box_shape, column_spans, column_taps, like_images, like_between, between, zero
            )
            for band in range(bands):
                start = band * rows * width
                place = to + band * height * width
                _along_columns(between, start, width, width, row_spans, row_taps, like_between, like_images, out, place)


def resample(
    images: np.ndarray, boxes: np.ndarray, kinds: np.ndarray, antialias: bool, rounding: int, out: np.ndarray
) -> None:
    """Resize each image's box (top, left, height, width) with its kind of filter.

    ``images`` is (count, planes, height, width, bands), so its channels may come first or last, and ``out`` is (count,
    channels, height, width). Both are contiguous. ``boxes`` and ``kinds`` have a row for each image, or one for all.
    """
    _, _, source_height, source_width, bands = images.shape
    height, width = out.shape[2:]
    tap_dtype: DTypeLike
    between_dtype: DTypeLike
    if rounding == ONCE:
        tap_dtype = np.promote_types(images.dtype, np.float32)
        between_dtype = tap_dtype
    else:
        tap_dtype = np.int32  # fixed point
        between_dtype = np.uint8
    between = np.empty(bands * max(source_height * width, height * source_width), between_dtype)  # after the first pass
    row_taps = np.empty((height, 2 * LANCZOS * (source_height // height + 1) + 1), tap_dtype)
    column_taps = np.empty((width, 2 * LANCZOS * (source_width // width + 1) + 1), tap_dtype)
    raw = np.empty(row_taps.shape[1] + column_taps.shape[1])
    spans = np.empty((height + width, 2), np.int64)
    strip_size = 16 * max(source_width * bands, width, row_taps.shape[1])
    like_images = np.empty(strip_size, images.dtype)  # a strip in each of the two dtypes
    like_between = np.empty(strip_size, between_dtype)
    scratch = (between, row_taps, column_taps, raw, spans, like_images, like_between)
    chooses_order = rounding == AS_PILLOW and _PILLOW_CHOOSES_ORDER
    _resize(images.reshape(-1), images.shape, boxes, kinds, antialias, chooses_order, scratch, out.reshape(-1))
