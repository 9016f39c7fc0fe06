"""A file as it was when it was opened, and noticing when it changes."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

from ..base.errors import DataError, data_error
from .checksum import crc32
from .paths import PathLike

_CHECKED_WHOLE = 1 << 18  # bytes. A spot check reads all of a file that is no larger.
_SPOTS = 16  # pages that it reads of any other file
_PAGE = 4096


def stamp_of(status: os.stat_result) -> tuple[int, int, int]:
    """Return a file's size, time of modification and inode."""
    return status.st_size, status.st_mtime_ns, status.st_ino


@functools.lru_cache(64)
def _spot_check(path: str, stamp: tuple[int, int, int], ctime: int) -> int:
    """Return a checksum of a small file, or of pages spread over a large one. The last two arguments key the cache."""
    size = stamp[0]
    if size <= _CHECKED_WHOLE:
        spots = [(0, size)]
    else:
        spots = [((size - _PAGE) * spot // (_SPOTS - 1), _PAGE) for spot in range(_SPOTS)]
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        for start, length in spots:
            checksum = crc32(os.pread(file.fileno(), length, start), checksum)
    return checksum


@dataclass(unsafe_hash=True)
class File:
    """A path, and what was there when it was opened. Offsets into it hold only while that stays the same.

    ``cp -p`` can change a file's contents and keep its size, inode and time of modification. Only its ctime then
    shows it, but ``chmod`` and a new hard link change that too. So a new ctime is a reason to look at the contents.
    """

    path: str
    stamp: tuple[int, int, int]  # size, time of modification and inode
    contents: int = field(compare=False)  # see _spot_check
    ctime: int = field(compare=False)  # as last seen. Whoever has verified checksums must do so again if it changes.

    @classmethod
    def on_disk(cls, path: PathLike) -> "File":
        """Return the file as it is now. ``lookup.file_at`` also takes URLs."""
        if os.path.isdir(path):
            raise data_error(path, None, "is a folder, but a file was expected.")
        status = os.stat(path)
        absolute = os.path.abspath(path)
        stamp = stamp_of(status)
        contents = 0
        if status.st_size:
            contents = _spot_check(absolute, stamp, status.st_ctime_ns)
        return cls(absolute, stamp, contents, status.st_ctime_ns)

    @property
    def size(self) -> int:
        return self.stamp[0]

    def check(self, descriptor: int | None = None) -> None:
        """Raise ``DataError`` if the file has changed since it was opened. With ``descriptor``, look at that file."""
        try:
            status = os.stat(self.path if descriptor is None else descriptor)
        except FileNotFoundError:
            raise self._changed("removed") from None
        stamp = stamp_of(status)
        if stamp != self.stamp:
            if status.st_size < self.size:
                raise self._changed(f"truncated from {self.size:,} to {status.st_size:,} bytes")
            raise self._changed("changed")
        if status.st_ctime_ns != self.ctime:
            if _spot_check(self.path, stamp, status.st_ctime_ns) != self.contents:
                raise self._changed("changed")
            self.ctime = status.st_ctime_ns

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Yield a descriptor of the file, after checking that it has not changed."""
        self.check()
        with open(self.path, "rb", buffering=0) as file:
            self.check(file.fileno())
            yield file.fileno()

    @contextmanager
    def stream(self, ahead: bool = True) -> Iterator[BinaryIO]:
        """Yield the file as a binary stream. With ``ahead=False``, a remote file is not read ahead."""
        self.check()
        with open(self.path, "rb") as file:
            yield file

    def _changed(self, how: str) -> DataError:
        return data_error(self.path, None, f"the file was {how} after it was opened. Open the dataset again.")
