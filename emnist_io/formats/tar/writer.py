"""Write WebDataset shards and their manifest."""

import functools
import itertools
import re
import tarfile
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...codecs.suffixes import image_suffixes
from ...codecs.values import SUFFIX_OF_KIND
from ...storage.checksum import crc32
from ...table.field import IMAGE, LABEL, MASK, Field
from .. import manifest
from ..content import Content
from ..encoding import encoded_samples, suffix_of
from ..member_fields import NUMBER_SUFFIXES, extension
from .headers import BLOCK
from .index import form
from .shipped import write_index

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


def _encoding(field: Field, of_images: str) -> str:
    if field.name in (IMAGE, LABEL):
        return of_images if field.name == IMAGE else "cls"
    if field.dtype is None:
        return SUFFIX_OF_KIND[field.kind]
    # A picture stays one, and masks follow their images. Neither is ever written as JPEG, which would change values.
    wants_png = of_images != "npy" and len(field.shape) == 2 if field.name == MASK else field.kind == "picture"
    return "png" if wants_png and field.dtype in (torch.uint8, torch.uint16) else "npy"


def _suffixes(encodings: dict[str, str]) -> dict[str, str]:
    """A different suffix for each field. One that came from a shard keeps its own where that says how it is encoded."""
    suffixes = {name: suffix_of(encodings[name]) for name in (IMAGE, LABEL) if name in encodings}
    for name, encoding in sorted(encodings.items(), key=lambda item: item[0] != MASK):
        if name not in suffixes:
            tag = re.sub(r"[^a-z0-9.]+", "_", name.lower())[-60:].strip("._") or "field"
            known = extension(tag) in (*image_suffixes(), *NUMBER_SUFFIXES, "txt", "text", "json")
            suffix = tag if extension(tag) == encoding or (encoding == "bin" and not known) else f"{tag}.{encoding}"
            while suffix in suffixes.values():
                suffix = f"other.{suffix}"
            suffixes[name] = suffix
    return suffixes


def _index_of_shard(sizes: np.ndarray, values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The members' offsets, sizes, values (as ``Index`` has them) and CRC-32s, as four rows."""
    padded = -(-sizes // BLOCK) * BLOCK
    index = np.stack([np.cumsum(padded + BLOCK) - padded, sizes, values, sums])
    fits_32_bits = ((index >= 0) & (index < 2**32)).all()  # That halves the time to open the shards.
    return index.astype(np.uint32) if fits_32_bits else index


def _value_of_member(field: Field) -> Callable[[bytes], float]:
    """How to find what the index notes of a member: its label, or a number that differs if headers do."""
    if field.name == LABEL:
        return int
    return (lambda data: 0) if field.stacks else (lambda data: form(data[:1024], len(data)))


def write(content: Content, folder: Path, encoding: str) -> None:
    encodings = {name: _encoding(field, encoding) for name, field in content.fields.items()}
    suffixes = _suffixes(encodings)
    evaluators = [_value_of_member(content.fields[name]) for name in suffixes]
    patterns = [b"%09d." + suffix.encode() for suffix in suffixes.values()]  # of the members' names
    samples = enumerate(encoded_samples(content, {name: encodings[name] for name in suffixes}))
    per_shard = max(1, min(SHARD_SAMPLES, SHARD_BYTES // content.row_bytes))
    shards, indexes = [], []
    for number, first in enumerate(range(0, content.count, per_shard)):
        path = folder / f"shard-{number:06d}.tar"
        sizes, values, sums = array("q"), array("d"), array("q")
        with open(path, "wb", buffering=1 << 20) as file:
            for index, sample in itertools.islice(samples, per_shard):
                for value_of, pattern, data in zip(evaluators, patterns, sample, strict=True):
                    file.write(_member(pattern % index, data))
                    sizes.append(len(data))
                    sums.append(crc32(data))
                    values.append(value_of(data))
            file.write(bytes(2 * BLOCK))
        indexes.append(_index_of_shard(np.array(sizes), np.array(values), np.array(sums)))
        shards.append(_entry(path, min(per_shard, content.count - first)))
    members = np.concatenate(indexes, axis=1)
    by_suffix = {f".{suffix}": members[:, place :: len(suffixes)] for place, suffix in enumerate(suffixes.values())}
    own = {name: suffix for name, suffix in suffixes.items() if name not in (IMAGE, LABEL)}
    masks = "/masks" if "masks" in own else "masks"  # The role's place is "masks", unless a field has that name.
    manifest.write(
        folder,
        "tar",
        content,
        version=2,
        index_crc32=write_index(folder, by_suffix),
        encoding=encoding,
        block_bytes=_CHECKSUM_BYTES,
        shards=shards,
        fields={masks if name == MASK else name.removeprefix("/"): suffix for name, suffix in own.items()},
    )
