"""A file of saved tensors, as arrays."""

import functools

from ...storage.checked import CheckedStore, Region
from ...storage.files import File
from ...storage.lookup import file_at, head
from ...table.column import Column
from ...table.field import Field, numpy_dtype
from ...table.file_rows import contiguous
from ...table.table import FieldColumn
from ..listing import Array, ArrayFile
from . import header as headers


def recognizes(path: str, start: bytes) -> bool:
    """Return whether ``start`` is a 64-bit length below 4 GiB, followed by the start of a JSON object."""
    return start[4:9] == b"\0\0\0\0{"


def _opened(file: File, header: headers.Header, entry: headers.Entry) -> FieldColumn:
    start = header.size + entry.start
    checked = None
    if entry.checksums:
        checked = CheckedStore([Region(file, start, entry.size, entry.checksums)], headers.BLOCK_BYTES)
    rows = contiguous(file, start, entry.shape or (1,), numpy_dtype(entry.dtype), checked)
    return Field("", entry.dtype, entry.shape[1:]), rows


class SavedFile(ArrayFile):
    """A file in the safetensors layout, with an array for each tensor."""

    def __init__(self, path: str, cache: str) -> None:
        file = file_at(path)
        header_length = headers.length(path, head(path, 8))
        header = headers.decode(path, head(path, 8 + header_length)[8:])
        headers.check_contents(path, header, file.size - header.size, alone=True)
        arrays = {}
        for name, entry in header.entries.items():
            field = Field("", entry.dtype, entry.shape[1:])
            count = entry.shape[0] if entry.shape else None
            arrays[name] = Array(field, count, functools.partial(_opened, file, header, entry))
        super().__init__(path, arrays)

    def every_column(self) -> list[Column]:
        return [array.open()[1] for array in self.arrays.values()]
