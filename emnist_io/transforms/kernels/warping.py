"""The loops that warp.

``grids`` gives each new pixel a place (x, y), and ``maps`` takes that to a place in the image, where pixel k covers k
to k + 1. A map is a 2 x 3 matrix, flat. Both have a row for each image, or one for all.
"""

import numpy as np

from ...base.compiling import finite_kernel, inner_kernel, kernel
from ...base.vectors import copier, take_16

# How an image's outline meets the fill: sharply as in Pillow, or fading over one pixel as in torchvision's tensors.
# Given a fill, torchvision weighs the outline twice: once against zeros, and once against the fill.
SHARP, FADING, FADING_TWICE = range(3)

_RUN = 1024  # pixels whose sources are worked out together, so that the lists of them stay in the first-level cache

u64, i32, f32 = np.uint64, np.int32, np.float32

_copy_4, _copy_16 = copier(4), copier(16)


@finite_kernel
def _nearest_places(motion: np.ndarray, grid: np.ndarray, height: int, width: int, places: np.ndarray) -> None:
    """Where each pixel comes from, in the image with a border of one pixel that stands for all outside it."""
    a, b, c, d, e, f = motion[0], motion[1], motion[2], motion[3], motion[4], motion[5]
    for pixel in range(u64(len(places))):
        x = min(max(a * grid[0, pixel] + b * grid[1, pixel] + (c + f32(1)), f32(0)), f32(width + 1))
        y = min(max(d * grid[0, pixel] + e * grid[1, pixel] + (f + f32(1)), f32(0)), f32(height + 1))
        places[pixel] = i32(i32(y) * i32(width + 2)) + i32(x)


@inner_kernel
def _fixed_point_places(motion: np.ndarray, grid: np.ndarray, height: int, width: int, places: np.ndarray) -> None:
    """As ``_nearest_places``, for a map in integers with 16 bits after the point."""
    a, b, c, d, e, f = motion[0], motion[1], motion[2], motion[3], motion[4], motion[5]
    for pixel in range(u64(len(places))):
        column, row = grid[0, pixel], grid[1, pixel]
        x = min(max(i32(i32(a * column + b * row + c) >> 16), i32(-1)), i32(width))
        y = min(max(i32(i32(d * column + e * row + f) >> 16), i32(-1)), i32(height))
        places[pixel] = i32((y + 1) * (width + 2) + x + 1)


@inner_kernel
def _take(
    source: np.ndarray, start: int, height: int, width: int, tile: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """One plane is copied into ``tile``, whose border has the fill, so that fetching its pixels needs no branch."""
    if width < 16:
        for row in range(height):
            for column in range(width):
                tile[u64((row + 1) * (width + 2) + 1 + column)] = source[u64(start + row * width + column)]
    else:
        for piece in range((width + 15) // 16):
            column = min(16 * piece, width - 16)
            for row in range(height):
                _copy_16(tile, (row + 1) * (width + 2) + 1 + column, source, start + row * width + column)
    area = len(places)
    for piece in range(area // 16):
        take_16(out, 16 * piece, tile, places, 16 * piece)
    for pixel in range(area // 16 * 16, area):
        out[u64(pixel)] = tile[places[u64(pixel)]]


@kernel
def nearest(
    source: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grids: np.ndarray,
    tiles: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """``source`` is flat, and ``out`` is (count, channels, pixels). ``tiles`` is full of each channel's fill."""
    height, width = size
    count, channels, _ = out.shape
    for image in range(count):
        motion, grid = maps[image if len(maps) > 1 else 0], grids[image if len(grids) > 1 else 0]
        _nearest_places(motion, grid, height, width, places)
        for channel in range(channels):
            start = (image * channels + channel) * height * width
            _take(source, start, height, width, tiles[channel], places, out[image, channel])


@kernel
def nearest_as_pillow(
    source: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grid: np.ndarray,
    tiles: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """As ``nearest``, in Pillow's fixed-point numbers, which decide for a place that is exactly between two pixels."""
    height, width = size
    count, channels, _ = out.shape
    for image in range(count):
        _fixed_point_places(maps[image], grid, height, width, places)
        for channel in range(channels):
            start = (image * channels + channel) * height * width
            _take(source, start, height, width, tiles[channel], places, out[image, channel])


@finite_kernel
def _bilinear_places(
    motion: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    height: int,
    width: int,
    is_sharp: bool,
    places: np.ndarray,
    shares: np.ndarray,
) -> None:
    """For each new pixel, finds the upper left of its four source pixels, and three weights.

    ``shares`` gets them in three runs: the weight of the right sources, that of the lower sources, and that of the
    image against the fill. A pixel with no source gets the place just after the image's last pixel.
    """
    a, b, c, d, e, f = motion[0], motion[1], motion[2], motion[3], motion[4], motion[5]
    for pixel in range(u64(len(xs))):
        x = a * xs[pixel] + b * ys[pixel] + (c - f32(0.5))
        y = d * xs[pixel] + e * ys[pixel] + (f - f32(0.5))
        near_x, near_y = min(max(x, f32(0)), f32(width - 1)), min(max(y, f32(0)), f32(height - 1))
        off_x, off_y = x - near_x, y - near_y
        is_inside = (min(off_x, off_y) >= f32(-0.5)) & (max(off_x, off_y) < f32(0.5))
        faded = max(f32(1) - abs(off_x), f32(0)) * max(f32(1) - abs(off_y), f32(0))
        share = (f32(1) if is_inside else f32(0)) if is_sharp else faded
        left, top = i32(near_x), i32(near_y)
        shares[pixel], shares[u64(_RUN) + pixel] = near_x - f32(left), near_y - f32(top)
        shares[u64(2 * _RUN) + pixel] = share
        places[pixel] = i32(i32(top * i32(width)) + left) if share > f32(0) else i32(height * width)


@inner_kernel
def _with_neighbors(plane: np.ndarray, width: int, fours: np.ndarray) -> None:
    """Puts each pixel next to those right of it and below it, so that one load fetches all sources of a new pixel."""
    for pixel in range(u64(len(fours) // 4)):
        at, below = u64(4) * pixel, pixel + u64(width)
        one, two, three, four = plane[pixel], plane[pixel + u64(1)], plane[below], plane[below + u64(1)]
        fours[at], fours[at + u64(1)], fours[at + u64(2)], fours[at + u64(3)] = one, two, three, four
    # The last column's right neighbors belong to the next row. They have no weight, but a NaN would still spread.
    for last in range(4 * (width - 1), len(fours), 4 * width):
        fours[last + 1] = fours[last + 3] = 0


@inner_kernel
def _blend(fours: np.ndarray, shares: np.ndarray, color: float, twice: bool, offset: float, out: np.ndarray) -> None:
    """Whole numbers are rounded down after ``offset`` is added. A negative offset says that ``out`` holds floats."""
    real = type(color)
    for pixel in range(u64(len(out))):
        at = u64(4) * pixel
        across, down, share = shares[pixel], shares[u64(_RUN) + pixel], shares[u64(2 * _RUN) + pixel]
        upper, right = real(fours[at]), real(fours[at + u64(1)])
        lower, lower_right = real(fours[at + u64(2)]), real(fours[at + u64(3)])
        upper, lower = upper + (right - upper) * across, lower + (lower_right - lower) * across
        value = (upper + (lower - upper) * down) * (share * share if twice else share) + (f32(1) - share) * color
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
    room: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    height, width = size
    count, channels, area = out.shape
    plane, fours, picked, places, shares = room
    for image in range(count):
        motion, grid = maps[image if len(maps) > 1 else 0], grids[image if len(grids) > 1 else 0]
        for channel in range(channels):
            source = planes[image, channel]
            for pixel in range(u64(height * width)):
                plane[pixel] = source[pixel]
            _with_neighbors(plane, width, fours[channel][: 4 * height * width])
        for first in range(0, area, _RUN):
            end = min(first + _RUN, area)
            xs, ys = grid[0][first:end], grid[1][first:end]
            _bilinear_places(motion, xs, ys, height, width, outline == SHARP, places, shares)
            for channel in range(channels):
                neighbors = fours[channel]
                for pixel in range(end - first):
                    _copy_4(picked, 4 * pixel, neighbors, 4 * np.int64(places[u64(pixel)]))
                _blend(picked, shares, fill[channel], outline == FADING_TWICE, offset, out[image, channel][first:end])


def bilinear(
    images: np.ndarray, maps: np.ndarray, grids: np.ndarray, fill: np.ndarray, outline: int, out: np.ndarray
) -> None:
    """``out`` is (count, channels, pixels). The sums are made in the dtype of ``fill``."""
    count, channels, height, width = images.shape
    plane = np.zeros(height * width + width + 1, images.dtype)
    fours = np.zeros((channels, 4 * height * width + 4), images.dtype)
    room = plane, fours, np.empty(4 * _RUN, images.dtype), np.empty(_RUN, np.uint32), np.empty(3 * _RUN, f32)
    rounding = 0.0 if outline == SHARP else 0.5  # Pillow rounds down.
    offset = -1.0 if images.dtype.kind == "f" else rounding
    _bilinear(images.reshape(count, channels, -1), (height, width), maps, grids, fill, outline, offset, room, out)


@kernel
def project(homographies: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    """Takes the places of ``grid`` through each 3 x 3 matrix. A place at infinity becomes one outside the image."""
    for image in range(len(out)):
        matrix, xs, ys = homographies[image], out[image, 0], out[image, 1]
        a, b, c = matrix[0, 0], matrix[0, 1], matrix[0, 2]
        d, e, f = matrix[1, 0], matrix[1, 1], matrix[1, 2]
        g, h, i = matrix[2, 0], matrix[2, 1], matrix[2, 2]
        for pixel in range(u64(len(xs))):
            column, row = grid[0, pixel], grid[1, pixel]
            scale = 1.0 / (g * column + h * row + i)
            x, y = (a * column + b * row + c) * scale, (d * column + e * row + f) * scale
            is_finite = abs(x) + abs(y) < 1e9
            xs[pixel] = x if is_finite else -2.0
            ys[pixel] = y if is_finite else -2.0
