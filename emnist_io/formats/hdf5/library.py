"""Going through h5py: opening, walking, refusing what it would get silently wrong, and the slow way to read."""

import errno
import fcntl
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
_SYSTEM_ERRORS = (
    errno.EACCES,
    errno.EPERM,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ENOSPC,
    errno.EIO,
    errno.ESTALE,
)
_BEING_WRITTEN = (
    "another process has the file open for writing, so it may be incomplete. Wait until that has closed it."
)


def _is_locked_by_a_writer(path: str) -> bool:
    """HDF5 holds an exclusive lock while it writes. Many cluster file systems have no locks, and so show none."""
    if "HDF5_USE_FILE_LOCKING" in os.environ:  # HDF5 then takes or omits its locks as the user says.
        return False
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)  # A process that is forked meanwhile would keep it past the close.
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _open(path: str) -> h5py.File:
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" in str(error):
            return h5py.File(path, "r")  # This process has the file open already, with locks.
        if _is_locked_by_a_writer(path):
            raise data_error(path, None, _BEING_WRITTEN) from None
        raise
    if _is_locked_by_a_writer(path):
        file.close()
        raise data_error(path, None, _BEING_WRITTEN)
    return file


def _refusal(path: str, error: Exception) -> Exception:
    """The error to raise for one of h5py's. The file is called damaged only if nothing else is at fault."""
    if isinstance(error, BlockingIOError):
        return data_error(path, None, _BEING_WRITTEN)
    if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
        return OSError(error.errno, os.strerror(error.errno), path)
    if "already open for write" in str(error):
        remedy = "Wait until it has closed the file. If it has ended without closing it, run: h5clear -s FILE"
        return data_error(path, None, f"a writer has the file open, or had it open. {remedy}")
    advice = "It is cut short; copy it again." if "truncated" in str(error) else "It is damaged, or not HDF5."
    return data_error(path, None, f"HDF5 cannot read the file ({error}). {advice}")


@contextmanager
def opened(path: str) -> Iterator[h5py.File]:
    """Whatever h5py raises about the file inside the block becomes a DataError."""
    File.at(path)
    try:
        with _open(path) as file:
            yield file
    except FAULTS as error:
        raise _refusal(path, error) from None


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
        files.append(File.at(found))
        left -= needed - start
    return files


def _covers(source: h5py.Dataset, mapping: Any) -> bool:
    """Whether a source has all that a virtual dataset takes from it. HDF5 would give fill values for the rest."""
    try:
        if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
            return bool(source.size >= mapping.vspace.get_select_npoints())
        _, last = mapping.src_space.get_select_bounds() or ((), ())
    except FAULTS:  # An unlimited mapping takes whatever the source has.
        return True
    return all(end < size or end >= h5py.h5s.UNLIMITED - 1 for end, size in zip(last, source.shape, strict=False))


def sources_of(dataset: h5py.Dataset, depth: int = 0) -> list[File]:
    """The files that h5py needs for this dataset. Where one is missing, h5py would return fill values."""
    path = dataset.file.filename
    files = [File.at(path), *_raw_files(dataset)]
    for code, _, name in pipeline(dataset):
        _register_plugins()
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
        found = next(filter(os.path.isfile, tried), None)
        missing = f"is a virtual dataset whose source {key} in {path if name == '.' else name} is missing"
        if found is None or depth > _DEPTH:
            raise data_error(path, dataset.name, f"{missing}. Put that file beside it.")
        with opened(found) as file:
            if file.get(key, getlink=True) is None:
                raise data_error(path, dataset.name, f"{missing}.")
            source = child(file, key)
            if not all(_covers(source, mapping) for mapping in taken):
                problem = f"is a virtual dataset that needs more of {key} in {found} than its shape {source.shape} has."
                raise data_error(path, dataset.name, f"{problem} That file is short, as after an aborted acquisition.")
            files += sources_of(source, depth + 1)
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
