"""The store that copies ranges out of mapped files, which for small rows is several times as fast as reading."""

import ctypes
import mmap
import threading
import weakref

import numpy as np

from ..base.compiling import brief_kernel
from . import safe_mmap
from .buffers import as_bytes
from .positional import PositionalStore, disk_reads
from .prefetch_buffer import Extents
from .store import unreadable

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_SMALL = 64 << 10  # bytes that are read sooner than a file is mapped
_FEW_BLOCKS = 4096  # that page faults may read from the disk before the files count as cold


@brief_kernel
def _fill_copies(
    bases: np.ndarray,
    lengths: np.ndarray,
    ranges: tuple[np.ndarray, np.ndarray, np.ndarray],
    starts: np.ndarray | None,
    out: np.ndarray,
    copies: np.ndarray,
    used: np.ndarray,
) -> bool:
    """Fill ``copies`` for ``Guard.copy``, and mark the files ``used``.

    Returns False unless the ranges fit their files and ``out``. Ranges that go end to end must fill ``out``, or the
    rest would be handed out as data.
    """
    which, offsets, sizes = ranges
    start = 0
    target = np.int64(out.ctypes.data)
    for index in range(len(offsets)):
        file = which[index]
        offset = offsets[index]
        size = sizes[index]
        if starts is not None:
            start = starts[index]
        if offset < 0 or size < 0 or size > lengths[file] - offset or start < 0 or size > len(out) - start:
            return False
        copies[index, 0] = bases[file] + offset
        copies[index, 1] = target + start
        copies[index, 2] = size
        start += size
        used[file] = True
    return starts is not None or start == len(out)


def _unmap(bases: np.ndarray, lengths: np.ndarray) -> None:
    for base, length in zip(bases.tolist(), lengths.tolist(), strict=True):
        if base:
            libc.munmap(base, length)


def copies_of(
    bases: np.ndarray, lengths: np.ndarray, ranges: Extents, starts: np.ndarray | None, out: np.ndarray
) -> tuple[np.ndarray | None, list[int]]:
    """Return the table for ``Guard.copy`` from files mapped at ``bases``, and the numbers of the files that it uses.

    The table is None if a range does not fit its file or ``out``.
    """
    copies = np.empty((len(ranges[0]), 3), np.int64)
    used = np.zeros(len(bases), np.bool_)
    fits = _fill_copies(bases, lengths, ranges, starts, as_bytes(out), copies, used)
    numbers = used.nonzero()[0].tolist()
    if not fits:
        return None, numbers
    return copies, numbers


class MappedStore(PositionalStore):
    """A store that maps each file at its first read.

    It falls back to ``pread`` on a cold disk, for a file that cannot be mapped, and for all files if the SIGBUS handler
    of ``safe_mmap`` could not be set up.
    """

    process_local = (*PositionalStore.process_local, "_bases", "_lock", "_is_first_read")

    def start_in_process(self) -> None:
        super().start_in_process()
        self._lock = threading.Lock()
        self._is_first_read = True
        self._bases = np.zeros(len(self.files), np.int64)  # where each file is mapped, or 0
        weakref.finalize(self, _unmap, self._bases, self.lengths).atexit = False

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._held = []

    def map(self, number: int) -> bool:
        """Map this file, and return whether it is now mapped.

        Some file systems cannot map, and a process has only so many mappings.
        """
        if safe_mmap.guard() is None:
            return False
        with self._lock, self.files[number].opened() as descriptor:
            if not self._bases[number]:
                base = libc.mmap(None, self.files[number].size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
                if base != -1:
                    self._bases[number] = base
        return bool(self._bases[number])

    def read_directly(
        self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray, starts: np.ndarray | None
    ) -> None:
        if self._is_first_read and out.nbytes <= _SMALL and self._bases.tolist() == [0]:
            self._is_first_read = False  # The first read may be the only one, as it is for labels.
            starts = self.starts_in(out, which, offsets, sizes, starts)
            return self.read_at_once(offsets, sizes, out, starts)
        bases = self._bases.copy()  # Another thread may map a file meanwhile.
        copies, numbers = copies_of(bases, self.lengths, (which, offsets, sizes), starts, out)
        unmapped = [number for number in numbers if not bases[number]]
        is_mapped = copies is not None and not self.is_slow(which, offsets) and all(map(self.map, unmapped))
        guard = safe_mmap.guard() if is_mapped else None
        if guard is None:
            return super().read_directly(which, offsets, sizes, out, starts)  # It names a range that does not fit.
        if unmapped:
            copies, _ = copies_of(self._bases, self.lengths, (which, offsets, sizes), starts, out)
        assert copies is not None
        blocks_before = disk_reads()
        copied = guard.copy(copies)
        if disk_reads() > blocks_before + _FEW_BLOCKS:
            self.note_cold()
        for number in numbers:
            self.files[number].check()  # afterwards, to see a change made during the copy
        if not copied:
            raise unreadable(", ".join(self.files[number].path for number in numbers[:3]))
