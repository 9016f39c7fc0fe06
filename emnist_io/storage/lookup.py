"""What lies at a path or a URL now."""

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
    """It must not be empty."""
    file = RemoteFile.named(str(path)) if is_url(path) else File.on_disk(path)
    if not file.size:
        raise data_error(path, None, "the file is empty. Copy or download it again.")
    return file


def head(path: PathLike, size: int) -> bytes:
    with file_at(path).stream() if is_url(path) else open(path, "rb") as file:
        return file.read(size)


def _files_below(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """In sorted order. Links are followed, except those that lead nowhere or back to a folder further up."""
    if (real := os.path.realpath(folder)) not in above:
        _, folders, names = next(os.walk(folder), (folder, [], []))
        for path in (os.path.join(folder, name) for name in sorted(names)):
            with suppress(FileNotFoundError):
                yield path, os.stat(path)
        for name in sorted(folders):
            yield from _files_below(os.path.join(folder, name), (*above, real))


def _remote_keys(name: str) -> Iterator[str]:
    """The ``RemoteFile.key`` of an object, or of each object below a folder."""
    if not isdir(name):
        yield RemoteFile.named(name).key
    elif isfile(f"{name}/index.npz") and isfile(manifest := f"{name}/manifest.json"):
        yield RemoteFile.named(manifest).key  # Our manifest has the checksums of all files beside it.
    else:
        expect(inside := [f"{name}/{each}" for each in sorted(listdir(name))])
        for each in inside:
            yield from _remote_keys(each)


def identity(paths: Iterable[str]) -> str:
    """A key for things derived from these files and folders, which changes when any of them does."""
    digest = hashlib.sha256()
    for path in paths:
        if is_url(path):
            digest.update("".join(_remote_keys(path)).encode())
            continue
        real = os.path.realpath(path)
        for file, status in _files_below(real) if os.path.isdir(real) else [(real, os.stat(real))]:
            # ctime too: `cp -p` and rsync can change the contents and keep size, mtime and inode.
            digest.update(repr((file, stamp_of(status), status.st_ctime_ns)).encode())
    return digest.hexdigest()[:24]
