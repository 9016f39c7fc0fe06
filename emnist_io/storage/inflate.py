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
        file.path, f"byte {position:,}", f"the gzip stream is cut or corrupt ({error}). Copy or download it again."
    )


def check_inflation(path: str, place: str, packed: int, inflated: int) -> None:
    """Refuse a decompression bomb: ``packed`` bytes that give, or claim to give, ``inflated`` bytes."""
    limit = max(limits.INFLATED_BYTES, limits.INFLATION * packed)
    limits.require(path, place, "the decompressed size", inflated, limit)


class Sequential:
    """A file's contents from start to end, inflated if it is gzipped. Damage and bombs raise ``DataError``."""

    def __init__(self, file: File, raw: BinaryIO) -> None:
        self._file, self._raw, self._inflated = file, raw, 0
        is_packed = raw.read(2) == _MAGIC
        raw.seek(0)
        self._stream = cast(BinaryIO, GzipFile(fileobj=raw)) if is_packed else raw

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
    with file.stream() as raw:
        yield Sequential(file, raw)
    file.check()


def peek(file: File, size: int) -> bytes:
    """The first bytes of the contents."""
    with sequential(file) as stream:
        return stream.read(size)
