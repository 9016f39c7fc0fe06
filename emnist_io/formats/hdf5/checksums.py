"""The checksums of the HDF5 files that we write. docs/reference/stored-formats.md describes them.

Version 2 has a CRC-32 for each chunk, for our attributes, and perhaps for each row. Version 1 has only HDF5's
Fletcher-32, which cannot tell the word 0x0000 from 0xFFFF, and a note of which chunks were all zeros.
"""

import json
import os
import threading
from typing import NamedTuple

import h5py
import numpy as np

from ...base.errors import DataError, check_version, data_error
from ...storage.checksum import crc32, crc32_of_each
from .library import datasets, in_grid_order, pipeline

# The values of the root's attribute "format", for the files of `convert` and of `apply`.
SAMPLES = "emnist-io"
RESULTS = "emnist-io/results"
VERSION = 2

CHANGED = "Copy the file again. If you changed it on purpose, delete its attribute 'crc32' to read it unchecked."

_PIECE = 4 << 20  # bytes that are read at a time
_LEAST_ROW = 256  # bytes. For smaller rows the checksums would be too large a share.

# The attributes that we write. Users may add others.
_ATTRIBUTES_CRC = "crc32"
_CHUNK_CRCS = "chunk_crc32"
_ROW_CRCS = "row_crc32"
_ARRAYS = "arrays"
_BLANK = "blank_chunks"
_ROOT_ATTRIBUTES = ("format", "format_version", "split", _ARRAYS)
_GROUP_ATTRIBUTES = ("kind", "dtype", "shape")

_last = threading.local()


class _FileInfo(NamedTuple):
    """What a file's root attributes say about it."""

    format: str
    sealed: frozenset[str] | None  # the paths of the arrays that have a CRC-32. None if the file has no such checksums.


def _covered_attributes(group: h5py.Group) -> tuple[str, ...]:
    return _ROOT_ATTRIBUTES if group.name == "/" else _GROUP_ATTRIBUTES


def _attributes_crc(group: h5py.Group) -> int:
    attributes = group.attrs
    values = {name: np.asarray(attributes[name]).tolist() for name in _covered_attributes(group) if name in attributes}
    return crc32(ascii((group.name, values)).encode())


def _layout_crc(dataset: h5py.Dataset) -> int:
    """Return the CRC-32 of an array's name, shape and dtype. Chunks' checksums include it, so changing those shows."""
    return crc32(ascii((dataset.name, dataset.shape, dataset.dtype.str)).encode())


def _check_attributes(group: h5py.Group) -> None:
    if not np.array_equal(group.attrs.get(_ATTRIBUTES_CRC), _attributes_crc(group)):
        raise data_error(group.file.filename, f"attributes of {group.name}", f"the checksum differs. {CHANGED}")


def _read_info(file: h5py.File) -> _FileInfo:
    """Read a file's root attributes. If we wrote it, check its version and that no array is missing."""
    attributes = file.attrs
    format = attributes.get("format")
    format = format.decode(errors="replace") if isinstance(format, bytes) else str(format)
    if format in (SAMPLES, RESULTS):
        version = attributes.get("format_version")
        if isinstance(version, np.integer):
            version = int(version)
        check_version(file.filename, version, VERSION)
    if not all(name in attributes for name in (_ATTRIBUTES_CRC, _ARRAYS, "format_version")):
        return _FileInfo(format, None)
    _check_attributes(file)
    arrays = json.loads(attributes[_ARRAYS])
    for name in arrays:
        if name not in file:
            raise data_error(file.filename, name, f"the array is missing, but was written. {CHANGED}")
    return _FileInfo(format, frozenset(f"/{name}" for name in arrays))


def _info(item: h5py.HLObject) -> _FileInfo:
    """Return the ``_FileInfo`` of the file that an object is in."""
    # HDF5 numbers each opening of a file. Reading attributes is slow, so the last answer is kept.
    fileno, info = getattr(_last, "answer", (None, None))
    if info is None or fileno != item.id.fileno:
        info = _read_info(item.file)
        _last.answer = (item.id.fileno, info)
    return info


def _is_sealed(dataset: h5py.Dataset) -> bool:
    return dataset.name in (_info(dataset).sealed or ())


def check_attributes(group: h5py.Group) -> None:
    """Verify the checksum of a group's attributes, if the file has our checksums."""
    if _info(group).sealed is not None:
        _check_attributes(group)


def written_as(file: h5py.File) -> str:
    """Return ``SAMPLES`` or ``RESULTS`` if we wrote the file. Its version and attributes have then been checked."""
    return _info(file).format


def is_weakly_checked(file: h5py.File) -> bool:
    """Return whether we wrote the file, but it lacks the checksums of version 2."""
    return written_as(file) in (SAMPLES, RESULTS) and _info(file).sealed is None


def sealed_arrays(file: h5py.File) -> frozenset[str] | None:
    """Return the paths of the arrays that we wrote, or None if the file has no checksums of version 2."""
    return _info(file).sealed


def our_attributes(item: h5py.HLObject) -> tuple[str, ...]:
    """Return the names of the attributes that we may have written on an array or a group."""
    if isinstance(item, h5py.Dataset):
        return _CHUNK_CRCS, _ROW_CRCS, _BLANK
    return _ATTRIBUTES_CRC, *_covered_attributes(item)


def _range_crc(descriptor: int, start: int, size: int) -> int:
    checksum = 0
    for done in range(0, size, _PIECE):
        checksum = crc32(os.pread(descriptor, min(_PIECE, size - done), start + done), checksum)
    return checksum


def _compute_row_crcs(dataset: h5py.Dataset, descriptor: int) -> np.ndarray | None:
    """Return each row's CRC-32, and last of all the CRC-32 of those. None for small or compressed rows."""
    if not dataset.shape or not len(dataset):
        return None
    size = dataset.nbytes // len(dataset)
    if size < _LEAST_ROW or not dataset.chunks:
        return None
    if [code for code, _, _ in pipeline(dataset)] != [h5py.h5z.FILTER_FLETCHER32]:
        return None
    if dataset.chunks[1:] != dataset.shape[1:] or dataset.name.endswith("__"):  # Pages are not read one by one.
        return None
    starts = np.arange(dataset.chunks[0]) * size
    crcs = []
    for chunk in in_grid_order(dataset):
        data = np.empty(len(starts) * size, np.uint8)
        for done in range(0, len(data), _PIECE):
            os.preadv(descriptor, [data[done : done + _PIECE].data], chunk.byte_offset + done)
        crcs.append(crc32_of_each(data, starts, np.full(len(starts), size)))
    values = np.concatenate(crcs)[: len(dataset)].astype("<u4")
    return np.append(values, np.uint32(crc32(values.tobytes(), _layout_crc(dataset)))).astype("<u4")


def of_rows(dataset: h5py.Dataset) -> np.ndarray | None:
    """Return the CRC-32 of each row, or None if we did not write any."""
    if not _is_sealed(dataset):
        return None
    stored = dataset.attrs.get(_ROW_CRCS)
    if stored is None:
        return None
    is_whole = isinstance(stored, np.ndarray) and stored.shape == (len(dataset) + 1,) and stored.dtype == "<u4"
    if not is_whole or crc32(stored[:-1].view(np.uint8), _layout_crc(dataset)) != stored[-1]:
        raise _changed(dataset)
    return stored[:-1]


def seal(file: h5py.File, descriptor: int) -> None:
    """Add the checksums to a file that is complete and flushed, and that ``descriptor`` reads."""
    arrays = datasets(file)
    for dataset in arrays.values():
        if dataset.chunks:
            crcs = [_range_crc(descriptor, chunk.byte_offset, chunk.size) for chunk in in_grid_order(dataset)]
        else:
            crcs = [crc32(np.asarray(dataset[()]).tobytes())]
        dataset.attrs[_CHUNK_CRCS] = np.array(crcs, "<u4") ^ np.uint32(_layout_crc(dataset))
        row_crcs = _compute_row_crcs(dataset, descriptor)
        if row_crcs is not None:
            dataset.attrs[_ROW_CRCS] = row_crcs
    file.attrs[_ARRAYS] = np.bytes_(json.dumps(list(arrays)))
    parents = {dataset.parent.name: dataset.parent for dataset in arrays.values()}
    for group in parents.values():
        group.attrs[_ATTRIBUTES_CRC] = np.uint32(_attributes_crc(group))
    file.attrs[_ATTRIBUTES_CRC] = np.uint32(_attributes_crc(file))


def _changed(dataset: h5py.Dataset) -> DataError:
    return data_error(dataset.file.filename, dataset.name, f"the array does not fit its checksums. {CHANGED}")


def of_chunks(dataset: h5py.Dataset) -> np.ndarray | None:
    """Return the CRC-32 of each chunk as it is stored, in the order of their grid. None if we did not write any."""
    if not _is_sealed(dataset):
        return None
    stored = dataset.attrs.get(_CHUNK_CRCS)
    count = 1
    if dataset.chunks:
        count = np.prod(-(-np.array(dataset.shape) // dataset.chunks))
    if not isinstance(stored, np.ndarray) or stored.shape != (count,):
        raise _changed(dataset)
    return stored.astype(np.uint32) ^ np.uint32(_layout_crc(dataset))


def check_whole(dataset: h5py.Dataset) -> None:
    """Verify all of an array's checksums now, if it has ours. This is for arrays that h5py reads, such as text."""
    expected = of_chunks(dataset)
    if expected is None:
        return
    if dataset.chunks:
        actual = [crc32(dataset.id.read_direct_chunk(chunk.chunk_offset)[1]) for chunk in in_grid_order(dataset)]
    else:
        actual = [crc32(np.asarray(dataset[()]).tobytes())]
    if actual != expected.tolist():
        raise _changed(dataset)


def blank_chunks(dataset: h5py.Dataset, count: int) -> np.ndarray | None:
    """Return whether each chunk of a version 1 file held only zeros when we wrote it. None if that is not known."""
    if _info(dataset).format not in (SAMPLES, RESULTS):
        return None
    bits = dataset.attrs.get(_BLANK)
    if bits is None or len(bits) != -(-count // 8):
        return None
    return np.unpackbits(bits, count=count)
