"""Read many small files in one call, without the GIL."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ..base import limits
from ..base.compiling import c_function, kernel
from ..base.errors import DataError, FileGone, data_error
from .paths import expect, getsize
from .remote.file import RemoteFile
from .remote.store import RemoteStore
from .rewrites import Rewrites, read_times, stamp_files
from .store import Ranges
from .urls.names import is_url

_openat = c_function("openat", "int32", "int32", "uintp", "int32")
_read = c_function("read", "int64", "int32", "uintp", "int64")
_close = c_function("close", "int32", "int32")
_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK

# Why `_read_files` stopped early.
_UNREADABLE = 1
_FULL = 2


@kernel
def _read_files(
    folder: int,
    names: np.ndarray,
    starts: np.ndarray,
    first: int,
    out: np.ndarray,
    bounds: np.ndarray,
    times: np.ndarray,
) -> tuple[int, int]:
    """Read the files from number ``first`` on into ``out``. Returns the file at which it stopped, and why."""
    status = np.empty(33, np.int64)
    for index in range(first, len(starts)):
        descriptor = _openat(folder, names[starts[index] :].ctypes.data, _FLAGS)
        if descriptor < 0:
            return index, _UNREADABLE
        end = bounds[index]
        got = 1
        while got > 0 and end < len(out):
            got = _read(descriptor, out[end:].ctypes.data, len(out) - end)
            end += got
        read_times(descriptor, status, times[index])
        _close(descriptor)
        if got < 0:
            return index, _UNREADABLE
        if got > 0:
            return index, _FULL
        bounds[index + 1] = end
    return len(starts), 0


def _packed(names: Iterable[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return the names as C strings end to end, and where each starts. The last start is their end."""
    packed = np.frombuffer(bytearray(b"\0".join(names) + b"\0"), np.uint8)
    return packed, np.concatenate([[0], np.flatnonzero(packed == 0) + 1])


class Files(ABC):
    """Files that are each read whole, as a column's ``Members``."""

    folder: str  # that relative names start from
    _limit: int  # on a file's size
    _typical: int  # room for one file, to begin with

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def _names_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an array of C strings, and where in it these files' names start."""

    def _check_times(self, indices: np.ndarray, mtimes: np.ndarray, ctimes: np.ndarray) -> None:
        """Check the times of files that have just been read. By default, any times are accepted."""
        return None

    def path(self, index: int) -> str:
        return os.path.join(self.folder, self.name(index))

    def place(self, index: int) -> tuple[str, str | None]:
        return self.path(index), None

    def unreadable(self, index: int) -> DataError:
        path = self.path(index)
        listed = "It was listed when the dataset was opened."
        if os.path.exists(path):
            return data_error(path, None, f"the file cannot be read; check its permissions. {listed}")
        return data_error(path, None, f"the file is gone. {listed}", FileGone)

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        return []

    def _size(self, index: int) -> int:
        return os.path.getsize(self.path(index))

    @functools.cached_property
    def stored_bytes(self) -> int:
        """The mean size of a file, estimated from 16 of them."""
        with suppress(OSError):  # A file that has gone is reported when it is read.
            return sum(self._size(len(self) * probe // 16) for probe in range(16)) // 16
        return self._typical

    @contextmanager
    def _opened_folder(self) -> Iterator[int]:
        try:
            folder = os.open(self.folder or os.curdir, getattr(os, "O_PATH", os.O_RDONLY))
        except FileNotFoundError:
            raise data_error(self.folder, None, "the folder was removed after it was opened.") from None
        try:
            yield folder
        finally:
            os.close(folder)

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        """Return for each file a number that changes when the file does. See ``Column.stamps``."""
        stamps = np.empty(len(indices), np.int64)
        with self._opened_folder() as folder:
            stamp_files(folder, *self._names_of(indices), np.zeros(33, np.int64), stamps)
        return stamps

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the files' bytes end to end, and the bounds between them."""
        out = np.empty(len(indices) * self._typical + 1, np.uint8)
        bounds = np.zeros(len(indices) + 1, np.int64)
        times = np.zeros((len(indices), 2), np.int64)
        names, starts = self._names_of(indices)
        done = 0
        with self._opened_folder() as folder:
            while True:
                done, reason = _read_files(folder, names, starts, done, out, bounds, times)
                if not reason:
                    self._check_times(indices, times[:, 0], times[:, 1])
                    return out[: bounds[-1]], bounds
                path = self.path(indices[done])
                if reason == _UNREADABLE:
                    raise self.unreadable(indices[done])
                size = os.path.getsize(path)
                limits.require(path, None, "the file's size in bytes", size, self._limit)
                grown = np.empty(2 * len(out) + size, np.uint8)
                grown[: bounds[done]] = out[: bounds[done]]
                out = grown


def _room_for(size: int) -> int:
    """Return the bytes to allocate for each file, given the size of one."""
    return min(size, 1 << 20) * 3 // 2 + 64


class SmallFiles(Files):
    """Files under one folder or URL. Reading raises once one of them has been rewritten.

    The names are kept in two flat arrays, and not as a Python object each.
    """

    def __init__(self, folder: str, names: Iterable[bytes], limit: int = limits.IMAGE_BYTES) -> None:
        self.folder = folder
        self._limit = limit
        self._names, self._starts = _packed(names)
        self._remote: RemoteStore | None = None
        if is_url(folder):
            paths = [self.path(index) for index in range(len(self))]
            expect(paths)
            self._remote = RemoteStore([RemoteFile.named(path) for path in paths])
            largest = int(self._remote.lengths.argmax())
            limits.require(paths[largest], None, "the file's size in bytes", self._remote.lengths[largest], limit)
        else:
            self._rewrites = Rewrites(len(self), self.path)
        self._typical = _room_for(getsize(self.path(0)))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def name(self, index: int) -> str:
        return os.fsdecode(self._names[self._starts[index] : self._starts[index + 1] - 1].tobytes())

    def _names_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._names, self._starts[indices]

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        if self._remote is None:
            return []
        return self._remote.locate(indices.astype(np.int32), np.zeros_like(indices), self._remote.lengths[indices])

    def _size(self, index: int) -> int:
        if self._remote:
            return int(self._remote.lengths[index])
        return super()._size(index)

    def _check_times(self, indices: np.ndarray, mtimes: np.ndarray, ctimes: np.ndarray) -> None:
        self._rewrites.note(indices, mtimes)
        index = self._rewrites.rewritten(indices, mtimes, ctimes)
        if index is not None:
            problem = "the file was changed after it was opened. Open the dataset again."
            raise data_error(self.path(index), None, problem)

    def stamps(self, indices: np.ndarray) -> np.ndarray:
        if self._remote:
            return np.zeros(len(indices), np.int64)
        return super().stamps(indices)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        located = self.locate(indices)
        if not located:  # The files are local.
            return super().fetch(indices)
        store, which, offsets, sizes, _ = located[0]
        out = np.empty(sizes.sum(), np.uint8)
        store.gather(which, offsets, sizes, out)
        return out, np.cumsum([0, *sizes])


class ListedFiles(Files):
    """The files of a list of samples that each begin with a path. Each is read as it is at that moment.

    Nothing is done for a sample until it is read, so millions of them open at once.
    """

    folder = ""
    _limit = limits.IMAGE_BYTES

    def __init__(self, samples: Sequence[Sequence[Any]]) -> None:
        self.samples = samples
        self._typical = _room_for(0)
        with suppress(OSError):  # A file that has gone is reported when it is read.
            self._typical = _room_for(self._size(0))

    def __len__(self) -> int:
        return len(self.samples)

    def name(self, index: int) -> str:
        return os.fsdecode(self.samples[index][0])

    def _names_of(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        names, starts = _packed([os.fsencode(self.samples[index][0]) for index in indices.tolist()])
        if len(starts) > max(1, len(indices)) + 1:
            raise ValueError("A path has a null byte in it.")
        return names, starts[: len(indices)]
