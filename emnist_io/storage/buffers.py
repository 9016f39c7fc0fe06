"""Memory for batches. The kernel must zero every fresh page, which costs as much as filling it."""

import math
import weakref
from collections import deque

import numpy as np

_SMALLEST, _LARGEST = 1 << 17, 1 << 26  # malloc reuses smaller blocks itself; larger ones are too much to keep


class Buffers:
    """Like ``np.empty``, but memory comes back once the array and every view and tensor of it are gone."""

    def __init__(self, keep: int = 0) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=keep)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if not self._free.maxlen or not _SMALLEST <= size <= _LARGEST:
            return np.empty(shape, dtype)
        try:
            memory = self._free.pop()
        except IndexError:
            memory = np.empty(size, np.uint8)
        if len(memory) < size:
            memory = np.empty(size, np.uint8)
        # Going through a memoryview makes `lent`, not `memory`, the base of all later views.
        lent = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lent, self._free.append, memory).atexit = False
        return lent.view(dtype).reshape(shape)


FRESH = Buffers()
