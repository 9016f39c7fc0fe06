"""torchvision's Gaussian blur, done as a pass along the rows and a pass along the columns."""

import numpy as np

from ...base.compiling import copy_bytes, inner_kernel, kernel
from ...base.vectors import weigh_16

_NEGLIGIBLE = 1e-9  # a weight that cannot change a sum of integers in float32

u64 = np.uint64


@inner_kernel
def _taps(sigma: float, min_weight: float, taps: np.ndarray) -> int:
    """Fill the start of ``taps`` with the Gaussian's weights of at least ``min_weight``. Returns their radius."""
    radius = len(taps) // 2
    while radius and np.exp(-0.5 * (radius / sigma) ** 2) < min_weight:
        radius -= 1
    total = 0.0
    for tap in range(2 * radius + 1):
        taps[u64(tap)] = np.exp(-0.5 * ((tap - radius) / sigma) ** 2)
        total += taps[u64(tap)]
    for tap in range(2 * radius + 1):
        taps[u64(tap)] /= total
    return radius


@kernel
def _blur(images: np.ndarray, sigmas: np.ndarray, min_weight: float, scratch: tuple[np.ndarray, ...]) -> None:
    count, channels, height, width = images.shape
    taps_x, taps_y, lines, between, plane = scratch
    pitch = between.shape[1]
    itemsize = between.itemsize
    radius_x = 0
    radius_y = 0
    for image in range(count):
        if image < len(sigmas):
            radius_x = _taps(sigmas[image, 0], min_weight, taps_x)
            radius_y = _taps(sigmas[image, 1], min_weight, taps_y)
        for channel in range(channels):
            # Blur along the rows, into ``between``.
            # Each row is mirrored a row ahead of its use, since a load that spans two fresh stores would stall.
            for row in range(height + 1):
                if row < height:
                    source = images[image, channel, row]
                    line = lines[row % 2]
                    for column in range(u64(width)):
                        line[u64(radius_x) + column] = source[column]
                    for distance in range(1, radius_x + 1):
                        line[u64(radius_x - distance)] = source[u64(distance)]
                        line[u64(radius_x + width - 1 + distance)] = source[u64(width - 1 - distance)]
                for column in range(0, width if row else 0, 16):
                    target_start = (radius_y + row - 1) * pitch + column
                    source_start = (row - 1) % 2 * lines.shape[1] + column
                    weigh_16(between, target_start, lines, source_start, 1, taps_x, 0, 2 * radius_x + 1)
            # Mirror the top and the bottom rows.
            first = between[radius_y].ctypes.data
            last = between[radius_y + height - 1].ctypes.data
            for offset in range(pitch * itemsize, (radius_y + 1) * pitch * itemsize, pitch * itemsize):
                copy_bytes(np.int64(first) - offset, np.int64(first) + offset, pitch * itemsize)
                copy_bytes(np.int64(last) + offset, np.int64(last) - offset, pitch * itemsize)
            # Blur along the columns, and copy the result back.
            for row in range(height):
                for column in range(0, width, 16):
                    target_start = row * width + column
                    source_start = row * pitch + column
                    weigh_16(plane, target_start, between, source_start, pitch, taps_y, 0, 2 * radius_y + 1)
            copy_bytes(images[image, channel].ctypes.data, plane.ctypes.data, height * width * plane.itemsize)


def blur(images: np.ndarray, sides: tuple[int, ...], sigmas: np.ndarray) -> None:
    """Blur in place, with the edges mirrored. ``sides`` and each row of ``sigmas`` are for x and then for y.

    ``sigmas`` has a row for each image, or one for all. Half of each side must be less than the images' side.
    """
    height, width = images.shape[2:]
    float_dtype = np.promote_types(images.dtype, np.float32)
    pitch = (width + 15) // 16 * 16  # whole vectors
    taps_x = np.empty(sides[0], float_dtype)
    taps_y = np.empty(sides[1], float_dtype)
    lines = np.zeros((2, pitch + sides[0]), float_dtype)
    between = np.empty((height + sides[1], pitch), float_dtype)
    plane = np.empty(height * width + 16, images.dtype)
    # For floats, only those weights are left out that would make the sums slow by being subnormal.
    min_weight = 1e-30 if images.dtype.kind == "f" else _NEGLIGIBLE
    _blur(images, sigmas, min_weight, (taps_x, taps_y, lines, between, plane))
