"""A small page cache, emulated without privileges, and the count of what the disk has read. It needs Linux."""

import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_size_t, c_void_p
from pathlib import Path

from emnist_io.storage.mapped import libc

LIMIT = 256 << 20


def disk_bytes() -> int:
    """Return the bytes read from disk so far by this process and by the workers that its main thread started."""
    total = 0
    for pid in (os.getpid(), *Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()):
        with suppress(OSError):  # A worker that has ended is counted with its parent.
            total += int(Path(f"/proc/{pid}/io").read_text().partition("read_bytes: ")[2].split()[0])
    return total


def drop(paths: Sequence[Path]) -> None:
    """Evict the files from the page cache. The kernel keeps mapped pages, so those are released first."""
    names = set(map(str, paths))
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.split(maxsplit=5)[-1] in names:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            libc.madvise(c_void_p(start), c_size_t(end - start), mmap.MADV_DONTNEED)
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def small_page_cache(paths: Sequence[Path]) -> Iterator[None]:
    """Evict the files from the page cache at the start, and again each time that ``LIMIT`` bytes have been read."""
    done = threading.Event()

    def watch() -> None:
        since = disk_bytes()
        while not done.wait(0.01):
            now = disk_bytes()
            if now - since >= LIMIT:
                since = now
                drop(paths)

    drop(paths)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
