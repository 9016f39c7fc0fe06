"""A saved tensor as a stack of frames."""

from ...base.errors import data_error
from ...storage.checked import CheckedStore, Region
from ...storage.files import File, head
from ...table.column import Column
from ...table.field import Field, numpy_dtype
from ...table.file_rows import contiguous
from ...table.table import Typed
from ..parts import OwnFields
from ..readings.arrays import listing
from . import header as headers


def recognises(path: str) -> bool:
    return head(path, 9)[4:] == b"\0\0\0\0{"


def _opened(path: str) -> tuple[File, headers.Header]:
    file = File.at(path)
    header = headers.decode(path, head(path, 8 + headers.length(path, head(path, 8)))[8:])
    headers.check_contents(path, header, file.size - header.size, alone=True)
    return file, header


def _rows(file: File, header: headers.Header, entry: headers.Entry) -> Column:
    start, checked = header.size + entry.start, None
    if entry.checksums:
        checked = CheckedStore([Region(file, start, entry.size, entry.checksums)], headers.BLOCK_BYTES)
    return contiguous(file, start, entry.shape or (1,), numpy_dtype(entry.dtype), checked)


def open_frames(path: str, key: str | None) -> Typed:
    file, header = _opened(path)
    stacks = {name: entry for name, entry in header.entries.items() if entry.shape}
    if key not in stacks and (key is not None or len(stacks) != 1):
        problem = f"pass key= (--key) with the name of a tensor that has rows. It has {listing(stacks)}."
        raise data_error(path, None, problem)
    entry = stacks[key or next(iter(stacks))]
    return Field("", entry.dtype, entry.shape[1:]), _rows(file, header, entry)


class Tensors(OwnFields):
    """The other tensors of a saved file."""

    def __init__(self, path: str) -> None:
        self._path = path

    def describe(self, count: int | None) -> dict[str, Field]:
        entries = ((name, each) for name, each in _opened(self._path)[1].entries.items() if each.shape)
        return {
            name: Field(name, each.dtype, each.shape[1:]) for name, each in entries if count in (None, each.shape[0])
        }

    def open(self, name: str) -> Typed | None:
        return open_frames(self._path, name) if name in self.describe(None) else None


def every_array(path: str) -> list[Column]:
    file, header = _opened(path)
    return [_rows(file, header, entry) for entry in header.entries.values()]
