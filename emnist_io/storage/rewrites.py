"""Notices that one of many small files was rewritten, without looking at each of them when they are opened."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..base.compiling import c_function, inner_kernel, kernel

# glibc has had a function called fstat only since 2.33, and statx has one layout on every processor.
# In each, ``status`` is room for 33 int64.
if sys.platform == "linux":
    _statx = c_function("statx", "int32", "int32", "uintp", "int32", "uint32", "uintp")
    _EMPTY_PATH = 0x1000
    _TIMES = 0xC0
    _INODE_AND_SIZE = 0x300
    _IDENTITY = 4, 5, 12, 13, 14, 15, 17  # the words with the inode, the size, ctime, mtime and the device

    @kernel
    def read_times(descriptor: int, status: np.ndarray, out: np.ndarray) -> None:
        """Put a file's mtime and ctime into ``out``, in nanoseconds."""
        status[32] = 0
        if _statx(descriptor, status[32:].ctypes.data, _EMPTY_PATH, _TIMES, status.ctypes.data) == 0:
            out[0] = status[14] * 1_000_000_000 + status[15]
            out[1] = status[12] * 1_000_000_000 + status[13]

    @inner_kernel
    def _stat(folder: int, name: int, status: int) -> int:
        return _statx(folder, name, 0, _TIMES | _INODE_AND_SIZE, status)
else:
    _fstat = c_function("fstat", "int32", "int32", "uintp")
    _fstatat = c_function("fstatat", "int32", "int32", "uintp", "uintp", "int32")
    _IDENTITY = 0, 1, 6, 7, 8, 9, 12

    @kernel
    def read_times(descriptor: int, status: np.ndarray, out: np.ndarray) -> None:
        if _fstat(descriptor, status.ctypes.data) == 0:
            out[0] = status[6] * 1_000_000_000 + status[7]
            out[1] = status[8] * 1_000_000_000 + status[9]

    @inner_kernel
    def _stat(folder: int, name: int, status: int) -> int:
        return _fstatat(folder, name, status, 0)


@kernel
def stamp_files(folder: int, names: np.ndarray, starts: np.ndarray, status: np.ndarray, out: np.ndarray) -> None:
    """Give each file a hash of which file it is and of when it last changed, or 0 if it is gone."""
    for number in range(len(starts)):
        out[number] = 0
        if _stat(folder, names.ctypes.data + np.uint64(starts[number]), status.ctypes.data) == 0:
            for word in _IDENTITY:
                mixed = (np.uint64(out[number]) ^ np.uint64(status[word])) * np.uint64(0x9E3779B97F4A7C15)
                out[number] = mixed ^ (mixed >> np.uint64(32))


_PROBES = 16  # files whose times are read at opening, to see whether their server's clock is ahead
_CLOCK_SKEW = 3600 * 10**9  # ns. A file server whose clock is ahead of ours is trusted only beyond this.


class Rewrites:
    """A record of when each file that has been read was last modified."""

    def __init__(self, count: int, path: Callable[[int], str]) -> None:
        self._path = path
        self._mtimes = np.zeros(count, np.int64)  # 0 until a file is read
        self._opened = time.time_ns()
        self._compared = self._opened
        with suppress(OSError):  # A file that has gone is reported when it is read.
            probed = np.unique(np.linspace(0, count - 1, _PROBES).astype(int)).tolist()
            if max(os.stat(path(index)).st_ctime_ns for index in probed) > self._opened:
                self._opened += _CLOCK_SKEW

    def _first_changed(self) -> int | None:
        """Return the index of a file that has been modified since it was read, or None."""
        for index in np.flatnonzero(self._mtimes).tolist():
            with suppress(FileNotFoundError):
                if os.stat(self._path(index)).st_mtime_ns != self._mtimes[index]:
                    return index
        return None

    def note(self, indices: np.ndarray, mtimes: np.ndarray) -> None:
        """Record the mtimes of those of these files that have been read for the first time."""
        unread = self._mtimes[indices] == 0
        self._mtimes[indices[unread]] = mtimes[unread]

    def rewritten(self, indices: np.ndarray, mtimes: np.ndarray, ctimes: np.ndarray) -> int | None:
        """Return the index of a file that has changed since opening, or None.

        The arguments are the indices and times of files that have just been read and passed to ``note``.
        """
        modified_since_read = mtimes != self._mtimes[indices]
        modified_since_opening = (self._opened < mtimes) & (mtimes <= ctimes)
        is_new = modified_since_read | modified_since_opening
        if is_new.any():
            return int(indices[is_new.argmax()])
        if ctimes.max(initial=0) <= self._compared:
            return None
        # Only the ctime is new after chmod, but also after cp -p or mv. The files that were read before show which.
        newest = max(time.time_ns(), int(ctimes.max()))
        changed = self._first_changed()
        if changed is None:
            self._compared = newest
        return changed
