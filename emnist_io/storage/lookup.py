"""Looks up what lies at a path or a URL now: the file, its first bytes, or a key that changes when it does."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..base.errors import data_error
from .files import File, stamp_of
from .paths import PathLike, expect, isdir, isfile, listdir
from .remote.file import RemoteFile
from .urls.names import is_url


def file_at(path: PathLike) -> File:
    """Return the local or remote file at ``path``. An empty one raises ``DataError``."""
    file: File
    if is_url(path):
        file = RemoteFile.named(str(path))
    else:
        file = File.on_disk(path)
    if not file.size:
        raise data_error(path, None, "the file is empty. Copy or download it again.")
    return file


def head(path: PathLike, size: int) -> bytes:
    """Return the first ``size`` bytes of a local or remote file."""
    if is_url(path):
        with file_at(path).stream() as stream:
            return stream.read(size)
    with open(path, "rb") as file:
        return file.read(size)


def _files_below(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each file below a folder, in sorted order.

    Links are followed, except those that lead nowhere or back to a folder further up.
    """
    real = os.path.realpath(folder)
    if real in above:
        return
    _, folders, names = next(os.walk(folder), (folder, [], []))
    for name in sorted(names):
        path = os.path.join(folder, name)
        with suppress(FileNotFoundError):
            yield path, os.stat(path)
    for name in sorted(folders):
        yield from _files_below(os.path.join(folder, name), (*above, real))


def _remote_keys(name: str) -> Iterator[str]:
    """Yield the ``RemoteFile.key`` of an object, or of each object below a folder."""
    manifest = f"{name}/manifest.json"
    if not isdir(name):
        yield RemoteFile.named(name).key
    elif isfile(f"{name}/index.npz") and isfile(manifest):
        yield RemoteFile.named(manifest).key  # Our manifest has the checksums of all files beside it.
    else:
        children = [f"{name}/{child}" for child in sorted(listdir(name))]
        expect(children)
        for child in children:
            yield from _remote_keys(child)


def identity(paths: Iterable[str]) -> str:
    """Return a key for things derived from these files and folders, which changes when any of them does."""
    digest = hashlib.sha256()
    for path in paths:
        if is_url(path):
            digest.update("".join(_remote_keys(path)).encode())
            continue
        real = os.path.realpath(path)
        files: Iterable[tuple[str, os.stat_result]]
        if os.path.isdir(real):
            files = _files_below(real)
        else:
            files = [(real, os.stat(real))]
        for file, status in files:
            # ctime too: `cp -p` and rsync can change the contents and keep size, mtime and inode.
            digest.update(repr((file, stamp_of(status), status.st_ctime_ns)).encode())
    return digest.hexdigest()[:24]
