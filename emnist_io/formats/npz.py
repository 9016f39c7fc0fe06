"""NumPy's .npz archives, compressed or not. Nothing in them is ever unpickled."""

import functools
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..base.errors import DataError, data_error
from ..codecs.image import NpyHeader
from ..storage.checksum import crc32
from ..storage.files import File
from ..storage.inflate import check_inflation
from ..storage.lookup import file_at
from ..storage.store_choice import open_store
from ..table.column import SLAB_BYTES, Column
from ..table.field import Field
from ..table.file_rows import contiguous
from ..table.spooled import Spooled
from . import npy
from .listing import Array, ArrayFile, Listed, NamedFields

_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    struct.error,
    ValueError,
    OSError,
)
_LOCAL_HEADER = struct.Struct("<26xHH")  # which ends in the lengths of the name and the extra field that follow it
_DIRECTORY_ENTRY = b"PK\x01\x02"
_CHECKED_BYTES = 1 << 30  # An array has one CRC-32, so checking a larger one would delay the first batch too long.


@contextmanager
def _archive(file: File) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive. Whatever zipfile raises inside the block becomes a ``DataError``."""
    with file.stream() as raw:
        try:
            with zipfile.ZipFile(raw) as archive:
                yield archive
        except _FAULTS as error:
            raise data_error(
                file.path, None, f"the archive is truncated or corrupt ({error}). Copy it again."
            ) from None
    file.check()


def recognizes(path: str, start: bytes) -> bool:
    """Return whether a file is a zip whose first member is a .npy array. This works for a truncated archive too."""
    if not start.startswith(b"PK\x03\x04") or len(start) < _LOCAL_HEADER.size:
        return False
    name_length, _ = _LOCAL_HEADER.unpack_from(start)
    name = start[_LOCAL_HEADER.size : _LOCAL_HEADER.size + name_length]
    return name.endswith(b".npy")


def _inflate(file: File, name: str, header: NpyHeader) -> Iterator[np.ndarray]:
    """Yield the rows of a compressed member, a slab at a time."""
    count, *row_shape = npy.stored_shape(header)
    row_bytes = header.data_size // count
    with _archive(file) as archive, archive.open(name) as stream:
        stream.read(header.size)
        slab_rows = max(1, SLAB_BYTES // row_bytes)
        for start in range(0, count, slab_rows):
            rows = min(slab_rows, count - start)  # With the last of them, zipfile checks the CRC-32.
            values = np.frombuffer(stream.read(rows * row_bytes), header.dtype).reshape(rows, *row_shape)
            yield values.astype(header.dtype.newbyteorder("="), copy=False)


def _stored(file: File, member: zipfile.ZipInfo, header: NpyHeader, cache: str) -> Column:
    """Open a member's values as a column, with the ``stored_shape``."""
    shape = npy.stored_shape(header)
    name = member.filename
    if member.file_size != header.size + header.data_size:
        problem = f"has {member.file_size - header.size:,} bytes of data, but its header declares {header.data_size:,}."
        raise data_error(file.path, name, problem)
    if member.compress_type != zipfile.ZIP_STORED:
        check_inflation(file.path, name, member.compress_size, member.file_size)
        return Spooled(file, functools.partial(_inflate, file, name, header), cache, shape[0])
    store = open_store([file])
    lengths = _LOCAL_HEADER.unpack(store.read(0, member.header_offset, _LOCAL_HEADER.size).tobytes())
    start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
    rows = contiguous(file, start + header.size, shape, header.dtype, store)
    if member.file_size > _CHECKED_BYTES:
        rows.method += ", and too large for its checksum to be verified at open"
        return rows
    checksum = 0
    for done in range(0, member.file_size, SLAB_BYTES):
        checksum = crc32(store.read(0, start + done, min(SLAB_BYTES, member.file_size - done)), checksum)
    if checksum != member.CRC:
        raise data_error(
            file.path, name, f"the checksum is {checksum:08x}, but {member.CRC:08x} was stored. Copy it again."
        )
    return rows


class Archive(ArrayFile):
    """A .npz archive, with an array for each .npy member."""

    def __init__(self, path: str, cache: str) -> None:
        super().__init__(path, {})
        self._file = file_at(path)
        with _archive(self._file) as archive:
            for member in archive.infolist():
                # The directory has no checksum. Opening a member compares its name with the one before its data.
                with archive.open(member) as stream:
                    start = stream.read(1 << 14)
                if _DIRECTORY_ENTRY in member.comment + member.extra:
                    raise zipfile.BadZipFile(f"the entry of {member.filename} runs into the next")
                if member.filename.endswith(".npy"):
                    self._add(member, start, cache)

    def _add(self, member: zipfile.ZipInfo, start: bytes, cache: str) -> None:
        name = member.filename.removesuffix(".npy")
        try:
            header = npy.parse_header(self.path, member.filename, start)
        except DataError as error:
            self.unreadable[name] = error
            return
        stored = functools.partial(_stored, self._file, member, header, cache)
        self.arrays[name] = npy.as_array(self.path, header, stored)

    @property
    def fields(self) -> NamedFields:
        field = Field("", None, kind="unreadable")
        arrays = dict(self.arrays)
        for name in self.unreadable:
            raise_error = functools.partial(self.find, name)
            arrays[name] = Array(field, 0, raise_error)  # type: ignore[arg-type]
        return Listed(arrays)

    def every_column(self) -> list[Column]:
        with _archive(self._file) as archive:
            if name := archive.testzip():
                raise data_error(self.path, name, "the checksum differs. Copy the file again.")
        return super().every_column()
