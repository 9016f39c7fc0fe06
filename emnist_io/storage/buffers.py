"""Memory for batches. The kernel must zero every fresh page, which costs as much as filling it."""

import math
import mmap
import os
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

_SMALLEST, _LARGEST = 1 << 17, 1 << 26  # malloc reuses smaller blocks itself; larger ones are too much to keep
_KEPT_FOR_NEXT = 192 << 20  # bytes
_WIPE_ON_FORK = 18  # Linux's advice, for which Python has no name


def let_malloc_keep_large_blocks() -> None:
    """Spares a user's function the fresh pages for each call's temporary arrays, which can halve its rate.

    glibc hands freed memory back to the system unless it has freed a larger block before. This one is just under
    the 32 MB up to which it learns, and is never touched.
    """
    np.empty(31 << 20, np.uint8)


class Loans:
    """The last ``keep`` buffers that were lent out, each with a weak reference to its borrower. Thread-safe.

    ``reclaim`` searches for a buffer that has become free. A finalizer could report that instead, but Python would
    swallow a Ctrl-C that landed in the finalizer.
    """

    def __init__(self, keep: int) -> None:
        self._loans: deque[tuple[weakref.ref[Any], Any]] = deque(maxlen=keep)

    def lend(self, memory: Any, borrower: Any) -> None:
        self._loans.append((weakref.ref(borrower), memory))

    def reclaim(self) -> Any:
        """A buffer whose borrower is gone, or None."""
        for _ in range(len(self._loans)):
            try:
                borrower, memory = loan = self._loans.popleft()
            except IndexError:
                break
            if borrower() is None:
                return memory
            self._loans.append(loan)
        return None

    def trim(self, room: int) -> int:
        """Lets go of the buffers that do not fit into so many bytes. Returns how many bytes are left."""
        for _ in range(len(self._loans)):
            with suppress(IndexError):
                _, memory = loan = self._loans.popleft()
                if len(memory) <= room:
                    room -= len(memory)
                    self._loans.append(loan)
        return room


class Buffers:
    """Like ``np.empty``, but memory is used again once the array and every view and tensor of it are gone."""

    def __init__(self, keep: int = 0) -> None:
        """``keep`` buffers are kept for each power of two, so that a small array never holds on to a large buffer."""
        self.keep = keep
        self._loans = [Loans(keep) for _ in range(_LARGEST.bit_length() + 1)] if keep else None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if self._loans is None or dtype.hasobject or not _SMALLEST <= size <= _LARGEST:
            return np.empty(shape, dtype)
        loans = self._loans[size.bit_length()]
        memory = loans.reclaim()
        if memory is None or len(memory) < size:
            memory = np.empty(size, np.uint8)
        # Going through a memoryview makes `lent`, not `memory`, the base of all later views.
        lent = np.frombuffer(memory.data, np.uint8, size)
        loans.lend(memory, lent)
        return lent.view(dtype).reshape(shape)

    def trim(self, room: int) -> None:
        for loans in self._loans or ():
            room = loans.trim(room)


FRESH = Buffers()

_shared: dict[int, Buffers] = {}  # by process. Writing to a parent's buffers would copy them.


def shared_buffers(user: object, keep: int) -> Buffers:
    """Those of all loaders of this process, so that a new loader needs no fresh memory. Most go when a user does."""
    buffers = _shared.get(os.getpid())
    if buffers is None or buffers.keep < keep:
        buffers = _shared[os.getpid()] = Buffers(keep)
    weakref.finalize(user, buffers.trim, _KEPT_FOR_NEXT).atexit = False
    return buffers


def unshared(size: int) -> np.ndarray | None:
    """Memory in whole pages that a forked child does not inherit, or None if the system cannot provide that.

    Only such memory is safe for O_DIRECT: on some kernels a fork during a read gives its bytes to the child alone.
    """
    if sys.platform != "linux":
        return None
    try:
        memory = mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE)
        memory.madvise(_WIPE_ON_FORK)
    except OSError:
        return None
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The memory of a contiguous array, as a flat view."""
    if not array.flags.c_contiguous:
        raise ValueError("A contiguous array is needed.")
    return array.reshape(-1).view(np.uint8)
