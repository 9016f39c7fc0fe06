"""A decoder for many small PNGs in one call.

It is written here because, for a 28 x 28 image, a library call from Python costs more than the decoding, and because
libpng undoes the row filters a byte at a time.

This reads the container and undoes the row filters; the libdeflate that comes with imagecodecs inflates and checks.
It takes only plain 8-bit images of the expected size, and leaves all others to ``image.decode``, corrupt ones too.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from ..base.compiling import c_function, copy_bytes, inner_kernel, instruction, kernel
from ..base.vectors import transpose_16
from ..storage.deflate import crc32_at, link_libdeflate

_new_inflater = c_function("emnist_io_libdeflate_alloc_decompressor", "uintp")
_free_inflater = c_function("emnist_io_libdeflate_free_decompressor", "void", "uintp")
_inflate = c_function(
    "emnist_io_libdeflate_zlib_decompress", "int32", "uintp", "uintp", "uint64", "uintp", "uint64", "uintp"
)
_SIGNATURE = int.from_bytes(b"\x89PNG")
_IHDR = int.from_bytes(b"IHDR")
_IDAT = int.from_bytes(b"IDAT")
_IEND = int.from_bytes(b"IEND")
_TRNS = int.from_bytes(b"tRNS")
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
PALETTE = 3  # the color type whose values are indices into a palette


@inner_kernel
def _word(data: np.ndarray, at: int) -> int:
    """Read a big-endian 32-bit integer."""
    return ((data[at] * 256 + data[at + 1]) * 256 + data[at + 2]) * 256 + data[at + 3]


@inner_kernel
def _collect(data: np.ndarray, width: int, height: int, color_type: int, packed: np.ndarray) -> int:
    """Join the IDAT chunks in ``packed`` and return their size, or 0 if this is not a plain, valid PNG."""
    if len(data) < 45 or _word(data, 0) != _SIGNATURE or _word(data, 4) != 0x0D0A1A0A or _word(data, 12) != _IHDR:
        return 0
    if _word(data, 16) != width or _word(data, 20) != height or _word(data, 24) != (8 << 8 | color_type) << 16:
        return 0
    at = 8
    size = 0
    while data[28] == 0 and at + 12 <= len(data):  # Byte 28 is 0 unless the image is interlaced.
        length = _word(data, at)
        kind = _word(data, at + 4)
        if length > len(data) - at - 12 or kind == _TRNS:
            return 0
        if np.int64(crc32_at(0, data[at + 4 :].ctypes.data, length + 4)) != _word(data, at + 8 + length):
            return 0
        if kind == _IEND:
            return size
        if kind == _IDAT:
            copy_bytes(np.int64(packed.ctypes.data) + size, np.int64(data.ctypes.data) + at + 8, length)
            size += length
        at += length + 12
    return 0


@instruction
def _unfilter_wave(context: Any, waves: Any, at: Any, back: Any) -> Any:
    """Add each lane's prediction to the 16 bytes from ``at``. The pixels to the left are ``back`` bytes earlier.

    The first 16 bytes of ``waves`` are the lanes' filters.
    """

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        octets = ir.VectorType(ir.IntType(8), 16)
        wide = ir.VectorType(ir.IntType(16), 16)
        data = machine.make_array(waves)(machine, builder, arguments[0]).data
        here = arguments[1]
        sixteen = arguments[1].type(16)

        def pointer(place: Any) -> Any:
            return builder.bitcast(builder.gep(data, [place]), octets.as_pointer())

        def load(place: Any) -> Any:
            return builder.zext(builder.load(pointer(place), align=1), wide)

        def of_row_above(place: Any) -> Any:
            values = load(builder.sub(place, sixteen))
            return builder.shuffle_vector(values, values, ir.VectorType(ir.IntType(32), 16)([0, *range(15)]))

        def magnitude(values: Any) -> Any:
            return builder.select(builder.icmp_signed("<", values, wide(None)), builder.sub(wide(None), values), values)

        before = builder.sub(here, arguments[2])
        left = load(before)
        above = of_row_above(here)
        corner = of_row_above(before)
        rise = builder.sub(above, corner)
        run = builder.sub(left, corner)
        to_left = magnitude(rise)
        to_above = magnitude(run)
        to_corner = magnitude(builder.add(rise, run))
        is_above = builder.icmp_signed("<=", to_above, to_corner)
        is_left = builder.icmp_signed("<=", to_left, builder.select(is_above, to_above, to_corner))
        paeth = builder.select(is_left, left, builder.select(is_above, above, corner))
        mean = builder.lshr(builder.add(left, above), ir.Constant(wide, 1))
        prediction = wide(None)
        kinds = load(here.type(0))
        for kind, values in enumerate((left, above, mean, paeth), 1):
            prediction = builder.select(builder.icmp_signed("==", kinds, ir.Constant(wide, kind)), values, prediction)
        builder.store(builder.trunc(builder.add(load(here), prediction), octets), pointer(here), align=1)
        return machine.get_dummy_value()

    return numba.types.none(waves, numba.types.int64, numba.types.int64), emit


@inner_kernel
def _unfilter(lines: np.ndarray, height: int, row_bytes: int, step: int, waves: np.ndarray, strip: np.ndarray) -> bool:
    """Undo the row filters in place. Returns False if a row names an unknown filter.

    A byte depends on those left of it and above it, so one row cannot be done in vectors. A diagonal can.
    Each strip of rows is sheared and transposed into ``waves``, so that each diagonal is one vector. Its first lane has
    the row above the strip. ``lines`` has each row's filter and bytes, after a row of zeros, and gets the results.
    """
    pitch = row_bytes + 1
    length = row_bytes + 16
    kinds = waves[:16]
    first_wave = 16 * (2 + step)
    for top in range(0, height, 15):
        start = top * pitch + 1
        for lane in range(16):
            kinds[lane] = lines[start - 1 + lane * pitch] if lane and top + lane <= height else 0
            if kinds[lane] > 4:
                return False
        for wave in range(0, length, 16):
            transpose_16(waves, first_wave + 16 * wave, 16, lines, start + wave, pitch - 1)
        for wave in range(15):  # What lies left of a row's start counts as 0.
            for lane in range(wave + 1, 16):
                waves[first_wave + 16 * wave + lane] = 0
        for wave in range(length):
            _unfilter_wave(waves, first_wave + 16 * wave, 16 * step)
        for wave in range(0, length, 16):
            transpose_16(strip, wave, length + 16, waves, first_wave + 16 * wave, 16)
        for lane in range(1, min(16, height + 1 - top)):
            source = np.int64(strip.ctypes.data) + lane * (length + 16) + lane
            copy_bytes(np.int64(lines.ctypes.data) + start + lane * pitch, source, row_bytes)
    return True


@kernel
def _decode(
    data: np.ndarray,
    bounds: np.ndarray,
    sizes: np.ndarray,
    channels: int,
    color_type: int,
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
    done: np.ndarray,
) -> None:
    packed, lines, waves, strip = scratch
    inflater = _new_inflater()
    to = np.int64(out.ctypes.data)
    for index in range(len(done) if inflater else 0):
        height = sizes[index, 0]
        width = sizes[index, 1]
        row_bytes = width * channels
        length = _collect(data[bounds[index] : bounds[index + 1]], width, height, color_type, packed)
        first_line = np.int64(lines.ctypes.data) + row_bytes + 1
        for byte in range(row_bytes + 1):
            lines[byte] = 0
        # With no place for the size that it reached, libdeflate fails unless it fills the lines exactly.
        if length and _inflate(inflater, packed.ctypes.data, length, first_line, height * (row_bytes + 1), 0) == 0:
            done[index] = _unfilter(lines, height, row_bytes, channels, waves, strip)
            for row in range(height):
                copy_bytes(to + row * row_bytes, first_line + row * (row_bytes + 1) + 1, row_bytes)
        to += height * row_bytes
    _free_inflater(inflater)


def decode_sizes(
    data: np.ndarray, bounds: np.ndarray, sizes: np.ndarray, channels: int, out: np.ndarray, palette: bool = False
) -> np.ndarray:
    """Decode PNGs with these heights and widths, end to end into the flat ``out``. Returns which were decoded.

    With ``palette`` it takes images that have one, and gives their palette indices.
    """
    done = np.zeros(len(sizes), np.bool_)
    if out.dtype == np.uint8 and channels in _COLOR_TYPES and out.size and link_libdeflate():
        pitches = sizes[:, 1] * channels + 1
        longest = int(pitches.max()) + 64
        lines = np.empty(int(((sizes[:, 0] + 17) * pitches).max()) + 64, np.uint8)
        packed = np.empty(np.diff(bounds).max(), np.uint8)
        waves = np.zeros(16 * longest, np.uint8)
        strip = np.empty(16 * longest, np.uint8)
        color_type = PALETTE if palette else _COLOR_TYPES[channels]
        _decode(data, bounds, sizes, channels, color_type, (packed, lines, waves, strip), out, done)
    return done


def decode_many(data: np.ndarray, bounds: np.ndarray, out: np.ndarray, palette: bool = False) -> np.ndarray:
    """Do what ``decode_sizes`` does, for images of one size. ``out`` is (n, H, W) or (n, H, W, C)."""
    if out.ndim < 3:
        return np.zeros(len(out), np.bool_)
    sizes = np.tile(out.shape[1:3], (len(out), 1))
    channels = out.shape[3] if out.ndim == 4 else 1
    return decode_sizes(data, bounds, sizes, channels, out.reshape(-1), palette)
