"""The memory that a process shares with its workers, and the count of how much of the cache budget it uses.

It is one sparse file with no name, so it needs no room in /dev/shm, takes one descriptor for any number of caches, and
is gone with the last process that has it. Each cache has a region of the file. Pages that are never written cost
nothing.
"""

import ctypes
import fcntl
import itertools
import mmap
import os
import resource
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from ..base import resources
from ..base.threads import ProcessLocal
from .mapped import libc

_REGION_BYTES = 1 << 40
_FEWEST_REGIONS = 32  # that fit under `ulimit -f`, which applies to this file too

_USED, _LIMIT = range(2)  # the words of the ledger, which is region 0
_LIMIT_REFRESH_SECONDS = 0.05  # The limit changes when other ranks start, but is too slow to compute for each image.
_PUNCH_HOLE = 3  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE


def _new_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("emnist-io cache")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Arena(ProcessLocal):
    """The shared file. Only the process that made it adds regions and sets the limit."""

    def __init__(self, descriptor: int, owner: int, region_bytes: int) -> None:
        self.descriptor = descriptor
        self.region_bytes = region_bytes
        self.owner = owner
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._ledger = self.map(0, mmap.PAGESIZE)
        self._published = 0.0
        self._regions = itertools.count(1)
        super().__init__()

    def start_in_process(self) -> None:
        self._thread_lock = threading.RLock()
        self._is_locked = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arena for a process that is being spawned."""
        self.publish_limit()
        return _attach, (DupFd(self.descriptor), self.owner, self.region_bytes)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude all other threads and processes. The system releases the lock of a process that is killed."""
        with self._thread_lock:
            if self._is_locked:  # The garbage collector is freeing a cache.
                yield
                return
            try:
                self._is_locked = True
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
                yield
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
                self._is_locked = False

    def map(self, start: int, size: int) -> np.ndarray:
        """Map these bytes of the file as an int64 array. Python's own mappings would each take a descriptor."""
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = libc.mmap(None, size, access, mmap.MAP_SHARED, self.descriptor, start)
        if address == -1:
            raise OSError(ctypes.get_errno(), "The cache cannot be mapped.")
        memory = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, libc.munmap, address, size).atexit = False
        return np.frombuffer(memory, np.int64)  # type: ignore[call-overload]

    def new_region(self) -> int:
        """Add a region to the file, and return the offset of its first byte."""
        with self.locked():
            start = next(self._regions) * self.region_bytes
            os.ftruncate(self.descriptor, start + self.region_bytes)
        self.publish_limit()
        return start

    def free(self, start: int, stop: int) -> int:
        """Give the whole pages within these bytes back to the system. Returns how many bytes that was."""
        first = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE
        size = stop // mmap.PAGESIZE * mmap.PAGESIZE - first
        if size <= 0 or sys.platform != "linux":
            return 0
        failed = libc.fallocate(self.descriptor, _PUNCH_HOLE, ctypes.c_int64(first), ctypes.c_int64(size))
        return 0 if failed else size

    @property
    def used(self) -> int:
        return int(self._ledger[_USED])

    def charge(self, size: int) -> None:
        """Add ``size`` bytes, which may be negative, to the count of those in use. The caller must hold the lock."""
        self._ledger[_USED] += size

    def publish_limit(self) -> None:
        """Tell the workers what is left of the budget, which only this process knows."""
        if os.getpid() == self.owner:
            self._ledger[_LIMIT] = resources.unreserved(taken=_used_by_parent())
            self._published = time.monotonic()

    def room(self) -> int:
        """Return how many more bytes the caches may take."""
        if time.monotonic() > self._published + _LIMIT_REFRESH_SECONDS:
            self.publish_limit()
        return int(self._ledger[_LIMIT] - self._ledger[_USED])


def _used_by_parent() -> int:
    if not get_worker_info():
        return 0
    parent = _arenas.get(os.getppid())
    return parent.used if parent else 0


def _attach(descriptor: Any, owner: int, region_bytes: int) -> Arena:
    return Arena(descriptor.detach(), owner, region_bytes)


_arenas: dict[int, Arena] = {}  # by process


def _region_bytes() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit == resource.RLIM_INFINITY:
        return _REGION_BYTES
    pages = max(1, limit // _FEWEST_REGIONS // mmap.PAGESIZE)
    return min(_REGION_BYTES, pages * mmap.PAGESIZE)


def own_arena() -> Arena:
    """Return this process's arena. A worker needs one only for a cache that its parent lacks."""
    process = os.getpid()
    if process not in _arenas:
        with open(_new_file(), "r+b", buffering=0) as file:
            file.truncate(mmap.PAGESIZE)
            _arenas.setdefault(process, Arena(os.dup(file.fileno()), process, _region_bytes()))
    return _arenas[process]


def reserve(owner: object, size: int) -> bool:
    """Call ``resources.reserve``, counting the bytes that the caches have taken."""
    arena = _arenas.get(os.getpid())
    if arena is None:
        return resources.reserve(owner, size, taken=0)
    is_reserved = resources.reserve(owner, size, taken=arena.used)
    arena.publish_limit()
    return is_reserved


def _before_fork() -> None:
    if arena := _arenas.get(os.getpid()):
        arena.publish_limit()


os.register_at_fork(before=_before_fork)
