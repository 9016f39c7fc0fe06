"""The kernels of the nearest-neighbor and bilinear warps.

``grids`` gives each output pixel a position (x, y), and ``maps`` takes that to a position in the image, where pixel k
covers k to k + 1. A map is a flat 2 x 3 matrix, [[a, b, c], [d, e, f]]. Both have a row for each image, or one for all.
"""

import numpy as np

from ...base.compiling import finite_kernel, inner_kernel, kernel
from ...base.vectors import copier, take_16

# How an image's outline meets the fill: sharply as in Pillow, or fading over one pixel as in torchvision's tensors.
# Given a fill, torchvision weighs the outline twice: once against zeros, and once against the fill.
SHARP, FADING, FADING_TWICE = range(3)

_RUN = 1024  # pixels whose sources are computed together, so that the lists of them stay in the L1 cache

u64 = np.uint64
i32 = np.int32
f32 = np.float32

_copy_4 = copier(4)
_copy_16 = copier(16)


@finite_kernel
def _nearest_sources(matrix: np.ndarray, grid: np.ndarray, height: int, width: int, offsets: np.ndarray) -> None:
    """Write to ``offsets`` each pixel's source, in the image with a one-pixel border that stands for all outside it."""
    a = matrix[0]
    b = matrix[1]
    c = matrix[2]
    d = matrix[3]
    e = matrix[4]
    f = matrix[5]
    for pixel in range(u64(len(offsets))):
        source_x = min(max(a * grid[0, pixel] + b * grid[1, pixel] + (c + f32(1)), f32(0)), f32(width + 1))
        source_y = min(max(d * grid[0, pixel] + e * grid[1, pixel] + (f + f32(1)), f32(0)), f32(height + 1))
        offsets[pixel] = i32(i32(source_y) * i32(width + 2)) + i32(source_x)


@inner_kernel
def _fixed_point_sources(matrix: np.ndarray, grid: np.ndarray, height: int, width: int, offsets: np.ndarray) -> None:
    """Do what ``_nearest_sources`` does, for a map in fixed-point integers with 16 fractional bits."""
    a = matrix[0]
    b = matrix[1]
    c = matrix[2]
    d = matrix[3]
    e = matrix[4]
    f = matrix[5]
    for pixel in range(u64(len(offsets))):
        column = grid[0, pixel]
        row = grid[1, pixel]
        source_x = min(max(i32(i32(a * column + b * row + c) >> 16), i32(-1)), i32(width))
        source_y = min(max(i32(i32(d * column + e * row + f) >> 16), i32(-1)), i32(height))
        offsets[pixel] = i32((source_y + 1) * (width + 2) + source_x + 1)


@inner_kernel
def _take(
    source: np.ndarray, start: int, height: int, width: int, tile: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` with the pixels of one plane at ``offsets``.

    The plane is first copied into ``tile``, whose border has the fill, so that fetching a pixel needs no branch.
    """
    if width < 16:
        for row in range(height):
            for column in range(width):
                tile[u64((row + 1) * (width + 2) + 1 + column)] = source[u64(start + row * width + column)]
    else:
        for vector in range((width + 15) // 16):
            column = min(16 * vector, width - 16)
            for row in range(height):
                _copy_16(tile, (row + 1) * (width + 2) + 1 + column, source, start + row * width + column)
    area = len(offsets)
    for vector in range(area // 16):
        take_16(out, 16 * vector, tile, offsets, 16 * vector)
    for pixel in range(area // 16 * 16, area):
        out[u64(pixel)] = tile[offsets[u64(pixel)]]


@kernel
def nearest(
    source: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grids: np.ndarray,
    tiles: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Warp by nearest neighbor.

    ``source`` is flat, and ``out`` is (count, channels, pixels). ``tiles`` is full of each channel's fill.
    """
    height, width = size
    count, channels, _ = out.shape
    for image in range(count):
        matrix = maps[image if len(maps) > 1 else 0]
        grid = grids[image if len(grids) > 1 else 0]
        _nearest_sources(matrix, grid, height, width, offsets)
        for channel in range(channels):
            start = (image * channels + channel) * height * width
            _take(source, start, height, width, tiles[channel], offsets, out[image, channel])


@kernel
def nearest_as_pillow(
    source: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grid: np.ndarray,
    tiles: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Do what ``nearest`` does in Pillow's fixed-point numbers, which decide a position exactly between two pixels."""
    height, width = size
    count, channels, _ = out.shape
    for image in range(count):
        _fixed_point_sources(maps[image], grid, height, width, offsets)
        for channel in range(channels):
            start = (image * channels + channel) * height * width
            _take(source, start, height, width, tiles[channel], offsets, out[image, channel])


@finite_kernel
def _bilinear_sources(
    matrix: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    height: int,
    width: int,
    is_sharp: bool,
    offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Find the upper left of each output pixel's four source pixels, and three weights.

    ``weights`` gets them in three runs: the weight of the right sources, that of the lower sources, and that of the
    image against the fill. A pixel with no source gets the offset just after the image's last pixel.
    """
    a = matrix[0]
    b = matrix[1]
    c = matrix[2]
    d = matrix[3]
    e = matrix[4]
    f = matrix[5]
    for pixel in range(u64(len(xs))):
        source_x = a * xs[pixel] + b * ys[pixel] + (c - f32(0.5))
        source_y = d * xs[pixel] + e * ys[pixel] + (f - f32(0.5))
        clamped_x = min(max(source_x, f32(0)), f32(width - 1))
        clamped_y = min(max(source_y, f32(0)), f32(height - 1))
        overshoot_x = source_x - clamped_x
        overshoot_y = source_y - clamped_y
        is_inside = (min(overshoot_x, overshoot_y) >= f32(-0.5)) & (max(overshoot_x, overshoot_y) < f32(0.5))
        coverage = max(f32(1) - abs(overshoot_x), f32(0)) * max(f32(1) - abs(overshoot_y), f32(0))
        if is_sharp:
            coverage = f32(1) if is_inside else f32(0)
        left = i32(clamped_x)
        top = i32(clamped_y)
        weights[pixel] = clamped_x - f32(left)
        weights[u64(_RUN) + pixel] = clamped_y - f32(top)
        weights[u64(2 * _RUN) + pixel] = coverage
        offsets[pixel] = i32(i32(top * i32(width)) + left) if coverage > f32(0) else i32(height * width)


@inner_kernel
def _with_neighbors(plane: np.ndarray, width: int, quads: np.ndarray) -> None:
    """Store each pixel with those right of it and below it, so that one load fetches all sources of an output pixel."""
    for pixel in range(u64(len(quads) // 4)):
        start = u64(4) * pixel
        below = pixel + u64(width)
        upper_left = plane[pixel]
        upper_right = plane[pixel + u64(1)]
        lower_left = plane[below]
        lower_right = plane[below + u64(1)]
        quads[start] = upper_left
        quads[start + u64(1)] = upper_right
        quads[start + u64(2)] = lower_left
        quads[start + u64(3)] = lower_right
    # The last column's right neighbors belong to the next row. They have no weight, but a NaN would still spread.
    for last in range(4 * (width - 1), len(quads), 4 * width):
        quads[last + 1] = 0
        quads[last + 3] = 0


@inner_kernel
def _blend(quads: np.ndarray, weights: np.ndarray, color: float, twice: bool, offset: float, out: np.ndarray) -> None:
    """Interpolate each output pixel from its four sources, and blend it with the fill ``color``.

    Integers are rounded down after ``offset`` is added. A negative offset says that ``out`` holds floats.
    """
    real = type(color)
    for pixel in range(u64(len(out))):
        start = u64(4) * pixel
        right_weight = weights[pixel]
        lower_weight = weights[u64(_RUN) + pixel]
        coverage = weights[u64(2 * _RUN) + pixel]
        upper_left = real(quads[start])
        upper_right = real(quads[start + u64(1)])
        lower_left = real(quads[start + u64(2)])
        lower_right = real(quads[start + u64(3)])
        upper = upper_left + (upper_right - upper_left) * right_weight
        lower = lower_left + (lower_right - lower_left) * right_weight
        interpolated = upper + (lower - upper) * lower_weight
        image_weight = coverage * coverage if twice else coverage
        value = interpolated * image_weight + (f32(1) - coverage) * color
        out[pixel] = np.floor(value + real(offset)) if offset >= 0 else value


@kernel
def _bilinear(
    planes: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grids: np.ndarray,
    fill: np.ndarray,
    outline: int,
    offset: float,
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    height, width = size
    count, channels, area = out.shape
    plane, quads, picked, offsets, weights = scratch
    for image in range(count):
        matrix = maps[image if len(maps) > 1 else 0]
        grid = grids[image if len(grids) > 1 else 0]
        for channel in range(channels):
            source = planes[image, channel]
            for pixel in range(u64(height * width)):
                plane[pixel] = source[pixel]
            _with_neighbors(plane, width, quads[channel][: 4 * height * width])
        for first in range(0, area, _RUN):
            end = min(first + _RUN, area)
            xs = grid[0][first:end]
            ys = grid[1][first:end]
            _bilinear_sources(matrix, xs, ys, height, width, outline == SHARP, offsets, weights)
            for channel in range(channels):
                neighbors = quads[channel]
                for pixel in range(end - first):
                    _copy_4(picked, 4 * pixel, neighbors, 4 * np.int64(offsets[u64(pixel)]))
                _blend(picked, weights, fill[channel], outline == FADING_TWICE, offset, out[image, channel][first:end])


def bilinear(
    images: np.ndarray, maps: np.ndarray, grids: np.ndarray, fill: np.ndarray, outline: int, out: np.ndarray
) -> None:
    """Warp by bilinear interpolation into ``out``, (count, channels, pixels). It computes in the dtype of ``fill``."""
    count, channels, height, width = images.shape
    plane = np.zeros(height * width + width + 1, images.dtype)
    quads = np.zeros((channels, 4 * height * width + 4), images.dtype)
    picked = np.empty(4 * _RUN, images.dtype)
    offsets = np.empty(_RUN, np.uint32)
    weights = np.empty(3 * _RUN, f32)
    scratch = (plane, quads, picked, offsets, weights)
    if images.dtype.kind == "f":
        offset = -1.0  # no rounding
    elif outline == SHARP:
        offset = 0.0  # Pillow rounds down.
    else:
        offset = 0.5
    _bilinear(images.reshape(count, channels, -1), (height, width), maps, grids, fill, outline, offset, scratch, out)


@kernel
def project(homographies: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    """Map the positions of ``grid`` through each 3 x 3 matrix. A position at infinity becomes one outside the image."""
    for image in range(len(out)):
        matrix = homographies[image]
        xs = out[image, 0]
        ys = out[image, 1]
        a = matrix[0, 0]
        b = matrix[0, 1]
        c = matrix[0, 2]
        d = matrix[1, 0]
        e = matrix[1, 1]
        f = matrix[1, 2]
        g = matrix[2, 0]
        h = matrix[2, 1]
        i = matrix[2, 2]
        for pixel in range(u64(len(xs))):
            column = grid[0, pixel]
            row = grid[1, pixel]
            scale = 1.0 / (g * column + h * row + i)
            source_x = (a * column + b * row + c) * scale
            source_y = (d * column + e * row + f) * scale
            is_finite = abs(source_x) + abs(source_y) < 1e9
            xs[pixel] = source_x if is_finite else -2.0
            ys[pixel] = source_y if is_finite else -2.0
