"""What ``overwrite=True`` may replace: only what we wrote, and what nobody has added to."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base import resources
from ..base.errors import DataError, printable
from . import hdf5, manifest

_LEFT_BY_SYSTEMS = re.compile(r"(.*/)?(\.DS_Store|\._.*|Thumbs\.db|desktop\.ini)")
_SHARD = re.compile(r"shard-[0-9]{6,}\.tar")
_SAMPLE = re.compile(r"(?:bof_|-?[0-9]+/)?([0-9]{7,})\.(?:png|npy|jpg|webp|bmp|tif|csv)")


def _receipt(dest: str) -> Path:
    """Return the file in the cache folder that holds the digest of what we wrote to ``dest``."""
    key = hashlib.sha256(os.fsencode(os.path.realpath(dest))).hexdigest()[:24]
    return resources.cache_folder("written", key)


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def note_as_ours(dest: str) -> None:
    """Record that we wrote this CSV file, which has no place to say so. Kaggle's MNIST has the very same header."""
    with suppress(OSError):  # With no cache folder to write to, the file is never replaced.
        _receipt(dest).parent.mkdir(parents=True, exist_ok=True)
        _receipt(dest).write_text(_digest(dest))


def _is_our_file(path: str) -> bool:
    with suppress(DataError, OSError):  # Nobody can tell who wrote a file that is too corrupt to open.
        if hdf5.recognizes(path):
            return hdf5.is_ours(path)
        return _receipt(path).read_text() == _digest(path)
    return False


def _is_listed(folder: str, name: str, written: dict[str, Any] | None) -> bool:
    """Whether we wrote this file of the folder. If the manifest is corrupt, the names alone must say."""
    if name in ("manifest.json", "index.npz") or _LEFT_BY_SYSTEMS.fullmatch(name):
        return True
    if sample := _SAMPLE.fullmatch(name):
        return written is None or ("shards" not in written and int(sample[1]) < written["count"])
    if not _SHARD.fullmatch(name):
        return False
    if written is None:
        return True
    sizes = {shard["name"]: shard["size"] for shard in written.get("shards", ())}
    return os.path.getsize(os.path.join(folder, name)) <= sizes.get(name, -1)


def _first_edit(folder: str) -> str | None:
    """Describe the first change to the folder since we wrote it, or return None.

    Samples have no checksums, but we write the manifest last. Moving a file to another class dates its folder.
    """
    finished = os.stat(os.path.join(folder, manifest.NAME)).st_mtime_ns
    for parent, _, files in os.walk(folder):
        paths = [os.path.join(parent, name) for name in files if not _LEFT_BY_SYSTEMS.fullmatch(name)]
        is_class_folder = parent != folder and len(paths) == len(files)
        if is_class_folder:
            paths.append(parent)
        for path in paths:
            if os.stat(path).st_mtime_ns > finished:
                return f"a later change to {os.path.relpath(path, folder)!r}"
    return None


def _first_addition(folder: str) -> str | None:
    """Describe the first thing in our folder that we did not write, or return None."""
    try:
        written = manifest.read(folder)
    except DataError:
        written = None
    numbers: set[str] = set()
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for name in sorted(files + links):
            relative = os.path.relpath(os.path.join(parent, name), folder)
            sample = _SAMPLE.fullmatch(relative)
            if not _is_listed(folder, relative, written) or (sample and sample[1] in numbers):
                return repr(relative)
            if sample:
                numbers.add(sample[1])
    if written and len(numbers) == written["count"]:
        return _first_edit(folder)
    return None


def refuse_foreign(dest: str) -> None:
    """Raise if replacing ``dest`` would destroy something that we did not write."""
    added = None
    if os.path.isdir(dest):
        if not os.listdir(dest):
            return
        what = "folder"
        is_ours = manifest.is_in(dest)
        if is_ours:
            added = _first_addition(dest)
    elif os.path.exists(dest) and os.path.getsize(dest):
        what = "file"
        is_ours = _is_our_file(dest)
        if is_ours and hdf5.recognizes(dest):
            added = hdf5.first_addition(dest)
    else:
        return
    if not is_ours:
        problem = f"{dest} is not a {what} that emnist-io wrote and nobody has changed, so it is not replaced."
        raise FileExistsError(printable(f"{problem} Remove it yourself."))
    if added:
        problem = f"{dest} holds {added}, which emnist-io did not write, so it is not replaced."
        raise FileExistsError(printable(f"{problem} Move that, or remove it all yourself."))
