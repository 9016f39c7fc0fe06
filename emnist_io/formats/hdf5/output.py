"""Create an HDF5 file of ours, such that a full disk is an ordinary OSError."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .checksums import VERSION, seal


class _Forgiving(io.BufferedRandom):
    """A file that hides failures from HDF5, which cannot close a file after a failed write, and later crashes.

    After the first failure every operation does nothing, and ``check`` raises that failure.
    """

    failure: BaseException | None = None

    def _attempt(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if self.failure:
                return None
            return method(*arguments)
        except BaseException as error:
            self.failure = error
            return None

    def write(self, data: Any) -> int:
        self._attempt(super().write, data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._attempt(super().seek, offset, whence) or 0

    def readinto(self, buffer: Any) -> int:
        return self._attempt(super().readinto, buffer) or 0

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(super().truncate, size) or 0

    def flush(self) -> None:
        self._attempt(super().flush)

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def new_file(path: Path, format: str) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Create a file, and yield it with a check that lets a long write stop early. Checksums are added at the end.

    HDF5 writes through a Python file object, which needs no locks.
    """
    with _Forgiving(io.FileIO(path, "w+")) as raw:
        try:
            # Format 1.10 has checksums on its metadata too, but not on strings of variable length.
            with h5py.File(raw, "w", libver=("v110", "v110")) as file:
                file.attrs["format"] = np.bytes_(format)
                file.attrs["format_version"] = VERSION
                yield file, raw.check
                file.flush()
                raw.flush()
                raw.check()
                seal(file, raw.fileno())
            raw.flush()
        finally:
            raw.check()
