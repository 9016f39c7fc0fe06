"""The loops that change values and move nothing.

``planes`` are images with each channel flattened: (count, channels, pixels). ``whole`` says that the values are whole
numbers, ``white`` is the value of full brightness, and ``pillow`` asks for Pillow's rounding instead of torch's.
A loop that takes ``rows`` changes those images in place, each by its own amount.
"""

import numpy as np

from ...base.compiling import finite_kernel, inner_kernel, kernel

BLACK, MEAN_GRAY, GRAY = range(3)  # what ``blend`` can scale the distance from

u64, f32 = np.uint64, np.float32


@kernel
def normalize(planes: np.ndarray, white: np.float32, mean: np.ndarray, std: np.ndarray, out: np.ndarray) -> None:
    """``(planes / white - mean) / std`` in float32. It divides, to match torch bit for bit."""
    count, channels, area = planes.shape
    source, target = planes.reshape(-1), out.reshape(-1)
    for plane in range(count * channels):
        start, shift, spread = u64(plane * area), mean[plane % channels], std[plane % channels]
        for pixel in range(u64(area)):
            target[start + pixel] = (f32(source[start + pixel]) / white - shift) / spread


@kernel
def erase(images: np.ndarray, boxes: np.ndarray, color: np.ndarray) -> None:
    """Fills each image's box (top, left, height, width) with ``color``, in place."""
    for image in range(len(images)):
        top, left, height, width = boxes[image]
        for channel in range(len(color)):
            for row in range(top, top + height):
                for column in range(u64(left), u64(left + width)):
                    images[image, channel, u64(row), column] = color[channel]


@inner_kernel
def _gray(image: np.ndarray, whole: bool, pillow: bool, out: np.ndarray) -> None:
    red, green, blue, real = image[0], image[1], image[2], out.dtype.type
    if pillow:  # Pillow rounds, with the weights in 16 bits.
        for pixel in range(len(out)):
            total = 19595 * np.int32(red[pixel]) + 38470 * np.int32(green[pixel]) + 7471 * np.int32(blue[pixel])
            out[pixel] = np.int32(total + 0x8000) >> 16
        return
    for pixel in range(len(out)):
        value = real(0.2989) * real(red[pixel]) + real(0.587) * real(green[pixel]) + real(0.114) * real(blue[pixel])
        out[pixel] = np.trunc(value) if whole else value


@kernel
def to_gray(planes: np.ndarray, rows: np.ndarray, whole: bool, pillow: bool, line: np.ndarray, out: np.ndarray) -> None:
    """Each channel of ``out``, which may be ``planes``, gets the gray. ``line`` has room for one plane of sums."""
    for number in range(len(rows)):
        image = rows[number]
        _gray(planes[image], whole, pillow, line)
        for channel in range(out.shape[1]):
            for pixel in range(len(line)):
                out[image, channel, pixel] = line[pixel]


@finite_kernel
def _level(place: float, saturation: float, value: float, factor: float, offset: float) -> float:
    """One channel of a color, whose hue is ``place`` sixths of the circle past that channel's own.

    Whole numbers are multiplied by ``factor`` and rounded down after ``offset`` is added. A negative offset means
    floats.
    """
    place = place - 6 if place >= 6 else place
    distance = max(0.0, min(min(place, 4 - place), 1.0))
    level = value * (1 - saturation * distance)
    return np.floor(level * factor + offset) if offset >= 0 else min(max(level, 0.0), 1.0) if distance > 0 else level


@finite_kernel
def _turn_hue(image: np.ndarray, turn: float, white: float, whole: bool, pillow: bool) -> None:
    """Shifts the hue of an RGB image by ``turn`` of the color circle, in place.

    Pillow keeps hue and saturation in 8 bits, which moves a color by several levels. ``pillow`` does the same.
    """
    factor, offset = (1.0, 0.5) if pillow else ((white + 0.999) / white, 0.0) if whole else (1.0, -1.0)
    reds, greens, blues, shift = image[0], image[1], image[2], np.trunc(turn * 255)
    for pixel in range(u64(len(reds))):
        red, green, blue = np.float64(reds[pixel]), np.float64(greens[pixel]), np.float64(blues[pixel])
        value = max(max(red, green), blue)
        span = value - min(min(red, green), blue)
        ahead = blue if red == value else red if green == value else green
        behind = green if red == value else blue if green == value else red
        sector = 0.0 if red == value else 2.0 if green == value else 4.0
        divisor = f32(span if span > 0 else 1.0)
        sixths = np.float64(f32(sector + f32(value - ahead) / divisor - f32(value - behind) / divisor))
        hue = np.float64(f32(sixths / 6 + (1.0 if sixths < 0 else 0.0)))
        saturation = np.float64(f32(span) / f32(value if value != 0 else 1.0))
        if pillow:
            hue = np.floor(hue * 255) + shift
            hue, saturation = (hue - 256 * np.floor(hue / 256)) * (6 / 255), np.floor(saturation * 255) * (1 / 255)
        else:
            hue = 6 * (hue + turn - np.floor(hue + turn))
        reds[pixel] = _level(hue + 5, saturation, value, factor, offset)
        greens[pixel] = _level(hue + 3, saturation, value, factor, offset)
        blues[pixel] = _level(hue + 1, saturation, value, factor, offset)


@kernel
def turn_hue(planes: np.ndarray, rows: np.ndarray, turns: np.ndarray, white: float, whole: bool, pillow: bool) -> None:
    for number in range(len(rows)):
        _turn_hue(planes[rows[number]], turns[number], white, whole, pillow)


@inner_kernel
def _stretch(plane: np.ndarray, base: np.ndarray, by: float, white: float, pillow: bool) -> None:
    """Scales each value's distance from ``base``."""
    real = base.dtype.type
    factor, most = real(by), real(white)
    for pixel in range(u64(len(plane))):
        value, start = real(plane[pixel]), base[pixel]
        value = start + factor * (value - start) if pillow else factor * value + (real(1) - factor) * start
        plane[pixel] = real(0) if value < real(0) else most if value > most else value


@inner_kernel
def _mean(line: np.ndarray) -> float:
    one = two = three = four = 0.0  # A single sum would have to wait for each addition.
    for four_at in range(u64(len(line) // 4)):
        at = u64(4) * four_at
        one, two = one + line[at], two + line[at + u64(1)]
        three, four = three + line[at + u64(2)], four + line[at + u64(3)]
    for pixel in range(len(line) // 4 * 4, len(line)):
        one += line[u64(pixel)]
    return (one + two + three + four) / len(line)


@kernel
def blend(
    planes: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    origin: int,
    white: float,
    whole: bool,
    pillow: bool,
    base: np.ndarray,
) -> None:
    """Scales the distance from an ``origin``: black for brightness, the mean gray for contrast, and the image's gray
    version for saturation. ``base`` has room for one plane of sums.
    """
    _, channels, area = planes.shape
    for number in range(len(rows)):
        image, level = planes[rows[number]], 0.0
        if origin != BLACK and channels == 3:
            _gray(image, whole, pillow, base)
        if origin == MEAN_GRAY and channels == 3:
            level = _mean(base)
        elif origin == MEAN_GRAY:
            for channel in range(channels):
                for pixel in range(u64(area)):
                    base[pixel] = image[channel, pixel]
                level += _mean(base) / channels
        if origin != GRAY:
            level = np.floor(level + 0.5) if pillow else level
            for pixel in range(u64(area)):
                base[pixel] = level
        for channel in range(channels):
            _stretch(image[channel], base, factors[number], white, pillow)


@kernel
def sharpen(
    planes: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    width: int,
    white: float,
    whole: bool,
    pillow: bool,
    base: np.ndarray,
) -> None:
    """Scales the distance from a smoothed image, whose outermost pixels are the image's own."""
    _, channels, area = planes.shape
    real, one, down = base.dtype.type, u64(1), u64(width)
    for number in range(len(rows)):
        for channel in range(channels):
            plane = planes[rows[number], channel]
            for corner in range(u64(area - 2 * width - 2)):
                left = corner + down
                total = real(plane[corner]) + real(plane[corner + one]) + real(plane[corner + one + one])
                total += real(plane[left]) + real(5) * real(plane[left + one]) + real(plane[left + one + one])
                total += (
                    real(plane[left + down]) + real(plane[left + down + one]) + real(plane[left + down + one + one])
                )
                base[left + one] = np.floor(total / real(13) + real(0.5)) if whole else total / real(13)
            for top in range(width):
                base[u64(top)], base[u64(area - 1 - top)] = plane[u64(top)], plane[u64(area - 1 - top)]
            for first in range(0, area, width):
                base[u64(first)], base[u64(first + width - 1)] = plane[u64(first)], plane[u64(first + width - 1)]
            _stretch(plane, base, factors[number], white, pillow)


@kernel
def erase_with_noise(images: np.ndarray, boxes: np.ndarray, seeds: np.ndarray, per_pixel: bool) -> None:
    """Unless it is ``per_pixel``, each channel of a box gets one random value."""
    for image in range(len(images)):
        top, left, height, width = boxes[image]
        if height and width:
            np.random.seed(seeds[image])  # In a kernel this seeds Numba's generator of this thread, not NumPy's.
            for channel in range(images.shape[1]):
                level = np.random.standard_normal()
                for row in range(top, top + height):
                    for column in range(left, left + width):
                        images[image, channel, row, column] = np.random.standard_normal() if per_pixel else level
