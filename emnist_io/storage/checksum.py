"""Checksums that run near memory speed, without the GIL."""

import numpy as np

from ..base.compiling import kernel
from .deflate import crc32_at, link_libdeflate

try:
    from imagecodecs import deflate_crc32 as _crc32  # libdeflate's, which is over twice as fast as ISA-L's
except ImportError:  # in a checkout that is not installed
    from zlib import crc32 as _crc32


_WORDS = 256  # per round: the weighted sum of this many 16-bit words fits 32 bits


def crc32(data: bytes | np.ndarray, start: int = 0) -> int:
    return int(_crc32(memoryview(data), start))  # type: ignore[arg-type]


@kernel
def _crc32_of_each(address: int, starts: np.ndarray, sizes: np.ndarray, seed: int, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = crc32_at(seed, address + starts[index], sizes[index])


def crc32_of_each(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return the CRC-32 of each range of a flat uint8 array. The caller has checked that the ranges lie within it."""
    out = np.empty(len(starts), np.uint32)
    if link_libdeflate():
        _crc32_of_each(data.ctypes.data, starts, sizes, seed, out)
    else:
        ranges = zip(starts.tolist(), sizes.tolist(), strict=True)
        out[:] = [crc32(data[start : start + size], seed) for start, size in ranges]
    return out


@kernel
def _fletcher32(words: np.ndarray, odd_byte: int) -> int:
    # HDF5 sums big-endian words. Modulo 65535 a byte swap is a multiplication by 256, so it is done last.
    low = np.int64(0)
    high = np.int64(0)
    any_bits = np.int64(0)  # stays 0 only if all the data is 0
    for start in range(0, len(words), _WORDS):
        part = words[start : start + _WORDS]
        plain = np.uint32(0)
        weighted = np.uint32(0)
        for index in range(len(part)):
            plain = np.uint32(plain + part[index])
            weighted = np.uint32(weighted + np.uint32(part[index]) * np.uint32(index))
        low = low + np.int64(plain)
        high = (high + len(part) * low - np.int64(weighted)) % 65535
        low %= 65535
        any_bits |= np.int64(plain)
    if odd_byte >= 0:
        low += odd_byte
        high += low
        any_bits |= odd_byte
    if not any_bits:
        return 0
    return int(((high * 256 + 65534) % 65535 + 1) << 16 | ((low * 256 + 65534) % 65535 + 1))


def fletcher32(data: np.ndarray) -> int:
    """Return HDF5's variant of Fletcher-32 for a flat uint8 array."""
    even = len(data) & ~1
    odd_byte = int(data[-1]) if even < len(data) else -1
    return int(_fletcher32(data[:even].view("<u2"), odd_byte))


@kernel
def _fletcher32_of_each(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        start = starts[index]
        size = sizes[index]
        words = data[start : start + size // 2 * 2].view(np.uint16)
        odd_byte = np.int64(data[start + size - 1]) if size % 2 else -1
        out[index] = _fletcher32(words, odd_byte)


def fletcher32_of_each(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the Fletcher-32 of each range of a flat uint8 array. The ranges must lie within it."""
    out = np.empty(len(starts), np.uint32)
    _fletcher32_of_each(data, starts, sizes, out)
    return out
