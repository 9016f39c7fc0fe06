"""The kernels that every image passes through: scaling and narrowing uint8 pixels, and gathering rows and columns."""

import numpy as np

from ..base.compiling import copy_bytes, kernel, prefetch


@kernel
def scale(pixels: np.ndarray, white: np.float32, out: np.ndarray) -> None:
    """Scale flat uint8 to float32 in 0..1. It divides, to match ``x / 255`` in torch and NumPy bit for bit."""
    for index in range(len(pixels)):
        out[index] = np.float32(pixels[index]) / white


@kernel
def _narrow(values: np.ndarray, out: np.ndarray) -> int:
    non_pixels = 0
    for index in range(len(values)):
        value = values[index]
        out[index] = np.uint8(value) if 0 <= value <= 255 else np.uint8(0)
        non_pixels += out[index] != value
    return non_pixels


def narrow(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return ``values`` as uint8, and how many of them are not integers in 0..255."""
    if values.dtype == np.uint8:
        return values, 0
    dtype = np.float32 if values.dtype == np.float16 else values.dtype  # Numba has no float16.
    wide = np.ascontiguousarray(values, dtype).reshape(-1)
    out = np.empty(values.shape, np.uint8)
    return out, int(_narrow(wide, out.reshape(-1)))


@kernel
def permute(rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Set ``out[:] = rows[:, columns]``."""
    for row in range(len(rows)):
        source = rows[row]
        target = out[row]
        for column in range(len(columns)):
            target[column] = source[columns[column]]


@kernel
def take_rows(rows: np.ndarray, indices: np.ndarray, out: np.ndarray, places: np.ndarray | None) -> None:
    """Set ``out[places] = rows[indices]`` for rows of bytes, with prefetching. Indices and places must be in range."""
    size = rows.shape[1]
    base = np.int64(rows.ctypes.data)
    target = np.int64(out.ctypes.data)
    for index in range(len(indices)):
        if index + 4 < len(indices):
            for line in range(0, min(size, 1024), 64):
                prefetch(base + indices[index + 4] * size + line)
        place = index if places is None else places[index]
        copy_bytes(target + place * size, base + indices[index] * size, size)
