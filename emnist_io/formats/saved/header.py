"""The header: a little-endian u64 length, then that many bytes of JSON. The contents follow it."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import torch

from ...base import limits
from ...base.errors import DataError, check_version, data_error
from ...storage.checksum import crc32

VERSION = 1
BLOCK_BYTES = 4 << 20  # of a tensor, under one checksum
_PREFIX = "emnist_io."
_OPENING = b'{"__metadata__":{"emnist_io.crc32":"'  # The header's own checksum, 8 hex digits, follows.

_NAMES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}
_DTYPES: dict[str, torch.dtype] = {code: getattr(torch, name) for code, name in _NAMES.items() if hasattr(torch, name)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# safetensors lacks these, so they are stored as pairs of reals, along one more axis.
_PAIRS = {torch.complex128: torch.float64, torch.complex32: torch.float16}


def can_store(dtype: torch.dtype) -> bool:
    return dtype in _CODES or dtype in _PAIRS


@dataclass(frozen=True)
class Entry:
    """One tensor. Its bytes are always in row-major order, so that any reader gets the right values."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    start: int  # within the contents
    checksums: tuple[int, ...] | None  # None in other programs' files

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Header:
    """A saved file's header, which has been checked: its tensors follow each other without gaps."""

    entries: dict[str, Entry]  # in the order of the contents
    structure: Any  # None in other programs' files
    size: int  # with its length field

    @property
    def contents_size(self) -> int:
        return sum(entry.size for entry in self.entries.values())


def encode(entries: list[Entry], structure: Any) -> bytes:
    """Return the bytes of a header, with its length field."""

    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    metadata = {
        "crc32": "0" * 8,
        "version": str(VERSION),
        "structure": compact(structure),
        "complex": compact([entry.name for entry in entries if entry.dtype in _PAIRS]),
        "checksums": compact({entry.name: entry.checksums for entry in entries}),
    }
    header: dict[str, Any] = {"__metadata__": {_PREFIX + key: value for key, value in metadata.items()}}
    for entry in entries:
        code = _CODES[_PAIRS.get(entry.dtype, entry.dtype)]
        shape = list(entry.shape)
        if entry.dtype in _PAIRS:
            shape.append(2)
        if code == "F4":  # safetensors counts the half bytes.
            shape[-1] *= 2
        header[entry.name] = {"dtype": code, "shape": shape, "data_offsets": [entry.start, entry.start + entry.size]}
    text = compact(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > limits.MANIFEST_BYTES:
        raise ValueError(f"The description takes {len(text):,} bytes, over the limit. Put long lists in tensors.")
    return len(text).to_bytes(8, "little") + _OPENING + b"%08x" % crc32(text) + text[len(_OPENING) + 8 :]


def length(path: str, field: bytes) -> int:
    """Return the length of the header's JSON, given the first 8 bytes of the file."""
    size = int.from_bytes(field, "little")
    if not 2 <= size <= limits.MANIFEST_BYTES:
        problem = f"declares a header of {size:,} bytes; the limit is {limits.MANIFEST_BYTES:,}."
        hint = "It is corrupt, not saved tensors, or contents that need their descriptor=."
        if field.startswith(b"PK\x03\x04"):
            hint = "It is a zip archive, such as torch.save writes. Read that with torch.load."
        raise data_error(path, "byte 0", f"{problem} {hint}")
    return size


def corrupt(path: str, problem: object) -> DataError:
    """Return the error for a header that cannot be parsed."""
    return data_error(path, "header", f"is corrupt, or not in the safetensors layout ({str(problem)[:120]}).")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    parsed = dict(pairs)
    if len(parsed) < len(pairs):
        raise ValueError("a name is repeated")
    return parsed


def _entry(name: str, fields: dict[str, Any], is_pairs: bool, checksums: list[int] | None) -> Entry:
    """Validate one tensor's part of the header, and return it as an ``Entry``."""
    if fields["dtype"] not in _DTYPES:
        raise ValueError(f"{name} has the dtype {fields['dtype']}, which torch {torch.__version__} lacks")
    dtype = _DTYPES[fields["dtype"]]
    shape = list(fields["shape"])
    start, end = fields["data_offsets"]
    if len(shape) > limits.NESTING or any(type(n) is not int or n < 0 for n in (*shape, start, end)):
        raise ValueError(f"{name} has an impossible shape or offsets")
    if math.prod(max(1, side) for side in shape) > limits.SAVED_BYTES:
        raise ValueError(f"{name} has the shape {shape}, over the limit of {limits.SAVED_BYTES:,} elements")
    if fields["dtype"] == "F4":
        shape[-1] //= 2
    if is_pairs:
        complex_dtypes = {real: pair for pair, real in _PAIRS.items()}
        dtype = complex_dtypes[dtype]
        shape = shape[:-1]
    block_checksums = None
    if checksums is not None:
        block_checksums = tuple(map(int, checksums))
    entry = Entry(name, dtype, tuple(shape), start, block_checksums)
    block_count = -(-entry.size // BLOCK_BYTES)
    if end - start != entry.size or (checksums is not None and len(checksums) != block_count):
        raise ValueError(f"{name} takes {end - start:,} bytes, but its shape needs {entry.size:,}")
    return entry


def _verify_checksum(text: bytes) -> None:
    """Verify the header's checksum of itself, which was taken with zeros in its place."""
    stated = re.match(re.escape(_OPENING) + b"([0-9a-f]{8})", text)
    if not stated or int(stated[1], 16) != crc32(_OPENING + b"0" * 8 + text[stated.end() :]):
        raise ValueError("its checksum does not match")


def _end_of_contents(entries: list[Entry]) -> int:
    """Return where the last tensor ends. Raise if the sorted ``entries`` have gaps or overlap."""
    end = 0
    for entry in entries:
        if entry.start != end:
            raise ValueError(f"{entry.name} starts at {entry.start:,}, not at {end:,}")
        end += entry.size
    return end


def decode(path: str, text: bytes) -> Header:
    """Parse and validate a header's JSON."""
    try:
        fields = json.loads(text.decode(), object_pairs_hook=_no_repeats)
        metadata = fields.pop("__metadata__", None) or {}
        # Any one of our keys marks the file as ours, so no single corrupt byte can switch the checks off.
        ours = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
        if ours:
            check_version(path, int(ours["version"]), VERSION)
            _verify_checksum(text)
            structure = json.loads(ours["structure"])
            checksums = json.loads(ours["checksums"])
            pairs = set(json.loads(ours["complex"]))
            entries = [_entry(name, tensor, name in pairs, checksums[name]) for name, tensor in fields.items()]
        else:
            structure = None
            entries = [_entry(name, tensor, is_pairs=False, checksums=None) for name, tensor in fields.items()]
        entries.sort(key=lambda entry: (entry.start, entry.size))
        end = _end_of_contents(entries)
    except ValueError as error:
        raise corrupt(path, error) from None
    except (KeyError, TypeError, AttributeError, IndexError, RecursionError, OverflowError) as error:
        raise corrupt(path, repr(error)) from None
    limits.require(path, "header", "the size of the contents", end, limits.SAVED_BYTES)
    return Header({entry.name: entry for entry in entries}, structure, 8 + len(text))


def check_contents(path: str, header: Header, available: int, alone: bool) -> None:
    """Raise if fewer bytes follow the header than it declares. With ``alone``, more bytes are an error too."""
    if available < header.contents_size or (alone and available > header.contents_size):
        if not available:
            hint = "If it is a descriptor, pass it as descriptor=."
        elif available < header.contents_size:
            hint = "It is truncated."
        else:
            hint = "Read several objects from an open file."
        problem = f"has {available:,} bytes of contents, but the header declares {header.contents_size:,}. {hint}"
        raise data_error(path, None, problem)
