"""Chooses the fastest correct way to read one HDF5 array. The fast ways are allow-listed; h5py takes the rest."""

import h5py
import numpy as np

from ...base import limits
from ...base.errors import data_error
from ...codecs import filters
from ...storage.checked import RowSums
from ...storage.files import File
from ...storage.store_choice import open_store
from ...table.column import Column
from ...table.file_rows import FileRows, contiguous
from .checksums import blank_chunks, check_whole, of_chunks, of_rows
from .chunks import Checksums, Chunks
from .library import check_no_writer, pipeline
from .open_files import file_of
from .through_h5py import ThroughH5py


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" and dtype.char not in "gG"


def numeric_arrays(arrays: dict[str, h5py.Dataset]) -> dict[str, h5py.Dataset]:
    """Return the arrays that hold numbers and have rows."""
    return {key: dataset for key, dataset in arrays.items() if dataset.shape and is_numeric(dataset.dtype)}


def _chunked(file: File, dataset: h5py.Dataset, complete: bool) -> Column:
    """Open a chunked array, through h5py only if we cannot read its chunks ourselves."""
    known_filters = []
    for code, values, name in pipeline(dataset):
        known = filters.known_filter(code, values, dataset.dtype.itemsize)
        if known is None:
            return ThroughH5py(dataset, f"it uses the filter {name.split(';')[0] or code}")
        known_filters.append(known)
    chain = tuple(known_filters)
    if not filters.can_decode(chain):
        return ThroughH5py(dataset, "it is compressed twice")
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        return ThroughH5py(dataset, "HDF5 misreports where chunks lie if an axis other than the first can grow")
    chunks = Chunks(file, dataset, chain, of_chunks(dataset))
    if dataset.file.userblock_size and not chunks.agrees_with(dataset):
        return ThroughH5py(dataset, "this HDF5 version misreports offsets behind a user block")
    if chain and chunks.crcs is None and chunks.has_unfiltered_edges(dataset):
        return ThroughH5py(dataset, "the chunks at its edges are stored without their filters")
    if (complete or chunks.crcs is not None) and chunks.masks.any():
        raise chunks.corrupt(int(np.flatnonzero(chunks.masks)[0]), "it is missing, or has no checksum")
    return _as_file_rows(dataset, chunks, chain)


def _as_file_rows(dataset: h5py.Dataset, chunks: Chunks, chain: tuple[filters.Filter, ...]) -> Column:
    """Return a column that copies rows straight from the file, if the chunks need no decoding. Else ``chunks``."""
    has_checksum = [chunk_filter.name for chunk_filter in chain] == ["fletcher32"]
    if chain and not has_checksum:
        return chunks
    stored_size = chunks.tile_bytes + 4 if has_checksum else chunks.tile_bytes
    if not chunks.whole_rows or (chunks.sizes != stored_size).any() or chunks.masks.any():
        return chunks
    which = np.zeros(len(chunks.offsets), np.int32)
    verify = None
    sums = None
    if has_checksum:
        blank = blank_chunks(dataset, len(which)) if chunks.crcs is None else None
        verify = Checksums(chunks, blank)
        row_crcs = of_rows(dataset)
        if row_crcs is not None:
            sums = RowSums(row_crcs)
    rows = FileRows(chunks.store, which, chunks.offsets, dataset.chunks[0], dataset.shape, dataset.dtype, verify, sums)
    if has_checksum:
        rows.method += ", each chunk's checksum verified once"
    return rows


def open_array(dataset: h5py.Dataset, complete: bool = False) -> Column:
    """Open an array as a column. ``complete`` says that we wrote the file, so an unwritten chunk means corruption."""
    check_no_writer(dataset.file)
    column = _open_array(dataset, complete)
    if isinstance(column, ThroughH5py) or not dataset.chunks:
        check_whole(dataset)
    return column


def _open_array(dataset: h5py.Dataset, complete: bool) -> Column:
    path = dataset.file.filename  # not the file that was opened, if an external link led here
    if not isinstance(dataset, h5py.Dataset) or not dataset.shape or not is_numeric(dataset.dtype):
        raise data_error(path, dataset.name, "is not an array of numbers with rows.")
    row_bytes = dataset.nbytes // max(1, dataset.shape[0])
    limits.require(path, dataset.name, "the size of one row in bytes", row_bytes, limits.CHUNK_BYTES)
    file = file_of(dataset)
    settings = dataset.id.get_create_plist()
    if dataset.is_virtual:
        return ThroughH5py(dataset, "it is a virtual dataset")
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return ThroughH5py(dataset, "its numbers are not stored in a plain machine type")
    if not dataset.size:
        return ThroughH5py(dataset, "it is empty")
    if dataset.chunks:
        return _chunked(file, dataset, complete)
    if settings.get_layout() != h5py.h5d.CONTIGUOUS or settings.get_external_count():
        return ThroughH5py(dataset, "it is stored in its header or in an external raw file")
    if dataset.id.get_storage_size() != dataset.nbytes:
        return ThroughH5py(dataset, "it was never written")
    return contiguous(file, dataset.id.get_offset(), dataset.shape, dataset.dtype)


def plain_offset(dataset: h5py.Dataset) -> int | None:
    """Return where an array's bytes start, or None unless they are contiguous and as NumPy would have them."""
    settings = dataset.id.get_create_plist()
    if settings.get_layout() != h5py.h5d.CONTIGUOUS or settings.get_external_count() or dataset.dtype.hasobject:
        return None
    is_plain = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    if is_plain and dataset.id.get_storage_size() == dataset.nbytes > 0:
        return dataset.id.get_offset()
    return None


def rows_at(dataset: h5py.Dataset, offsets: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> Column:
    """Open a column with a row at each of ``offsets``, in the file that ``dataset`` is in."""
    check_no_writer(dataset.file)
    store = open_store([file_of(dataset)])
    rows = FileRows(store, np.zeros(len(offsets), np.int32), offsets, 1, (len(offsets), *shape), dtype)
    limits.require(
        dataset.file.filename, dataset.name, "the size of one row in bytes", rows.row_bytes, limits.CHUNK_BYTES
    )
    return rows


def open_member(dataset: h5py.Dataset, member: str) -> Column | None:
    """Open one member of a compound array, or return None unless its values can be copied straight from the file."""
    if dataset.ndim != 1:
        return None
    start = plain_offset(dataset)
    if start is None:
        return None
    limits.require(dataset.file.filename, dataset.name, "the number of samples", len(dataset), limits.SAMPLES)
    dtype, within = dataset.dtype.fields[member][:2]
    offsets = start + within + np.arange(len(dataset)) * dataset.dtype.itemsize
    return rows_at(dataset, offsets, dtype.shape, dtype.base)
