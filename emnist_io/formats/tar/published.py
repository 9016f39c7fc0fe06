"""The index that may be published beside another program's shard, so that nobody must fetch the shard to open it."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...base import limits
from ...base.errors import check_version, data_error
from ...base.threads import ordered_map
from ...storage.atomic import atomic_file
from ...storage.checked import CheckedStore, Region
from ...storage.checksum import crc32
from ...storage.files import File
from ...storage.inflate import is_gzip
from ...storage.lookup import file_at, head
from ...storage.paths import expect, isfile, modified
from .index import FAULTS, KEYS, Index, index_of

SUFFIX = ".index.npz"
VERSION = 1
_BLOCK = 1 << 16  # bytes for each checksum. They tie the index to the shard, whose ETag is not known beforehand.
_COMPARED_AT_OPEN = 4  # blocks of each shard
_TOGETHER = 2  # seconds. Dates that differ by no more are those of one upload.
_REMEDY = "If the shard has changed, run `emnist-io index` on it again, and publish both."


def write_index(shard: str) -> Path:
    """Write a shard's index and block checksums to a file beside it, and return that file's path."""
    if is_gzip(shard):
        raise data_error(
            shard, None, "is gzipped, so it must be read whole, and an index would save nothing. Unpack it."
        )
    file = file_at(shard)
    with file.stream() as stream:
        checksums = np.array([crc32(block) for block in iter(lambda: stream.read(_BLOCK), b"")], "<u4")
    about = {"version": VERSION, "shard_bytes": file.size, "shard_date": os.path.getmtime(shard), "crc32": checksums}
    with atomic_file(shard + SUFFIX, overwrite=True) as partial, open(partial, "wb") as out:
        np.savez_compressed(out, **about, **index_of(file, lambda: None))  # type: ignore[arg-type]
        file.check()
    return Path(shard + SUFFIX)


def _read(shard: File) -> tuple[Region, Index] | None:
    """Read the index beside a shard. Return None if the shard is older than the indexed one, and so is another."""
    path = shard.path + SUFFIX
    data = head(path, limits.IMAGE_BYTES)
    try:
        with np.load(io.BytesIO(data)) as saved:  # A zip, so it has checksums.
            check_version(path, saved["version"].item(), VERSION)
            size = int(saved["shard_bytes"])
            checksums = saved["crc32"]
            index = {key: saved[key] for key in KEYS}
            indexed_date = float(saved["shard_date"]) if "shard_date" in saved else None
    except FAULTS:
        raise data_error(path, None, "the index is corrupt. Run `emnist-io index` on the shard again.") from None
    date = modified(shard.path)
    if date is not None and indexed_date is not None and date + _TOGETHER < indexed_date:
        return None
    if size != shard.size or len(checksums) != -(-size // _BLOCK):
        raise data_error(path, None, f"is for a shard of {size:,} bytes, but that has {shard.size:,}. {_REMEDY}")
    return Region(shard, 0, size, checksums), index


def _is_older(shard: File) -> bool:
    """Return whether the index was uploaded before its shard, and so may be that of an earlier one."""
    shard_date = modified(shard.path)
    index_date = modified(shard.path + SUFFIX)
    return shard_date is not None and index_date is not None and index_date + _TOGETHER < shard_date


def published(shards: Sequence[File]) -> tuple[CheckedStore, list[Index]] | None:
    """Return the shards' store and their published indexes, or None unless each has an index as new as itself.

    Labels and keys come from the index, and not all servers give dates. So some blocks are compared at once.
    """
    paths = [shard.path + SUFFIX for shard in shards]
    if isfile(paths[0]):
        expect(paths)
    if not all(map(isfile, paths)) or any(map(_is_older, shards)):
        return None
    results = list(ordered_map(_read, shards, 16))
    if not all(results):
        return None
    regions, indexes = zip(*filter(None, results), strict=True)
    store = CheckedStore(regions, _BLOCK, f"The shard is corrupt, or its index is out of date. {_REMEDY}")
    which = np.repeat(np.arange(len(shards), dtype=np.int32), _COMPARED_AT_OPEN)
    offsets = np.concatenate([np.linspace(0, shard.size - 1, _COMPARED_AT_OPEN).astype(np.int64) for shard in shards])
    store.gather(which, offsets, np.ones_like(offsets), np.empty(len(offsets), np.uint8))
    return store, list(indexes)
