"""The files of a dataset that has a file for each sample, listed but not yet read."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...storage.paths import Expanded, commonpath, isdir, listdir, relpath, subfolders
from ...storage.urls import access
from ...storage.urls.names import is_url
from .. import manifest
from ..listing import is_clutter


@dataclass(frozen=True)
class Folder:
    """Some or all of the files below one folder."""

    path: str
    names: list[bytes]  # relative to ``path``
    manifest: dict[str, Any] | None  # if we wrote the folder
    is_whole: bool  # whether the folder itself was opened
    is_users_list: bool = False  # whether the user named each file, with no glob


@dataclass(frozen=True)
class Folders:
    """The folders of one dataset."""

    folders: list[Folder]


def _walk_remote(root: str) -> Iterator[bytes]:
    """Walk a remote folder level by level, so that many folders are listed at once."""
    prefixes = [""]
    while prefixes:
        folders = [f"{root}/{prefix}".rstrip("/") for prefix in prefixes]
        access.current().prepare("listing", folders)
        next_prefixes = []
        for prefix, folder in zip(prefixes, folders, strict=True):
            below = set(subfolders(folder))
            next_prefixes += [f"{prefix}{name}/" for name in sorted(below) if not is_clutter(name)]
            for name in listdir(folder):
                if name not in below and not is_clutter(name):
                    yield os.fsencode(prefix + name)
        prefixes = next_prefixes


def walk(root: bytes, prefix: bytes = b"", above: tuple[bytes, ...] = ()) -> Iterator[bytes]:
    """Yield the relative names of all files below ``root``, without hidden files and READMEs."""
    if not prefix and is_url(os.fsdecode(root)):
        yield from _walk_remote(os.fsdecode(root))
        return
    folder = os.path.realpath(os.path.join(root, prefix))
    if folder in above:  # a link back to a folder further up
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] in b"._Rr" and is_clutter(os.fsdecode(entry.name)):
                continue
            if entry.is_dir():
                yield from walk(root, prefix + entry.name + b"/", (*above, folder))
            else:
                yield prefix + entry.name


def _manifest_of_files(folder: str) -> dict[str, Any] | None:
    """Return the folder's manifest, if we wrote the folder with a file for each sample."""
    written = manifest.read(folder)
    if written and manifest.kind_of(written) == "files":
        return written
    return None


def _listed(paths: list[str]) -> Folder:
    """Return these files as part of the folder that holds them all."""
    folder = commonpath([os.path.dirname(path) for path in paths])
    if not folder:
        raise ValueError("Files that are each a sample must all be local, or all lie on one server.")
    ours = _manifest_of_files(folder)
    if ours is None:  # These may be one class of a folder of ours.
        ours = _manifest_of_files(os.path.dirname(folder))
        if ours:
            folder = os.path.dirname(folder)
    names = [os.fsencode(relpath(path, folder)) for path in paths]
    is_glob = isinstance(paths, Expanded) and paths.by_glob
    return Folder(folder, names, ours, is_whole=False, is_users_list=not is_glob)


def whole_folder(path: str) -> Folder:
    """List all files below ``path``."""
    ours = manifest.read(path)
    return Folder(path, list(walk(os.fsencode(path))), ours, is_whole=True)


def open_folders(paths: list[str]) -> Folders:
    """List a dataset's files. ``paths`` are either folders, or files that are each a sample."""
    if all(map(isdir, paths)):
        return Folders([whole_folder(path) for path in paths])
    return Folders([_listed(paths)])
