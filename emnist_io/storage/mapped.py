"""Copy many byte ranges out of many files in one call.

Files are mapped and then closed, so their number is not bound by ``ulimit -n``.
"""

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from ..base.compiling import brief_kernel
from ..base.errors import data_error
from ..base.threads import ProcessLocal
from .files import File
from .guarded import copy_ranges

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
) -> tuple[int, int]:
    """Fill ``addresses`` and mark the files ``used``. Returns the total size, and a range outside its file or -1."""
    total = 0
    for index in range(len(offsets)):
        file = which[index]
        if offsets[index] < 0 or sizes[index] < 0 or sizes[index] > lengths[file] - offsets[index]:
            return total, index
        addresses[index] = bases[file] + offsets[index]
        total += sizes[index]
        used[file] = True
    return total, -1


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The memory of a contiguous array, as a flat view."""
    if not array.flags.c_contiguous:
        raise ValueError("A contiguous array is needed.")
    return array.reshape(-1).view(np.uint8)


def _unmap(bases: np.ndarray, lengths: np.ndarray) -> None:
    for base, length in zip(bases.tolist(), lengths.tolist(), strict=True):
        if base:
            _libc.munmap(base, length)


class MappedFiles(ProcessLocal):
    """Thread-safe and picklable. A file is mapped when it is first read."""

    process_local = ("_bases", "_lock")

    def __init__(self, files: Sequence[File]) -> None:
        self.files = list(files)
        self._lengths = np.array([file.size for file in files], np.int64)
        super().__init__()

    def start_in_process(self) -> None:
        self._lock = threading.Lock()
        self._bases = np.zeros(len(self.files), np.int64)
        weakref.finalize(self, _unmap, self._bases, self._lengths).atexit = False

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _map(self, number: int) -> None:
        file = self.files[number]
        file.check()
        with self._lock, open(file.path, "rb", buffering=0) as opened:
            file.check(opened.fileno())
            if not self._bases[number]:
                base = _libc.mmap(None, file.size, mmap.PROT_READ, mmap.MAP_PRIVATE, opened.fileno(), 0)
                if base == -1:
                    raise OSError(ctypes.get_errno(), f"Cannot map: {os.strerror(ctypes.get_errno())}", file.path)
                self._bases[number] = base

    def gather(self, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out`` with the ranges ``offsets[i]:+sizes[i]`` of the files ``which[i]``, end to end."""
        addresses, used = np.empty(len(offsets), np.int64), np.zeros(len(self.files), np.bool_)
        mapped = self._bases.copy()
        total, outside = _locate(mapped, self._lengths, which, offsets, sizes, addresses, used)
        if outside >= 0:
            file, end = self.files[which[outside]], int(offsets[outside]) + int(sizes[outside])
            raise data_error(
                file.path, f"byte {end:,}", f"data is expected here, but the file has {file.size:,} bytes. It is cut."
            )
        numbers = used.nonzero()[0].tolist()
        unmapped = [number for number in numbers if not mapped[number]]
        if unmapped:
            for number in unmapped:
                self._map(number)
            _locate(self._bases, self._lengths, which, offsets, sizes, addresses, used)
        if total != out.nbytes:
            raise ValueError(f"The ranges have {total:,} bytes, but out has {out.nbytes:,}.")
        copied = copy_ranges(addresses, sizes, as_bytes(out))
        for number in numbers:
            self.files[number].check()  # afterwards, to see a change made during the copy
        if not copied:
            names = ", ".join(self.files[number].path for number in numbers[:3])
            raise data_error(names, None, "the system could not read from the file. Check the disk or the mount.")

    def read(self, number: int, offset: int, size: int) -> np.ndarray:
        out = np.empty(min(size, self.files[number].size), np.uint8)
        self.gather(np.array([number], np.int32), np.array([offset], np.int64), np.array([size], np.int64), out)
        return out
