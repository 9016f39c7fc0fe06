"""The disk cache, which all processes of a node share. It never raises: what it cannot keep is fetched again.

An object is kept as sparse files of 4 MiB, called segments, whose names depend on its version. After a segment's bytes
comes a checksum for each block of 4 KiB, or 0 for a block that is absent. A block counts only if its checksum fits, so
a kill, a power cut or a full disk at any moment costs nothing but that block.
"""

import fcntl
import functools
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ...base import resources
from ..checksum import crc32, crc32_of_each

BLOCK, SEGMENT = 4096, 4 << 20
_MOST_BY_DEFAULT = 100 << 30
_LEDGER = "ledger"  # holds the size of all segments, and is locked while that changes


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("emnist_io").warning(message)


def _not_kept(folder: Path, error: OSError) -> None:
    _say_once(f"The disk cache in {folder} cannot be written ({error.strerror}), so remote data is fetched each time.")


def runs_of(mask: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each stretch of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class Segment:
    """One open segment of the cache. If it could not be opened, it has no descriptor, and holds and keeps nothing."""

    def __init__(self, path: Path, length: int, descriptor: int | None) -> None:
        self.path, self.length, self.descriptor = path, length, descriptor
        self.blocks, self._seed = -(-length // BLOCK), crc32(path.name.encode())

    def _sums(self, data: np.ndarray, first: int) -> np.ndarray:
        starts = np.arange(0, len(data), BLOCK)
        sums = crc32_of_each(data, starts, np.minimum(BLOCK, len(data) - starts), self._seed)
        return np.maximum(sums ^ np.arange(first, first + len(starts), dtype=np.uint32), 1)  # so a moved block fails

    def stored_sums(self) -> np.ndarray:
        sums = np.zeros(self.blocks, np.uint32)
        if self.descriptor is not None:
            with suppress(OSError):
                os.preadv(self.descriptor, [sums.data], self.blocks * BLOCK)
        return sums

    def read(self, first: int, out: np.ndarray, sums: np.ndarray) -> bool:
        """Fill ``out`` from block ``first`` on. False unless all of it is sound."""
        assert self.descriptor is not None
        try:
            got = os.preadv(self.descriptor, [out.data], first * BLOCK)
        except OSError:
            return False
        return got == len(out) and np.array_equal(found := self._sums(out, first), sums[first : first + len(found)])

    def write(self, first: int, data: np.ndarray) -> bool:
        if self.descriptor is None:
            return False
        try:
            sums = self._sums(data, first)
            return os.pwrite(self.descriptor, data.data, first * BLOCK) == len(data) and (
                os.pwrite(self.descriptor, sums.data, self.blocks * BLOCK + 4 * first) == sums.nbytes
            )
        except OSError as error:
            _not_kept(self.path.parent, error)
            return False

    def claim(self) -> bool:
        """Lock the segment for fetching into it. False if another thread or rank is already doing that."""
        try:
            if self.descriptor is not None:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def close(self) -> None:
        if self.descriptor is not None:
            with suppress(OSError):
                fcntl.flock(self.descriptor, fcntl.LOCK_UN)  # A mapping or a forked child would keep the lock.
            os.close(self.descriptor)
            self.descriptor = None


def _limit(folder: Path) -> int:
    setting = os.environ.get("EMNIST_IO_DISK_CACHE_MB")
    if setting and not setting.isdigit():
        raise ValueError(f"EMNIST_IO_DISK_CACHE_MB must be a whole number of megabytes, not {setting!r}.")
    if setting:
        return int(setting) << 20
    held = 0
    with suppress(OSError):
        held = int.from_bytes((folder / _LEDGER).read_bytes()[:8], "little")
    usage = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists()))
    return min(_MOST_BY_DEFAULT, min(usage.free + held, usage.total) // 2)


class DiskCache:
    """The folder of segments. When it would outgrow its limit, those used longest ago are removed.

    A segment counts with its whole length from its creation, so the limit holds whatever is written later.
    """

    def __init__(self) -> None:
        self.folder = resources.cache_folder("remote").absolute()
        self.limit = _limit(self.folder)

    def remove(self, key: str, size: int) -> None:
        for number in range(-(-size // SEGMENT)):
            with suppress(OSError):
                (self.folder / f"{key}-{number}").unlink()

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        try:
            descriptor = os.open(self.folder / _LEDGER, os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.folder / _LEDGER, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with suppress(OSError):  # With no locks the count may drift, until the next eviction counts anew.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _evict(self, most: int) -> int:
        """Remove the segments used longest ago until at most ``most`` bytes remain. Returns the bytes that remain."""
        found = []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.name != _LEDGER:
                        found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        total = sum(_on_disk(size) for _, size, _ in found)
        for _, size, path in sorted(found):
            if total <= most:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            total -= _on_disk(size)
        return total

    def _create(self, path: Path, size: int) -> int:
        with self._ledger() as ledger:
            with suppress(FileNotFoundError):
                return os.open(path, os.O_RDWR)
            noted, needed = os.pread(ledger, 8, 0), _on_disk(size)
            total = int.from_bytes(noted, "little") if len(noted) == 8 else self._evict(self.limit)
            if total + needed > self.limit:
                total = self._evict(min(self.limit * 9 // 10, self.limit - needed))
            os.pwrite(ledger, (total + needed).to_bytes(8, "little"), 0)  # first, so that a kill counts too much
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            with suppress(OSError):
                os.ftruncate(descriptor, size)
            return descriptor

    def open(self, key: str, number: int, length: int) -> Segment:
        path, descriptor, size = self.folder / f"{key}-{number}", None, -(-length // BLOCK) * (BLOCK + 4)
        try:
            if _on_disk(size) <= self.limit:
                try:
                    descriptor = os.open(path, os.O_RDWR)
                    os.utime(descriptor)
                except FileNotFoundError:
                    descriptor = self._create(path, size)
        except OSError as error:
            _not_kept(self.folder, error)
        return Segment(path, length, descriptor)


def _on_disk(size: int) -> int:
    return -(-size // BLOCK) * BLOCK
