"""Decode the chunks of HDF5's LZ4 and bitshuffle filters on the host, from the tables that ``chunk_blocks`` makes."""

import numpy as np

from ..base.compiling import c_function, copy_bytes, kernel, prefetch
from ..base.linking import link
from . import CodecError, chunk_blocks, lz4
from .unshuffling import SLACK, unshuffle_bits

# ZSTD_decompress checks every length and offset in a block against the two sizes that it is given.
_zstd = c_function("emnist_io_ZSTD_decompress", "int64", "uintp", "uint64", "uintp", "uint64")


def is_linked() -> bool:
    """Whether kernels can call zstd's C library. The first call links it."""
    return link("zstd", "ZSTD_decompress")


def _scratch(block_bytes: int) -> np.ndarray:
    """Allocate space for one decompressed block, and for its bytes while they are unshuffled."""
    return np.empty((2, block_bytes + SLACK), np.uint8)


@kernel
def _lz4_blocks(data: np.ndarray, table: np.ndarray, element: int, scratch: np.ndarray, out: np.ndarray) -> bool:
    """Decode the blocks that ``table`` lists into ``out``. Returns False if one is corrupt."""
    block = scratch[0]
    planes = scratch[1]
    for row in range(len(table)):
        start = table[row, 0]
        stored = table[row, 1]
        to = table[row, 2]
        size = table[row, 3]
        mode = table[row, 4]
        target = np.int64(out.ctypes.data) + to
        if mode == chunk_blocks.COPY:
            copy_bytes(target, np.int64(data.ctypes.data) + start, size)
        elif mode == chunk_blocks.LZ4:
            if not lz4.decode_block(data, start, start + stored, out, to, size, size):
                return False
        else:
            for line in range(0, min(size, 8192), 64):  # The output's memory arrives while the block is decompressed.
                prefetch(target + line)
            if not lz4.decode_block(data, start, start + stored, block, np.int64(0), size, len(block)):
                return False
            unshuffle_bits(block, element, planes, out[to : to + size])
    return True


@kernel
def _zstd_blocks(data: np.ndarray, table: np.ndarray, element: int, scratch: np.ndarray, out: np.ndarray) -> bool:
    """Do what ``_lz4_blocks`` does, for bitshuffle with zstd."""
    for start, stored, to, size, mode in table:
        source = np.int64(data.ctypes.data) + start
        if mode == chunk_blocks.COPY:
            copy_bytes(np.int64(out.ctypes.data) + to, source, size)
        elif _zstd(scratch.ctypes.data, size, source, stored) == size:
            unshuffle_bits(scratch[0], element, scratch[1], out[to : to + size])
        else:
            return False
    return True


def _zstd_blocks_in_python(
    data: np.ndarray, table: np.ndarray, element: int, scratch: np.ndarray, out: np.ndarray
) -> bool:
    """Do what ``_zstd_blocks`` does, where zstd's C library cannot be linked."""
    from imagecodecs import zstd_decode

    for start, stored, to, size, mode in table.tolist():
        source = data[start : start + stored]
        target = out[to : to + size]
        if mode == chunk_blocks.COPY:
            target[:] = source
        elif len(zstd_decode(source.data, out=scratch[0, :size].data)) == size:
            unshuffle_bits(scratch[0], element, scratch[1], target)
        else:
            return False
    return True


def decode(data: np.ndarray, element: int, is_zstd: bool, out: np.ndarray) -> None:
    """Fill ``out`` from one chunk. ``element`` is the size of a shuffled element, or 0 for the LZ4 filter."""
    table = chunk_blocks.walk(data, len(out), element)
    largest_block = 0  # The LZ4 filter decodes straight into ``out``.
    if element:
        largest_block = int(table[:, 3].max(initial=0))
    scratch = _scratch(largest_block)
    if not is_zstd:
        decoder = _lz4_blocks
    elif is_linked():
        decoder = _zstd_blocks
    else:
        decoder = _zstd_blocks_in_python
    if not decoder(data, table, element, scratch, out):
        codec = "zstd" if is_zstd else "LZ4"
        raise CodecError(f"a block is not valid {codec}")


@kernel
def _lz4_chunks(
    data: np.ndarray, spans: np.ndarray, element: int, table: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> bool:
    for index in range(len(spans)):
        chunk = data[spans[index, 0] : spans[index, 1]]
        rows = chunk_blocks.walk_usual(chunk, out.shape[1], element, table)
        if rows < 0 or not _lz4_blocks(chunk, table[:rows], element, scratch, out[index]):
            return False
    return True


@kernel
def _zstd_chunks(
    data: np.ndarray, spans: np.ndarray, element: int, table: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> bool:
    for index in range(len(spans)):
        chunk = data[spans[index, 0] : spans[index, 1]]
        rows = chunk_blocks.walk_usual(chunk, out.shape[1], element, table)
        if rows < 0 or not _zstd_blocks(chunk, table[:rows], element, scratch, out[index]):
            return False
    return True


def decode_each(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, element: int, is_zstd: bool, out: np.ndarray
) -> bool:
    """Fill each row of ``out`` from one chunk, with no Python call for each. False if any is corrupt or unusual.

    For zstd, call this only if ``is_linked()``.
    """
    table = np.empty((out.shape[1] // 128 + 2, 5), np.int64)
    spans = np.column_stack([starts, starts + sizes])
    decoder = _zstd_chunks if is_zstd else _lz4_chunks
    return bool(decoder(data, spans, element, table, _scratch(out.shape[1]), out))
