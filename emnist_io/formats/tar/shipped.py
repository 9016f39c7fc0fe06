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
from ...table.column import Names
from ..encoding import suffix_of
from .catalog import Catalog, Picked
from .headers import BLOCK

_NAME = "index.npz"


def write_index(folder: Path, arrays: dict[str, Any]) -> int:
    """The index of all shards of a folder, end to end. Returns the file's checksum."""
    np.savez_compressed(folder / _NAME, **arrays)
    return crc32((folder / _NAME).read_bytes())


def has_index(folder: str) -> bool:
    return isfile(os.path.join(folder, _NAME))


def _members_by_suffix(path: str, ours: dict[str, Any]) -> dict[str, Any]:
    """For each suffix, its members' offsets, sizes and values, as ``Index`` has them, and any CRC-32s."""
    data = head(path, getsize(path))
    if crc32(data) != ours["index_crc32"]:
        raise data_error(path, None, "the index is corrupt. Delete it, and the shards will be scanned instead.")
    with np.load(io.BytesIO(data)) as saved:
        arrays = dict(saved)
    if ours["version"] > 1:
        return {
            key[1:]: (*rows[:2].astype(np.int64), rows[2].copy(), *rows[3:4].astype(np.uint32))
            for key, rows in arrays.items()
        }
    # Version 1 has images that are all alike, each followed by its label, whose bytes are never read.
    offsets, sizes, zeros = arrays["offsets"], arrays["sizes"], np.zeros(ours["count"], np.int64)
    found = {suffix_of(ours["encoding"]): (offsets, sizes, zeros, *([arrays["crc32"]] if "crc32" in arrays else ()))}
    if len(arrays["labels"]):
        found["cls"] = offsets + ((sizes + BLOCK - 1) & -BLOCK) + BLOCK, zeros, arrays["labels"]
    return found


class _Keys:
    """A sample's key is its number among all the shards that were written together."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers = numbers

    def __call__(self, sample: int) -> str:
        return f"{self._numbers[sample]:09d}"


class ShippedCatalog(Catalog):
    """The catalog of our own shards, read from their index.npz without a scan. Every sample has every member."""

    def __init__(self, store: Store, ours: dict[str, Any]) -> None:
        """``ours`` is the manifest. The store may have only some of its shards, in any order."""
        super().__init__(store)
        index = os.path.join(os.path.dirname(store.files[0].path), _NAME)
        self._ours, self._members = ours, _members_by_suffix(index, ours)
        ends = np.cumsum([entry["count"] for entry in ours["shards"]]).tolist()
        spans = {x["name"]: slice(end - x["count"], end) for x, end in zip(ours["shards"], ends, strict=True)}
        self._spans = [spans[Path(file.path).name] for file in store.files]
        self._which = np.repeat(np.arange(len(self._spans), dtype=np.int32), [x.stop - x.start for x in self._spans])
        self.count = len(self._which)

    def _opened(self, everyones: np.ndarray) -> np.ndarray:
        """From values for all samples that were written, those of the shards that are open, in their order."""
        if self.count == len(everyones) and all(x.stop == y.start for x, y in itertools.pairwise(self._spans)):
            return everyones
        return np.concatenate([everyones[span] for span in self._spans])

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
        return self.pick([suffix], suffix) if suffix in self._members else None
