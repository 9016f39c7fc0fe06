"""Find the blocks in a chunk of HDF5's LZ4 (32004) or bitshuffle (32008) filter.

Both start with the decoded size (u64) and the block size in bytes (u32), and put a length (u32) before each
block, all big-endian. The walk is also the bounds check: no decoder sees a chunk that fails it.
"""

import numpy as np

from ..base.compiling import kernel
from . import CodecError

# A row of the table is (source offset, source size, target offset, target size, mode).
# Bitshuffle with zstd has the same layout, and so the last mode too.
COPY = 0
LZ4 = 1
LZ4_UNSHUFFLE = 2
_HEADER = 12


@kernel
def _walk(data: np.ndarray, size: int, block: int, element: int, table: np.ndarray) -> int:
    """Fill ``table`` with a row for each block. ``element`` is 0 for the LZ4 filter.

    Returns the number of rows, or ``-1 - k`` if block k does not fit.
    """
    # Bitshuffle stores the last n % 8 elements as they are, with no length before them.
    tail = size % (8 * element) if element else 0
    at = _HEADER
    done = 0
    row = 0
    while done < size - tail:
        if at + 4 > len(data):
            return -1 - row
        length = 0
        for byte in data[at : at + 4]:
            length = length * 256 + byte
        if not 0 < length < 1 << 31 or length > len(data) - at - 4:
            return -1 - row
        decoded = min(block, size - tail - done)
        if element:
            mode = LZ4_UNSHUFFLE
        elif length == decoded:
            mode = COPY
        else:
            mode = LZ4
        table[row, 0] = at + 4
        table[row, 1] = length
        table[row, 2] = done
        table[row, 3] = decoded
        table[row, 4] = mode
        at = at + 4 + length
        done += decoded
        row += 1
    if at + tail != len(data):
        return -1 - row
    if tail:
        table[row, 0] = at
        table[row, 1] = tail
        table[row, 2] = done
        table[row, 3] = tail
        table[row, 4] = COPY
        row += 1
    return row


def _declared_size(data: np.ndarray) -> int:
    return int.from_bytes(data[:8].tobytes(), "big")


def _block_bytes(data: np.ndarray, element: int) -> int:
    """Return the decoded size of a block. In bitshuffle's header, 0 stands for its default size."""
    declared = int.from_bytes(data[8:12].tobytes(), "big")
    if declared or not element:
        return declared
    return max(128, 8192 // element // 8 * 8) * element


def walk(data: np.ndarray, size: int, element: int) -> np.ndarray:
    """Return the block table of a chunk that must decode to ``size`` bytes."""
    if len(data) < _HEADER or _declared_size(data) != size:
        raise CodecError(f"its header declares {_declared_size(data):,} bytes, but a chunk has {size:,}")
    block = _block_bytes(data, element)
    if not 0 < block < 1 << 31 or (element and block % (8 * element)) or size // block > len(data) // 5:
        raise CodecError(f"its header declares an impossible block size of {block:,} bytes")
    table = np.empty((size // block + 2, 5), np.int64)
    rows = _walk(data, size, block, element, table)
    if rows < 0:
        raise CodecError(f"the length of block {-1 - rows} does not fit the chunk's {len(data):,} stored bytes")
    return table[:rows]


def copy_table(size: int) -> np.ndarray:
    """Return the block table for bytes that need no decoding, in pieces that many work-groups can share."""
    starts = np.arange(0, size, 1 << 16)
    sizes = np.minimum(1 << 16, size - starts)
    return np.stack([starts, sizes, starts, sizes, np.full_like(starts, COPY)], axis=1)


@kernel
def walk_usual(chunk: np.ndarray, size: int, element: int, table: np.ndarray) -> int:
    """Do what ``walk`` does, from a kernel: fill ``table``, and return the number of rows.

    The result is negative if the chunk is corrupt, declares no block size, or has more blocks than fit.
    """
    if len(chunk) < _HEADER:
        return -1
    declared = block = 0
    for at in range(8):
        declared = declared * 256 + chunk[at]
    for at in range(8, _HEADER):
        block = block * 256 + chunk[at]
    if declared != size or not 0 < block < 1 << 31 or (element and block % (8 * element)):
        return -1
    if size // block + 2 > len(table):
        return -1
    return _walk(chunk, size, block, element, table)
