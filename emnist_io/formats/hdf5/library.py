"""Opening and walking a file with h5py."""

import errno
import fcntl
import gc
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from ...base.errors import DataError, data_error
from ...storage.files import File
from ...storage.lookup import file_at
from ...storage.paths import getsize, isfile
from ...storage.urls.names import is_url
from .open_files import ReadFile

FAULTS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)
DEPTH = 32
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

_pausers: list[bool] = []  # for each pause of the garbage collector: whether it was on at first


def _is_locked_by_a_writer(path: str) -> bool:
    """Return whether a file has the exclusive lock that HDF5 holds while it writes.

    Many cluster file systems have no locks, and so show none.
    """
    if is_url(path) or "HDF5_USE_FILE_LOCKING" in os.environ:  # HDF5 then takes or omits its locks as the user says.
        return False
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)  # A process that is forked meanwhile would keep it past the close.
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def check_no_writer(file: h5py.File) -> None:
    """Refuse a file that another process is writing. An external link may have led to it unchecked."""
    if isinstance(file, ReadFile):
        return
    takes_locks, _ = file.id.get_access_plist().get_file_locking()
    if not takes_locks and _is_locked_by_a_writer(file.filename):
        raise data_error(file.filename, None, _BEING_WRITTEN)


def _open_local(known: File) -> h5py.File:
    path = known.path
    try:
        file = ReadFile(known, path, "r", locking=False)
    except OSError as error:
        if "locking" in str(error):
            return ReadFile(known, path, "r")  # This process has the file open already, with locks.
        if _is_locked_by_a_writer(path):
            raise data_error(path, None, _BEING_WRITTEN) from None
        raise
    if _is_locked_by_a_writer(path):
        file.close()
        raise data_error(path, None, _BEING_WRITTEN)
    return file


def _refusal(path: str, error: Exception) -> Exception:
    """Return the error to raise for one of h5py's. The file is called corrupt only if nothing else is at fault."""
    if isinstance(error, BlockingIOError):
        return data_error(path, None, _BEING_WRITTEN)
    if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
        return OSError(error.errno, os.strerror(error.errno), path)
    if "already open for write" in str(error):
        remedy = "Wait until it has closed the file. If it has ended without closing it, run: h5clear -s FILE"
        return data_error(path, None, f"a writer has the file open, or had it open. {remedy}")
    advice = "It is truncated; copy it again." if "truncated" in str(error) else "It is corrupt, or not HDF5."
    return data_error(path, None, f"HDF5 cannot read the file ({error}). {advice}")


def recognizes(path: str) -> bool:
    """Return whether a file is HDF5."""
    if not is_url(path):
        return bool(h5py.is_hdf5(path))
    if not isfile(path) or not getsize(path):
        return False
    with file_at(path).stream() as stream:
        for start in (0, 512, 1024, 2048, 4096, 8192):  # A user block may come first.
            stream.seek(start)
            if stream.read(8) == b"\x89HDF\r\n\x1a\n":
                return True
    return False


def needs_local_files(path: str, place: str) -> DataError:
    """Return the error for an array of a remote file whose data is in other files."""
    problem = "lies in other files, which HDF5 cannot follow from a URL. Open those by their own URLs, or download all."
    return data_error(path, place, problem)


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which harms h5py in two ways if it meets one of its objects.

    h5py holds its lock while it waits for the thread that fetches, so a collection on that thread would never end. And
    one that comes while h5py words a ``KeyError`` frees HDF5's message, which then gives a ``UnicodeDecodeError``.
    """
    _pausers.append(gc.isenabled() or any(_pausers))
    gc.disable()
    try:
        yield
    finally:
        if _pausers.pop() and not _pausers:
            gc.enable()


@contextmanager
def _open_remote(file: File, is_known: bool) -> Iterator[h5py.File]:
    """Open a URL. The garbage collector is off for as long as h5py has it open; see ``without_collecting``."""
    with without_collecting(), file.stream() as stream:
        settings = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        settings.set_fileobj_driver(h5py.h5fd.fileobj_driver, stream)
        with ReadFile(file, h5py.h5f.open(os.fsencode(file.path), h5py.h5f.ACC_RDONLY, settings)) as opened:
            # HDF5 would take the same stream for the other file, and could so give another array of that name.
            def external(name: bytes, link: Any) -> bytes | None:
                return name if link.type == h5py.h5l.TYPE_EXTERNAL else None

            if not is_known:
                first_external = opened.id.links.visit(external, info=True)
                if first_external:
                    raise needs_local_files(file.path, os.fsdecode(first_external))
            yield opened


@contextmanager
def opened(source: str | File) -> Iterator[h5py.File]:
    """Open a file for reading. Whatever h5py raises about the file inside the block becomes a ``DataError``.

    Pass a ``File`` only if it has been opened here before: a remote one is then not searched for external links again.
    """
    known = source if isinstance(source, File) else file_at(source)
    try:
        if is_url(known.path):
            context = _open_remote(known, is_known=known is source)
        else:
            context = _open_local(known)
        with context as file:
            yield file
    except FAULTS as error:
        raise _refusal(known.path, error) from None


def _missing_file(group: h5py.Group, name: str, link: h5py.ExternalLink) -> DataError:
    problem = f"links to {link.path} in {link.filename}, which is missing or unreadable. Put that file beside it."
    return data_error(group.file.filename, f"{group.name.rstrip('/')}/{name}", problem)


def child(group: h5py.Group, name: str) -> Any:
    """Return ``group[name]``. An external link to a missing file raises a ``DataError`` that names that file."""
    try:
        return group[name]
    except KeyError:
        link = group.get(name, getlink=True)
        if not isinstance(link, h5py.ExternalLink):
            raise
        raise _missing_file(group, name, link) from None


def datasets(
    group: h5py.Group,
    prefix: str = "",
    above: tuple[Any, ...] = (),
    skipped: Container[str] = (),
    missing: dict[str, DataError] | None = None,
) -> dict[str, h5py.Dataset]:
    """Return every dataset by its key. Unlike ``visititems`` this follows external links. It skips soft ones.

    A link to a missing file raises, unless there is a dict ``missing`` for such errors.
    """
    arrays = {}
    for name in group:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.SoftLink) or prefix + name in skipped:
            continue
        if missing is not None and isinstance(link, h5py.ExternalLink) and group.get(name) is None:
            missing[prefix + name] = _missing_file(group, name, link)
            continue
        item = child(group, name)
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            arrays[prefix + name] = item
        elif isinstance(item, h5py.Group) and item.id not in above and len(above) < DEPTH:
            arrays |= datasets(item, f"{prefix}{name}/", (*above, group.id), skipped, missing)
    return arrays


def pipeline(dataset: h5py.Dataset) -> list[tuple[int, tuple[int, ...], str]]:
    """Return each filter's code, parameters and name. ``dataset.compression`` hides plugins and checksums."""
    settings = dataset.id.get_create_plist()
    filters = (settings.get_filter(position) for position in range(settings.get_nfilters()))
    return [(code, values, name.decode(errors="replace")) for code, _, values, name in filters]


def in_grid_order(dataset: h5py.Dataset) -> list[Any]:
    """Return h5py's record of each written chunk, in row-major order of their positions in the array."""
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    return sorted(chunks, key=lambda chunk: chunk.chunk_offset)


def text_of(value: Any) -> str:
    """Return an attribute or a name as text, however it is stored."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value)


def once_each(arrays: dict[str, h5py.Dataset]) -> dict[str, h5py.Dataset]:
    """Return the arrays, each under its first name only. Hard links can give one array several names."""
    first_keys: dict[Any, str] = {}
    for key, dataset in arrays.items():
        first_keys.setdefault(dataset.id, key)
    return {key: arrays[key] for key in first_keys.values()}
