"""Where each sample of a shard lies, and its label. Ours ship with it; others are scanned once."""

import hashlib
import io
import os
import zipfile
from array import array
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...base import limits, resources
from ...base.errors import DataError, data_error
from ...codecs import CodecError, image
from ...storage.atomic import atomic_file, one_at_a_time
from ...storage.checksum import crc32
from ...storage.files import File, identity
from ..label_text import parse_label
from ..parts import is_clutter
from .headers import members

VERSION = 1
_SHIPPED = "index.npz"

# offsets, sizes: of each image. labels: empty if there are none. npy: the header that all images share, if any.
Index = dict[str, np.ndarray]

_IMAGES = {suffix.encode() for suffix in image.SUFFIXES}
_LABELS = {b"cls", b"cls2", b"class", b"label"}


def shared_npy_header(start: bytes, size: int) -> bytes:
    try:
        header = image.npy_header(start)
    except CodecError:
        return b""
    return start[: header.size] if not header.fortran_order and header.size + header.data_size == size else b""


def _scan(file: File) -> Index:
    """A sample's key is a member's name less its last suffix, so "a.1.png" goes with "a.1.cls".

    Members need not be adjacent: each waits for its partner. If none finds one, WebDataset's own rule is
    tried, by which the key ends at the first dot ("a.input.png" with "a.target.cls").
    """
    by_last_dot = _pair(file, lambda name: name.rpartition(b".")[0], strict=False)
    if by_last_dot is not None:
        return by_last_dot

    def to_first_dot(name: bytes) -> bytes:
        folder, slash, base = name.rpartition(b"/")
        return folder + slash + base.partition(b".")[0]

    index = _pair(file, to_first_dot, strict=True)
    assert index is not None
    return index


def _pair(file: File, key_of: Callable[[bytes], bytes], strict: bool) -> Index | None:
    def fault(name: bytes, problem: str) -> DataError:
        return data_error(file.path, f"member {name.decode(errors='replace')}", problem)

    offsets, sizes, labels, keys = array("q"), array("q"), array("d"), bytearray()
    lone_images: dict[bytes, int] = {}
    lone_labels: dict[bytes, int] = {}
    npy, paired = None, 0
    for name, offset, size, start in members(file):
        suffix = name.rpartition(b".")[2].lower()
        is_image = suffix in _IMAGES
        if not (is_image or suffix in _LABELS) or is_clutter(os.fsdecode(name)):
            continue
        if offset < 0:
            raise fault(name, "is a link or a sparse file. Pack the shard with `tar -h --hard-dereference`.")
        key = key_of(name.removeprefix(b"./"))
        if key in (lone_images if is_image else lone_labels):
            raise fault(name, f"its sample has {'an image' if is_image else 'a label'} already.")
        if is_image:
            limits.require(file.path, f"byte {offset:,}", "the size of an image", size, limits.IMAGE_BYTES)
            if npy is None:
                npy = shared_npy_header(start, size)
            elif npy and (size != sizes[0] or not start.startswith(npy)):
                npy = b""
            lone_images[key] = len(offsets)
            offsets.append(offset)
            sizes.append(size)
            labels.append(0)
            keys += hashlib.blake2b(key, digest_size=12).digest()
        else:
            try:
                lone_labels[key] = parse_label(start, size)
            except CodecError as error:
                raise fault(name, str(error)) from None
        if key in lone_images and key in lone_labels:
            labels[lone_images.pop(key)] = lone_labels.pop(key)
            paired += 1
    if lone_labels and not paired and not strict:
        return None
    if lone_labels:
        raise fault(next(iter(lone_labels)) + b".*", "has a label but no image (.png, .jpg or .npy), or two labels.")
    if lone_images and paired:
        raise fault(next(iter(lone_images)) + b".*", "has an image but no label (.cls), unlike others, or two images.")
    _, firsts = np.unique(np.frombuffer(keys, "V12"), return_index=True)
    if len(firsts) < len(offsets):
        repeat = offsets[np.setdiff1d(np.arange(len(offsets)), firsts)[0]]
        raise data_error(
            file.path, f"byte {repeat:,}", "this sample has the name of an earlier one. Names must differ."
        )
    return {
        "offsets": np.array(offsets, np.int64),
        "sizes": np.array(sizes, np.int64),
        "labels": np.array(labels if paired else [], np.int64),
        "npy": np.frombuffer(npy or b"", np.uint8),
    }


def _saved(path: os.PathLike[str], stamp: str) -> Index | None:
    try:
        with open(path, "rb") as file, np.load(io.BytesIO(file.read())) as saved:  # A zip, so it has checksums.
            if saved["version"] == VERSION and saved["identity"] == stamp:
                return {name: saved[name] for name in ("offsets", "sizes", "labels", "npy")}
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
                    np.savez(out, version=VERSION, identity=stamp, **index)  # type: ignore[arg-type]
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
    ends = np.cumsum([entry["count"] for entry in ours["shards"]])
    return {
        entry["name"]: {
            key: value if key == "npy" else value[end - entry["count"] : end] for key, value in whole.items()
        }
        for entry, end in zip(ours["shards"], ends, strict=True)
    }
