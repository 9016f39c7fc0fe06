"""Pillow's bicubic warp. ``warping`` says what ``maps`` and ``grids`` are."""

import numpy as np

from ...base.compiling import finite_kernel, inner_kernel, kernel
from ...base.vectors import copier

_RUN = 512  # pixels whose sources are computed together, so that the lists of them stay in the L1 cache
_BORDER = 2  # pixels by which the edge is repeated, so that every position has its 4 x 4 sources

u64 = np.uint64
i32 = np.int32
f32 = np.float32

_copy_4 = copier(4)


@finite_kernel
def _find_sources(
    matrix: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    height: int,
    width: int,
    offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write to ``offsets`` each output pixel's first source in the bordered image.

    ``weights`` gets three runs of ``_RUN`` values: the fractional x, the fractional y, and 1 where the pixel is inside.
    """
    a = matrix[0]
    b = matrix[1]
    c = matrix[2]
    d = matrix[3]
    e = matrix[4]
    f = matrix[5]
    for pixel in range(u64(len(xs))):
        source_x = a * xs[pixel] + b * ys[pixel] + c
        source_y = d * xs[pixel] + e * ys[pixel] + f
        is_inside = (source_x >= f32(0)) & (source_x < f32(width)) & (source_y >= f32(0)) & (source_y < f32(height))
        source_x = source_x + f32(0.5) if is_inside else f32(0)
        source_y = source_y + f32(0.5) if is_inside else f32(0)
        left = i32(source_x)
        top = i32(source_y)
        weights[pixel] = source_x - f32(left)
        weights[u64(_RUN) + pixel] = source_y - f32(top)
        weights[u64(2 * _RUN) + pixel] = f32(1) if is_inside else f32(0)
        offsets[pixel] = i32(i32(top * i32(width + 2 * _BORDER)) + left)


@inner_kernel
def _cubic(p0: float, p1: float, p2: float, p3: float, fraction: float) -> float:
    """Interpolate four consecutive values, at ``fraction`` of the way from ``p1`` to ``p2``."""
    curve = (p0 - p1) + (p0 - p1) + p2 - p3 + fraction * (p1 - p0 - p2 + p3)
    return p1 + fraction * (p2 - p0 + fraction * curve)


@inner_kernel
def _interpolate_x(quads: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Interpolate one row of sources for each output pixel. ``quads`` has four values for each."""
    real = sums.dtype.type
    for pixel in range(u64(len(sums))):
        start = u64(4) * pixel
        p0 = real(quads[start])
        p1 = real(quads[start + u64(1)])
        p2 = real(quads[start + u64(2)])
        p3 = real(quads[start + u64(3)])
        sums[pixel] = _cubic(p0, p1, p2, p3, real(weights[pixel]))


@inner_kernel
def _interpolate_y(rows: np.ndarray, weights: np.ndarray, color: float, limits: np.ndarray, out: np.ndarray) -> None:
    """Interpolate between the four ``rows``, and clip to ``limits``. A pixel outside the image gets ``color``."""
    real = rows.dtype.type
    low = limits[0]
    high = limits[1]
    for pixel in range(u64(len(out))):
        value = _cubic(rows[0, pixel], rows[1, pixel], rows[2, pixel], rows[3, pixel], real(weights[u64(_RUN) + pixel]))
        if value < low:
            value = low
        elif value > high:
            value = high
        out[pixel] = value if weights[u64(2 * _RUN) + pixel] > 0 else color


@kernel
def _warp(
    bordered: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grids: np.ndarray,
    fill: np.ndarray,
    limits: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    height, width = size
    count, channels, area = out.shape
    quads, offsets, weights, rows = scratch
    for image in range(count):
        matrix = maps[image if len(maps) > 1 else 0]
        grid = grids[image if len(grids) > 1 else 0]
        for first in range(0, area, _RUN):
            end = min(first + _RUN, area)
            _find_sources(matrix, grid[0][first:end], grid[1][first:end], height, width, offsets, weights)
            for channel in range(channels):
                plane = bordered[image, channel]
                for row in range(4):
                    for pixel in range(end - first):
                        _copy_4(quads, 4 * pixel, plane, np.int64(offsets[u64(pixel)]) + row * (width + 2 * _BORDER))
                    _interpolate_x(quads, weights, rows[row][: end - first])
                _interpolate_y(rows, weights, fill[channel], limits, out[image, channel][first:end])


def warp(images: np.ndarray, maps: np.ndarray, grids: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """Warp into ``out``, which is (count, channels, pixels). It computes in ``fill``'s dtype, and clips integers."""
    count, channels, height, width = images.shape
    bordered = np.pad(images, ((0, 0), (0, 0), (_BORDER, _BORDER), (_BORDER, _BORDER)), "edge")
    if images.dtype.kind == "f":
        limits = np.array((-np.inf, np.inf), fill.dtype)
    else:
        limits = np.array((np.iinfo(images.dtype).min, np.iinfo(images.dtype).max), fill.dtype)
    quads = np.empty(4 * _RUN, images.dtype)
    offsets = np.empty(_RUN, np.uint32)
    weights = np.empty(3 * _RUN, f32)
    rows = np.empty((4, _RUN), fill.dtype)
    scratch = (quads, offsets, weights, rows)
    _warp(bordered.reshape(count, channels, -1), (height, width), maps, grids, fill, limits, scratch, out)
