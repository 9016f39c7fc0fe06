"""Reusable memory for batches. The operating system must zero every fresh page, which costs as much as filling it."""

import math
import mmap
import os
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

_SMALLEST = 1 << 17  # bytes. malloc reuses smaller blocks itself.
_LARGEST = 1 << 26  # bytes. Larger blocks are too much to keep.
_KEPT_FOR_NEXT = 192 << 20  # bytes that stay for the next loader when one is dropped
_WIPE_ON_FORK = 18  # Linux's advice, for which Python has no name


def let_malloc_keep_large_blocks() -> None:
    """Spare a custom function the fresh pages for each call's temporary arrays, which can halve its rate.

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
        """Return a buffer whose borrower is gone, or None."""
        for _ in range(len(self._loans)):
            try:
                loan = self._loans.popleft()
            except IndexError:  # Another thread has taken the last one.
                break
            borrower, memory = loan
            if borrower() is None:
                return memory
            self._loans.append(loan)
        return None

    def trim(self, room: int) -> int:
        """Drop the buffers that do not fit into ``room`` bytes. Returns how many of those bytes are left."""
        for _ in range(len(self._loans)):
            with suppress(IndexError):
                loan = self._loans.popleft()
                _, memory = loan
                if len(memory) <= room:
                    room -= len(memory)
                    self._loans.append(loan)
        return room


class Buffers:
    """An allocator like ``np.empty`` that reuses memory once the array and every view and tensor of it are gone."""

    def __init__(self, keep: int = 0) -> None:
        """Keep ``keep`` buffers for each power of two, so that a small array never holds on to a large buffer."""
        self.keep = keep
        self._loans: list[Loans] | None = None
        if keep:
            self._loans = [Loans(keep) for _ in range(_LARGEST.bit_length() + 1)]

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


FRESH = Buffers()  # It keeps nothing, and so always allocates.

_shared: dict[int, Buffers] = {}  # by process. Writing to a parent's buffers would copy them.


def shared_buffers(user: object, keep: int) -> Buffers:
    """Return the buffers that all loaders of this process share, so that a new loader needs no fresh memory.

    Most of them are freed when ``user`` is garbage collected.
    """
    buffers = _shared.get(os.getpid())
    if buffers is None or buffers.keep < keep:
        buffers = Buffers(keep)
        _shared[os.getpid()] = buffers
    weakref.finalize(user, buffers.trim, _KEPT_FOR_NEXT).atexit = False
    return buffers


def unshared(size: int) -> np.ndarray | None:
    """Return memory in whole pages that a forked child does not inherit, or None if the system cannot provide that.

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
    """Return the memory of a contiguous array, as a flat view."""
    if not array.flags.c_contiguous:
        raise ValueError("A contiguous array is needed.")
    return array.reshape(-1).view(np.uint8)
