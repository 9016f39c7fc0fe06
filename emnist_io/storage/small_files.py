"""Read many small files in one call, without the GIL."""

import functools
import os
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ..base import limits
from ..base.compiling import c_function, kernel
from ..base.errors import DataError, FileGone, data_error
from .paths import expect, getsize
from .remote.file import RemoteFile
from .remote.names import is_url
from .remote.store import RemoteStore
from .rewrites import Rewrites, read_times
from .store import Ranges

_openat = c_function("openat", "int32", "int32", "uintp", "int32")
_read = c_function("read", "int64", "int32", "uintp", "int64")
_close = c_function("close", "int32", "int32")
_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK
_UNREADABLE, _FULL = 1, 2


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
        end, got = bounds[index], 1
        while got > 0 and end < len(out):
            got = _read(descriptor, out[end:].ctypes.data, len(out) - end)
            end += got
        read_times(descriptor, status, times[index])
        _close(descriptor)
        if got:
            return index, _UNREADABLE if got < 0 else _FULL
        bounds[index + 1] = end
    return len(starts), 0


def _unreadable(path: str) -> DataError:
    listed = "It was listed when the dataset was opened."
    if os.path.exists(path):
        return data_error(path, None, f"the file cannot be read; check its permissions. {listed}")
    return data_error(path, None, f"the file is gone. {listed}", FileGone)


class SmallFiles:
    """Files under one folder that are each read whole, as a column's ``Members``.

    The names are kept in two flat arrays, and not as a Python object each.
    """

    def __init__(
        self, folder: str, names: Iterable[bytes], limit: int = limits.IMAGE_BYTES, may_change: bool = False
    ) -> None:
        """Unless the files ``may_change``, reading raises once one of them has been rewritten."""
        self.folder, self._limit, self._may_change = folder, limit, may_change
        self._names = np.frombuffer(bytearray(b"\0".join(names) + b"\0"), np.uint8)
        self._starts = np.concatenate([[0], np.flatnonzero(self._names == 0) + 1])
        self._remote: RemoteStore | None = None
        if is_url(folder):
            expect(paths := [self.path(index) for index in range(len(self))])
            self._remote = RemoteStore([RemoteFile.named(path) for path in paths])
            largest = int(self._remote.lengths.argmax())
            limits.require(paths[largest], None, "the file's size in bytes", self._remote.lengths[largest], limit)
        else:
            self.rewrites = Rewrites(len(self), self.path)
        self._typical = min(getsize(self.path(0)), 1 << 20) * 3 // 2 + 64

    def __len__(self) -> int:
        return len(self._starts) - 1

    def name(self, index: int) -> str:
        return os.fsdecode(self._names[self._starts[index] : self._starts[index + 1] - 1].tobytes())

    def path(self, index: int) -> str:
        return os.path.join(self.folder, self.name(index))

    def place(self, index: int) -> tuple[str, str | None]:
        return self.path(index), None

    def locate(self, indices: np.ndarray) -> list[Ranges]:
        if self._remote is None:
            return []
        return self._remote.locate(indices.astype(np.int32), np.zeros_like(indices), self._remote.lengths[indices])

    @functools.cached_property
    def stored_bytes(self) -> int:
        if self._remote:
            return int(self._remote.lengths[len(self) * np.arange(16) // 16].sum()) // 16
        with suppress(OSError):  # A file that has gone is reported when it is read.
            return sum(os.path.getsize(self.path(len(self) * n // 16)) for n in range(16)) // 16
        return self._typical

    def _check_times(self, indices: np.ndarray, mtimes: np.ndarray, ctimes: np.ndarray) -> None:
        self.rewrites.note(indices, mtimes)
        if not self._may_change and (index := self.rewrites.rewritten(indices, mtimes, ctimes)) is not None:
            raise data_error(
                self.path(index), None, "the file was changed after it was opened. Open the dataset again."
            )

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The files' bytes end to end, and the bounds between them."""
        for store, which, offsets, sizes, _ in self.locate(indices):
            store.gather(which, offsets, sizes, out := np.empty(sizes.sum(), np.uint8))
            return out, np.cumsum([0, *sizes])
        out, bounds = np.empty(len(indices) * self._typical + 1, np.uint8), np.zeros(len(indices) + 1, np.int64)
        starts, done, times = self._starts[indices], 0, np.zeros((len(indices), 2), np.int64)
        try:
            folder = os.open(self.folder, os.O_RDONLY)
        except FileNotFoundError:
            raise data_error(self.folder, None, "the folder was removed after it was opened.") from None
        try:
            while True:
                done, fault = _read_files(folder, self._names, starts, done, out, bounds, times)
                if not fault:
                    self._check_times(indices, times[:, 0], times[:, 1])
                    return out[: bounds[-1]], bounds
                path = self.path(indices[done])
                if fault == _UNREADABLE:
                    raise _unreadable(path)
                size = os.path.getsize(path)
                limits.require(path, None, "the file's size in bytes", size, self._limit)
                grown = np.empty(2 * len(out) + size, np.uint8)
                grown[: bounds[done]] = out[: bounds[done]]
                out = grown
        finally:
            os.close(folder)
