"""The index that our shards ship with, in which every sample has every member."""

import io
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import data_error
from ...storage.checksum import crc32
from ...storage.lookup import head
from ...storage.paths import getsize, isfile
from ...storage.store import Store
from ...table.in_memory import Names
from ..encoding import suffix_of
from .catalog import Catalog, Picked
from .headers import BLOCK

_NAME = "index.npz"


def write_index(folder: Path, arrays: dict[str, Any]) -> int:
    """Write the index of all shards of a folder, end to end, and return the file's checksum."""
    np.savez_compressed(folder / _NAME, **arrays)
    return crc32((folder / _NAME).read_bytes())


def has_index(folder: str) -> bool:
    return isfile(os.path.join(folder, _NAME))


def _members_by_suffix(path: str, ours: dict[str, Any]) -> dict[str, Any]:
    """Read, for each suffix, its members' offsets, sizes and values, as ``Index`` has them, and any CRC-32s."""
    data = head(path, getsize(path))
    if crc32(data) != ours["index_crc32"]:
        raise data_error(path, None, "the index is corrupt. Delete it, and the shards will be scanned instead.")
    with np.load(io.BytesIO(data)) as saved:
        arrays = dict(saved)
    if ours["version"] <= 1:
        return _members_of_version_1(arrays, ours)
    by_suffix = {}
    for key, rows in arrays.items():
        offsets, sizes = rows[:2].astype(np.int64)
        values = rows[2].copy()
        checksums = rows[3:4].astype(np.uint32)  # one row, or none
        by_suffix[key[1:]] = (offsets, sizes, values, *checksums)  # The key is the suffix after a dot.
    return by_suffix


def _members_of_version_1(arrays: dict[str, np.ndarray], ours: dict[str, Any]) -> dict[str, Any]:
    # Version 1 has images that are all alike, each followed by its label, whose bytes are never read.
    offsets = arrays["offsets"]
    sizes = arrays["sizes"]
    zeros = np.zeros(ours["count"], np.int64)
    images = [offsets, sizes, zeros]
    if "crc32" in arrays:
        images.append(arrays["crc32"])
    by_suffix = {suffix_of(ours["encoding"]): tuple(images)}
    if len(arrays["labels"]):
        padded_sizes = (sizes + BLOCK - 1) & -BLOCK
        by_suffix["cls"] = (offsets + padded_sizes + BLOCK, zeros, arrays["labels"])
    return by_suffix


class _Keys:
    """A function from a sample's number to its key, which is its number among all samples written together."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers = numbers

    def __call__(self, sample: int) -> str:
        return f"{self._numbers[sample]:09d}"


class ShippedCatalog(Catalog):
    """The catalog of our own shards, read from their index.npz without a scan. Every sample has every member.

    ``ours`` is the manifest. The store may have only some of its shards, in any order.
    """

    def __init__(self, store: Store, ours: dict[str, Any]) -> None:
        super().__init__(store)
        index = os.path.join(os.path.dirname(store.files[0].path), _NAME)
        self._ours = ours
        self._members = _members_by_suffix(index, ours)
        spans = {}
        start = 0
        for entry in ours["shards"]:
            spans[entry["name"]] = slice(start, start + entry["count"])
            start += entry["count"]
        self._spans = [spans[Path(file.path).name] for file in store.files]
        counts = [span.stop - span.start for span in self._spans]
        self._which = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.count = len(self._which)

    def _opened(self, values: np.ndarray) -> np.ndarray:
        """From ``values`` for all samples that were written, select those of the open shards, in their order."""
        are_in_order = all(span.stop == following.start for span, following in itertools.pairwise(self._spans))
        if self.count == len(values) and are_in_order:
            return values
        return np.concatenate([values[span] for span in self._spans])

    def pick(self, suffixes: list[str], what: str, remedy: str = "") -> Picked:
        return Picked(self.store, self._which, *map(self._opened, self._members[suffixes[0]]))

    def all_suffixes(self) -> list[str]:
        return list(self._members)

    def keys(self) -> Names:
        return Names(self.count, _Keys(self._opened(np.arange(self._ours["count"]))))

    def suffixes(self) -> list[str]:
        return list(self._ours.get("fields", ()))

    def resolve(self, name: str) -> str:
        return self._ours.get("fields", {}).get(name, name)

    def members(self, suffix: str, few: bool) -> Picked | None:
        if suffix not in self._members:
            return None
        return self.pick([suffix], suffix)
