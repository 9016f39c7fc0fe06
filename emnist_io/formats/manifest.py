"""The manifest beside the files or shards that we write."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from ..base import limits
from ..base.errors import DataError, check_version, data_error
from ..storage.checksum import crc32
from ..storage.lookup import file_at, head
from ..storage.paths import expect, getsize, isfile, listdir, subfolders
from ..storage.urls.names import is_url
from .content import Content, Description
from .listing import is_clutter

NAME = "manifest.json"
VERSION = 2  # the newest that is read. Shards are written as version 2, and folders of files as version 1.
_KINDS = ("files", "tar")
_REMEDY = "Copy it again, or convert the data again. To read the folder as another program's, put just {} in that file."


def _checksum(manifest: dict[str, Any]) -> int:
    covered = {key: value for key, value in manifest.items() if key != "crc32"}
    return crc32(json.dumps(covered, sort_keys=True).encode())


def write(folder: Path, kind: str, content: Content, **more: Any) -> None:
    """Write the manifest of a folder. ``more`` adds keys, or replaces them."""
    manifest = {"format": f"emnist-io/{kind}", "version": 1, "count": content.count}
    manifest |= content.description.plain() | more
    (folder / NAME).write_text(json.dumps(manifest | {"crc32": _checksum(manifest)}) + "\n")


def _has_our_index(folder: str) -> bool:
    """Return whether a folder has an index.npz and shards like those that we write."""
    path = os.path.join(folder, "index.npz")
    try:
        if not isfile(path) or not getsize(path):
            return False
        with file_at(path).stream() as stream, zipfile.ZipFile(stream) as index:
            names = index.namelist()
    except (OSError, zipfile.BadZipFile):
        return False
    is_version_1 = {"offsets.npy", "sizes.npy", "labels.npy"} <= set(names)
    is_version_2 = all(name.startswith(".") for name in names)
    if not (is_version_1 or is_version_2):
        return False
    if is_url(folder):  # The server may not list it.
        return isfile(f"{folder}/shard-000000.tar")
    return any(re.fullmatch(r"shard-[0-9]{6,}\.tar", name) for name in listdir(folder))


def _has_our_names(folder: str) -> bool:
    """Return whether a folder has only subfolders such as 07, with files such as 0000123.png numbered across them."""
    numbers = []
    try:
        for label in subfolders(folder):
            if is_clutter(label):
                continue
            if not re.fullmatch(r"-1|[0-9]{2}|[1-9][0-9]+", label):
                return False
            for name in listdir(os.path.join(folder, label)):
                if is_clutter(name):
                    continue
                if not re.fullmatch(r"[0-9]{7,}\.(png|npy|jpg|webp|bmp|tif)", name):
                    return False
                numbers.append(name.partition(".")[0])
    except OSError:
        return False
    # A copy that lost the manifest may have lost some samples too.
    count = max(map(int, numbers), default=-1) + 1
    is_padded = set(map(len, numbers)) == {max(7, len(str(count)))}
    return is_padded and count <= 2 * len(numbers) and len(set(numbers)) == len(numbers)


def _looks_like_ours(folder: str) -> bool:
    return _has_our_index(folder) or _has_our_names(folder)


def _is_marked(text: bytes) -> bool:
    """Return whether a manifest's text has one of our marks, or is what is left of ours after truncation."""
    # There are two marks, so that one corrupt byte cannot make our manifest pass for another program's.
    return b'"emnist-io/' in text or b'"split": ' in text[:100] or b'{"format": "emnist-io/'.startswith(text)


def _is_foreign(folder: str, text: bytes, manifest: Any) -> bool:
    """Return whether another program wrote this manifest. ``manifest`` is the parsed ``text``, or None."""
    if not _is_marked(text):
        if manifest is not None:
            return True
        # Another program's need not be JSON. But no program writes these bytes, which failed copies and disks leave.
        is_wiped = b"\0\0\0\0" in text or b"\xff\xff\xff\xff" in text
        return not is_wiped and not _looks_like_ours(folder)
    return isinstance(manifest, dict) and "crc32" not in manifest and "emnist-io/" not in str(manifest.get("format"))


def read(folder: str) -> dict[str, Any] | None:
    """Return a folder's verified manifest, or None if we did not write the folder.

    A folder of ours that has lost its manifest is an error, as it would be read with other classes or orientation.
    """
    path = os.path.join(folder, NAME)
    expect([path, os.path.join(folder, "index.npz")])
    if not isfile(path):
        if _looks_like_ours(folder):
            problem = "the manifest is missing, though the rest is as emnist-io writes it."
            raise data_error(path, None, f"{problem} {_REMEDY}")
        return None
    limits.require(path, None, "the manifest's size in bytes", getsize(path), limits.MANIFEST_BYTES)
    text = head(path, getsize(path)) if getsize(path) else b""
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        manifest = None
    if _is_foreign(folder, text, manifest):
        return None
    if isinstance(manifest, dict):
        check_version(path, manifest.get("version"), VERSION)
        if manifest.get("crc32") == _checksum(manifest) and kind_of(manifest) in _KINDS:
            return manifest
    raise data_error(path, None, f"the manifest is corrupt or was edited. {_REMEDY}")


def kind_of(manifest: dict[str, Any]) -> str:
    """Return the format that a manifest describes: "files" or "tar"."""
    return str(manifest.get("format")).removeprefix("emnist-io/")


def description_of(manifest: dict[str, Any] | None) -> Description | None:
    if not manifest:
        return None
    return Description(manifest["split"], manifest["classes"], tuple(manifest["shape"]))


def is_in(folder: str) -> bool:
    """Return whether we wrote this folder, even if its manifest is now corrupt. Looking like ours is not enough."""
    try:
        return read(folder) is not None
    except DataError:
        path = Path(folder, NAME)
        return path.is_file() and _is_marked(head(path, limits.MANIFEST_BYTES))
