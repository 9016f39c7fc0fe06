"""Write WebDataset shards and their manifest."""

import functools
import itertools
import math
import tarfile
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from ...storage.checksum import crc32
from .. import manifest
from ..encoding import SUFFIX, encoded_samples
from ..parts import Content
from .headers import BLOCK
from .index import shared_npy_header, write_shipped

SHARD_SAMPLES = 10_000
SHARD_BYTES = 1 << 30
_CHECKSUM_BYTES = 1 << 20


@functools.lru_cache(1024)
def _template(size: int) -> tuple[bytes, int]:
    """A header with no name yet, and its checksum. ``TarInfo.tobuf`` for every member would triple the time."""
    info = tarfile.TarInfo("")
    info.size, info.mode = size, 0o644
    header = info.tobuf(tarfile.USTAR_FORMAT)
    return header, int(header[148:154], 8)


def _member(name: bytes, data: bytes) -> bytes:
    header, checksum = _template(len(data))
    stated = b"%06o" % (checksum + sum(name))
    return b"".join((name, header[len(name) : 148], stated, header[154:], data, bytes(-len(data) % BLOCK)))


def _entry(path: Path, count: int) -> dict[str, Any]:
    with open(path, "rb") as file:
        checksums = [crc32(block) for block in iter(lambda: file.read(_CHECKSUM_BYTES), b"")]
    return {"name": path.name, "count": count, "size": path.stat().st_size, "crc32": checksums}


def write(content: Content, folder: Path, encoding: str) -> None:
    per_shard = max(
        1, min(SHARD_SAMPLES, SHARD_BYTES // (math.prod(content.description.shape) * content.dtype.itemsize))
    )
    samples, suffix, shards = enumerate(encoded_samples(content, encoding)), SUFFIX[encoding].encode(), []
    table, npy = array("q"), b""
    for number, first in enumerate(range(0, content.count, per_shard)):
        path, written = folder / f"shard-{number:06d}.tar", 0
        with open(path, "wb", buffering=1 << 20) as file:
            for index, (data, label) in itertools.islice(samples, per_shard):
                table.extend((written + BLOCK, len(data), label))
                written += file.write(_member(b"%09d.%s" % (index, suffix), data))
                if content.labelled:
                    written += file.write(_member(b"%09d.cls" % index, b"%d" % label))
                npy = shared_npy_header(data, len(data)) if not index else npy
            file.write(bytes(2 * BLOCK))
        shards.append(_entry(path, min(per_shard, content.count - first)))
    offsets, sizes, labels = np.array(table, np.int64).reshape(-1, 3).T
    whole = {"offsets": offsets, "sizes": sizes, "labels": labels[: None if content.labelled else 0]}
    index_crc32 = write_shipped(folder, whole | {"npy": np.frombuffer(npy, np.uint8)})
    manifest.write(
        folder, "tar", content, encoding=encoding, index_crc32=index_crc32, block_bytes=_CHECKSUM_BYTES, shards=shards
    )
