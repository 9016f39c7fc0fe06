"""What ``os.path`` and ``glob`` do, for local paths and URLs alike. Joining and splitting work on both as they are."""

import errno
import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

from .urls.access import current
from .urls.clients import FOLDER, Status
from .urls.names import is_http, is_url

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

_LIKE_A_URL = re.compile(r"\s*(https?|s3|gs|hf):/", re.IGNORECASE)


def missing(path: PathLike) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such file or folder", os.fspath(path))


def refuse_broken_url(path: PathLike) -> None:
    """Refuse a URL that a ``Path`` or a space has broken. Taken for a local path, errors would show its secrets."""
    text = os.fspath(path)
    is_intact_url = is_url(text) and isinstance(path, str)
    if not is_intact_url and _LIKE_A_URL.match(text) and not os.path.lexists(text):
        raise ValueError(
            "This looks like a URL, but is none. Pass a URL as a str, not a Path, with no space before it."
        )


def absolute(path: PathLike) -> str:
    """Return the absolute path. For a URL, return its name, which has no password or query."""
    refuse_broken_url(path)
    text = os.fspath(path)
    if is_url(text) and not text.startswith("file://"):
        return current().name_of(text)
    return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))


def _status(url: str) -> Status | None:
    """Return an object's status, or None if it is missing or access is denied.

    A bucket that may not be listed denies access to missing objects too.
    """
    with suppress(FileNotFoundError, PermissionError):  # `accessing` raises again a refusal that is no such case.
        return current().status(url)
    return None


def exists(path: PathLike) -> bool:
    if is_url(path):
        return _status(str(path)) is not None
    return os.path.exists(path)


def isdir(path: PathLike) -> bool:
    if is_url(path):
        return _status(str(path)) == FOLDER
    return os.path.isdir(path)


def isfile(path: PathLike) -> bool:
    if is_url(path):
        return _status(str(path)) not in (None, FOLDER)
    return os.path.isfile(path)


def getsize(path: PathLike) -> int:
    if is_url(path):
        return current().status(str(path)).size
    return os.path.getsize(path)


def modified(url: str) -> float | None:
    """Return when a remote object was last modified, in seconds since 1970, if its server says."""
    return current().status(url).modified


def expect(paths: Iterable[str]) -> None:
    """Request the status of all URLs among ``paths`` together, because each is about to be looked up."""
    current().prepare("status", filter(is_url, paths))


def listdir(folder: str) -> list[str]:
    if is_url(folder):
        return list(current().listing(folder))
    return os.listdir(folder)


def subfolders(folder: str) -> list[str]:
    if is_url(folder):
        return [name for name, status in current().listing(folder).items() if status == FOLDER]
    with os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_dir()]


def commonpath(paths: Sequence[str]) -> str:
    if not any(map(is_url, paths)):
        return os.path.commonpath(paths)
    shared = os.path.commonprefix([path.split("/") for path in paths])
    if len(shared) <= 2:  # They share the scheme at most, and not the host.
        return ""
    return "/".join(shared)


def relpath(path: str, start: str) -> str:
    if is_url(path) or not start:
        return path[len(start) :].lstrip("/") or "."
    return os.path.relpath(path, start)


def _remote_glob(folders: list[str], parts: list[str]) -> Iterator[str]:
    """Yield what lies below remote folders and matches a glob. ``parts`` is the glob, split at its slashes."""
    if not parts or not folders:
        yield from folders
        return
    part, *deeper = parts
    if not glob.has_magic(part):
        candidates = [f"{folder}/{part}" for folder in folders]
        expect(candidates)
        is_present = isdir if deeper else exists
        yield from _remote_glob([path for path in candidates if is_present(path)], deeper)
        return
    current().prepare("listing", folders)
    names_in = subfolders if deeper else listdir
    matches = [
        f"{folder}/{name}"
        for folder in folders
        for name in fnmatch.filter(names_in(folder), part)
        if not name.startswith(".") or part.startswith(".")
    ]
    if part != "**":
        yield from _remote_glob(matches, deeper)
        return
    if deeper:
        yield from _remote_glob(folders, deeper)  # "**" also stands for no folder at all.
    else:
        yield from matches
    yield from _remote_glob([path for path in matches if isdir(path)], parts)


def _expand_remote(name: str) -> list[str]:
    """Return the objects that one remote name or glob stands for."""
    parts = name.split("/")
    # The first three parts are the scheme, an empty one, and the host.
    wildcards = [index for index in range(3, len(parts)) if glob.has_magic(parts[index])]
    if wildcards and not exists(name):
        root = "/".join(parts[: wildcards[0]])
        matches = sorted(set(_remote_glob([root], parts[wildcards[0] :])))
        expect(matches)
        return matches
    if not exists(name) and is_http(name) and isfile(f"{name}/manifest.json"):
        current().take_as_folder(name)  # Object stores know no folders over plain HTTP.
    try:
        current().status(name)
    except FileNotFoundError as error:
        message = f"{error.strerror}"
        query = current().source(name).query
        if query and "=" not in query:
            message += ". Over HTTP a ? begins a query, so use * in a glob"
        raise FileNotFoundError(error.errno, message, error.filename) from None
    return [name]


def _without_braces(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    from braceexpand import braceexpand

    try:
        return list(braceexpand(pattern))
    except ValueError:  # unbalanced braces
        return [pattern]


def _names(paths: Paths) -> list[str]:
    """Flatten lists and expand braces. Globs are left as they are."""
    if not isinstance(paths, str | os.PathLike):
        patterns = list(paths)
        if not patterns:
            raise ValueError("The list of files is empty.")
        for row, pattern in enumerate(patterns):
            if not isinstance(pattern, str | os.PathLike | list | tuple):
                raise TypeError(f"The list of files has {pattern!r:.60} in row {row}, which is not a path.")
        return [name for pattern in patterns for name in _names(pattern)]
    refuse_broken_url(paths)
    pattern = os.path.expanduser(os.fspath(paths).removeprefix("file://"))
    if is_url(pattern):
        if current().knows(pattern):
            return [pattern]
        return [absolute(url) for url in _without_braces(pattern)]
    if os.path.exists(pattern):
        return [pattern]
    return _without_braces(pattern)


class Expanded(list[str]):
    """The list of paths that ``expand`` returns."""

    by_glob = False  # whether a glob found some of them, so that their order is not the user's


def expand(paths: Paths) -> Expanded:
    """Return the absolute paths that a path, a URL, a glob, a brace pattern or a list of those stands for."""
    names = _names(paths)
    expect(names)
    expanded = Expanded()
    expanded.by_glob = isinstance(paths, Expanded) and paths.by_glob
    for name in names:
        if is_url(name):
            matches = _expand_remote(name)
        elif os.path.exists(name):
            matches = [os.path.abspath(name)]
        else:
            matches = [os.path.abspath(match) for match in sorted(glob.glob(name, recursive=True))]
        if not matches:
            raise missing(name)
        if len(matches) > 1:
            expanded.by_glob = True
        expanded += matches
    return expanded
