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
    """There is no further object."""


def path_of(given: PathOrStream | None) -> str | None:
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

    ``alone`` is true for a regular file that was given by its path. Such a file holds one object, and threads can read
    it at any offset.
    """

    def __init__(self, stream: Any, name: str, alone: bool) -> None:
        self.stream, self.name, self.alone = stream, name, alone

    def remaining(self) -> int | None:
        """The number of bytes left, or None for a stream where finding the end could be costly, as by decompressing."""
        if (
            isinstance(self.stream, io.BytesIO | io.FileIO | io.BufferedReader | io.BufferedRandom)
            and self.stream.seekable()
        ):
            here = self.stream.tell()
            end = self.stream.seek(0, os.SEEK_END)
            return end - self.stream.seek(here)
        return None

    def fill(self, out: np.ndarray, place: str, offset: int | None = None, first: bool = False) -> None:
        """Fills ``out`` with the next bytes. ``place`` names them in an error.

        With ``offset``, which needs ``alone``, the bytes come from there, and several threads may call this at once.
        ``first`` says that an object starts here, so that the stream's end is ``EndOfStream`` and not damage.
        """
        view, done = out.data, 0
        while done < len(view):
            if offset is not None:
                got = os.preadv(self.stream.fileno(), [view[done:]], offset + done)
            elif hasattr(self.stream, "readinto") and type(self.stream).readinto is not io.RawIOBase.readinto:
                got = self.stream.readinto(view[done:])
            else:
                data = self.stream.read(len(view) - done)
                got = len(data)
                view[done : done + got] = data
            if got is None:
                raise BlockingIOError(f"{self.name} is non-blocking and has no data yet.")
            if not got and not done and first:
                raise EndOfStream(f"{self.name}: there is nothing (more) to load.")
            if not got:
                raise data_error(self.name, place, "the data ends here. It is cut.")
            done += got

    def read(self, size: int, place: str, first: bool = False) -> bytes:
        out = np.empty(size, np.uint8)
        self.fill(out, place, first=first)
        return out.tobytes()


@contextmanager
def reading(source: PathOrStream) -> Iterator[Input]:
    if (path := path_of(source)) is not None:
        with open(path, "rb", buffering=0) as file:
            yield Input(file, path, stat.S_ISREG(os.fstat(file.fileno()).st_mode))
    else:
        yield Input(_binary(source, "read"), str(getattr(source, "name", "the stream")), False)


@contextmanager
def writing(target: PathOrStream) -> Iterator[Any]:
    if (path := path_of(target)) is None:
        yield _binary(target, "write")
        getattr(target, "flush", lambda: None)()
    elif os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be renamed over.
        with open(path, "wb") as file:
            yield file
    else:
        with atomic_file(path, overwrite=True) as partial, open(partial, "wb") as file:
            yield file


def write_all(stream: Any, data: bytes | np.ndarray) -> None:
    view = memoryview(data)  # type: ignore[arg-type]
    while len(view):
        written = stream.write(view)
        if written is None and isinstance(stream, io.RawIOBase):
            raise BlockingIOError("The stream is non-blocking and full.")
        view = view[len(view) if written is None else written :]
