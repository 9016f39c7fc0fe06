"""The loops that give each level of a channel a new level. ``color`` says what their arguments are."""

import numpy as np

from ...base.compiling import kernel

u64 = np.uint64


@kernel
def reflect(planes: np.ndarray, rows: np.ndarray, thresholds: np.ndarray, white: np.ndarray) -> None:
    """Each value from the threshold up becomes ``white[0]`` less itself. ``thresholds`` has the dtype of the sums."""
    for number in range(len(rows)):
        threshold, most = thresholds[number], white[0]
        for channel in range(planes.shape[1]):
            plane = planes[rows[number], channel]
            for pixel in range(u64(len(plane))):
                plane[pixel] = most - plane[pixel] if plane[pixel] >= threshold else plane[pixel]


@kernel
def lift_darks(planes: np.ndarray, rows: np.ndarray, amounts: np.ndarray) -> None:
    """For bytes: adds up to 128 to each value that is under 128."""
    for number in range(len(rows)):
        amount = np.uint8(amounts[number])
        for channel in range(planes.shape[1]):
            plane = planes[rows[number], channel]
            for pixel in range(u64(len(plane))):
                plane[pixel] = plane[pixel] + amount if plane[pixel] < 128 else plane[pixel]


@kernel
def posterize(planes: np.ndarray, rows: np.ndarray, levels: np.ndarray, span: float) -> None:
    """Rounds down to so many ``levels``, which divide 0..``span`` evenly. ``levels`` has the dtype of the sums."""
    real = levels.dtype.type
    for number in range(len(rows)):
        scale, step, last = real(levels[number] / span), real(span / levels[number]), levels[number] - real(1)
        for channel in range(planes.shape[1]):
            plane = planes[rows[number], channel]
            for pixel in range(u64(len(plane))):
                level = np.floor(real(plane[pixel]) * scale)
                plane[pixel] = (real(0) if level < real(0) else last if level > last else level) * step


@kernel
def autocontrast(planes: np.ndarray, rows: np.ndarray, white: float) -> None:
    for row in rows:
        for channel in range(planes.shape[1]):
            plane = planes[row, channel]
            least = most = plane[0]
            for pixel in range(u64(len(plane))):
                least = plane[pixel] if plane[pixel] < least else least
                most = plane[pixel] if plane[pixel] > most else most
            # This is Pillow's arithmetic, to the last bit. It decides whether the brightest value becomes 254 or 255.
            scale = white / (np.float64(most) - np.float64(least)) if most > least else 1.0
            offset = -np.float64(least) * scale if most > least else 0.0
            for pixel in range(u64(len(plane))):
                value = plane[pixel] * scale + offset
                plane[pixel] = 0.0 if value < 0.0 else white if value > white else value


@kernel
def equalize(planes: np.ndarray, rows: np.ndarray, counts: np.ndarray, table: np.ndarray) -> None:
    """For bytes. ``counts`` has room for 256 integers, and ``table`` for 256 bytes."""
    for row in rows:
        for channel in range(planes.shape[1]):
            plane = planes[row, channel]
            for level in range(u64(256)):
                counts[level] = 0
            for pixel in range(u64(len(plane))):
                counts[plane[pixel]] += 1
            brightest = 255
            while not counts[u64(brightest)]:
                brightest -= 1
            step = (len(plane) - counts[u64(brightest)]) // 255
            if not step:
                continue
            below = step // 2
            for level in range(u64(256)):
                share = (below + 0.5) * (1.0 / step)
                table[level] = share if share < 255.0 else 255.0
                below += counts[level]
            for pixel in range(u64(len(plane))):
                plane[pixel] = table[plane[pixel]]
