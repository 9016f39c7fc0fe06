"""Undo HDF5's byte shuffle and bitshuffle.

The bitshuffle that imagecodecs and hdf5plugin ship takes several times as long as LZ4 itself, because their wheels are
built for the oldest processors. These loops are compiled for the processor that runs them.
"""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from ..base.compiling import instruction, kernel

_COLUMNS = 32  # bytes of each row that one vector holds
SLACK = 8 * _COLUMNS  # bytes past the end of its arrays that ``unshuffle_bits`` may read or write


_OCTETS = ir.VectorType(ir.IntType(8), _COLUMNS)
_WORDS = ir.VectorType(ir.IntType(64), _COLUMNS // 8)


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit the IR that transposes the bits of eight vectors. Returns the resulting vectors in output order."""
    rows = list(rows)
    # Swap the two off-diagonal quarters of each 8 x 8 square of bits, then those of its quarters, and so on.
    for distance, pattern in ((4, 0x0F), (2, 0x33), (1, 0x55)):
        shift = _WORDS([distance] * _WORDS.count)
        mask = _WORDS([pattern * 0x0101010101010101] * _WORDS.count)
        for k in range(8):
            if k & distance:
                continue
            changed = builder.and_(builder.xor(builder.lshr(rows[k], shift), rows[k + distance]), mask)
            rows[k] = builder.xor(rows[k], builder.shl(changed, shift))
            rows[k + distance] = builder.xor(rows[k + distance], changed)
    # Three rounds of zipping row k with row k + 4 put the eight bytes of each column side by side. Processors zip
    # within 16 bytes, so each half is done by itself, and the halves are sorted at the end.
    rows = [builder.bitcast(row, _OCTETS) for row in rows]
    places = np.arange(2 * _COLUMNS).reshape(2, 2, 2, 8)  # by row, half, quarter and byte
    zips = [_lanes(places[:, :, quarter].transpose(1, 2, 0)) for quarter in range(2)]
    for _ in range(3):
        rows = [builder.shuffle_vector(rows[k], rows[k + 4], lanes) for k in range(4) for lanes in zips]
    return [
        builder.shuffle_vector(*rows[k : k + 2], _lanes(places[:, half])) for half in range(2) for k in (0, 2, 4, 6)
    ]


def _lanes(places: np.ndarray) -> Any:
    """Return ``places`` as the constant mask of a vector shuffle."""
    return ir.VectorType(ir.IntType(32), _COLUMNS)(places.reshape(-1).tolist())


@instruction
def _transpose_bits(context: Any, target: Any, source: Any, row_bytes: Any) -> Any:
    """Read ``_COLUMNS`` bytes of eight rows. Bit j of column c in row k becomes bit k of ``target[8 * c + j]``."""

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, start, step = arguments

        def vector(kind: Any, first: Any, offset: Any) -> Any:
            return builder.inttoptr(builder.add(first, offset), kind.as_pointer())

        def store(results: list[Any]) -> None:
            for k, result in enumerate(results):
                builder.store(result, vector(_OCTETS, to, to.type(k * _COLUMNS)), align=1)

        rows = [builder.load(vector(_WORDS, start, builder.mul(step, step.type(k))), align=1) for k in range(8)]
        bits = builder.bitcast(functools.reduce(builder.or_, rows), ir.IntType(8 * _COLUMNS))
        with builder.if_else(builder.icmp_unsigned("==", bits, bits.type(0))) as (blank, otherwise):
            with blank:  # as the upper bytes of counts mostly are
                store([_OCTETS(None)] * 8)
            with otherwise:
                store(_transposed(builder, rows))
        return machine.get_dummy_value()

    return numba.types.none(numba.types.int64, numba.types.int64, numba.types.int64), emit


@numba.njit(inline="always")
def _interleave(planes: np.ndarray, element: int, out: np.ndarray) -> None:
    # Unsigned indices need no test for wrapping.
    count = np.uint64(len(out) // element)
    width = np.uint64(element)
    for index in range(count):
        for byte in range(width):
            out[index * width + byte] = planes[byte * count + index]


@kernel
def unshuffle_bytes(planes: np.ndarray, element: int, out: np.ndarray) -> None:
    """Undo the byte shuffle: fill ``out`` with whole elements of ``element`` bytes.

    ``planes`` has the first byte of each element, then the second of each, and so on.
    """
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

    ``planes`` is scratch space. It and ``block`` must each be at least ``SLACK`` bytes longer than ``out``.
    """
    count = len(out) // element
    for byte in range(element):
        target = np.int64(planes.ctypes.data) + byte * count
        source = np.int64(block.ctypes.data) + byte * count
        for column in range(0, count // 8, _COLUMNS):  # The next plane overwrites any excess of the last vector.
            _transpose_bits(target + 8 * column, source + column, count // 8)
    unshuffle_bytes(planes, element, out)
