"""Copy many byte ranges out of many files in one call.

Files are mapped and then closed, so their number is not bound by ``ulimit -n``. Reading a mapping whose
file has been cut kills a process with SIGBUS, and no check beforehand can rule that out. So on Linux the
kernel does the copying (``process_vm_writev`` to ourselves), and reports such a page as an error.
"""

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from ..errors import data_error
from ..jit import c_function, copy_bytes, kernel, prefetch
from ..threads import ProcessLocal
from .files import File

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_process_vm_writev = c_function("process_vm_writev", "int64", "int32", "uintp", "int64", "uintp", "int64", "int64")
_RANGES_PER_CALL = 128  # few enough that their prefetched lines are still in the L2 cache
_BYTES_PER_CALL = 1 << 30  # the system call moves under 2 GiB


def _kernel_can_copy() -> bool:
    """False on macOS, and in sandboxes that filter the system call."""
    if not hasattr(_libc, "process_vm_writev"):
        return False
    byte = ctypes.c_char()
    vector, one = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1), ctypes.c_ulong(1)
    return bool(_libc.process_vm_writev(os.getpid(), vector, one, vector, one, ctypes.c_ulong(0)) == 1)


KERNEL_COPIES = _kernel_can_copy()


@kernel
def _copy_in_kernel(pid: int, addresses: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> bool:
    vectors = np.empty((_RANGES_PER_CALL + 1, 2), np.int64)
    index = taken = written = 0
    while index < len(addresses):
        ranges = total = 0
        while index < len(addresses) and ranges < _RANGES_PER_CALL and total < _BYTES_PER_CALL:
            size = min(sizes[index] - taken, _BYTES_PER_CALL - total)
            vectors[ranges, 0], vectors[ranges, 1] = addresses[index] + taken, size
            for line in range(0, min(size, 1024) + 63, 64):
                prefetch(vectors[ranges, 0] + line)
            ranges, total, taken = ranges + 1, total + size, taken + size
            if taken == sizes[index]:
                index, taken = index + 1, 0
        if written + total > len(out):
            return False
        vectors[ranges, 0], vectors[ranges, 1] = np.int64(out.ctypes.data) + written, total
        if _process_vm_writev(pid, vectors.ctypes.data, ranges, vectors[ranges].ctypes.data, 1, 0) != total:
            return False
        written += total
    return len(vectors) > 0  # Naming the array keeps Numba from freeing it during the last call.


@kernel
def _copy_directly(addresses: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> bool:
    written = 0
    for index in range(len(addresses)):
        if written + sizes[index] > len(out):
            return False
        copy_bytes(np.int64(out.ctypes.data) + written, addresses[index], sizes[index])
        written += sizes[index]
    return True


@kernel
def _locate(
    bases: np.ndarray, lengths: np.ndarray, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, int]:
    """Addresses of the ranges, and the first range that is outside its file (or -1). Marks the files used."""
    addresses = np.empty(len(offsets), np.int64)
    for index in range(len(offsets)):
        file = which[index]
        if offsets[index] < 0 or sizes[index] < 0 or sizes[index] > lengths[file] - offsets[index]:
            return addresses, index
        addresses[index] = bases[file] + offsets[index]
        used[file] = True
    return addresses, -1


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

    _local = ("_bases", "_lock")

    def __init__(self, files: Sequence[File]) -> None:
        self.files = list(files)
        self._lengths = np.array([file.size for file in files], np.int64)
        super().__init__()

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._bases = np.zeros(len(self.files), np.int64)
        weakref.finalize(self, _unmap, self._bases, self._lengths).atexit = False

    def _forked(self) -> None:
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
        used = np.zeros(len(self.files), np.bool_)
        mapped = self._bases.copy()
        addresses, outside = _locate(mapped, self._lengths, which, offsets, sizes, used)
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
            addresses, _ = _locate(self._bases, self._lengths, which, offsets, sizes, used)
        if KERNEL_COPIES:
            copied = _copy_in_kernel(os.getpid(), addresses, sizes, as_bytes(out))
        else:
            self._check(numbers)
            copied = _copy_directly(addresses, sizes, as_bytes(out))
        self._check(numbers)  # afterwards, to see a change made during the copy
        if not copied:
            names = ", ".join(self.files[number].path for number in numbers[:3])
            raise data_error(names, None, "the system could not read from the file. Check the disk or the mount.")

    def _check(self, numbers: list[int]) -> None:
        for number in numbers:
            self.files[number].check()

    def read(self, number: int, offset: int, size: int) -> np.ndarray:
        out = np.empty(min(size, self.files[number].size), np.uint8)
        self.gather(np.array([number], np.int32), np.array([offset], np.int64), np.array([size], np.int64), out)
        return out
