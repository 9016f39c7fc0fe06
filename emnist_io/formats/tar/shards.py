"""Many shards as one column."""

import os
from typing import Any

import numpy as np

from ...base.errors import data_error
from ...codecs import image
from ...storage.checked import CheckedStore, Region
from ...storage.files import File
from ...storage.gzip_ranges import SPAN_BYTES, GzipStore
from ...storage.inflate import is_gzip
from ...storage.mapped import MappedStore
from ...storage.store import Store
from ...table.column import Column, Wrapper
from ...table.file_rows import FileRows
from ...table.members import DecodedMembers
from .. import manifest
from ..parts import Convention, Options, Part, is_clutter, layout_of
from .headers import members
from .index import index_of, shipped


def is_shard_name(name: str) -> bool:
    return name.lower().endswith((".tar", ".tgz", ".tar.gz")) and not is_clutter(name)


class _Members:
    def __init__(self, store: Store, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        self.store, self.which, self.offsets, self.sizes = store, which, offsets, sizes

    def __len__(self) -> int:
        return len(self.offsets)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.sizes[indices]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data = np.empty(bounds[-1], np.uint8)
        self.store.gather(self.which[indices], self.offsets[indices], sizes, data)
        return data, bounds

    def place(self, index: int) -> tuple[str, str | None]:
        """Names are not kept, so this walks the shard again."""
        file = self.store.files[self.which[index]]
        name = next(name for name, offset, _, _ in members(file) if offset == self.offsets[index])
        return file.path, f"member {name.decode(errors='replace')}"


class _Gzipped(Wrapper):
    """Says which samples share a span of a gzip stream, for the cache and for shuffling by blocks."""

    def __init__(self, inner: Column, found: _Members) -> None:
        super().__init__(inner)
        self.method, self.costly, self.chunk_bytes = f"gzip inflated in memory, {inner.method}", True, SPAN_BYTES
        changes = (np.diff(found.which) != 0) | (np.diff(found.offsets // SPAN_BYTES) != 0)
        self._starts = np.concatenate([[0], np.flatnonzero(changes) + 1])

    def chunk_starts(self) -> np.ndarray | None:
        return self._starts


def _shards_in(folder: str, ours: dict[str, Any] | None) -> list[str]:
    if ours:
        shards = [os.path.join(folder, entry["name"]) for entry in ours["shards"]]
        for shard in shards:
            if not os.path.isfile(shard):
                raise data_error(shard, None, "the shard is missing, but the manifest lists it. Copy it again.")
        return shards
    names = sorted(filter(is_shard_name, os.listdir(folder)))
    if not names:
        raise data_error(folder, None, "the folder has no shards (.tar, .tgz or .tar.gz).")
    return [os.path.join(folder, name) for name in names]


def _store(shards: list[str], ours: dict[str, Any] | None) -> Store:
    files = [File.at(shard) for shard in shards]
    if not ours:
        return GzipStore(files) if is_gzip(shards[0]) else MappedStore(files)
    listed = {entry["name"]: entry for entry in ours["shards"]}
    entries = [listed[os.path.basename(shard)] for shard in shards]
    for file, entry in zip(files, entries, strict=True):
        if file.size != entry["size"]:
            problem = f"the shard has {file.size:,} bytes, but the manifest says {entry['size']:,}. Copy it again."
            raise data_error(file.path, None, problem)
    regions = [Region(file, 0, file.size, entry["crc32"]) for file, entry in zip(files, entries, strict=True)]
    return CheckedStore(regions, ours["block_bytes"])


def _open_alike(shards: list[str], ours: dict[str, Any] | None, options: Options) -> Part | None:
    store = _store(shards, ours)

    def verifier(number: int) -> Any:
        return lambda: store.verify_file(number) if isinstance(store, CheckedStore) else None

    described, folder = manifest.description_of(ours), os.path.dirname(shards[0])
    known = shipped(folder, ours) if ours else {}
    indexes = [
        known.get(os.path.basename(file.path)) or index_of(file, verifier(n)) for n, file in enumerate(store.files)
    ]
    counts = [len(index["offsets"]) for index in indexes]
    filled = [(shard, index) for shard, index, count in zip(shards, indexes, counts, strict=True) if count]
    if not filled:
        return None
    for shard, index in filled:
        if bool(len(index["labels"])) != bool(len(filled[0][1]["labels"])):
            raise data_error(shard, None, f"only one of this shard and {filled[0][0]} has labels (.cls members).")
    offsets, sizes, labels = (
        np.concatenate([index[name] for index in indexes]) for name in ("offsets", "sizes", "labels")
    )
    found = _Members(store, np.repeat(np.arange(len(shards), dtype=np.int32), counts), offsets, sizes)
    headers = {index["npy"].tobytes() for _, index in filled}
    raw: Column
    if len(headers) == 1 and b"" not in headers:
        header = image.npy_header(headers.pop())
        raw = FileRows(store, found.which, offsets + header.size, 1, (len(found), *header.shape), header.dtype)
    else:
        raw = DecodedMembers(found)
    convention = Convention.of(shards[0], options, described)
    layout = layout_of(
        shards[0], raw.shape, options, convention, True if raw.encoding else False if described else None
    )
    checks = "checksums from the manifest, each verified once" if ours else "no manifest, so no checksums"
    return Part(
        folder if len(shards) > 1 else shards[0],
        _Gzipped(raw, found) if isinstance(store, GzipStore) else raw,
        layout,
        convention.labels(labels, found.place) if len(labels) else None,
        convention,
        described.classes if described else None,
        notes=[f"{len(shards)} shard{'s' * (len(shards) > 1)} of {raw.encoding or 'npy'} members", checks],
    )


def open_shards(paths: list[str], options: Options) -> list[Part]:
    """Neighbours that are read the same way become one part, so that one gather serves them all."""
    manifests: dict[str, dict[str, Any] | None] = {}
    listed: set[str] = set()
    runs: list[tuple[object, dict[str, Any] | None, list[str]]] = []
    for path in paths:
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if folder not in manifests:
            found = manifest.read(folder)
            manifests[folder] = found = found if found and manifest.kind_of(found) == "tar" else None
            listed.update(os.path.join(folder, entry["name"]) for entry in (found["shards"] if found else ()))
        for shard in _shards_in(folder, manifests[folder]) if path == folder else [path]:
            ours = manifests[folder] if shard in listed else None
            way = folder if ours else (is_gzip(shard), Convention.of(shard, options))
            if not runs or runs[-1][0] != way:
                runs.append((way, ours, []))
            runs[-1][2].append(shard)
    parts = [part for _, ours, shards in runs if (part := _open_alike(shards, ours, options))]
    if not parts:
        raise data_error(paths[0], None, "no member is an image (.png, .jpg or .npy).")
    return parts
