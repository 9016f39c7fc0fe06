"""Where each member of a shard lies, and which sample it belongs to. Ours ship with this; others are scanned once."""

import hashlib
import io
import math
import os
import zipfile
from array import array
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...base import resources
from ...base.errors import data_error
from ...codecs import CodecError, image
from ...storage.atomic import atomic_file, one_at_a_time
from ...storage.checksum import crc32
from ...storage.files import File, identity
from .. import labels
from ..encoding import SUFFIX
from ..member_fields import extension
from ..parts import is_clutter
from .grouping import group_by_evidence
from .headers import BLOCK, members

_CACHED_VERSION = 2  # An index of another version in the cache folder is made anew.
_SHIPPED = "index.npz"

# For each member: its "sample", counted within the shard; its "suffix", as a place in "suffixes"; the "offset" of its
# data, or -1 for a link; its "size"; and its "value", which is `form` of an array, or a label, or NaN if neither.
# A scanned shard also has its members' "names" and what `grouping` made of them.
# One of ours has the "first" sample's number, which is its key.
Index = dict[str, np.ndarray]
PER_MEMBER = ("sample", "suffix", "offset", "size", "value")


def form(start: bytes, size: int) -> float:
    """A number that is the same for arrays or pictures with the same header. NaN if ``start`` does not hold it all."""
    try:
        if start.startswith(b"\x93NUMPY\x01"):
            header = start[: 10 + int.from_bytes(start[8:10], "little")] + b"%d" % size
        else:
            header = repr(image.picture_header(start)).encode()
    except CodecError:
        return math.nan
    return int.from_bytes(hashlib.blake2b(header, digest_size=6).digest())


def shared_npy_header(start: bytes, size: int) -> bytes:
    """The header of a .npy member whose values can be copied as they are. Empty for any other member."""
    try:
        header = image.npy_header(start)
    except CodecError:
        return b""
    return start[: header.size] if not header.fortran_order and header.size + header.data_size == size else b""


def _scan(file: File) -> Index:
    names, offsets, sizes, values = bytearray(), array("q"), array("q"), array("d")
    for name, offset, size, start in members(file):
        text = os.fsdecode(name)
        if "." not in os.path.basename(text) or "\0" in text or is_clutter(text):
            continue
        names += name.removeprefix(b"./") + b"\0"
        offsets.append(offset)
        sizes.append(size)
        values.append(form(start, size) if extension(text) in image.SUFFIXES else math.nan)
        if extension(text) in labels.SUFFIXES:
            with suppress(CodecError):  # That is an error only if the labels are asked for.
                values[-1] = labels.parse_label(start, size)
    found: Index = {"names": np.frombuffer(names, np.uint8), "offset": np.array(offsets, np.int64)}
    found |= {"size": np.array(sizes, np.int64), "value": np.array(values, np.float64)}
    return found | group_by_evidence(found["names"])


def _saved(path: os.PathLike[str], stamp: str) -> Index | None:
    try:
        with open(path, "rb") as file, np.load(io.BytesIO(file.read())) as saved:  # A zip, so it has checksums.
            if saved["version"] == _CACHED_VERSION and saved["identity"] == stamp:
                return {name: saved[name] for name in (*PER_MEMBER, "suffixes", "names", "first_dot", "has_fields")}
    except (OSError, EOFError, KeyError, ValueError, TypeError, NotImplementedError, RuntimeError, zipfile.BadZipFile):
        pass
    return None


def index_of(file: File, verify: Callable[[], None]) -> Index:
    """``verify`` runs before a scan, so that no label is ever taken from damaged bytes."""
    stamp = identity([file.path])
    path = resources.cache_folder("indexes", hashlib.sha256(os.fsencode(file.path)).hexdigest()[:24] + ".npz")
    index = _saved(path, stamp)
    if index is not None:
        return index
    with ExitStack() as stack:
        try:
            stack.enter_context(one_at_a_time(path))
        except OSError:
            pass  # With no cache folder to write to, each open scans the shard.
        index = _saved(path, stamp)
        if index is None:
            verify()
            index = _scan(file)
            try:
                with atomic_file(path, overwrite=True) as partial, open(partial, "wb") as out:
                    np.savez(out, version=_CACHED_VERSION, identity=stamp, **index)  # type: ignore[arg-type]
            except OSError:
                pass
    return index


def write_shipped(folder: Path, whole: Index) -> int:
    """The index of all shards of a folder, end to end. Returns the file's checksum."""
    np.savez_compressed(folder / _SHIPPED, **whole)  # type: ignore[arg-type]
    return crc32((folder / _SHIPPED).read_bytes())


def shipped(folder: str, ours: dict[str, Any]) -> dict[str, Index]:
    """Each shard's index by its name. Empty if the file is gone: the shards can be scanned instead."""
    path = Path(folder, _SHIPPED)
    if not path.is_file():
        return {}
    data = path.read_bytes()
    if crc32(data) != ours["index_crc32"]:
        raise data_error(path, None, "the index is damaged. Delete it, and the shards will be scanned instead.")
    with np.load(io.BytesIO(data)) as saved:
        whole = dict(saved)
    # Each suffix, with its members' offsets, sizes and values. Version 1 knows only an image and the label after it.
    slots: dict[str, Any] = {}
    if ours["version"] == 1:  # Its images are all alike.
        slots[SUFFIX[ours["encoding"]]] = whole["offsets"], whole["sizes"], np.zeros(ours["count"])
    if ours["version"] == 1 and len(whole["labels"]):
        digits = 1 + np.searchsorted(10 ** np.arange(1, 19), np.abs(whole["labels"]), "right") + (whole["labels"] < 0)
        slots["cls"] = whole["offsets"] - whole["sizes"] // -BLOCK * BLOCK + BLOCK, digits, whole["labels"]
    slots |= {key.removeprefix("."): tuple(rows) for key, rows in whole.items() if key.startswith(".")}
    suffixes, indexes, first = np.frombuffer("".join(f"{each}\0" for each in slots).encode(), np.uint8), {}, 0
    for entry in ours["shards"]:
        count = entry["count"]
        offset, size, value = (
            np.concatenate([slot[n][first : first + count] for slot in slots.values()]) for n in range(3)
        )
        indexes[entry["name"]] = {
            "sample": np.tile(np.arange(count, dtype=np.int32), len(slots)),
            "suffix": np.repeat(np.arange(len(slots), dtype=np.int32), count),
            "offset": offset.astype(np.int64, copy=False),
            "size": size.astype(np.int64, copy=False),
            "value": value.astype(np.float64, copy=False),
            "suffixes": suffixes,
            "first": np.array(first),
        }
        first += count
    return indexes
