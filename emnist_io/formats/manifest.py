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
    return crc32(json.dumps({key: value for key, value in manifest.items() if key != "crc32"}, sort_keys=True).encode())


def write(folder: Path, kind: str, content: Content, **more: Any) -> None:
    manifest = {"format": f"emnist-io/{kind}", "version": 1, "count": content.count}
    manifest |= content.description.plain() | more
    (folder / NAME).write_text(json.dumps(manifest | {"crc32": _checksum(manifest)}) + "\n")


def _has_our_index(folder: str) -> bool:
    try:
        if not isfile(path := os.path.join(folder, "index.npz")) or not getsize(path):
            return False
        with file_at(path).stream() as stream, zipfile.ZipFile(stream) as index:
            names = index.namelist()
    except (OSError, zipfile.BadZipFile):
        return False
    ours = {"offsets.npy", "sizes.npy", "labels.npy"} <= {*names} or all(name.startswith(".") for name in names)
    if is_url(folder):  # It may not be listed.
        return ours and isfile(f"{folder}/shard-000000.tar")
    return ours and any(re.fullmatch(r"shard-[0-9]{6,}\.tar", name) for name in listdir(folder))


def _has_our_names(folder: str) -> bool:
    """Whether it has only folders such as 07, with files such as 0000123.png that are numbered through them all."""
    numbers = []
    try:
        for label in (name for name in subfolders(folder) if not is_clutter(name)):
            if not re.fullmatch(r"-1|[0-9]{2}|[1-9][0-9]+", label):
                return False
            for name in (name for name in listdir(os.path.join(folder, label)) if not is_clutter(name)):
                if not re.fullmatch(r"[0-9]{7,}\.(png|npy|jpg|webp|bmp|tif)", name):
                    return False
                numbers.append(name.partition(".")[0])
    except OSError:
        return False
    # A copy that lost the manifest may have lost some samples too.
    count = max(map(int, numbers), default=-1) + 1
    padded = {*map(len, numbers)} == {max(7, len(str(count)))}
    return padded and count <= 2 * len(numbers) and len({*numbers}) == len(numbers)


def _is_marked(text: bytes) -> bool:
    # Two marks, so that one corrupt byte cannot make ours pass for another program's. So can a short stump.
    return b'"emnist-io/' in text or b'"split": ' in text[:100] or b'{"format": "emnist-io/'.startswith(text)


def read(folder: str) -> dict[str, Any] | None:
    """None if the folder is not ours. Without its manifest, ours would be read with other classes, or turned."""
    path = os.path.join(folder, NAME)
    expect([path, os.path.join(folder, "index.npz")])
    if not isfile(path):
        if _has_our_index(folder) or _has_our_names(folder):
            raise data_error(
                path, None, f"the manifest is missing, though the rest is as emnist-io writes it. {_REMEDY}"
            )
        return None
    limits.require(path, None, "the manifest's size in bytes", getsize(path), limits.MANIFEST_BYTES)
    text = head(path, getsize(path)) if getsize(path) else b""
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        manifest = None
    if not _is_marked(text):
        # Another program's need not be JSON. But no program writes these bytes, which failed copies and disks leave.
        is_wiped = manifest is None and (b"\0\0\0\0" in text or b"\xff\xff\xff\xff" in text)
        if not is_wiped and (manifest is not None or not (_has_our_index(folder) or _has_our_names(folder))):
            return None
    if isinstance(manifest, dict):
        if "crc32" not in manifest and "emnist-io/" not in str(manifest.get("format")):
            return None
        check_version(path, manifest.get("version"), VERSION)
        if manifest.get("crc32") == _checksum(manifest) and kind_of(manifest) in _KINDS:
            return manifest
    raise data_error(path, None, f"the manifest is corrupt or was edited. {_REMEDY}")


def kind_of(manifest: dict[str, Any]) -> str:
    return str(manifest.get("format")).removeprefix("emnist-io/")


def description_of(manifest: dict[str, Any] | None) -> Description | None:
    return Description(manifest["split"], manifest["classes"], tuple(manifest["shape"])) if manifest else None


def is_in(folder: str) -> bool:
    """Whether we wrote this folder, even if its manifest has been corrupt since. Its likeness to ours is no proof."""
    try:
        return read(folder) is not None
    except DataError:
        return (path := Path(folder, NAME)).is_file() and _is_marked(head(path, limits.MANIFEST_BYTES))
