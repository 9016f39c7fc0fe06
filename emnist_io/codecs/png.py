"""Many small PNGs in one call. For a 28 x 28 image, a library call from Python costs more than the decoding.

This reads the container and undoes the row filters; the libdeflate that comes with imagecodecs inflates and checks.
It takes only plain 8-bit pictures of the expected size, and leaves all others to ``image.decode``, damaged ones too.
"""

import numpy as np

from ..base.compiling import c_function, kernel
from ..storage.deflate import crc32_at, link_libdeflate

_new_inflater = c_function("emnist_io_libdeflate_alloc_decompressor", "uintp")
_free_inflater = c_function("emnist_io_libdeflate_free_decompressor", "void", "uintp")
_inflate = c_function(
    "emnist_io_libdeflate_zlib_decompress", "int32", "uintp", "uintp", "uint64", "uintp", "uint64", "uintp"
)
_SIGNATURE, _IHDR, _IDAT, _IEND, _TRNS = (int.from_bytes(x) for x in (b"\x89PNG", b"IHDR", b"IDAT", b"IEND", b"tRNS"))
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
PALETTE = 3  # the colour type whose values are places in a palette


@kernel
def _word(data: np.ndarray, at: int) -> int:
    return ((data[at] * 256 + data[at + 1]) * 256 + data[at + 2]) * 256 + data[at + 3]


@kernel
def _collect(data: np.ndarray, width: int, height: int, colour_type: int, packed: np.ndarray) -> int:
    """Join the IDAT chunks in ``packed`` and return their size, or 0 if this is not a plain, sound PNG."""
    if len(data) < 45 or _word(data, 0) != _SIGNATURE or _word(data, 4) != 0x0D0A1A0A or _word(data, 12) != _IHDR:
        return 0
    if _word(data, 16) != width or _word(data, 20) != height or _word(data, 24) != (8 << 8 | colour_type) << 16:
        return 0
    at, size = 8, 0
    while data[28] == 0 and at + 12 <= len(data):
        length, kind = _word(data, at), _word(data, at + 4)
        if length > len(data) - at - 12 or kind == _TRNS:
            return 0
        if np.int64(crc32_at(0, data[at + 4 :].ctypes.data, length + 4)) != _word(data, at + 8 + length):
            return 0
        if kind == _IEND:
            return size
        if kind == _IDAT:
            for byte in range(length):
                packed[size + byte] = data[at + 8 + byte]
            size += length
        at += length + 12
    return 0


@kernel
def _unfilter(lines: np.ndarray, step: int, out: np.ndarray) -> bool:
    for row in range(len(lines)):
        kind, line, target, previous = lines[row, 0], lines[row, 1:], out[row], out[max(row - 1, 0)]
        if kind > 4:
            return False
        for at in range(len(line)):
            left = np.int64(target[at - step]) if at >= step else 0
            above = np.int64(previous[at]) if row else 0
            if kind == 4:
                corner = np.int64(previous[at - step]) if row and at >= step else 0
                a, b, c = np.abs(above - corner), np.abs(left - corner), np.abs(left + above - 2 * corner)
                guess = left if a <= b and a <= c else above if b <= c else corner
            else:
                guess = (left * (kind & 1) + above * (kind >> 1)) >> (kind == 3)
            target[at] = line[at] + guess
    return True


@kernel
def _decode(
    data: np.ndarray,
    bounds: np.ndarray,
    channels: int,
    colour_type: int,
    out: np.ndarray,
    done: np.ndarray,
    packed: np.ndarray,
    lines: np.ndarray,
) -> None:
    count, height, row_bytes = out.shape
    inflater = _new_inflater()
    for index in range(count if inflater else 0):
        length = _collect(data[bounds[index] : bounds[index + 1]], row_bytes // channels, height, colour_type, packed)
        # With no place for the size that it reached, libdeflate fails unless it fills `lines` exactly.
        if length and _inflate(inflater, packed.ctypes.data, length, lines.ctypes.data, lines.size, 0) == 0:
            done[index] = _unfilter(lines, channels, out[index])
    _free_inflater(inflater)


def decode_many(data: np.ndarray, bounds: np.ndarray, out: np.ndarray, palette: bool = False) -> np.ndarray:
    """Decode into ``out``, which is (n, H, W) or (n, H, W, C). Returns which images were decoded.

    With ``palette`` it takes pictures that have one, and gives their places in it.
    """
    channels, done = out.shape[3] if out.ndim == 4 else 1, np.zeros(len(out), np.bool_)
    if out.dtype == np.uint8 and out.ndim >= 3 and channels in _COLOUR_TYPES and out.size and link_libdeflate():
        rows = out.reshape(*out.shape[:2], -1)
        packed, lines = np.empty(np.diff(bounds).max(), np.uint8), np.empty(np.add(rows.shape[1:], (0, 1)), np.uint8)
        colour_type = PALETTE if palette else _COLOUR_TYPES[channels]
        _decode(data, bounds, channels, colour_type, rows, done, packed, lines)
    return done
