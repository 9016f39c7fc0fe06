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

_LEAST_AHEAD, _MOST_AHEAD = 16 << 10, 32 << 20  # bytes that a stream fetches at a time
_THIS_RUN = secrets.token_hex(8)


class _Stream(io.RawIOBase):
    """A remote file as a seekable stream. It reads further and further ahead while each read follows the last."""

    def __init__(self, store: Store, ahead: bool) -> None:
        self._store, self._size, self._reads_ahead = store, store.files[0].size, ahead
        self._position, self._start, self._buffer = 0, 0, np.empty(0, np.uint8)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        self.readinto(data := bytearray(left if size is None or size < 0 else min(size, left)))
        return bytes(data)

    def readinto(self, buffer: Any) -> int:
        out = np.frombuffer(memoryview(buffer).cast("B"), np.uint8)[: max(0, self._size - self._position)]
        done = 0
        while done < len(out):
            if not 0 <= (within := self._position - self._start) < len(self._buffer):
                ahead = min(4 * len(self._buffer), _MOST_AHEAD) * (within == len(self._buffer) and self._reads_ahead)
                size = min(max(_LEAST_AHEAD, ahead, min(len(out) - done, _MOST_AHEAD)), self._size - self._position)
                self._buffer, self._start, within = self._store.read(0, self._position, size), self._position, 0
            part = self._buffer[within : within + len(out) - done]
            out[done : done + len(part)] = part
            done, self._position = done + len(part), self._position + len(part)
        return done


class RemoteFile(RemoteVersion):
    """A remote object, which can be looked up by its name and read as a stream."""

    @classmethod
    def named(cls, name: str) -> "RemoteFile":
        """The object with this name, as it is now. Unlike ``file_at``, this accepts an empty object."""
        found = access.current()
        source, status = found.source(name), found.status(name)
        if status == FOLDER:
            raise data_error(name, None, "is a folder, but a file was expected.")
        if not status.version:
            problem = (
                "gives neither an ETag nor a date, so a change may go unnoticed, and each run fetches the data anew."
            )
            warnings.warn(f"{'/'.join(name.split('/')[:3])}: the server {problem}", DataWarning, stacklevel=1)
        described = ascii((source.identity, status.size, status.version or _THIS_RUN))
        key = hashlib.sha256(described.encode()).hexdigest()[:32]
        if found.fetched_anew is not None and key not in found.fetched_anew:
            found.fetched_anew.add(key)
            DiskCache().remove(key, status.size)
        return cls(name, (status.size, 0, 0), 0, 0, source, status, key)

    @contextmanager
    def stream(self, ahead: bool = True) -> Iterator[BinaryIO]:
        with _Stream(RemoteStore([self], maps=False), ahead) as stream:
            yield cast(BinaryIO, stream)
