"""Scan a shard once for where each member lies and which sample it belongs to, and keep that in the cache folder."""

import hashlib
import io
import math
import os
import zipfile
import zlib
from array import array
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from ...base import resources
from ...codecs import CodecError, image
from ...codecs.suffixes import image_suffixes
from ...storage.atomic import atomic_file, one_at_a_time
from ...storage.files import File
from ...storage.lookup import identity
from ..listing import is_clutter
from ..member_fields import NUMBER_SUFFIXES, extension, parse_number
from .grouping import group_by_evidence
from .headers import members

_CACHED_VERSION = 4  # An index of another version in the cache folder is made anew.

# For each member: its "sample", counted within the shard; its "suffix", as an index into "suffixes"; the "offset" of
# its data, or -1 for a link; its "size"; and its "value", which is `form` of an array, or a label, or NaN if neither.
# An index also has the members' "names", and what else `grouping` made of them.
Index = dict[str, np.ndarray]
KEYS = ("sample", "suffix", "offset", "size", "value", "suffixes", "names", "first_dot", "has_fields")
FAULTS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    NotImplementedError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def form(start: bytes, size: int) -> float:
    """Return a number that is equal for arrays or images with the same header, or NaN if ``start`` lacks some of it."""
    try:
        if start.startswith(b"\x93NUMPY\x01"):
            header = start[: 10 + int.from_bytes(start[8:10], "little")] + b"%d" % size
        else:
            header = repr(image.image_header(start)).encode()
    except CodecError:
        return math.nan
    return int.from_bytes(hashlib.blake2b(header, digest_size=6).digest())


def shared_npy_header(start: bytes, size: int) -> bytes:
    """Return the header of a .npy member whose values can be copied as they are. Empty for any other member."""
    try:
        header = image.npy_header(start)
    except CodecError:
        return b""
    if header.fortran_order or header.size + header.data_size != size:
        return b""
    return start[: header.size]


def _scan(file: File) -> Index:
    names = bytearray()
    offsets = array("q")
    sizes = array("q")
    values = array("d")
    image_extensions = frozenset(image_suffixes())
    for name, offset, size, start in members(file):
        text = os.fsdecode(name)
        if "." not in os.path.basename(text) or "\0" in text or is_clutter(text):
            continue
        names += name.removeprefix(b"./") + b"\0"
        offsets.append(offset)
        sizes.append(size)
        ending = extension(text)
        value = form(start, size) if ending in image_extensions else math.nan
        if ending in NUMBER_SUFFIXES:
            with suppress(CodecError):  # That is an error only if the labels are asked for.
                value = parse_number(start, size)
        values.append(value)
    index: Index = {
        "names": np.frombuffer(names, np.uint8),
        "offset": np.array(offsets, np.int64),
        "size": np.array(sizes, np.int64),
        "value": np.array(values, np.float64),
    }
    return index | group_by_evidence(index["names"])


def _load_cached(path: os.PathLike[str], stamp: str) -> Index | None:
    """Return a cached index, or None if it is missing, corrupt or out of date."""
    try:
        with open(path, "rb") as file, np.load(io.BytesIO(file.read())) as saved:  # A zip, so it has checksums.
            if saved["version"] == _CACHED_VERSION and saved["identity"] == stamp:
                return {name: saved[name] for name in KEYS}
    except FAULTS:
        pass
    return None


def index_of(file: File, verify: Callable[[], None]) -> Index:
    """Return a shard's index, from the cache folder or by scanning it.

    ``verify`` runs before a scan, so that no label is ever taken from corrupt bytes.
    """
    stamp = f"{identity([file.path])} {image_suffixes()}"  # A plugin of Pillow changes which members are images.
    path = resources.cache_folder("indexes", hashlib.sha256(os.fsencode(file.path)).hexdigest()[:24] + ".npz")
    index = _load_cached(path, stamp)
    if index is not None:
        return index
    with ExitStack() as stack:
        try:
            stack.enter_context(one_at_a_time(path))
        except OSError:
            pass  # With no cache folder to write to, each open scans the shard.
        index = _load_cached(path, stamp)
        if index is None:
            verify()
            index = _scan(file)
            try:
                with atomic_file(path, overwrite=True) as partial, open(partial, "wb") as out:
                    np.savez(out, version=_CACHED_VERSION, identity=stamp, **index)  # type: ignore[arg-type]
            except OSError:
                pass
    return index
