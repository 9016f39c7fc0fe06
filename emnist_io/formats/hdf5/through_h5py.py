"""The slow way to read an array, and refusing what h5py would get silently wrong."""

import os
import sys
from collections import defaultdict
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from ...base import timing
from ...base.errors import data_error
from ...storage.files import File
from ...storage.lookup import file_at
from ...storage.paths import isfile
from ...storage.store import groups
from ...storage.urls.names import is_url
from ...table.column import SLAB_BYTES, Column, objects
from .checksums import check_whole
from .library import DEPTH, FAULTS, check_no_writer, child, needs_local_files, opened, pipeline


def register_plugins() -> None:
    """Make hdf5plugin's filters known to h5py, if it is installed."""
    with suppress(ImportError):  # Without it, only an array that needs one of its filters is refused.
        import hdf5plugin  # noqa: F401


def _raw_files(dataset: h5py.Dataset) -> list[File]:
    """Return the external raw files that hold a dataset. HDF5 would read zeros past the end of a short one."""
    settings = dataset.id.get_create_plist()
    path = dataset.file.filename
    folder = os.path.dirname(os.path.abspath(path))
    prefix = os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", folder)
    left = dataset.nbytes
    files = []
    for name, start, size in map(settings.get_external, range(settings.get_external_count())):
        if not left:
            break
        name = os.fsdecode(name)
        needed = start + min(size, left)
        sought = os.path.join(prefix, name)  # where HDF5 looks
        raw_path = next(filter(os.path.isfile, (sought, os.path.join(folder, name))), None)
        where = f"its values are in the raw file {name}"
        if raw_path is None:
            raise data_error(path, dataset.name, f"{where}, which is missing.")
        raw_size = os.path.getsize(raw_path)
        if raw_size < needed:
            raise data_error(
                path, dataset.name, f"{where}, which has {raw_size:,} of {needed:,} bytes. It is truncated."
            )
        if raw_path != sought:
            remedy = "Run in that folder, or set HDF5_EXTFILE_PREFIX='${ORIGIN}' before Python starts."
            raise data_error(path, dataset.name, f"HDF5 does not look for its raw file {name} beside it. {remedy}")
        files.append(file_at(raw_path))
        left -= needed - start
    return files


def _unlimited_count(space: Any, shape: tuple[int, ...]) -> int | None:
    """Count the elements within ``shape`` of a selection with no end. Return None for any other selection."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    starts, strides, counts, blocks = space.get_regular_hyperslab()
    if h5py.h5s.UNLIMITED not in (*counts, *blocks):
        return None
    total = 1
    for start, stride, count, block, size in zip(starts, strides, counts, blocks, shape, strict=False):
        room = max(0, size - start)
        whole, rest = divmod(room, stride)
        if count == 1:
            total *= min(block, room)
        else:
            total *= min(count * block, whole * block + min(block, rest))
    return total


def _covers(source: h5py.Dataset, mapping: Any, shape: tuple[int, ...]) -> bool:
    """Return whether a source has all that a virtual dataset of ``shape`` takes. HDF5 would fill in the rest."""
    available = _unlimited_count(mapping.src_space, source.shape)
    if available is not None:
        return available >= (_unlimited_count(mapping.vspace, shape) or 0)
    if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(source.size >= mapping.vspace.get_select_npoints())
    _, last = mapping.src_space.get_select_bounds() or ((), ())
    return all(end < size for end, size in zip(last, source.shape, strict=False))


def _check_filters(dataset: h5py.Dataset) -> None:
    for code, _, name in pipeline(dataset):
        register_plugins()
        if not h5py.h5z.filter_avail(code):
            problem = f"needs the unknown filter {code} ({name or 'no name'}). Put its plugin on HDF5_PLUGIN_PATH."
            raise data_error(dataset.file.filename, dataset.name, problem)


def _virtual_source_files(dataset: h5py.Dataset, name: str, key: str, mappings: list[Any], depth: int) -> list[File]:
    """Check one source of a virtual dataset, the array ``key`` in the file ``name``, and return the files it needs."""
    path = dataset.file.filename
    if name == ".":  # the dataset's own file
        name = path
        candidates = [path]
    else:
        folder = os.path.dirname(os.path.abspath(path))
        candidates = [os.path.join(folder, name), name, os.path.join(folder, os.path.basename(name))]
    source_path = next(filter(isfile, candidates), None)
    missing = f"is a virtual dataset whose source {key} in {name} is missing"
    if source_path is None or depth > DEPTH:
        raise data_error(path, dataset.name, f"{missing}. Put that file beside it.")
    with opened(source_path) as file:
        if file.get(key, getlink=True) is None:
            raise data_error(path, dataset.name, f"{missing}.")
        source = child(file, key)
        if not all(_covers(source, mapping, dataset.shape) for mapping in mappings):
            problem = (
                f"is a virtual dataset that needs more of {key} in {source_path} than its shape {source.shape} has."
            )
            raise data_error(path, dataset.name, f"{problem} That file is short, as after an aborted acquisition.")
        check_whole(source)  # If we wrote it. h5py knows nothing of our checksums.
        return sources_of(source, depth + 1)


def sources_of(dataset: h5py.Dataset, depth: int = 0) -> list[File]:
    """Return the files that h5py needs for this dataset. Raise if one is missing, as h5py would give fill values."""
    path = dataset.file.filename
    mappings = defaultdict(list)
    if dataset.is_virtual:
        for mapping in dataset.virtual_sources():
            mappings[mapping.file_name, mapping.dset_name].append(mapping)
    maps_other_files = any(name != "." for name, _ in mappings)
    if is_url(path) and (maps_other_files or dataset.id.get_create_plist().get_external_count()):
        raise needs_local_files(path, dataset.name)
    files = [file_at(path), *_raw_files(dataset)]
    _check_filters(dataset)
    for (name, key), source_mappings in mappings.items():
        files += _virtual_source_files(dataset, name, key, source_mappings, depth)
    return files


def _as_object(value: Any, text: bool) -> Any:
    """Convert a string or an array of varying length, as h5py gives it, to a sample's value. Opaque ones are bytes."""
    if text:
        if isinstance(value, bytes):
            return value.decode()
        return [_as_object(item, text) for item in value]
    if isinstance(value, np.ndarray):
        return value.astype(value.dtype.newbyteorder("="))
    return bytes(value)


class ThroughH5py(Column):
    """An array as a column that h5py reads.

    The file is opened for each read, so that no handle crosses a fork or counts against ``ulimit -n``.

    ``member`` picks one member of a compound array. Without ``text``, strings come as bytes. ``reason`` says why
    there is no faster way, for ``method``.
    """

    costly = True

    def __init__(self, dataset: h5py.Dataset, reason: str, member: str | None = None, text: bool = True) -> None:
        check_no_writer(dataset.file)
        self._files = sources_of(dataset)
        self._key = dataset.name
        self._member = member
        dtype = dataset.dtype if member is None else dataset.dtype[member]
        self.count = dataset.shape[0]
        self.shape = dataset.shape[1:] + dtype.shape
        self.dtype = dtype.base.newbyteorder("=")
        self._text = text and h5py.check_string_dtype(dtype.base) is not None
        if self.dtype.kind not in "biufc":
            self.shape = ()
            self.dtype = np.dtype(object)
        self.method = f"through h5py, because {reason}"
        # The most rows that one call of h5py reads.
        if dataset.chunks:
            self._run = dataset.chunks[0]
        else:
            self._run = max(1, SLAB_BYTES // 16 // max(1, self.row_bytes))
        self.chunk_bytes = self._run * self.row_bytes
        if self.dtype.hasobject and self.count:
            self.object_bytes += max(map(sys.getsizeof, self.take(np.arange(min(self.count, 16)))))

    def chunk_starts(self) -> np.ndarray | None:
        if self._run > 1:
            return np.arange(0, self.count, self._run)
        return None

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        register_plugins()
        self._files[0].check()
        with timing.stage("decode"), opened(self._files[0]) as file:
            dataset = file[self._key]
            if self._member is not None:
                dataset = dataset.fields(self._member)
            for _, positions in groups(indices // self._run):
                rows = indices[positions]
                low = int(rows.min())
                high = int(rows.max()) + 1
                try:
                    values = dataset[low:high][rows - low]
                    if out.dtype == object:
                        values = objects([_as_object(value, self._text) for value in values])
                    out[positions] = values
                except FAULTS as error:
                    place = f"{self._key}, rows {low}..{high - 1}"
                    raise data_error(file.filename, place, f"HDF5 cannot read them ({error}).") from None
                timing.count("decoded_bytes", self._run * self.row_bytes)
        for source in self._files:
            source.check()
