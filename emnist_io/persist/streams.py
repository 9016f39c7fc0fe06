"""A path or a binary stream, which may not seek and may move fewer bytes than it is asked to."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

import numpy as np

from ..base.errors import DataError, data_error
from ..storage.atomic import atomic_file
from ..storage.paths import PathLike, refuse_broken_url
from ..storage.urls.names import is_url, shown

PathOrStream: TypeAlias = PathLike | IO[bytes]


class EndOfStream(DataError, EOFError):
    """The error for a stream that holds no more objects."""


def path_of(given: PathOrStream | None) -> str | None:
    """Return the local path that was given, or None if it is not a path. A URL is an error."""
    if not isinstance(given, str | os.PathLike):
        return None
    refuse_broken_url(given)
    if is_url(given):
        raise ValueError(f"{shown(given)}: save, load and describe take no URL. Pass a stream, as fsspec.open gives.")
    return os.path.expanduser(given)


def _binary(stream: Any, method: str) -> Any:
    if isinstance(stream, io.TextIOBase) or not hasattr(stream, method):
        raise TypeError(f"A path or a binary stream with {method}() is needed, not {type(stream).__name__}.")
    return stream


class Input:
    """A binary stream that is being loaded, with its name for errors. A read gives all the bytes asked for, or raises.

    ``is_regular_file`` is true for a regular file that was given by its path. Such a file holds one object, and threads
    can read it at any offset.
    """

    def __init__(self, stream: Any, name: str, is_regular_file: bool) -> None:
        self.stream = stream
        self.name = name
        self.is_regular_file = is_regular_file

    def remaining(self) -> int | None:
        """Return the number of bytes left, or None where finding the end could be costly, as by decompressing."""
        is_plain = isinstance(self.stream, io.BytesIO | io.FileIO | io.BufferedReader | io.BufferedRandom)
        if not is_plain or not self.stream.seekable():
            return None
        position = self.stream.tell()
        end = self.stream.seek(0, os.SEEK_END)
        self.stream.seek(position)
        return end - position

    def fill(self, out: np.ndarray, place: str, offset: int | None = None, first: bool = False) -> None:
        """Fill ``out`` with the next bytes. ``place`` names them in an error.

        With ``offset``, which needs ``is_regular_file``, the bytes come from there, and several threads may call this
        at once. ``first`` says that an object starts here, so that the stream's end is ``EndOfStream``, not corruption.
        """
        view = out.data
        done = 0
        while done < len(view):
            if offset is not None:
                count = os.preadv(self.stream.fileno(), [view[done:]], offset + done)
            elif hasattr(self.stream, "readinto") and type(self.stream).readinto is not io.RawIOBase.readinto:
                count = self.stream.readinto(view[done:])
            else:
                data = self.stream.read(len(view) - done)
                count = len(data)
                view[done : done + count] = data
            if count is None:
                raise BlockingIOError(f"{self.name} is non-blocking and has no data yet.")
            if not count and not done and first:
                raise EndOfStream(f"{self.name}: there is nothing (more) to load.")
            if not count:
                raise data_error(self.name, place, "the data ends here. It is truncated.")
            done += count

    def read(self, size: int, place: str, first: bool = False) -> bytes:
        out = np.empty(size, np.uint8)
        self.fill(out, place, first=first)
        return out.tobytes()


@contextmanager
def reading(source: PathOrStream) -> Iterator[Input]:
    """Open a path or a stream for loading. A stream is left open."""
    path = path_of(source)
    if path is None:
        yield Input(_binary(source, "read"), str(getattr(source, "name", "the stream")), is_regular_file=False)
    else:
        with open(path, "rb", buffering=0) as file:
            yield Input(file, path, is_regular_file=stat.S_ISREG(os.fstat(file.fileno()).st_mode))


@contextmanager
def writing(target: PathOrStream) -> Iterator[Any]:
    """Open a path or a stream for saving. A file is replaced atomically, and a stream is left open."""
    path = path_of(target)
    if path is None:
        yield _binary(target, "write")
        flush(target)
    elif os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be renamed over.
        with open(path, "wb") as file:
            yield file
    else:
        with atomic_file(path, overwrite=True) as partial, open(partial, "wb") as file:
            yield file


def flush(stream: Any) -> None:
    """Flush a stream, if it has that method."""
    if hasattr(stream, "flush"):
        stream.flush()


def write_all(stream: Any, data: bytes | np.ndarray) -> None:
    """Write all of ``data``, also to a stream that takes only part of it at a time."""
    view = memoryview(data)  # type: ignore[arg-type]
    while len(view):
        written = stream.write(view)
        if written is None:
            if isinstance(stream, io.RawIOBase):
                raise BlockingIOError("The stream is non-blocking and full.")
            return  # A stream that reports no count has taken everything.
        view = view[written:]
