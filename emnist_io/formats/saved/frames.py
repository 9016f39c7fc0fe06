"""A saved tensor as a stack of frames."""

import numpy as np
import torch

from ...base.errors import data_error
from ...storage.checked import CheckedFiles, Region
from ...storage.files import File, head
from ...table.column import Source
from ...table.file_rows import contiguous
from . import header as headers


def recognises(path: str) -> bool:
    return head(path, 9)[4:] == b"\0\0\0\0{"


def _numpy_dtype(dtype: torch.dtype) -> np.dtype:
    try:
        return torch.empty(0, dtype=dtype).numpy().dtype
    except TypeError:  # NumPy lacks it, so the bits travel as integers.
        return np.dtype(f"i{dtype.itemsize}")


def _opened(path: str) -> tuple[File, headers.Header]:
    file = File.at(path)
    header = headers.decode(path, head(path, 8 + headers.length(path, head(path, 8)))[8:])
    headers.check_contents(path, header, file.size - header.size, alone=True)
    return file, header


def _rows(file: File, header: headers.Header, entry: headers.Entry) -> Source:
    start, checked = header.size + entry.start, None
    if entry.checksums:
        checked = CheckedFiles([Region(file, start, entry.size, entry.checksums)], headers.BLOCK_BYTES)
    return contiguous(file, start, entry.shape or (1,), _numpy_dtype(entry.dtype), checked)


def open_frames(path: str, key: str | None) -> tuple[Source, torch.dtype]:
    file, header = _opened(path)
    stacks = {name: entry for name, entry in header.entries.items() if entry.shape}
    if key not in stacks and (key is not None or len(stacks) != 1):
        names = ", ".join(f"{name!r} {entry.shape}" for name, entry in list(stacks.items())[:12]) or "none"
        raise data_error(path, None, f"pass key= (--key) with the name of a tensor that has rows. It has {names}.")
    entry = stacks[key or next(iter(stacks))]
    return _rows(file, header, entry), entry.dtype


def every_array(path: str) -> list[Source]:
    file, header = _opened(path)
    return [_rows(file, header, entry) for entry in header.entries.values()]
