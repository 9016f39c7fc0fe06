"""Finding files, and noticing when one changes."""

import errno
import functools
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from ..base.errors import DataError, data_error
from .checksum import crc32

_WHOLE, _SPOTS, _PAGE = 1 << 18, 16, 4096

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]


def missing(path: PathLike) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such file or folder", os.fspath(path))


def _without_braces(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    from braceexpand import braceexpand

    try:
        return list(braceexpand(pattern))
    except ValueError:  # unbalanced braces
        return [pattern]


def expand(paths: Paths) -> list[str]:
    """The absolute paths that a path, a glob, a brace pattern or a list of those stands for."""
    if not isinstance(paths, str | os.PathLike):
        if not paths:
            raise ValueError("The list of files is empty.")
        return [path for pattern in paths for path in expand(pattern)]
    pattern = os.path.expanduser(paths)
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)]
    found = []
    for name in _without_braces(pattern):
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise missing(name)
        found += [os.path.abspath(match) for match in matches]
    return found


def head(path: PathLike, size: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(size)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


@functools.lru_cache(64)
def _spot_check(path: str, stamp: tuple[int, int, int], ctime: int) -> int:
    """A checksum of a small file, or of some pages spread over a large one. The last two arguments key the cache."""
    size, checksum = stamp[0], 0
    spots = [(0, size)] if size <= _WHOLE else [((size - _PAGE) * n // (_SPOTS - 1), _PAGE) for n in range(_SPOTS)]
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
    stamp: tuple[int, int, int]
    contents: int = field(compare=False)  # see _spot_check
    ctime: int = field(compare=False)  # as last seen. Whoever has verified checksums must do so again if it changes.

    @classmethod
    def at(cls, path: PathLike) -> "File":
        if os.path.isdir(path):
            raise data_error(path, None, "is a folder, but a file was expected.")
        status, whole = os.stat(path), os.path.abspath(path)
        if status.st_size == 0:
            raise data_error(path, None, "the file is empty. Copy or download it again.")
        return cls(whole, _stamp(status), _spot_check(whole, _stamp(status), status.st_ctime_ns), status.st_ctime_ns)

    @property
    def size(self) -> int:
        return self.stamp[0]

    def check(self, descriptor: int | None = None) -> None:
        try:
            status = os.stat(self.path if descriptor is None else descriptor)
        except FileNotFoundError:
            raise self._changed("removed") from None
        if (now := _stamp(status)) != self.stamp:
            raise self._changed(f"cut from {self.size:,} to {now[0]:,} bytes" if now[0] < self.size else "changed")
        if status.st_ctime_ns != self.ctime:
            if _spot_check(self.path, now, status.st_ctime_ns) != self.contents:
                raise self._changed("changed")
            self.ctime = status.st_ctime_ns

    @contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor of the file as it was."""
        self.check()
        with open(self.path, "rb", buffering=0) as file:
            self.check(file.fileno())
            yield file.fileno()

    def _changed(self, how: str) -> DataError:
        return data_error(self.path, None, f"the file was {how} after it was opened. Open the dataset again.")


def identity(paths: Iterable[str]) -> str:
    """A key for things derived from these files and folders, which changes when any of them does."""
    digest = hashlib.sha256()

    def add(path: str) -> None:
        status = os.stat(path)
        # ctime too: `cp -p` and rsync can change the contents and keep size, mtime and inode.
        digest.update(repr((path, _stamp(status), status.st_ctime_ns)).encode())

    for path in map(os.path.realpath, paths):
        if not os.path.isdir(path):
            add(path)
        for folder, folders, names in os.walk(path, followlinks=True):
            folders.sort()
            for name in sorted(names):
                add(os.path.join(folder, name))
    return digest.hexdigest()[:24]
