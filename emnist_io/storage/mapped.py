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
    which: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    addresses: np.ndarray,
    used: np.ndarray,
) -> int:
    """Fill ``addresses`` and mark the files ``used``. Returns the total size, or -1 if a range is outside its file."""
    total = 0
    for index in range(len(offsets)):
        file = which[index]
        if offsets[index] < 0 or sizes[index] < 0 or sizes[index] > lengths[file] - offsets[index]:
            return -1
        addresses[index] = bases[file] + offsets[index]
        total += sizes[index]
        used[file] = True
    return total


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

    def gather(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        addresses, used = np.empty(len(offsets), np.int64), np.zeros(len(self.files), np.bool_)
        bases = self._bases.copy()
        total = _locate(bases, self.lengths, which, offsets, sizes, addresses, used)
        numbers = used.nonzero()[0].tolist()
        unmapped = [number for number in numbers if not bases[number]]
        if total != out.nbytes or not all(map(self.map, unmapped)) or (guard := guarded.guard()) is None:
            return super().gather(which, offsets, sizes, out)  # This also names a range that lies outside its file.
        if unmapped:
            _locate(self._bases, self.lengths, which, offsets, sizes, addresses, used)
        copied = guard.copy(addresses, sizes, as_bytes(out))
        for number in numbers:
            self.files[number].check()  # afterwards, to see a change made during the copy
        if not copied:
            raise unreadable(", ".join(self.files[number].path for number in numbers[:3]))
