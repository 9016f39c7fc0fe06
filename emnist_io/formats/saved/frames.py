"""A saved tensor as a stack of frames."""

import torch

from ...base.errors import data_error
from ...storage.checked import CheckedStore, Region
from ...storage.files import File, head
from ...table.column import Column
from ...table.field import numpy_dtype
from ...table.file_rows import contiguous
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


def open_frames(path: str, key: str | None) -> tuple[Column, torch.dtype]:
    file, header = _opened(path)
    stacks = {name: entry for name, entry in header.entries.items() if entry.shape}
    if key not in stacks and (key is not None or len(stacks) != 1):
        names = ", ".join(f"{name!r} {entry.shape}" for name, entry in list(stacks.items())[:12]) or "none"
        raise data_error(path, None, f"pass key= (--key) with the name of a tensor that has rows. It has {names}.")
    entry = stacks[key or next(iter(stacks))]
    return _rows(file, header, entry), entry.dtype


def every_array(path: str) -> list[Column]:
    file, header = _opened(path)
    return [_rows(file, header, entry) for entry in header.entries.values()]
