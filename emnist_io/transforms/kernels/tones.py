"""The kernels that map each level of a channel to a new level. ``color`` says what their arguments are."""

import numpy as np

from ...base.compiling import kernel

u64 = np.uint64


@kernel
def reflect(planes: np.ndarray, rows: np.ndarray, thresholds: np.ndarray, white: np.ndarray) -> None:
    """Solarize: replace each value from the threshold up by ``white[0] - value``. ``thresholds`` are floats."""
    for index in range(len(rows)):
        threshold = thresholds[index]
        maximum = white[0]
        for channel in range(planes.shape[1]):
            plane = planes[rows[index], channel]
            for pixel in range(u64(len(plane))):
                plane[pixel] = maximum - plane[pixel] if plane[pixel] >= threshold else plane[pixel]


@kernel
def lift_darks(planes: np.ndarray, rows: np.ndarray, amounts: np.ndarray) -> None:
    """Add an amount of up to 128 to each uint8 value that is under 128."""
    for index in range(len(rows)):
        amount = np.uint8(amounts[index])
        for channel in range(planes.shape[1]):
            plane = planes[rows[index], channel]
            for pixel in range(u64(len(plane))):
                plane[pixel] = plane[pixel] + amount if plane[pixel] < 128 else plane[pixel]


@kernel
def posterize(planes: np.ndarray, rows: np.ndarray, levels: np.ndarray, span: float) -> None:
    """Round down to so many ``levels``, which divide 0..``span`` evenly. It computes in the dtype of ``levels``."""
    real = levels.dtype.type
    for index in range(len(rows)):
        scale = real(levels[index] / span)
        step = real(span / levels[index])
        last = levels[index] - real(1)
        for channel in range(planes.shape[1]):
            plane = planes[rows[index], channel]
            for pixel in range(u64(len(plane))):
                level = np.floor(real(plane[pixel]) * scale)
                if level < real(0):
                    level = real(0)
                elif level > last:
                    level = last
                plane[pixel] = level * step


@kernel
def autocontrast(planes: np.ndarray, rows: np.ndarray, white: float) -> None:
    """Stretch each channel so that its values reach from 0 to ``white``."""
    for row in rows:
        for channel in range(planes.shape[1]):
            plane = planes[row, channel]
            darkest = plane[0]
            brightest = darkest
            for pixel in range(u64(len(plane))):
                darkest = plane[pixel] if plane[pixel] < darkest else darkest
                brightest = plane[pixel] if plane[pixel] > brightest else brightest
            # This is Pillow's arithmetic, to the last bit. It decides whether the brightest value becomes 254 or 255.
            has_contrast = brightest > darkest
            scale = white / (np.float64(brightest) - np.float64(darkest)) if has_contrast else 1.0
            offset = -np.float64(darkest) * scale if has_contrast else 0.0
            for pixel in range(u64(len(plane))):
                value = plane[pixel] * scale + offset
                if value < 0.0:
                    value = 0.0
                elif value > white:
                    value = white
                plane[pixel] = value


@kernel
def equalize(planes: np.ndarray, rows: np.ndarray, counts: np.ndarray, table: np.ndarray) -> None:
    """Equalize the histogram of each uint8 channel. ``counts`` is scratch for 256 integers, ``table`` for 256 bytes."""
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
                new_level = (below + 0.5) * (1.0 / step)
                table[level] = new_level if new_level < 255.0 else 255.0
                below += counts[level]
            for pixel in range(u64(len(plane))):
                plane[pixel] = table[plane[pixel]]
