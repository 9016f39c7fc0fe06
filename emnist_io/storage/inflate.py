"""Read a file from start to end, whether or not it is gzipped."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from ..base import limits
from ..base.errors import DataError, data_error
from .deflate import GZIP_FAULTS, GzipFile
from .files import File
from .lookup import head

_MAGIC = b"\x1f\x8b"


def is_gzip(path: str) -> bool:
    return head(path, 2) == _MAGIC


def corrupt_gzip(file: File, position: int, error: object) -> DataError:
    return data_error(
        file.path,
        f"byte {position:,}",
        f"the gzip stream is truncated or corrupt ({error}). Copy or download it again.",
    )


def check_inflation(path: str, place: str, packed: int, inflated: int) -> None:
    """Refuse a decompression bomb: ``packed`` bytes that give, or claim to give, ``inflated`` bytes."""
    limit = max(limits.INFLATED_BYTES, limits.INFLATION * packed)
    limits.require(path, place, "the decompressed size", inflated, limit)


class Sequential:
    """A reader of a file from start to end, which inflates it if it is gzipped.

    A corrupt stream or a decompression bomb raises ``DataError``.
    """

    def __init__(self, file: File, raw: BinaryIO) -> None:
        self._file = file
        self._raw = raw
        self._inflated = 0
        is_gzipped = raw.read(2) == _MAGIC
        raw.seek(0)
        self._stream = raw
        if is_gzipped:
            self._stream = cast(BinaryIO, GzipFile(fileobj=raw))

    def read(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except GZIP_FAULTS as error:
            raise corrupt_gzip(self._file, self._raw.tell(), error) from None
        self._inflated += len(data)
        position = self._raw.tell()
        check_inflation(self._file.path, f"byte {position:,}", position, self._inflated)
        return data


@contextmanager
def sequential(file: File) -> Iterator[Sequential]:
    """Yield a ``Sequential`` reader, and afterwards check that the file has not changed."""
    with file.stream() as raw:
        yield Sequential(file, raw)
    file.check()


def peek(file: File, size: int) -> bytes:
    """Return the first ``size`` bytes of the contents, after any decompression."""
    with sequential(file) as stream:
        return stream.read(size)
