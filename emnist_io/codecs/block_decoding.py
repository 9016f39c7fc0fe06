"""Decode the chunks of HDF5's LZ4 and bitshuffle filters on the host, from the tables that ``blocks`` makes."""

import numpy as np

from ..base.compiling import c_function, copy_bytes, kernel, prefetch
from ..base.linking import link
from . import CodecError, blocks
from .unshuffling import SLACK, unshuffle_bits

# Both check every length and offset in a block against the two sizes that they are given.
_lz4 = c_function("emnist_io_LZ4_decompress_safe", "int32", "uintp", "uintp", "int32", "int32")
_zstd = c_function("emnist_io_ZSTD_decompress", "int64", "uintp", "uint64", "uintp", "uint64")


def is_linked() -> bool:
    return link("lz4", "LZ4_decompress_safe") and link("zstd", "ZSTD_decompress")


def _scratch(block_bytes: int) -> np.ndarray:
    """Room for one decompressed block, and for its bytes while they are unshuffled."""
    return np.empty((2, block_bytes + SLACK), np.uint8)


@kernel
def _decode_blocks(
    data: np.ndarray, table: np.ndarray, element: int, is_zstd: bool, scratch: np.ndarray, out: np.ndarray
) -> bool:
    for start, stored, to, size, mode in table:
        source, target = np.int64(data.ctypes.data) + start, np.int64(out.ctypes.data) + to
        if mode == blocks.COPY:
            copy_bytes(target, source, size)
            continue
        if mode == blocks.LZ4_UNSHUFFLE:
            for line in range(0, min(size, 8192), 64):  # The output's memory arrives while the block is decompressed.
                prefetch(target + line)
            target = np.int64(scratch.ctypes.data)
        if (_zstd(target, size, source, stored) if is_zstd else _lz4(source, target, stored, size)) != size:
            return False
        if mode == blocks.LZ4_UNSHUFFLE:
            unshuffle_bits(scratch[0], element, scratch[1], out[to : to + size])
    return True


def _decode_blocks_in_python(
    data: np.ndarray, table: np.ndarray, element: int, is_zstd: bool, scratch: np.ndarray, out: np.ndarray
) -> bool:
    from imagecodecs import lz4_decode, zstd_decode

    for start, stored, to, size, mode in table.tolist():
        source, target = data[start : start + stored], out[to : to + size]
        into = scratch[0, :size] if mode == blocks.LZ4_UNSHUFFLE else target
        if mode == blocks.COPY:
            target[:] = source
        elif len((zstd_decode if is_zstd else lz4_decode)(source.data, out=into.data)) != size:
            return False
        if mode == blocks.LZ4_UNSHUFFLE:
            unshuffle_bits(scratch[0], element, scratch[1], target)
    return True


def decode(data: np.ndarray, element: int, is_zstd: bool, out: np.ndarray) -> None:
    """Fill ``out`` from one chunk. ``element`` is the size of a shuffled element, or 0 for the LZ4 filter."""
    table = blocks.walk(data, len(out), element)
    scratch = _scratch(int(table[:, 3].max(initial=0)) if element else 0)
    if not (_decode_blocks if is_linked() else _decode_blocks_in_python)(data, table, element, is_zstd, scratch, out):
        raise CodecError(f"a block is not valid {'zstd' if is_zstd else 'LZ4'}")


@kernel
def _decode_each(
    data: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    element: int,
    is_zstd: bool,
    table: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> bool:
    for index in range(len(starts)):
        chunk = data[starts[index] : starts[index] + sizes[index]]
        rows = blocks.walk_usual(chunk, out.shape[1], element, table)
        if rows < 0 or not _decode_blocks(chunk, table[:rows], element, is_zstd, scratch, out[index]):
            return False
    return True


def decode_each(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, element: int, is_zstd: bool, out: np.ndarray
) -> bool:
    """Fill each row of ``out`` from one chunk, with no Python for each. False if any is damaged or unusual.

    Call this only if ``is_linked()``.
    """
    table = np.empty((out.shape[1] // 128 + 2, 5), np.int64)
    return bool(_decode_each(data, starts, sizes, element, is_zstd, table, _scratch(out.shape[1]), out))
