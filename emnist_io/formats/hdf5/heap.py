"""Looks over the heap that holds an array's strings of varying length, because HDF5 loops for ever on a damaged one."""

import os

import h5py
import numpy as np

from ...base import limits
from ...codecs import CodecError, filters
from .library import pipeline

_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("index", "<u4")])  # what is stored for each string
_HEADER = 16  # bytes, of a collection and of each object in it


def _references(dataset: h5py.Dataset, descriptor: int) -> bytes:
    """Empty where the array is stored in a way that cannot be read here."""
    if not dataset.chunks:
        start, size = dataset.id.get_offset(), dataset.id.get_storage_size()
        return os.pread(descriptor, min(size, limits.MANIFEST_BYTES), start) if start and size else b""
    steps = tuple(filters.known_filter(code, values, _REFERENCE.itemsize) for code, values, _ in pipeline(dataset))
    found, size = [], int(np.prod(dataset.chunks)) * _REFERENCE.itemsize
    for number in range(dataset.id.get_num_chunks() if all(steps) and size < limits.MANIFEST_BYTES else 0):
        mask, data = dataset.id.read_direct_chunk(dataset.id.get_chunk_info(number).chunk_offset)
        found.append(filters.decode(np.frombuffer(data, np.uint8), filters.applied(steps, mask), size).tobytes())  # type: ignore[arg-type]
    return b"".join(found)


def _is_sound(descriptor: int, start: int) -> bool:
    """Whether the objects of the collection at ``start`` follow each other to its end."""
    header = os.pread(descriptor, _HEADER, start) if start < os.fstat(descriptor).st_size else b""
    size = int.from_bytes(header[8:], "little")
    if not header.startswith(b"GCOL") or size > limits.MANIFEST_BYTES:
        return False
    data, at = os.pread(descriptor, size, start), _HEADER
    while at + _HEADER <= len(data):
        index, length = int.from_bytes(data[at : at + 2], "little"), int.from_bytes(data[at + 8 : at + 16], "little")
        if index == 0 and length < _HEADER:  # Object 0 is the free space, whose length includes its header.
            return False
        at += _HEADER + -(-length // 8) * 8 if index else length
    return at <= size == len(data)


def is_damaged(dataset: h5py.Dataset) -> bool:
    if not dataset.dtype.hasobject or dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        return False
    with open(dataset.file.filename, "rb") as file:
        try:
            data = _references(dataset, file.fileno())
        except CodecError:
            return True
        starts = np.unique(np.frombuffer(data, _REFERENCE, len(data) // _REFERENCE.itemsize)["collection"]).tolist()
        return not all(_is_sound(file.fileno(), dataset.file.userblock_size + start) for start in starts if start)
