"""Walks the heap that holds an array's values of varying length.

HDF5 loops forever on a corrupt heap, so the heap is checked first. Encoded images are then read straight from it.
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
    """Return the array's stored references into the heap. Empty if it is stored in a way that cannot be read here."""
    if not dataset.chunks:
        start = dataset.id.get_offset()
        size = dataset.id.get_storage_size()
        if not start or not size:
            return b""
        return _read(file, min(size, limits.MANIFEST_BYTES), start)
    chain = tuple(filters.known_filter(code, values, _REFERENCE.itemsize) for code, values, _ in pipeline(dataset))
    size = int(np.prod(dataset.chunks)) * _REFERENCE.itemsize
    if not all(chain) or size >= limits.MANIFEST_BYTES:
        return b""
    decoded = []
    for chunk in in_grid_order(dataset):
        mask, data = dataset.id.read_direct_chunk(chunk.chunk_offset)
        applied = filters.applied(chain, mask)  # type: ignore[arg-type]
        decoded.append(filters.decode(np.frombuffer(data, np.uint8), applied, size).tobytes())
    return b"".join(decoded)


def _objects(file: BinaryIO, start: int) -> dict[int, tuple[int, int]] | None:
    """Return the offset and size of each object of the collection at ``start``. None unless they lead to its end."""
    file_size = file.seek(0, os.SEEK_END)
    if start >= file_size:
        return None
    window = _read(file, _WINDOW, start)
    base = start  # the offset of the window
    end = start + int.from_bytes(window[8:16], "little")
    if not window.startswith(b"GCOL") or end > file_size:
        return None
    objects = {}
    at = start + _HEADER
    while at + _HEADER <= end:
        if at + _HEADER > base + len(window):
            window = _read(file, _WINDOW, at).ljust(_HEADER, b"\0")
            base = at
        index, length = struct.unpack_from("<H6xQ", window, at - base)
        if index == 0 and length < _HEADER:  # Object 0 is the free space, whose length includes its header.
            return None
        objects[index] = at + _HEADER, length
        if index == 0:
            at += length
        else:
            at += _HEADER + -(-length // 8) * 8
    return objects if at <= end else None


def _walk(dataset: h5py.Dataset) -> tuple[np.ndarray, dict[int, dict[int, tuple[int, int]]]]:
    """Return the array's references, as far as they can be read here, and the objects of the collections they name."""
    uses_heap = dataset.dtype.hasobject and not dataset.dtype.names
    if not uses_heap or dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        return np.empty(0, _REFERENCE), {}
    with file_of(dataset).stream(ahead=False) as file, suppress(CodecError):
        data = _references(dataset, file)
        references = np.frombuffer(data, _REFERENCE, len(data) // _REFERENCE.itemsize)
        collections = {}
        for start in filter(None, np.unique(references["collection"]).tolist()):
            objects = _objects(file, dataset.file.userblock_size + start)
            if objects is None:
                break
            collections[start] = objects
        else:
            return references, collections
    problem = "the heap that holds its values is corrupt. Copy the file again."
    raise data_error(dataset.file.filename, dataset.name, problem)


def check(dataset: h5py.Dataset) -> None:
    """Raise ``DataError`` if the heap is corrupt. Call this before h5py reads values of varying length."""
    _walk(dataset)


def ranges(dataset: h5py.Dataset) -> np.ndarray | None:
    """Return the offsets and the sizes of a list of byte strings, as two rows. None if h5py must find them."""
    references, collections = _walk(dataset)
    chunk = dataset.chunks[0] if dataset.chunks else 1
    if len(references) != -(-len(dataset) // chunk) * chunk:
        return None
    locations = np.zeros((len(dataset), 2), np.int64)
    for row, (length, collection, index) in enumerate(references[: len(dataset)].tolist()):
        if length:
            locations[row] = collections.get(collection, {}).get(index, (0, -1))
        if locations[row, 1] != length:
            raise data_error(
                dataset.file.filename,
                f"{dataset.name}, row {row}",
                "the value is not in the heap. Copy the file again.",
            )
    return locations.T.copy()
