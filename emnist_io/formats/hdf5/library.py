"""Going through h5py: opening, walking, refusing what it would get silently wrong, and the slow way to read."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from ...base import timing
from ...base.errors import data_error
from ...storage.files import File
from ...storage.store import groups
from ...table.column import SLAB_BYTES, Column, objects

FAULTS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)
_DEPTH = 32


@contextmanager
def opened(path: str) -> Iterator[h5py.File]:
    """Whatever h5py raises inside the block becomes a DataError."""
    File.at(path)
    try:
        try:
            file = h5py.File(path, "r", locking=False)  # Many cluster file systems have no locks.
        except OSError as error:
            if "locking" not in str(error):
                raise
            file = h5py.File(path, "r")  # This process has the file open already, with locks.
        with file:
            yield file
    except PermissionError:
        raise
    except FAULTS as error:
        advice = "It is cut short; copy it again." if "truncated" in str(error) else "It is damaged, or not HDF5."
        raise data_error(path, None, f"HDF5 cannot read the file ({error}). {advice}") from None


def child(group: h5py.Group, name: str) -> Any:
    link = group.get(name, getlink=True)
    try:
        return group[name]
    except KeyError:
        if not isinstance(link, h5py.ExternalLink):
            raise
        problem = f"links to {link.path} in {link.filename}, which is missing or unreadable. Put that file beside it."
        raise data_error(group.file.filename, f"{group.name.rstrip('/')}/{name}", problem) from None


def datasets(group: h5py.Group, prefix: str = "", above: tuple[Any, ...] = ()) -> dict[str, h5py.Dataset]:
    """Every dataset by its key. Follows external links, as ``visititems`` does not; passes over soft ones."""
    found = {}
    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.SoftLink):
            continue
        item = child(group, name)
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            found[prefix + name] = item
        elif isinstance(item, h5py.Group) and item.id not in above and len(above) < _DEPTH:
            found |= datasets(item, f"{prefix}{name}/", (*above, group.id))
    return found


def listing(found: dict[str, h5py.Dataset]) -> str:
    names = [f"{key!r} {dataset.shape}" for key, dataset in found.items()]
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "") or "none"


def lookup(file: h5py.File, key: str) -> Any:
    if file.get(key, getlink=True) is None and key not in file:
        raise data_error(file.filename, None, f"has no {key!r}. Its arrays are {listing(datasets(file))}.")
    return child(file, key)


def pipeline(dataset: h5py.Dataset) -> list[tuple[int, tuple[int, ...], str]]:
    """Code, parameters and name of each filter. ``dataset.compression`` hides plugins and checksums."""
    settings = dataset.id.get_create_plist()
    found = (settings.get_filter(position) for position in range(settings.get_nfilters()))
    return [(code, values, name.decode(errors="replace")) for code, _, values, name in found]


def _register_plugins() -> None:
    import hdf5plugin  # noqa: F401


def sources_of(dataset: h5py.Dataset, depth: int = 0) -> list[File]:
    """The files that h5py needs for this dataset. Where one is missing, h5py would return fill values."""
    path = dataset.file.filename
    files = [File.at(path)]
    for code, _, name in pipeline(dataset):
        _register_plugins()
        if not h5py.h5z.filter_avail(code):
            problem = f"needs the unknown filter {code} ({name or 'no name'}). Put its plugin on HDF5_PLUGIN_PATH."
            raise data_error(path, dataset.name, problem)
    mapped = dataset.virtual_sources() if dataset.is_virtual else []
    for name, key in dict.fromkeys((source.file_name, source.dset_name) for source in mapped):
        folder = os.path.dirname(os.path.abspath(path))
        tried = (
            [path] if name == "." else [os.path.join(folder, name), name, os.path.join(folder, os.path.basename(name))]
        )
        found = next(filter(os.path.isfile, tried), None)
        missing = f"is a virtual dataset whose source {key} in {path if name == '.' else name} is missing"
        if found is None or depth > _DEPTH:
            raise data_error(path, dataset.name, f"{missing}. Put that file beside it.")
        with opened(found) as file:
            if file.get(key, getlink=True) is None:
                raise data_error(path, dataset.name, f"{missing}.")
            files += sources_of(child(file, key), depth + 1)
    return files


def _as_object(value: Any, text: bool) -> Any:
    """A string or an array of varying length, as h5py gives it. Opaque values are bytes."""
    if not text:
        return value.astype(value.dtype.newbyteorder("=")) if isinstance(value, np.ndarray) else bytes(value)
    return value.decode() if isinstance(value, bytes) else [_as_object(each, text) for each in value]


class ThroughH5py(Column):
    """Opens the file for each read, so that no handle crosses a fork or counts against ``ulimit -n``."""

    costly = True

    def __init__(self, dataset: h5py.Dataset, reason: str, member: str | None = None) -> None:
        """``member`` picks one member of a compound array."""
        self._files, self._key, self._member = sources_of(dataset), dataset.name, member
        dtype = dataset.dtype if member is None else dataset.dtype[member]
        self.count, self.shape = dataset.shape[0], dataset.shape[1:] + dtype.shape
        self.dtype, self._text = dtype.base.newbyteorder("="), h5py.check_string_dtype(dtype.base) is not None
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
        _register_plugins()
        self._files[0].check()
        with timing.stage("decode"), opened(self._files[0].path) as file:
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
