"""The store that copies ranges out of mapped files, which for small rows is several times as fast as reading."""

import ctypes
import mmap
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from ..base.compiling import brief_kernel
from ..base.threads import ProcessLocal
from . import guarded
from .buffers import as_bytes
from .files import File
from .store import PositionalStore, unreadable

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@brief_kernel
def _locate(
    bases: np.ndarray,
    lengths: np.ndarray,
    ranges: tuple[np.ndarray, np.ndarray, np.ndarray],
    starts: np.ndarray | None,
    out: np.ndarray,
    copies: np.ndarray,
    used: np.ndarray,
) -> bool:
    """Fill ``copies`` for the guard, and mark the files ``used``. False unless the ranges fit their files and ``out``.

    Ranges that go end to end must fill it, or the rest would be handed out as data.
    """
    (which, offsets, sizes), start, target = ranges, 0, np.int64(out.ctypes.data)
    for index in range(len(offsets)):
        file, offset, size = which[index], offsets[index], sizes[index]
        if starts is not None:
            start = starts[index]
        if offset < 0 or size < 0 or size > lengths[file] - offset or start < 0 or size > len(out) - start:
            return False
        copies[index, 0], copies[index, 1], copies[index, 2] = bases[file] + offset, target + start, size
        start += size
        used[file] = True
    return starts is not None or start == len(out)


def _unmap(bases: np.ndarray, lengths: np.ndarray) -> None:
    for base, length in zip(bases.tolist(), lengths.tolist(), strict=True):
        if base:
            _libc.munmap(base, length)


class MappedStore(PositionalStore, ProcessLocal):
    """Maps a file when it is first read. Where a mapping or its guard cannot be had, it uses positional reads."""

    process_local = ("_bases", "_lock")

    def __init__(self, files: Sequence[File]) -> None:
        PositionalStore.__init__(self, files)
        ProcessLocal.__init__(self)

    def start_in_process(self) -> None:
        self._lock = threading.Lock()
        self._bases = np.zeros(len(self.files), np.int64)  # where each file is mapped, or 0
        weakref.finalize(self, _unmap, self._bases, self.lengths).atexit = False

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def map(self, number: int) -> bool:
        """Whether this file is now mapped. Some file systems cannot map, and a process has only so many mappings."""
        if guarded.guard() is None:
            return False
        with self._lock, self.files[number].opened() as descriptor:
            if not self._bases[number]:
                base = _libc.mmap(None, self.files[number].size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
                self._bases[number] = 0 if base == -1 else base
        return bool(self._bases[number])

    def gather(
        self,
        which: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        out: np.ndarray,
        starts: np.ndarray | None = None,
    ) -> None:
        copies, used = np.empty((len(offsets), 3), np.int64), np.zeros(len(self.files), np.bool_)
        bases = self._bases.copy()  # Another thread may map a file meanwhile.
        arguments = self.lengths, (which, offsets, sizes), starts, as_bytes(out), copies, used
        fits = _locate(bases, *arguments)
        numbers = used.nonzero()[0].tolist()
        unmapped = [number for number in numbers if not bases[number]]
        if not fits or not all(map(self.map, unmapped)) or (guard := guarded.guard()) is None:
            return super().gather(which, offsets, sizes, out, starts)  # This also names a range that does not fit.
        if unmapped:
            _locate(self._bases, *arguments)
        copied = guard.copy(copies)
        for number in numbers:
            self.files[number].check()  # afterwards, to see a change made during the copy
        if not copied:
            raise unreadable(", ".join(self.files[number].path for number in numbers[:3]))
