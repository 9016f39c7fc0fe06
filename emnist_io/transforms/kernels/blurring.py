"""torchvision's Gaussian blur, done as a pass along the rows and a pass along the columns."""

import numpy as np

from ...base.compiling import copy_bytes, inner_kernel, kernel
from ...base.vectors import weigh_16

_NEGLIGIBLE = 1e-9  # a weight that cannot change a sum of whole numbers in float32

u64 = np.uint64


@inner_kernel
def _taps(sigma: float, least: float, taps: np.ndarray) -> int:
    """Fills the start of ``taps`` with those weights that are at least ``least``. Returns their reach to each side."""
    reach = len(taps) // 2
    while reach and np.exp(-0.5 * (reach / sigma) ** 2) < least:
        reach -= 1
    total = 0.0
    for tap in range(2 * reach + 1):
        taps[u64(tap)] = np.exp(-0.5 * ((tap - reach) / sigma) ** 2)
        total += taps[u64(tap)]
    for tap in range(2 * reach + 1):
        taps[u64(tap)] /= total
    return reach


@kernel
def _blur(images: np.ndarray, sigmas: np.ndarray, least: float, room: tuple[np.ndarray, ...]) -> None:
    count, channels, height, width = images.shape
    across, down, lines, between, plane = room
    pitch, size = between.shape[1], between.itemsize
    wide = high = 0
    for image in range(count):
        if image < len(sigmas):
            wide = _taps(sigmas[image, 0], least, across)
            high = _taps(sigmas[image, 1], least, down)
        for channel in range(channels):
            # Each row is mirrored a row ahead of its use, since a load that spans two fresh stores would stall.
            for row in range(height + 1):
                if row < height:
                    source, line = images[image, channel, row], lines[row % 2]
                    for column in range(u64(width)):
                        line[u64(wide) + column] = source[column]
                    for past in range(1, wide + 1):
                        line[u64(wide - past)] = source[u64(past)]
                        line[u64(wide + width - 1 + past)] = source[u64(width - 1 - past)]
                for column in range(0, width if row else 0, 16):
                    to, start = (high + row - 1) * pitch + column, (row - 1) % 2 * lines.shape[1] + column
                    weigh_16(between, to, lines, start, 1, across, 0, 2 * wide + 1)
            first, last = between[high].ctypes.data, between[high + height - 1].ctypes.data
            for past in range(pitch * size, (high + 1) * pitch * size, pitch * size):
                copy_bytes(np.int64(first) - past, np.int64(first) + past, pitch * size)
                copy_bytes(np.int64(last) + past, np.int64(last) - past, pitch * size)
            for row in range(height):
                for column in range(0, width, 16):
                    weigh_16(plane, row * width + column, between, row * pitch + column, pitch, down, 0, 2 * high + 1)
            copy_bytes(images[image, channel].ctypes.data, plane.ctypes.data, height * width * plane.itemsize)


def blur(images: np.ndarray, sides: tuple[int, ...], sigmas: np.ndarray) -> None:
    """Blurs in place, with the edges mirrored. ``sides`` and each row of ``sigmas`` are for x and then for y.

    ``sigmas`` has a row for each image, or one for all. Half of each side must be less than the images' side.
    """
    height, width = images.shape[2:]
    sums, pitch = np.promote_types(images.dtype, np.float32), -(-width // 16) * 16
    lines, between = np.zeros((2, pitch + sides[0]), sums), np.empty((height + sides[1], pitch), sums)
    plane = np.empty(height * width + 16, images.dtype)
    room = np.empty(sides[0], sums), np.empty(sides[1], sums), lines, between, plane
    # For floats, only those weights are left out that would make the sums slow by being subnormal.
    _blur(images, sigmas, 1e-30 if images.dtype.kind == "f" else _NEGLIGIBLE, room)
