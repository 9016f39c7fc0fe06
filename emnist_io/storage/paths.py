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
    """Refuse a URL that a ``Path`` or a space has spoilt. Taken for a local path, errors would show its secrets."""
    text = os.fspath(path)
    if not (is_url(text) and isinstance(path, str)) and _LIKE_A_URL.match(text) and not os.path.lexists(text):
        raise ValueError(
            "This looks like a URL, but is none. Pass a URL as a str, not a Path, with no space before it."
        )


def absolute(path: PathLike) -> str:
    """The absolute path. For a URL, its name, which has no password or query."""
    refuse_broken_url(path)
    text = os.fspath(path)
    if is_url(text) and not text.startswith("file://"):
        return current().name_of(text)
    return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))


def _status(url: str) -> Status | None:
    """None if the object is missing or denied. A bucket that may not be listed denies access to missing objects too."""
    with suppress(FileNotFoundError, PermissionError):  # `accessing` raises again a refusal that is no such case.
        return current().status(url)
    return None


def exists(path: PathLike) -> bool:
    return _status(str(path)) is not None if is_url(path) else os.path.exists(path)


def isdir(path: PathLike) -> bool:
    return _status(str(path)) == FOLDER if is_url(path) else os.path.isdir(path)


def isfile(path: PathLike) -> bool:
    return _status(str(path)) not in (None, FOLDER) if is_url(path) else os.path.isfile(path)


def getsize(path: PathLike) -> int:
    return current().status(str(path)).size if is_url(path) else os.path.getsize(path)


def modified(url: str) -> float | None:
    return current().status(url).modified


def expect(paths: Iterable[str]) -> None:
    """Say that these are about to be looked at, so that those that are URLs are asked for together."""
    current().prepare("status", filter(is_url, paths))


def listdir(folder: str) -> list[str]:
    return list(current().listing(folder)) if is_url(folder) else os.listdir(folder)


def subfolders(folder: str) -> list[str]:
    if is_url(folder):
        return [name for name, status in current().listing(folder).items() if status == FOLDER]
    with os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_dir()]


def commonpath(paths: Sequence[str]) -> str:
    if not any(map(is_url, paths)):
        return os.path.commonpath(paths)
    shared = os.path.commonprefix([path.split("/") for path in paths])
    return "/".join(shared) if len(shared) > 2 else ""


def relpath(path: str, start: str) -> str:
    return path[len(start) :].lstrip("/") or "." if is_url(path) or not start else os.path.relpath(path, start)


def _matches(folders: list[str], steps: list[str]) -> Iterator[str]:
    """What lies below remote folders and fits a glob, which is given step by step."""
    if not steps or not folders:
        yield from folders
        return
    if not glob.has_magic(steps[0]):
        expect(named := [f"{folder}/{steps[0]}" for folder in folders])
        yield from _matches([path for path in named if (isdir if steps[1:] else exists)(path)], steps[1:])
        return
    current().prepare("listing", folders)
    found = [
        f"{folder}/{name}"
        for folder in folders
        for name in fnmatch.filter((subfolders if steps[1:] else listdir)(folder), steps[0])
        if not name.startswith(".") or steps[0].startswith(".")
    ]
    if steps[0] == "**":
        yield from _matches(folders, steps[1:]) if steps[1:] else found
        yield from _matches([path for path in found if isdir(path)], steps)
    else:
        yield from _matches(found, steps[1:])


def _remote(name: str) -> list[str]:
    """The objects that one remote name or glob stands for."""
    steps = name.split("/")
    plain = next((at for at in range(3, len(steps)) if glob.has_magic(steps[at])), len(steps))
    if plain < len(steps) and not exists(name):
        expect(found := sorted(set(_matches(["/".join(steps[:plain])], steps[plain:]))))
        return found
    if not exists(name) and is_http(name) and isfile(f"{name}/manifest.json"):
        current().take_as_folder(name)  # Object stores know no folders over plain HTTP.
    try:
        current().status(name)
    except FileNotFoundError as error:
        hint = ". Over HTTP a ? begins a query, so use * in a glob" * ("=" not in (current().source(name).query or "="))
        raise FileNotFoundError(error.errno, f"{error.strerror}{hint}", error.filename) from None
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
        return [pattern] if current().knows(pattern) else [absolute(url) for url in _without_braces(pattern)]
    return [pattern] if os.path.exists(pattern) else _without_braces(pattern)


class Expanded(list[str]):
    by_glob = False  # whether a glob found some of them, so that their order is not the user's


def expand(paths: Paths) -> Expanded:
    """The absolute paths that a path, a URL, a glob, a brace pattern or a list of those stands for."""
    expect(names := _names(paths))
    found = Expanded()
    found.by_glob = isinstance(paths, Expanded) and paths.by_glob
    for name in names:
        if is_url(name):
            matches = _remote(name)
        else:
            matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise missing(name)
        found.by_glob |= len(matches) > 1
        found += matches if is_url(name) else map(os.path.abspath, matches)
    return found
