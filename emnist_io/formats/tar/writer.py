"""Write WebDataset shards and their manifest."""

import functools
import itertools
import re
import tarfile
from array import array
from collections.abc import Callable, Iterable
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
    """Return a header with no name yet, and its checksum. ``TarInfo.tobuf`` for every member would triple the time."""
    info = tarfile.TarInfo("")
    info.size = size
    info.mode = 0o644
    header = info.tobuf(tarfile.USTAR_FORMAT)
    return header, int(header[148:154], 8)


def _member(name: bytes, data: bytes) -> bytes:
    """Return a member's header, data and padding."""
    header, checksum = _template(len(data))
    stated = b"%06o" % (checksum + sum(name))
    return b"".join((name, header[len(name) : 148], stated, header[154:], data, bytes(-len(data) % BLOCK)))


def _entry(path: Path, count: int) -> dict[str, Any]:
    """Return a shard's entry in the manifest."""
    with open(path, "rb") as file:
        checksums = [crc32(block) for block in iter(lambda: file.read(_CHECKSUM_BYTES), b"")]
    return {"name": path.name, "count": count, "size": path.stat().st_size, "crc32": checksums}


def _encoding(field: Field, image_encoding: str) -> str:
    if field.name == IMAGE:
        return image_encoding
    if field.name == LABEL:
        return "cls"
    if field.dtype is None:
        return SUFFIX_OF_KIND[field.kind]
    # An image stays one, and masks follow their images. Neither is ever written as JPEG, which would change values.
    if field.name == MASK:
        wants_png = image_encoding != "npy" and len(field.shape) == 2
    else:
        wants_png = field.kind == "picture"
    if wants_png and field.dtype in (torch.uint8, torch.uint16):
        return "png"
    return "npy"


def _field_suffix(name: str, encoding: str) -> str:
    """Return a field's suffix. One that came from a shard keeps its suffix, if that says how it is encoded."""
    tag = re.sub(r"[^a-z0-9.]+", "_", name.lower())[-60:].strip("._") or "field"
    would_be_decoded = extension(tag) in (*image_suffixes(), *NUMBER_SUFFIXES, "txt", "text", "json")
    if extension(tag) == encoding or (encoding == "bin" and not would_be_decoded):
        return tag
    return f"{tag}.{encoding}"


def _suffixes(encodings: dict[str, str]) -> dict[str, str]:
    """Return a different suffix for each field."""
    suffixes = {name: suffix_of(encodings[name]) for name in (IMAGE, LABEL) if name in encodings}
    mask_first = sorted(encodings, key=lambda name: name != MASK)
    for name in mask_first:
        if name in suffixes:
            continue
        suffix = _field_suffix(name, encodings[name])
        while suffix in suffixes.values():
            suffix = f"other.{suffix}"
        suffixes[name] = suffix
    return suffixes


def _index_of_shard(sizes: np.ndarray, values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the members' offsets, sizes, values (as ``Index`` has them) and CRC-32s, as four rows."""
    padded = -(-sizes // BLOCK) * BLOCK
    index = np.stack([np.cumsum(padded + BLOCK) - padded, sizes, values, sums])
    fits_32_bits = ((index >= 0) & (index < 2**32)).all()  # That halves the time to open the shards.
    return index.astype(np.uint32) if fits_32_bits else index


def _value_of_member(field: Field) -> Callable[[bytes], float]:
    """Return the function that gives a member's value in the index: its label, or a number for its header."""
    if field.name == LABEL:
        return int
    if field.stacks:
        return lambda data: 0
    return lambda data: form(data[:1024], len(data))


def _write_shard(
    path: Path,
    samples: Iterable[tuple[int, tuple[bytes, ...]]],
    patterns: list[bytes],
    evaluators: list[Callable[[bytes], float]],
) -> np.ndarray:
    """Write numbered samples as one shard, and return its index. Each field has a name pattern and an evaluator."""
    sizes = array("q")
    values = array("d")
    sums = array("q")
    with open(path, "wb", buffering=1 << 20) as file:
        for index, sample in samples:
            for value_of, pattern, data in zip(evaluators, patterns, sample, strict=True):
                file.write(_member(pattern % index, data))
                sizes.append(len(data))
                sums.append(crc32(data))
                values.append(value_of(data))
        file.write(bytes(2 * BLOCK))
    return _index_of_shard(np.array(sizes), np.array(values), np.array(sums))


def _manifest_fields(suffixes: dict[str, str]) -> dict[str, str]:
    """Return the suffixes of the fields other than the image and the label, under their names in the manifest."""
    mask_name = "/masks" if "masks" in suffixes else "masks"  # An extra field that is called "masks" keeps its name.
    fields = {}
    for name, suffix in suffixes.items():
        if name == MASK:
            fields[mask_name] = suffix
        elif name not in (IMAGE, LABEL):
            fields[name.removeprefix("/")] = suffix
    return fields


def write(content: Content, folder: Path, encoding: str) -> None:
    """Write the samples to ``folder`` as shards, with their index and manifest. ``encoding`` is that of the images."""
    encodings = {name: _encoding(field, encoding) for name, field in content.fields.items()}
    suffixes = _suffixes(encodings)
    evaluators = [_value_of_member(content.fields[name]) for name in suffixes]
    patterns = [b"%09d." + suffix.encode() for suffix in suffixes.values()]  # of the members' names
    samples = enumerate(encoded_samples(content, {name: encodings[name] for name in suffixes}))
    per_shard = max(1, min(SHARD_SAMPLES, SHARD_BYTES // content.row_bytes))
    shards = []
    indexes = []
    for number, first in enumerate(range(0, content.count, per_shard)):
        path = folder / f"shard-{number:06d}.tar"
        indexes.append(_write_shard(path, itertools.islice(samples, per_shard), patterns, evaluators))
        shards.append(_entry(path, min(per_shard, content.count - first)))
    members = np.concatenate(indexes, axis=1)
    by_suffix = {f".{suffix}": members[:, place :: len(suffixes)] for place, suffix in enumerate(suffixes.values())}
    manifest.write(
        folder,
        "tar",
        content,
        version=2,
        index_crc32=write_index(folder, by_suffix),
        encoding=encoding,
        block_bytes=_CHECKSUM_BYTES,
        shards=shards,
        fields=_manifest_fields(suffixes),
    )
