"""Pillow's bicubic warp. ``warping`` says what ``maps`` and ``grids`` are."""

import numpy as np

from ...base.compiling import finite_kernel, inner_kernel, kernel
from ...base.vectors import copier

_RUN = 512  # pixels whose sources are worked out together, so that the lists of them stay in the first-level cache
_BORDER = 2  # pixels by which the edge is repeated, so that every place has its 4 x 4 sources

u64, i32, f32 = np.uint64, np.int32, np.float32

_copy_4 = copier(4)


@finite_kernel
def _places(
    motion: np.ndarray, xs: np.ndarray, ys: np.ndarray, height: int, width: int, places: np.ndarray, shares: np.ndarray
) -> None:
    """Each new pixel's first source in the bordered image. ``shares`` gets its fractions, and whether it is inside."""
    a, b, c, d, e, f = motion[0], motion[1], motion[2], motion[3], motion[4], motion[5]
    for pixel in range(u64(len(xs))):
        x = a * xs[pixel] + b * ys[pixel] + c
        y = d * xs[pixel] + e * ys[pixel] + f
        is_inside = (x >= f32(0)) & (x < f32(width)) & (y >= f32(0)) & (y < f32(height))
        x = x + f32(0.5) if is_inside else f32(0)
        y = y + f32(0.5) if is_inside else f32(0)
        left, top = i32(x), i32(y)
        shares[pixel], shares[u64(_RUN) + pixel] = x - f32(left), y - f32(top)
        shares[u64(2 * _RUN) + pixel] = f32(1) if is_inside else f32(0)
        places[pixel] = i32(i32(top * i32(width + 2 * _BORDER)) + left)


@inner_kernel
def _cubic(one: float, two: float, three: float, four: float, past: float) -> float:
    """The value at ``past`` of the way from the second of four values to the third."""
    curve = (one - two) + (one - two) + three - four + past * (two - one - three + four)
    return two + past * (three - one + past * curve)


@inner_kernel
def _across(fours: np.ndarray, shares: np.ndarray, sums: np.ndarray) -> None:
    real = sums.dtype.type
    for pixel in range(u64(len(sums))):
        at = u64(4) * pixel
        one, two = real(fours[at]), real(fours[at + u64(1)])
        sums[pixel] = _cubic(one, two, real(fours[at + u64(2)]), real(fours[at + u64(3)]), real(shares[pixel]))


@inner_kernel
def _down(rows: np.ndarray, shares: np.ndarray, color: float, limits: np.ndarray, out: np.ndarray) -> None:
    real, least, most = rows.dtype.type, limits[0], limits[1]
    for pixel in range(u64(len(out))):
        value = _cubic(rows[0, pixel], rows[1, pixel], rows[2, pixel], rows[3, pixel], real(shares[u64(_RUN) + pixel]))
        value = least if value < least else most if value > most else value
        out[pixel] = value if shares[u64(2 * _RUN) + pixel] > 0 else color


@kernel
def _warp(
    bordered: np.ndarray,
    size: tuple[int, int],
    maps: np.ndarray,
    grids: np.ndarray,
    fill: np.ndarray,
    limits: np.ndarray,
    room: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    height, width = size
    count, channels, area = out.shape
    picked, places, shares, rows = room
    for image in range(count):
        motion, grid = maps[image if len(maps) > 1 else 0], grids[image if len(grids) > 1 else 0]
        for first in range(0, area, _RUN):
            end = min(first + _RUN, area)
            _places(motion, grid[0][first:end], grid[1][first:end], height, width, places, shares)
            for channel in range(channels):
                plane = bordered[image, channel]
                for row in range(4):
                    for pixel in range(end - first):
                        _copy_4(picked, 4 * pixel, plane, np.int64(places[u64(pixel)]) + row * (width + 2 * _BORDER))
                    _across(picked, shares, rows[row][: end - first])
                _down(rows, shares, fill[channel], limits, out[image, channel][first:end])


def warp(images: np.ndarray, maps: np.ndarray, grids: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """``out`` is (count, channels, pixels). The sums are made in the dtype of ``fill``. Integers are clipped."""
    count, channels, height, width = images.shape
    bordered = np.pad(images, ((0, 0), (0, 0), (_BORDER, _BORDER), (_BORDER, _BORDER)), "edge")
    is_float = images.dtype.kind == "f"
    limits = (-np.inf, np.inf) if is_float else (np.iinfo(images.dtype).min, np.iinfo(images.dtype).max)
    picked, rows = np.empty(4 * _RUN, images.dtype), np.empty((4, _RUN), fill.dtype)
    room = picked, np.empty(_RUN, np.uint32), np.empty(3 * _RUN, f32), rows
    _warp(
        bordered.reshape(count, channels, -1),
        (height, width),
        maps,
        grids,
        fill,
        np.array(limits, fill.dtype),
        room,
        out,
    )
