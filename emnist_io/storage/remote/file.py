"""A remote object, as a ``File``."""

import hashlib
import io
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import numpy as np

from ...base.errors import DataWarning, data_error
from ..store import Store
from ..urls import access
from ..urls.clients import FOLDER
from .cache import DiskCache
from .store import RemoteStore
from .version import RemoteVersion

# The bytes that a stream fetches at a time.
_LEAST_AHEAD = 16 << 10
_MOST_AHEAD = 32 << 20

_THIS_RUN = secrets.token_hex(8)


class _Stream(io.RawIOBase):
    """A remote file as a seekable stream. It reads further and further ahead while each read follows the last."""

    def __init__(self, store: Store, ahead: bool) -> None:
        self._store = store
        self._size = store.files[0].size
        self._reads_ahead = ahead
        self._position = 0
        self._buffer_start = 0
        self._buffer = np.empty(0, np.uint8)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = (0, self._position, self._size)  # for SEEK_SET, SEEK_CUR and SEEK_END
        position = origins[whence] + offset
        if position < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        if size is None or size < 0:
            size = left
        data = bytearray(min(size, left))
        self.readinto(data)
        return bytes(data)

    def _refill(self, wanted: int) -> None:
        """Fetch a new buffer at the current position, for a read that still wants so many bytes."""
        size = max(_LEAST_AHEAD, min(wanted, _MOST_AHEAD))
        is_sequential = self._position == self._buffer_start + len(self._buffer)
        if is_sequential and self._reads_ahead:
            size = max(size, min(4 * len(self._buffer), _MOST_AHEAD))
        size = min(size, self._size - self._position)
        self._buffer = self._store.read(0, self._position, size)
        self._buffer_start = self._position

    def readinto(self, buffer: Any) -> int:
        left = max(0, self._size - self._position)
        out = np.frombuffer(memoryview(buffer).cast("B"), np.uint8)[:left]
        done = 0
        while done < len(out):
            within = self._position - self._buffer_start
            if not 0 <= within < len(self._buffer):
                self._refill(len(out) - done)
                within = 0
            part = self._buffer[within : within + len(out) - done]
            out[done : done + len(part)] = part
            done += len(part)
            self._position += len(part)
        return done


class RemoteFile(RemoteVersion):
    """A remote object, which can be looked up by its name and read as a stream."""

    @classmethod
    def named(cls, name: str) -> "RemoteFile":
        """Return the object with this name, as it is now. Unlike ``file_at``, this accepts an empty object."""
        current = access.current()
        source = current.source(name)
        status = current.status(name)
        if status == FOLDER:
            raise data_error(name, None, "is a folder, but a file was expected.")
        if not status.version:
            problem = (
                "gives neither an ETag nor a date, so a change may go unnoticed, and each run fetches the data anew."
            )
            server = "/".join(name.split("/")[:3])
            warnings.warn(f"{server}: the server {problem}", DataWarning, stacklevel=1)
        described = ascii((source.identity, status.size, status.version or _THIS_RUN))
        key = hashlib.sha256(described.encode()).hexdigest()[:32]
        if current.fetched_anew is not None and key not in current.fetched_anew:
            current.fetched_anew.add(key)
            DiskCache().remove(key, status.size)
        return cls(name, stamp=(status.size, 0, 0), contents=0, ctime=0, source=source, status=status, key=key)

    @contextmanager
    def stream(self, ahead: bool = True) -> Iterator[BinaryIO]:
        with _Stream(RemoteStore([self], maps=False), ahead) as stream:
            yield cast(BinaryIO, stream)
