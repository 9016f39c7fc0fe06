"""A decoder for LZ4's block format, which checks every length and offset.

It is written here because the libraries' wheels are built for the oldest processors. Bitshuffled counts are mostly long
runs of one byte, which the library copies 8 bytes at a time, and this decoder in vectors.
"""

from typing import Any

import numpy as np

from ..base.compiling import inner_kernel
from ..base.vectors import copier, fill_32

_WIDE = 32  # bytes of a vector. A copy may overrun by up to so many, into bytes that later copies write anyway.

u64 = np.uint64

_copy_32 = copier(_WIDE)


@inner_kernel
def decode_block(data: np.ndarray, at: int, end: int, out: np.ndarray, start: int, size: int, room: int) -> bool:
    """Decode ``data[at:end]`` to ``size`` bytes from ``out[start]``. It may write to all ``room`` bytes from there.

    Returns False if the block is corrupt.
    """
    to = start
    stop = start + size
    # Up to these positions, a whole vector can be written and read.
    wide_stop = start + room - _WIDE
    wide_end = len(data) - _WIDE
    while at < end:
        # A sequence is a token, some literal bytes, and then a match: a copy of earlier output.
        token: Any = np.int64(data[u64(at)])
        at += 1
        length = token >> 4
        more = length == 15
        while more and at < end:
            more = data[u64(at)] == 255
            length += data[u64(at)]
            at += 1
        if more or at + length > end or to + length > stop:
            return False
        if at + length <= wide_end and to + length <= wide_stop:
            _copy_32(out, to, data, at)
            for done in range(_WIDE, length, _WIDE):
                _copy_32(out, to + done, data, at + done)
        else:
            for done in range(length):
                out[u64(to + done)] = data[u64(at + done)]
        at += length
        to += length
        if at + 2 > end:  # The last sequence has no match.
            return at == end and to == stop
        distance: Any = np.int64(data[u64(at)]) | np.int64(data[u64(at + 1)]) << 8
        at += 2
        length = (token & 15) + 4
        more = length == 19
        while more and at < end:
            more = data[u64(at)] == 255
            length += data[u64(at)]
            at += 1
        if more or not 0 < distance <= to - start or to + length > stop:
            return False
        if to + length > wide_stop:
            for done in range(length):
                out[u64(to + done)] = out[u64(to + done - distance)]
        elif distance >= _WIDE or distance >= length:
            _copy_32(out, to, out, to - distance)
            for done in range(_WIDE, length, _WIDE):
                _copy_32(out, to + done, out, to + done - distance)
        elif distance == 1:
            byte = out[u64(to - 1)]
            for done in range(0, length, _WIDE):
                fill_32(out, to + done, byte)
        else:
            done = 0
            while done < length:  # The pattern that can be copied at once doubles, up to a vector.
                _copy_32(out, to + done, out, to + done - distance)
                done += distance if distance < _WIDE else _WIDE
                distance += distance if distance < _WIDE else 0
        to += length
    return False
