"""Undo HDF5's byte shuffle and bitshuffle.

The bitshuffle that imagecodecs and hdf5plugin ship takes several times as long as LZ4 itself, because their wheels are
built for the oldest processors. These loops are compiled for the processor that runs them.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from ..base.compiling import instruction, kernel

_COLUMNS = 32  # bytes of each row that one vector holds
SLACK = 8 * _COLUMNS  # bytes past the end of its arrays that ``unshuffle_bits`` may read or write


@instruction
def _transpose_bits(context: Any, target: Any, source: Any, row_bytes: Any) -> Any:
    """Read ``_COLUMNS`` bytes of eight rows. Bit j of column c in row k becomes bit k of ``target[8 * c + j]``."""

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start, step = arguments
        octets, words = ir.VectorType(ir.IntType(8), _COLUMNS), ir.VectorType(ir.IntType(64), _COLUMNS // 8)

        def vector(kind: Any, first: Any, offset: Any) -> Any:
            return builder.inttoptr(builder.add(first, offset), kind.as_pointer())

        rows = [builder.load(vector(words, start, builder.mul(step, step.type(k))), align=1) for k in range(8)]
        # Swap the two off-diagonal quarters of each 8 x 8 square of bits, then those of its quarters, and so on.
        for distance, pattern in ((4, 0x0F), (2, 0x33), (1, 0x55)):
            shift, mask = (words([value] * words.count) for value in (distance, pattern * 0x0101010101010101))
            for k in (k for k in range(8) if not k & distance):
                changed = builder.and_(builder.xor(builder.lshr(rows[k], shift), rows[k + distance]), mask)
                rows[k] = builder.xor(rows[k], builder.shl(changed, shift))
                rows[k + distance] = builder.xor(rows[k + distance], changed)
        # Three rounds of zipping row k with row k + 4 put the eight bytes of each column side by side.
        rows, zipped = [builder.bitcast(row, octets) for row in rows], np.arange(2 * _COLUMNS).reshape(2, -1).T
        halves = [ir.VectorType(ir.IntType(32), _COLUMNS)(half) for half in zipped.reshape(2, -1).tolist()]
        for _ in range(3):
            rows = [builder.shuffle_vector(rows[k], rows[k + 4], half) for k in range(4) for half in halves]
        for k, row in enumerate(rows):
            builder.store(row, vector(octets, to, to.type(k * _COLUMNS)), align=1)
        return machine.get_dummy_value()

    return numba.types.none(numba.types.int64, numba.types.int64, numba.types.int64), emit


@numba.njit(inline="always")
def _interleave(planes: np.ndarray, element: int, out: np.ndarray) -> None:
    count, width = np.uint64(len(out) // element), np.uint64(element)  # Unsigned indices need no test for wrapping.
    for index in range(count):
        for byte in range(width):
            out[index * width + byte] = planes[byte * count + index]


@kernel
def unshuffle_bytes(planes: np.ndarray, element: int, out: np.ndarray) -> None:
    """``planes`` has the first byte of each element, then the second of each, and so on. ``out`` has whole elements."""
    # The compiler uses vector instructions only where it knows the size of an element.
    if element == 1:
        _interleave(planes, 1, out)
    elif element == 2:
        _interleave(planes, 2, out)
    elif element == 4:
        _interleave(planes, 4, out)
    elif element == 8:
        _interleave(planes, 8, out)
    else:
        _interleave(planes, element, out)


@kernel
def unshuffle_bits(block: np.ndarray, element: int, planes: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` from one block of bitshuffle, in which row 8b + k has bit k of byte b of each element.

    ``planes`` is working space. It and ``block`` must each be at least ``SLACK`` bytes longer than ``out``.
    """
    count = len(out) // element
    for byte in range(element):
        target, source = np.int64(planes.ctypes.data) + byte * count, np.int64(block.ctypes.data) + byte * count
        for column in range(0, count // 8, _COLUMNS):  # What the last step writes too many, the next plane replaces.
            _transpose_bits(target + 8 * column, source + column, count // 8)
    unshuffle_bytes(planes, element, out)
