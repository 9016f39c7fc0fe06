"""Walks the heap that holds an array's values of varying length.

HDF5 loops for ever on a corrupt heap, so it is looked over first. Encoded pictures are then read straight from it.
"""

import os
import struct
from contextlib import suppress
from typing import BinaryIO

import h5py
import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...codecs import CodecError, filters
from .library import in_grid_order, pipeline
from .open_files import file_of

_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("index", "<u4")])  # what is stored for each string
_HEADER = 16  # bytes, of a collection and of each object in it
_WINDOW = 1 << 12  # bytes that are read at a time, which is the size of the smallest collection


def _read(file: BinaryIO, size: int, start: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _references(dataset: h5py.Dataset, file: BinaryIO) -> bytes:
    """The array's stored references into the heap. Empty if the array is stored in a way that cannot be read here."""
    if not dataset.chunks:
        start, size = dataset.id.get_offset(), dataset.id.get_storage_size()
        return _read(file, min(size, limits.MANIFEST_BYTES), start) if start and size else b""
    steps = tuple(filters.known_filter(code, values, _REFERENCE.itemsize) for code, values, _ in pipeline(dataset))
    found, size = [], int(np.prod(dataset.chunks)) * _REFERENCE.itemsize
    for chunk in in_grid_order(dataset) if all(steps) and size < limits.MANIFEST_BYTES else ():
        mask, data = dataset.id.read_direct_chunk(chunk.chunk_offset)
        found.append(filters.decode(np.frombuffer(data, np.uint8), filters.applied(steps, mask), size).tobytes())  # type: ignore[arg-type]
    return b"".join(found)


def _objects(file: BinaryIO, start: int) -> dict[int, tuple[int, int]] | None:
    """The offset and size of each object of the collection at ``start``. None unless they lead to its end."""
    file_size = file.seek(0, os.SEEK_END)
    window, base = _read(file, _WINDOW, start) if start < file_size else b"", start
    end = start + int.from_bytes(window[8:16], "little")
    if not window.startswith(b"GCOL") or end > file_size:
        return None
    found, at = {}, start + _HEADER
    while at + _HEADER <= end:
        if at + _HEADER > base + len(window):
            window, base = _read(file, _WINDOW, at).ljust(_HEADER, b"\0"), at
        index, length = struct.unpack_from("<H6xQ", window, at - base)
        if index == 0 and length < _HEADER:  # Object 0 is the free space, whose length includes its header.
            return None
        found[index] = at + _HEADER, length
        at += _HEADER + -(-length // 8) * 8 if index else length
    return found if at <= end else None


def _walk(dataset: h5py.Dataset) -> tuple[np.ndarray, dict[int, dict[int, tuple[int, int]]]]:
    """The array's references, as far as they can be read here, and the objects of the collections that they name."""
    references, collections = np.empty(0, _REFERENCE), {}
    if dataset.dtype.hasobject and not dataset.dtype.names and dataset.file.id.get_create_plist().get_sizes() == (8, 8):
        with file_of(dataset).stream(ahead=False) as file, suppress(CodecError):
            data = _references(dataset, file)
            references = np.frombuffer(data, _REFERENCE, len(data) // _REFERENCE.itemsize)
            for start in filter(None, np.unique(references["collection"]).tolist()):
                if (objects := _objects(file, dataset.file.userblock_size + start)) is None:
                    break
                collections[start] = objects
            else:
                return references, collections
        problem = "the heap that holds its values is corrupt. Copy the file again."
        raise data_error(dataset.file.filename, dataset.name, problem)
    return references, collections


def check(dataset: h5py.Dataset) -> None:
    """Raise ``DataError`` if the heap is corrupt. Call this before h5py reads values of varying length."""
    _walk(dataset)


def ranges(dataset: h5py.Dataset) -> np.ndarray | None:
    """For a list of byte strings: the offset and the size of each. None if h5py must find them."""
    references, collections = _walk(dataset)
    chunk = dataset.chunks[0] if dataset.chunks else 1
    if len(references) != -(-len(dataset) // chunk) * chunk:
        return None
    found = np.zeros((len(dataset), 2), np.int64)
    for row, (length, collection, index) in enumerate(references[: len(dataset)].tolist()):
        if length:
            found[row] = collections.get(collection, {}).get(index, (0, -1))
        if found[row, 1] != length:
            raise data_error(
                dataset.file.filename,
                f"{dataset.name}, row {row}",
                "the value is not in the heap. Copy the file again.",
            )
    return found.T.copy()
