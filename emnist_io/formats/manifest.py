"""The manifest beside the files or shards that we write."""

import json
import os
from pathlib import Path
from typing import Any

from ..base import limits
from ..base.errors import DataError, data_error
from ..storage.checksum import crc32
from .parts import Content, Description, check_version

NAME = "manifest.json"
VERSION = 2  # the newest that is read: shards with more fields than an image and a label
_KINDS = ("files", "tar")


def _checksum(manifest: dict[str, Any]) -> int:
    return crc32(json.dumps({key: value for key, value in manifest.items() if key != "crc32"}, sort_keys=True).encode())


def write(folder: Path, kind: str, content: Content, **more: Any) -> None:
    manifest = {"format": f"emnist-io/{kind}", "version": 1, "count": content.count}
    manifest |= content.description.plain() | more
    (folder / NAME).write_text(json.dumps(manifest | {"crc32": _checksum(manifest)}) + "\n")


def read(folder: str) -> dict[str, Any] | None:
    """None if the folder has no manifest, or another program's."""
    path = os.path.join(folder, NAME)
    if not os.path.isfile(path):
        return None
    limits.require(path, None, "the manifest's size in bytes", os.path.getsize(path), limits.MANIFEST_BYTES)
    text = Path(path).read_bytes()
    # Two marks, so that one damaged byte cannot make ours pass for another program's. So can a short stump.
    if b'"emnist-io/' not in text and b'"split": ' not in text[:100] and not b'{"format": "emnist-io/'.startswith(text):
        return None
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        manifest = None
    if isinstance(manifest, dict):
        if "crc32" not in manifest and "emnist-io/" not in str(manifest.get("format")):
            return None
        check_version(path, manifest.get("version"), VERSION)
        if manifest.get("crc32") == _checksum(manifest) and kind_of(manifest) in _KINDS:
            return manifest
    raise data_error(path, None, "the manifest is damaged or was edited. Copy it again, or convert the data again.")


def kind_of(manifest: dict[str, Any]) -> str:
    return str(manifest.get("format")).removeprefix("emnist-io/")


def description_of(manifest: dict[str, Any] | None) -> Description | None:
    return Description(manifest["split"], manifest["classes"], tuple(manifest["shape"])) if manifest else None


def is_in(folder: str) -> bool:
    """Whether we wrote this folder, even if its manifest has been damaged since."""
    try:
        return read(folder) is not None
    except DataError:
        return True
