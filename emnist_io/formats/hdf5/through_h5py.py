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
    with suppress(ImportError):  # Without it, only an array that needs one of its filters is refused.
        import hdf5plugin  # noqa: F401


def _raw_files(dataset: h5py.Dataset) -> list[File]:
    """The external raw files that hold a dataset. HDF5 would read zeros past the end of a short one."""
    settings, path, left, files = dataset.id.get_create_plist(), dataset.file.filename, dataset.nbytes, []
    folder = os.path.dirname(os.path.abspath(path))
    for name, start, size in map(settings.get_external, range(settings.get_external_count())):
        if not left:
            break
        name, needed = os.fsdecode(name), start + min(size, left)
        sought = os.path.join(os.environ.get("HDF5_EXTFILE_PREFIX", "").replace("${ORIGIN}", folder), name)
        found = next(filter(os.path.isfile, (sought, os.path.join(folder, name))), None)
        if found is None or os.path.getsize(found) < needed:
            problem = (
                "is missing" if found is None else f"has {os.path.getsize(found):,} of {needed:,} bytes. It is cut"
            )
            raise data_error(path, dataset.name, f"its values are in the raw file {name}, which {problem}.")
        if found != sought:
            remedy = "Run in that folder, or set HDF5_EXTFILE_PREFIX='${ORIGIN}' before Python starts."
            raise data_error(path, dataset.name, f"HDF5 does not look for its raw file {name} beside it. {remedy}")
        files.append(file_at(found))
        left -= needed - start
    return files


def _unlimited_count(space: Any, shape: tuple[int, ...]) -> int | None:
    """How many elements within ``shape`` a selection with no end has. None for any other selection."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    starts, strides, counts, blocks = space.get_regular_hyperslab()
    if h5py.h5s.UNLIMITED not in (*counts, *blocks):
        return None
    total = 1
    for start, stride, count, block, size in zip(starts, strides, counts, blocks, shape, strict=False):
        room = max(0, size - start)
        whole, rest = divmod(room, stride)
        total *= min(block, room) if count == 1 else min(count * block, whole * block + min(block, rest))
    return total


def _covers(source: h5py.Dataset, mapping: Any, shape: tuple[int, ...]) -> bool:
    """Whether a source has all that a virtual dataset of ``shape`` takes from it. HDF5 would fill in the rest."""
    if (has := _unlimited_count(mapping.src_space, source.shape)) is not None:
        return has >= (_unlimited_count(mapping.vspace, shape) or 0)
    if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(source.size >= mapping.vspace.get_select_npoints())
    _, last = mapping.src_space.get_select_bounds() or ((), ())
    return all(end < size for end, size in zip(last, source.shape, strict=False))


def sources_of(dataset: h5py.Dataset, depth: int = 0) -> list[File]:
    """The files that h5py needs for this dataset. Where one is missing, h5py would return fill values."""
    path = dataset.file.filename
    others = dataset.is_virtual and any(mapping.file_name != "." for mapping in dataset.virtual_sources())
    if is_url(path) and (others or dataset.id.get_create_plist().get_external_count()):
        raise needs_local_files(path, dataset.name)
    files = [file_at(path), *_raw_files(dataset)]
    for code, _, name in pipeline(dataset):
        register_plugins()
        if not h5py.h5z.filter_avail(code):
            problem = f"needs the unknown filter {code} ({name or 'no name'}). Put its plugin on HDF5_PLUGIN_PATH."
            raise data_error(path, dataset.name, problem)
    mappings = defaultdict(list)
    for mapping in dataset.virtual_sources() if dataset.is_virtual else []:
        mappings[mapping.file_name, mapping.dset_name].append(mapping)
    for (name, key), taken in mappings.items():
        folder = os.path.dirname(os.path.abspath(path))
        tried = (
            [path] if name == "." else [os.path.join(folder, name), name, os.path.join(folder, os.path.basename(name))]
        )
        found = next(filter(isfile, tried), None)
        missing = f"is a virtual dataset whose source {key} in {path if name == '.' else name} is missing"
        if found is None or depth > DEPTH:
            raise data_error(path, dataset.name, f"{missing}. Put that file beside it.")
        with opened(found) as file:
            if file.get(key, getlink=True) is None:
                raise data_error(path, dataset.name, f"{missing}.")
            source = child(file, key)
            if not all(_covers(source, mapping, dataset.shape) for mapping in taken):
                problem = f"is a virtual dataset that needs more of {key} in {found} than its shape {source.shape} has."
                raise data_error(path, dataset.name, f"{problem} That file is short, as after an aborted acquisition.")
            check_whole(source)  # If we wrote it. h5py knows nothing of our checksums.
            files += sources_of(source, depth + 1)
    return files


def _as_object(value: Any, text: bool) -> Any:
    """A string or an array of varying length, as h5py gives it. Opaque values are bytes."""
    if not text:
        return value.astype(value.dtype.newbyteorder("=")) if isinstance(value, np.ndarray) else bytes(value)
    return value.decode() if isinstance(value, bytes) else [_as_object(each, text) for each in value]


class ThroughH5py(Column):
    """An array as a column that h5py reads.

    The file is opened for each read, so that no handle crosses a fork or counts against ``ulimit -n``.
    """

    costly = True

    def __init__(self, dataset: h5py.Dataset, reason: str, member: str | None = None, text: bool = True) -> None:
        """``member`` picks one member of a compound array. Without ``text``, strings come as bytes."""
        check_no_writer(dataset.file)
        self._files, self._key, self._member = sources_of(dataset), dataset.name, member
        dtype = dataset.dtype if member is None else dataset.dtype[member]
        self.count, self.shape = dataset.shape[0], dataset.shape[1:] + dtype.shape
        self.dtype, self._text = dtype.base.newbyteorder("="), text and h5py.check_string_dtype(dtype.base) is not None
        if self.dtype.kind not in "biufc":
            self.shape, self.dtype = (), np.dtype(object)
        self.method = f"through h5py, because {reason}"
        self._run = dataset.chunks[0] if dataset.chunks else max(1, SLAB_BYTES // 16 // max(1, self.row_bytes))
        self.chunk_bytes = self._run * self.row_bytes
        if self.dtype.hasobject and self.count:
            self.object_bytes += max(map(sys.getsizeof, self.take(np.arange(min(self.count, 16)))))

    def chunk_starts(self) -> np.ndarray | None:
        return np.arange(0, self.count, self._run) if self._run > 1 else None

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        register_plugins()
        self._files[0].check()
        with timing.stage("decode"), opened(self._files[0]) as file:
            dataset = file[self._key] if self._member is None else file[self._key].fields(self._member)
            for _, positions in groups(indices // self._run):
                rows = indices[positions]
                low, high = int(rows.min()), int(rows.max()) + 1
                try:
                    found = dataset[low:high][rows - low]
                    out[positions] = (
                        objects([_as_object(x, self._text) for x in found]) if out.dtype == object else found
                    )
                except FAULTS as error:
                    place = f"{self._key}, rows {low}..{high - 1}"
                    raise data_error(file.filename, place, f"HDF5 cannot read them ({error}).") from None
                timing.count("decoded_bytes", self._run * self.row_bytes)
        for source in self._files:
            source.check()
