"""The disk cache, which all processes of a node share. It never raises: what it cannot keep is fetched again.

An object is kept as sparse files of 4 MiB, called segments, whose names depend on its version. After a segment's bytes
comes a checksum for each block of 4 KiB, or 0 for a block that is absent. A block counts only if its checksum fits, so
a kill, a power cut or a full disk at any moment costs nothing but that block.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ...base import resources
from ...base.errors import log_once
from ..checksum import crc32, crc32_of_each

BLOCK = 4096
SEGMENT = 4 << 20
_MOST_BY_DEFAULT = 100 << 30
_LEDGER = "ledger"  # holds the size of all segments, and is locked while that changes


def _not_kept(folder: Path, error: OSError) -> None:
    log_once(f"The disk cache in {folder} cannot be written ({error.strerror}), so remote data is fetched each time.")


def runs_of(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the end of each stretch of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class Segment:
    """One open segment of the cache. If it could not be opened, it has no descriptor, and holds and keeps nothing."""

    def __init__(self, path: Path, length: int, descriptor: int | None) -> None:
        self.path = path
        self.length = length
        self.descriptor = descriptor
        self.blocks = -(-length // BLOCK)
        self._seed = crc32(path.name.encode())

    def _sums(self, data: np.ndarray, first: int) -> np.ndarray:
        """Return the checksum of each block of ``data``, which starts at block ``first``. None of them is 0."""
        starts = np.arange(0, len(data), BLOCK)
        sums = crc32_of_each(data, starts, np.minimum(BLOCK, len(data) - starts), self._seed)
        blocks = np.arange(first, first + len(starts), dtype=np.uint32)
        return np.maximum(sums ^ blocks, 1)  # With its number mixed in, a block that has moved fails.

    def stored_sums(self) -> np.ndarray:
        """Return the stored checksum of each block, which is 0 for a block that is absent."""
        sums = np.zeros(self.blocks, np.uint32)
        if self.descriptor is not None:
            with suppress(OSError):
                os.preadv(self.descriptor, [sums.data], self.blocks * BLOCK)
        return sums

    def read(self, first: int, out: np.ndarray, sums: np.ndarray) -> bool:
        """Fill ``out`` from block ``first`` on. False unless all of it is valid."""
        assert self.descriptor is not None
        try:
            got = os.preadv(self.descriptor, [out.data], first * BLOCK)
        except OSError:
            return False
        if got != len(out):
            return False
        actual = self._sums(out, first)
        return np.array_equal(actual, sums[first : first + len(actual)])

    def write(self, first: int, data: np.ndarray) -> bool:
        """Write ``data`` from block ``first`` on, and then its checksums. Returns whether both were written."""
        if self.descriptor is None:
            return False
        try:
            sums = self._sums(data, first)
            if os.pwrite(self.descriptor, data.data, first * BLOCK) != len(data):
                return False
            return os.pwrite(self.descriptor, sums.data, self.blocks * BLOCK + 4 * first) == sums.nbytes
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
    """Return the most bytes that the cache may hold. By default that is half the room that it has, up to 100 GiB."""
    setting = os.environ.get("EMNIST_IO_DISK_CACHE_MB")
    if setting and not setting.isdigit():
        raise ValueError(f"EMNIST_IO_DISK_CACHE_MB must be a whole number of megabytes, not {setting!r}.")
    if setting:
        return int(setting) << 20
    held = 0
    with suppress(OSError):
        held = int.from_bytes((folder / _LEDGER).read_bytes()[:8], "little")
    nearest_existing = next(path for path in (folder, *folder.parents) if path.exists())
    usage = shutil.disk_usage(nearest_existing)
    return min(_MOST_BY_DEFAULT, min(usage.free + held, usage.total) // 2)


class DiskCache:
    """The folder of segments. When it would outgrow its limit, those used longest ago are removed.

    A segment counts with its whole length from its creation, so the limit holds whatever is written later.
    """

    def __init__(self) -> None:
        self.folder = resources.cache_folder("remote").absolute()
        self.limit = _limit(self.folder)

    def remove(self, key: str, size: int) -> None:
        """Remove all segments of the object that has this key and size."""
        for number in range(-(-size // SEGMENT)):
            with suppress(OSError):
                (self.folder / f"{key}-{number}").unlink()

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        """Yield a descriptor of the ledger, locked."""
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
        segments = []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                if entry.name == _LEDGER:
                    continue
                with suppress(OSError):
                    status = entry.stat()
                    segments.append((status.st_mtime_ns, status.st_size, entry.path))
        total = sum(_on_disk(size) for _, size, _ in segments)
        for _, size, path in sorted(segments):
            if total <= most:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            total -= _on_disk(size)
        return total

    def _create(self, path: Path, size: int) -> int:
        """Make room for a segment's file and create it, unless another process just has. Returns a descriptor."""
        with self._ledger() as ledger:
            with suppress(FileNotFoundError):
                return os.open(path, os.O_RDWR)
            recorded = os.pread(ledger, 8, 0)
            needed = _on_disk(size)
            if len(recorded) == 8:
                total = int.from_bytes(recorded, "little")
            else:
                total = self._evict(self.limit)
            if total + needed > self.limit:
                total = self._evict(min(self.limit * 9 // 10, self.limit - needed))
            os.pwrite(ledger, (total + needed).to_bytes(8, "little"), 0)  # first, so that a kill counts too much
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            with suppress(OSError):
                os.ftruncate(descriptor, size)
            return descriptor

    def open(self, key: str, number: int, length: int) -> Segment:
        """Open or create segment ``number`` of an object. ``length`` is how many of the object's bytes it covers."""
        path = self.folder / f"{key}-{number}"
        size = -(-length // BLOCK) * (BLOCK + 4)  # Each block has a checksum of 4 bytes.
        descriptor = None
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
