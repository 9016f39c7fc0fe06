"""The kernels that change values and move no pixels.

``planes`` are images with each channel flattened: (count, channels, pixels). ``is_integer`` says that the values are
integers, ``white`` is the value of full brightness, and ``pillow`` asks for Pillow's rounding instead of torch's.
A kernel that takes ``rows`` changes those images in place, each by its own amount.
"""

import numpy as np

from ...base.compiling import finite_kernel, inner_kernel, kernel

BLACK, MEAN_GRAY, GRAY = range(3)  # what ``blend`` can scale the distance from

u64 = np.uint64
f32 = np.float32


@kernel
def normalize(planes: np.ndarray, white: np.float32, mean: np.ndarray, std: np.ndarray, out: np.ndarray) -> None:
    """Compute ``(planes / white - mean) / std`` in float32. It divides, to match torch bit for bit."""
    count, channels, area = planes.shape
    source = planes.reshape(-1)
    target = out.reshape(-1)
    for plane in range(count * channels):
        start = u64(plane * area)
        plane_mean = mean[plane % channels]
        plane_std = std[plane % channels]
        for pixel in range(u64(area)):
            target[start + pixel] = (f32(source[start + pixel]) / white - plane_mean) / plane_std


@kernel
def erase(images: np.ndarray, boxes: np.ndarray, color: np.ndarray) -> None:
    """Fill each image's box (top, left, height, width) with ``color``, in place."""
    for image in range(len(images)):
        top, left, height, width = boxes[image]
        for channel in range(len(color)):
            for row in range(top, top + height):
                for column in range(u64(left), u64(left + width)):
                    images[image, channel, u64(row), column] = color[channel]


@inner_kernel
def _gray(image: np.ndarray, is_integer: bool, pillow: bool, out: np.ndarray) -> None:
    """Write the luma of an RGB image to ``out``."""
    red = image[0]
    green = image[1]
    blue = image[2]
    real = out.dtype.type
    if pillow:  # Pillow rounds, with the weights in 16 bits.
        for pixel in range(len(out)):
            total = 19595 * np.int32(red[pixel]) + 38470 * np.int32(green[pixel]) + 7471 * np.int32(blue[pixel])
            out[pixel] = np.int32(total + 0x8000) >> 16
        return
    for pixel in range(len(out)):
        value = real(0.2989) * real(red[pixel]) + real(0.587) * real(green[pixel]) + real(0.114) * real(blue[pixel])
        out[pixel] = np.trunc(value) if is_integer else value


@kernel
def to_gray(
    planes: np.ndarray, rows: np.ndarray, is_integer: bool, pillow: bool, line: np.ndarray, out: np.ndarray
) -> None:
    """Write the luma to each channel of ``out``, which may be ``planes``. ``line`` is scratch for one float plane."""
    for index in range(len(rows)):
        image = rows[index]
        _gray(planes[image], is_integer, pillow, line)
        for channel in range(out.shape[1]):
            for pixel in range(len(line)):
                out[image, channel, pixel] = line[pixel]


@finite_kernel
def _level(sixths: float, saturation: float, value: float, factor: float, offset: float) -> float:
    """Return one RGB channel of an HSV color, whose hue is ``sixths`` of the circle past that channel's own.

    Integers are multiplied by ``factor`` and rounded down after ``offset`` is added. A negative offset means floats.
    """
    if sixths >= 6:
        sixths = sixths - 6
    distance = max(0.0, min(min(sixths, 4 - sixths), 1.0))
    level = value * (1 - saturation * distance)
    if offset >= 0:
        return np.floor(level * factor + offset)
    if distance > 0:
        return min(max(level, 0.0), 1.0)
    return level


@finite_kernel
def _shift_hue(image: np.ndarray, turn: float, white: float, is_integer: bool, pillow: bool) -> None:
    """Shift the hue of an RGB image by ``turn`` of the color circle, in place.

    Pillow keeps hue and saturation in 8 bits, which moves a color by several levels. ``pillow`` does the same.
    """
    if pillow:
        factor = 1.0
        offset = 0.5
    elif is_integer:
        factor = (white + 0.999) / white
        offset = 0.0
    else:
        factor = 1.0
        offset = -1.0
    reds = image[0]
    greens = image[1]
    blues = image[2]
    shift = np.trunc(turn * 255)
    for pixel in range(u64(len(reds))):
        red = np.float64(reds[pixel])
        green = np.float64(greens[pixel])
        blue = np.float64(blues[pixel])
        value = max(max(red, green), blue)
        span = value - min(min(red, green), blue)
        if red == value:
            ahead = blue
            behind = green
            sector = 0.0
        elif green == value:
            ahead = red
            behind = blue
            sector = 2.0
        else:
            ahead = green
            behind = red
            sector = 4.0
        divisor = f32(span if span > 0 else 1.0)
        sixths = np.float64(f32(sector + f32(value - ahead) / divisor - f32(value - behind) / divisor))
        hue = np.float64(f32(sixths / 6 + (1.0 if sixths < 0 else 0.0)))
        saturation = np.float64(f32(span) / f32(value if value != 0 else 1.0))
        if pillow:
            hue = np.floor(hue * 255) + shift
            hue = (hue - 256 * np.floor(hue / 256)) * (6 / 255)
            saturation = np.floor(saturation * 255) * (1 / 255)
        else:
            hue = 6 * (hue + turn - np.floor(hue + turn))
        reds[pixel] = _level(hue + 5, saturation, value, factor, offset)
        greens[pixel] = _level(hue + 3, saturation, value, factor, offset)
        blues[pixel] = _level(hue + 1, saturation, value, factor, offset)


@kernel
def shift_hue(
    planes: np.ndarray, rows: np.ndarray, turns: np.ndarray, white: float, is_integer: bool, pillow: bool
) -> None:
    """Shift each image's hue by its fraction of the color circle."""
    for index in range(len(rows)):
        _shift_hue(planes[rows[index]], turns[index], white, is_integer, pillow)


@inner_kernel
def _stretch(plane: np.ndarray, base: np.ndarray, amount: float, white: float, pillow: bool) -> None:
    """Scale each value's distance from ``base`` by ``amount``, and clip the result to 0..``white``."""
    real = base.dtype.type
    factor = real(amount)
    maximum = real(white)
    for pixel in range(u64(len(plane))):
        value = real(plane[pixel])
        origin = base[pixel]
        if pillow:
            value = origin + factor * (value - origin)
        else:
            value = factor * value + (real(1) - factor) * origin
        if value < real(0):
            value = real(0)
        elif value > maximum:
            value = maximum
        plane[pixel] = value


@inner_kernel
def _mean(line: np.ndarray) -> float:
    sum_0 = sum_1 = sum_2 = sum_3 = 0.0  # A single sum would have to wait for each addition.
    for group in range(u64(len(line) // 4)):
        start = u64(4) * group
        sum_0 += line[start]
        sum_1 += line[start + u64(1)]
        sum_2 += line[start + u64(2)]
        sum_3 += line[start + u64(3)]
    for pixel in range(len(line) // 4 * 4, len(line)):
        sum_0 += line[u64(pixel)]
    return (sum_0 + sum_1 + sum_2 + sum_3) / len(line)


@kernel
def blend(
    planes: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    origin: int,
    white: float,
    is_integer: bool,
    pillow: bool,
    base: np.ndarray,
) -> None:
    """Adjust the brightness, the contrast or the saturation, by scaling each value's distance from an ``origin``.

    That is black for brightness, the mean gray for contrast, and the image's grayscale version for saturation. ``base``
    is scratch for one float plane.
    """
    _, channels, area = planes.shape
    for index in range(len(rows)):
        image = planes[rows[index]]
        level = 0.0
        if origin != BLACK and channels == 3:
            _gray(image, is_integer, pillow, base)
        if origin == MEAN_GRAY and channels == 3:
            level = _mean(base)
        elif origin == MEAN_GRAY:
            for channel in range(channels):
                for pixel in range(u64(area)):
                    base[pixel] = image[channel, pixel]
                level += _mean(base) / channels
        if origin != GRAY:
            if pillow:
                level = np.floor(level + 0.5)
            for pixel in range(u64(area)):
                base[pixel] = level
        for channel in range(channels):
            _stretch(image[channel], base, factors[index], white, pillow)


@kernel
def sharpen(
    planes: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    width: int,
    white: float,
    is_integer: bool,
    pillow: bool,
    base: np.ndarray,
) -> None:
    """Scale each value's distance from a smoothed image, whose outermost pixels are the image's own."""
    _, channels, area = planes.shape
    real = base.dtype.type
    one = u64(1)
    down = u64(width)
    for index in range(len(rows)):
        for channel in range(channels):
            plane = planes[rows[index], channel]
            for corner in range(u64(area - 2 * width - 2)):
                left = corner + down
                total = real(plane[corner]) + real(plane[corner + one]) + real(plane[corner + one + one])
                total += real(plane[left]) + real(5) * real(plane[left + one]) + real(plane[left + one + one])
                total += (
                    real(plane[left + down]) + real(plane[left + down + one]) + real(plane[left + down + one + one])
                )
                base[left + one] = np.floor(total / real(13) + real(0.5)) if is_integer else total / real(13)
            for column in range(width):  # the top and the bottom row
                base[u64(column)] = plane[u64(column)]
                base[u64(area - 1 - column)] = plane[u64(area - 1 - column)]
            for row_start in range(0, area, width):  # the left and the right column
                base[u64(row_start)] = plane[u64(row_start)]
                base[u64(row_start + width - 1)] = plane[u64(row_start + width - 1)]
            _stretch(plane, base, factors[index], white, pillow)


@kernel
def erase_with_noise(images: np.ndarray, boxes: np.ndarray, seeds: np.ndarray, per_pixel: bool) -> None:
    """Fill each image's box with standard normal noise. Without ``per_pixel``, each channel of a box gets one value."""
    for image in range(len(images)):
        top, left, height, width = boxes[image]
        if height and width:
            np.random.seed(seeds[image])  # In a kernel this seeds Numba's generator of this thread, not NumPy's.
            for channel in range(images.shape[1]):
                level = np.random.standard_normal()
                for row in range(top, top + height):
                    for column in range(left, left + width):
                        images[image, channel, row, column] = np.random.standard_normal() if per_pixel else level
