"""The loops that warp and resize. Indices are unsigned, because Numba tests each signed one for being negative."""

import numpy as np

from ..base.compiling import finite_kernel, kernel
from ..base.vectors import copier, take_16

_RUN = 1024  # pixels whose sources are worked out together, so that the lists of them stay in the first-level cache

u64, i32, f32 = np.uint64, np.int32, np.float32

_copy_4, _copy_16 = copier(4), copier(16)


@finite_kernel
def _nearest_places(motion: np.ndarray, grid: np.ndarray, height: int, width: int, places: np.ndarray) -> None:
    """Where each pixel comes from, in the image with a border of one pixel that stands for all outside it."""
    a, b, c, d, e, f = motion
    for pixel in range(u64(len(places))):
        x = min(max(a * grid[0, pixel] + b * grid[1, pixel] + (c + f32(1)), f32(0)), f32(width + 1))
        y = min(max(d * grid[0, pixel] + e * grid[1, pixel] + (f + f32(1)), f32(0)), f32(height + 1))
        places[pixel] = i32(i32(y) * i32(width + 2)) + i32(x)


@kernel
def warp_nearest(images: np.ndarray, maps: np.ndarray, grid: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """``maps[i]`` takes each pixel's place in ``grid`` to a place in image i, where pixel k covers k to k + 1."""
    count, channels, height, width = images.shape
    area, tile_area = height * width, (height + 2) * (width + 2)
    source, target = images.reshape(-1), out.reshape(-1)
    # Each image is copied into a border of the fill, so that the loop that fetches pixels needs no branch.
    tiles, places = np.repeat(fill, tile_area), np.empty(area, np.uint32)
    for image in range(count):
        _nearest_places(maps[image], grid, height, width, places)
        for channel in range(channels):
            start, tile = (image * channels + channel) * area, tiles[channel * tile_area :]
            if width < 16:
                for row in range(height):
                    for column in range(width):
                        tile[u64((row + 1) * (width + 2) + 1 + column)] = source[u64(start + row * width + column)]
            else:
                for piece in range((width + 15) // 16):
                    column = min(16 * piece, width - 16)
                    for row in range(height):
                        _copy_16(tile, (row + 1) * (width + 2) + 1 + column, source, start + row * width + column)
            for piece in range(area // 16):
                take_16(target, start + 16 * piece, tile, places, 16 * piece)
            for pixel in range(area // 16 * 16, area):
                target[u64(start + pixel)] = tile[places[u64(pixel)]]


@finite_kernel
def _bilinear_places(
    motion: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    height: int,
    width: int,
    hard: bool,
    places: np.ndarray,
    shares: np.ndarray,
) -> None:
    """For each new pixel, finds the upper left of its four source pixels, and three weights.

    ``shares`` gets them in three runs: the weight of the right sources, that of the lower sources, and that of the
    image against the fill. A pixel with no source gets the place just after the image's last pixel.
    """
    a, b, c, d, e, f = motion
    for pixel in range(u64(len(xs))):
        x = a * xs[pixel] + b * ys[pixel] + (c - f32(0.5))
        y = d * xs[pixel] + e * ys[pixel] + (f - f32(0.5))
        near_x, near_y = min(max(x, f32(0)), f32(width - 1)), min(max(y, f32(0)), f32(height - 1))
        off_x, off_y = abs(x - near_x), abs(y - near_y)
        sharp = f32(1) if max(off_x, off_y) < f32(0.5) else f32(0)
        share = sharp if hard else max(f32(1) - off_x, f32(0)) * max(f32(1) - off_y, f32(0))
        left, top = i32(near_x), i32(near_y)
        shares[pixel], shares[u64(_RUN) + pixel] = near_x - f32(left), near_y - f32(top)
        shares[u64(2 * _RUN) + pixel] = share
        places[pixel] = i32(i32(top * i32(width)) + left) if share > f32(0) else i32(height * width)


@kernel
def _with_neighbours(plane: np.ndarray, width: int, fours: np.ndarray) -> None:
    """Puts each pixel next to those right of it and below it, so that one load fetches all sources of a new pixel."""
    for pixel in range(u64(len(fours) // 4)):
        at, below = u64(4) * pixel, pixel + u64(width)
        one, two, three, four = plane[pixel], plane[pixel + u64(1)], plane[below], plane[below + u64(1)]
        fours[at], fours[at + u64(1)], fours[at + u64(2)], fours[at + u64(3)] = one, two, three, four
    # The last column's right neighbours belong to the next row. They have no weight, but a NaN would still spread.
    for last in range(4 * (width - 1), len(fours), 4 * width):
        fours[last + 1] = fours[last + 3] = 0


@kernel
def _blend(fours: np.ndarray, shares: np.ndarray, fill: np.ndarray, sums: np.ndarray) -> None:
    real, colour = fill.dtype.type, fill[0]
    for pixel in range(u64(len(sums))):
        at, across, down, share = (
            u64(4) * pixel,
            shares[pixel],
            shares[u64(_RUN) + pixel],
            shares[u64(2 * _RUN) + pixel],
        )
        upper, right = real(fours[at]), real(fours[at + u64(1)])
        lower, lower_right = real(fours[at + u64(2)]), real(fours[at + u64(3)])
        upper, lower = upper + (right - upper) * across, lower + (lower_right - lower) * across
        # torchvision weighs the outline twice: once against zeros, and once against the fill.
        sums[pixel] = (upper + (lower - upper) * down) * (share * share) + (f32(1) - share) * colour


@kernel
def _store(sums: np.ndarray, offset: float, out: np.ndarray) -> None:
    """Whole numbers are rounded down after ``offset`` is added. A negative offset says that ``out`` holds floats."""
    half = sums.dtype.type(offset)
    for pixel in range(u64(len(sums))):
        out[pixel] = np.floor(sums[pixel] + half) if offset >= 0 else sums[pixel]


@kernel
def warp_bilinear(
    images: np.ndarray, maps: np.ndarray, grid: np.ndarray, fill: np.ndarray, hard: bool, offset: float, out: np.ndarray
) -> None:
    """As ``warp_nearest``. The sums are made in the dtype of ``fill``, and are rounded as ``_store`` says.

    With ``hard`` the image has a sharp outline, as in Pillow. Otherwise it fades into the fill over one pixel,
    as torchvision's tensors do.
    """
    count, channels, height, width = images.shape
    area = height * width
    source, target = images.reshape(-1), out.reshape(-1)
    plane, fours = np.zeros(area + width + 1, images.dtype), np.zeros((channels, 4 * area + 4), images.dtype)
    places, shares = np.empty(_RUN, np.uint32), np.empty(3 * _RUN, f32)
    picked, sums = np.empty(4 * _RUN, images.dtype), np.empty(_RUN, fill.dtype)
    for image in range(count):
        for channel in range(channels):
            for pixel in range(u64(area)):
                plane[pixel] = source[u64((image * channels + channel) * area) + pixel]
            _with_neighbours(plane, width, fours[channel][: 4 * area])
        for first in range(0, area, _RUN):
            run = min(_RUN, area - first)
            xs, ys = grid[0][first : first + run], grid[1][first : first + run]
            _bilinear_places(maps[image], xs, ys, height, width, hard, places, shares)
            for channel in range(channels):
                own = fours[channel]
                for pixel in range(run):
                    _copy_4(picked, 4 * pixel, own, 4 * np.int64(places[u64(pixel)]))
                _blend(picked, shares, fill[channel:], sums[:run])
                _store(sums[:run], offset, target[(image * channels + channel) * area + first :])


@kernel
def _taps(start: int, length: int, antialias: bool, firsts: np.ndarray, counts: np.ndarray, taps: np.ndarray) -> None:
    """The weights (taps) of a triangle filter that resizes ``length`` pixels from ``start`` to ``len(firsts)`` pixels.

    New pixel k is the sum of ``counts[k]`` source pixels from ``firsts[k]``, weighted by ``taps[k]``.
    """
    scale = length / len(firsts)
    reach = max(scale, 1.0) if antialias else 1.0
    for pixel in range(len(firsts)):
        centre, total = (pixel + 0.5) * scale, 0.0
        first, end = max(0, int(centre - reach + 0.5)), min(length, int(centre + reach + 0.5))
        firsts[pixel], counts[pixel] = start + first, end - first
        taps[pixel, 1] = 0
        for tap in range(end - first):
            taps[pixel, tap] = max(0.0, 1.0 - abs(first + tap + 0.5 - centre) / reach)
            total += taps[pixel, tap]
        for tap in range(end - first):
            taps[pixel, tap] /= total


@kernel
def resample(
    images: np.ndarray, boxes: np.ndarray, antialias: bool, line: np.ndarray, offset: float, out: np.ndarray
) -> None:
    """Resizes each image's box (top, left, height, width) bilinearly, and rounds as ``_store`` says.

    ``line`` is scratch memory in the dtype of the sums, with room for a source row and one value more.
    """
    count, channels, height, width = out.shape
    source, target, real = images.reshape(-1), out.reshape(-1), line.dtype.type
    tops, heights = np.empty(height, u64), np.empty(height, u64)
    lefts, widths = np.empty(width, u64), np.empty(width, u64)
    row_taps = np.empty((height, 2 * (images.shape[2] // height) + 4), line.dtype)
    column_taps = np.empty((width, 2 * (images.shape[3] // width) + 4), line.dtype)
    sums = np.empty(height * width, line.dtype)
    for image in range(count):
        top, left, box_height, box_width = boxes[min(image, len(boxes) - 1)]
        if image < len(boxes):
            _taps(top, box_height, antialias, tops, heights, row_taps)
            _taps(0, box_width, antialias, lefts, widths, column_taps)
        for plane in range(image * channels, (image + 1) * channels):
            for row in range(u64(height)):
                # Every pixel has room for two taps, which is all that enlarging needs. Those get loops of their own.
                start, stride = (
                    (u64(plane * images.shape[2]) + tops[row]) * u64(images.shape[3]) + u64(left),
                    u64(images.shape[3]),
                )
                second, upper, lower = start + stride * u64(heights[row] > 1), row_taps[row, 0], row_taps[row, 1]
                for pixel in range(u64(box_width)):
                    line[pixel] = upper * real(source[start + pixel]) + lower * real(source[second + pixel])
                for tap in range(u64(2), heights[row]):
                    for pixel in range(u64(box_width)):
                        line[pixel] += row_taps[row, tap] * real(source[start + tap * stride + pixel])
                line[u64(box_width)] = 0
                for pixel in range(u64(width)):
                    at = lefts[pixel]
                    sums[row * u64(width) + pixel] = (
                        column_taps[pixel, 0] * line[at] + column_taps[pixel, 1] * line[at + u64(1)]
                    )
                for pixel in range(u64(width if box_width > width else 0)):
                    for tap in range(u64(2), widths[pixel]):
                        sums[row * u64(width) + pixel] += column_taps[pixel, tap] * line[lefts[pixel] + tap]
            _store(sums, offset, target[plane * height * width :])
