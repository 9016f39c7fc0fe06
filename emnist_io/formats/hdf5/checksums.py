"""The checksums of the HDF5 files that we write. docs/formats.md describes them.

Version 2 has a CRC-32 for each chunk, for our attributes, and perhaps for each row. Version 1 has only HDF5's
Fletcher-32, which cannot tell the word 0x0000 from 0xFFFF, and a note of which chunks were all zeros.
"""

import json
import os
import threading

import h5py
import numpy as np

from ...base.errors import DataError, check_version, data_error
from ...storage.checksum import crc32, crc32_of_each
from .library import datasets, in_grid_order, pipeline

SAMPLES, RESULTS = "emnist-io", "emnist-io/results"
VERSION = 2

CHANGED = "Copy the file again. If you changed it on purpose, delete its attribute 'crc32' to read it unchecked."

_PIECE = 4 << 20
_OWN, _OF_CHUNKS, _ARRAYS, _BLANK = "crc32", "chunk_crc32", "arrays", "blank_chunks"
_OF_ROWS, _LEAST_ROW = "row_crc32", 256  # bytes. For smaller rows the checksums would be too large a share.
# The attributes that we write. Users may add others.
_OF_ROOT, _OF_GROUPS = ("format", "format_version", "split", _ARRAYS), ("kind", "dtype", "shape")

_last = threading.local()


def _of_attributes(group: h5py.Group) -> int:
    attributes, ours = group.attrs, _OF_ROOT if group.name == "/" else _OF_GROUPS
    values = {name: np.asarray(attributes[name]).tolist() for name in ours if name in attributes}
    return crc32(ascii((group.name, values)).encode())


def _of_layout(dataset: h5py.Dataset) -> int:
    """The CRC-32 of an array's name, shape and dtype. Chunks' checksums include it, so changing those shows."""
    return crc32(ascii((dataset.name, dataset.shape, dataset.dtype.str)).encode())


def _check_attributes(group: h5py.Group) -> None:
    if not np.array_equal(group.attrs.get(_OWN), _of_attributes(group)):
        raise data_error(group.file.filename, f"attributes of {group.name}", f"the checksum differs. {CHANGED}")


def _look_at(file: h5py.File) -> tuple[str, frozenset[str] | None]:
    attributes = file.attrs
    format = attributes.get("format")
    format = format.decode(errors="replace") if isinstance(format, bytes) else str(format)
    if format in (SAMPLES, RESULTS):
        version = attributes.get("format_version")
        check_version(file.filename, int(version) if isinstance(version, np.integer) else version, VERSION)
    if not all(name in attributes for name in (_OWN, _ARRAYS, "format_version")):
        return format, None
    _check_attributes(file)
    for name in (arrays := json.loads(attributes[_ARRAYS])):
        if name not in file:
            raise data_error(file.filename, name, f"the array is missing, but was written. {CHANGED}")
    return format, frozenset(f"/{name}" for name in arrays)


def _about(item: h5py.HLObject) -> tuple[str, frozenset[str] | None]:
    """The format of the file that an object is in, and the arrays that have a CRC-32, if it has any checksums."""
    # HDF5 numbers each opening of a file. Reading attributes is slow, so the last answer is kept.
    if (last := getattr(_last, "answer", None)) is None or last[0] != item.id.fileno:
        last = _last.answer = item.id.fileno, _look_at(item.file)
    return last[1]


def check_attributes(group: h5py.Group) -> None:
    if _about(group)[1] is not None:
        _check_attributes(group)


def written_as(file: h5py.File) -> str:
    """``SAMPLES`` or ``RESULTS`` if we wrote the file. Its version and its attributes have then been checked."""
    return _about(file)[0]


def is_weakly_checked(file: h5py.File) -> bool:
    return written_as(file) in (SAMPLES, RESULTS) and _about(file)[1] is None


def sealed_arrays(file: h5py.File) -> frozenset[str] | None:
    """The paths of the arrays that we wrote. None if the file has no checksums of version 2."""
    return _about(file)[1]


def our_attributes(item: h5py.HLObject) -> tuple[str, ...]:
    """The names of the attributes that we may have written on an array or a group."""
    if isinstance(item, h5py.Dataset):
        return _OF_CHUNKS, _OF_ROWS, _BLANK
    return _OWN, *(_OF_ROOT if item.name == "/" else _OF_GROUPS)


def _of_range(descriptor: int, start: int, size: int) -> int:
    checksum = 0
    for done in range(0, size, _PIECE):
        checksum = crc32(os.pread(descriptor, min(_PIECE, size - done), start + done), checksum)
    return checksum


def _of_rows(dataset: h5py.Dataset, descriptor: int) -> np.ndarray | None:
    """For an uncompressed array: each row's CRC-32, and last of all the CRC-32 of those."""
    size = dataset.nbytes // len(dataset) if dataset.shape and len(dataset) else 0
    if (
        size < _LEAST_ROW
        or not dataset.chunks
        or [code for code, _, _ in pipeline(dataset)] != [h5py.h5z.FILTER_FLETCHER32]
    ):
        return None
    if dataset.chunks[1:] != dataset.shape[1:] or dataset.name.endswith("__"):  # Pages are not read one by one.
        return None
    starts, found = np.arange(dataset.chunks[0]) * size, []
    for chunk in in_grid_order(dataset):
        data = np.empty(len(starts) * size, np.uint8)
        for done in range(0, len(data), _PIECE):
            os.preadv(descriptor, [data[done : done + _PIECE].data], chunk.byte_offset + done)
        found.append(crc32_of_each(data, starts, np.full(len(starts), size)))
    values = np.concatenate(found)[: len(dataset)].astype("<u4")
    return np.append(values, np.uint32(crc32(values.tobytes(), _of_layout(dataset)))).astype("<u4")


def of_rows(dataset: h5py.Dataset) -> np.ndarray | None:
    """The CRC-32 of each row, if we wrote any."""
    if dataset.name not in (_about(dataset)[1] or ()) or (stored := dataset.attrs.get(_OF_ROWS)) is None:
        return None
    is_whole = isinstance(stored, np.ndarray) and stored.shape == (len(dataset) + 1,) and stored.dtype == "<u4"
    if not is_whole or crc32(stored[:-1].view(np.uint8), _of_layout(dataset)) != stored[-1]:
        raise _changed(dataset)
    return stored[:-1]


def seal(file: h5py.File, descriptor: int) -> None:
    """Adds the checksums to a file that is complete and flushed, and that ``descriptor`` reads."""
    arrays = datasets(file)
    for dataset in arrays.values():
        if dataset.chunks:
            found = [_of_range(descriptor, x.byte_offset, x.size) for x in in_grid_order(dataset)]
        else:
            found = [crc32(np.asarray(dataset[()]).tobytes())]
        dataset.attrs[_OF_CHUNKS] = np.array(found, "<u4") ^ np.uint32(_of_layout(dataset))
        if (rows := _of_rows(dataset, descriptor)) is not None:
            dataset.attrs[_OF_ROWS] = rows
    file.attrs[_ARRAYS] = np.bytes_(json.dumps(list(arrays)))
    for group in {dataset.parent.name: dataset.parent for dataset in arrays.values()}.values():
        group.attrs[_OWN] = np.uint32(_of_attributes(group))
    file.attrs[_OWN] = np.uint32(_of_attributes(file))


def _changed(dataset: h5py.Dataset) -> DataError:
    return data_error(dataset.file.filename, dataset.name, f"the array does not fit its checksums. {CHANGED}")


def of_chunks(dataset: h5py.Dataset) -> np.ndarray | None:
    """The CRC-32 of each chunk as it is stored, in the order of their grid. None if we did not write any."""
    if dataset.name not in (_about(dataset)[1] or ()):
        return None
    stored, chunks = dataset.attrs.get(_OF_CHUNKS), dataset.chunks
    count = np.prod(-(-np.array(dataset.shape) // chunks)) if chunks else 1
    if not isinstance(stored, np.ndarray) or stored.shape != (count,):
        raise _changed(dataset)
    return stored.astype(np.uint32) ^ np.uint32(_of_layout(dataset))


def check_whole(dataset: h5py.Dataset) -> None:
    """Verify all of an array's checksums now, if it has ours. This is for arrays that h5py reads, such as text."""
    if (expected := of_chunks(dataset)) is None:
        return
    if dataset.chunks:
        found = [crc32(dataset.id.read_direct_chunk(chunk.chunk_offset)[1]) for chunk in in_grid_order(dataset)]
    else:
        found = [crc32(np.asarray(dataset[()]).tobytes())]
    if found != expected.tolist():
        raise _changed(dataset)


def blank_chunks(dataset: h5py.Dataset, count: int) -> np.ndarray | None:
    """For version 1: whether each chunk held only zeros when we wrote it. None if that is not known."""
    bits = dataset.attrs.get(_BLANK) if _about(dataset)[0] in (SAMPLES, RESULTS) else None
    return np.unpackbits(bits, count=count) if bits is not None and len(bits) == -(-count // 8) else None
