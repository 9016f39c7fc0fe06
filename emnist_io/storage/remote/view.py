"""The cached blocks of remote files that this process has verified, mapped so that they read like local files."""

import mmap
import os
import threading
import weakref
from pathlib import Path
from time import monotonic

import numpy as np

from ...base.compiling import brief_kernel
from .. import safe_mmap
from ..mapped import copies_of, libc
from ..prefetch_buffer import Extents
from .cache import BLOCK, SEGMENT, Segment

MOST_SEGMENTS = 1 << 14  # A process has about four times as many mappings.
_MAP_FIXED = 0x10  # on Linux and macOS
_PAUSE = 30.0  # seconds between two checks of whether segments have been evicted


@brief_kernel
def _are_verified(
    verified: np.ndarray, firsts: np.ndarray, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
) -> bool:
    """Return whether all blocks of these ranges are marked in ``verified``."""
    for index in range(len(which)):
        start = firsts[which[index]] + offsets[index]
        if offsets[index] < 0 or start + sizes[index] > firsts[which[index] + 1]:
            return False
        for block in range(start // BLOCK, (start + sizes[index] + BLOCK - 1) // BLOCK):
            if not verified[block]:
                return False
    return True


class View:
    """One range of addresses, in which each cached segment is mapped at its place in its file.

    Nothing is unmapped while the view lives, as another thread may be copying. When a segment has been evicted or
    replaced, the view becomes stale and the store makes a new view.
    """

    def __init__(self, lengths: np.ndarray) -> None:
        step = max(BLOCK, mmap.PAGESIZE)
        self._lengths = lengths
        padded_lengths = -(-lengths // step) * step
        self._firsts = np.cumsum([0, *padded_lengths])
        size = max(step, int(self._firsts[-1]))
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self._base = libc.mmap(None, size, 0, flags, -1, 0)
        if self._base != -1:
            weakref.finalize(self, libc.munmap, self._base, size).atexit = False
        self._bases = self._base + self._firsts[:-1]
        self._verified = np.zeros(size // BLOCK, np.bool_)
        self._mapped: dict[Path, int] = {}  # each segment's inode
        self.lock = threading.Lock()
        self._next_check = monotonic() + _PAUSE
        self.is_stale = False

    def add(self, number: int, start: int, segment: Segment, verified: np.ndarray) -> None:
        """Map this open segment, which is segment ``start`` of file ``number``.

        ``verified`` marks the blocks that have just been written to it, or verified in it.
        """
        if segment.descriptor is None or self._base == -1 or safe_mmap.guard() is None:
            return
        inode = os.fstat(segment.descriptor).st_ino
        place = int(self._firsts[number]) + start * SEGMENT
        with self.lock:
            if segment.path not in self._mapped:
                address = self._base + place
                flags = mmap.MAP_SHARED | _MAP_FIXED
                if libc.mmap(address, segment.length, mmap.PROT_READ, flags, segment.descriptor, 0) == -1:
                    return
                self._mapped[segment.path] = inode
            if self._mapped[segment.path] == inode:
                self._verified[place // BLOCK :][: len(verified)] |= verified
            else:
                self.is_stale = True

    def look_for_evictions(self) -> None:
        """Now and then, mark the mapped segments as recently used, and become stale if any has been evicted.

        A mapping would keep an evicted segment's disk space in use.
        """
        if monotonic() > self._next_check:
            self._next_check = monotonic() + _PAUSE
            try:
                for path in list(self._mapped):
                    os.utime(path)
            except OSError:
                self.is_stale = True

    def has(self, ranges: Extents) -> bool:
        """Return whether all of these ranges are mapped and verified."""
        return bool(_are_verified(self._verified, self._firsts, *ranges))

    def copy(self, ranges: Extents, starts: np.ndarray | None, out: np.ndarray) -> bool:
        """Fill ``out`` as ``Store.gather`` does. Returns False unless the view has all of the ranges."""
        if not self.has(ranges):
            return False
        guard = safe_mmap.guard()
        if guard is None:
            return False
        copies, _ = copies_of(self._bases, self._lengths, ranges, starts, out)
        if copies is None:
            return False
        self.is_stale |= not guard.copy(copies)
        return not self.is_stale
