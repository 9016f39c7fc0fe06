"""Many shards as one source."""

import os
from typing import Any

import numpy as np

from ...base.errors import data_error
from ...codecs import image
from ...storage.checked import CheckedFiles, Region
from ...storage.files import File
from ...storage.gzip_ranges import SPAN_BYTES, GzipRanges
from ...storage.inflate import is_gzip
from ...storage.mapped import MappedFiles
from ...table.column import Source
from ...table.file_rows import Ranges, RowTable
from ...table.members import Encoded
from .. import manifest
from ..parts import Convention, Options, Part, is_clutter, layout_of
from .headers import members
from .index import index_of, shipped


def is_shard_name(name: str) -> bool:
    return name.lower().endswith((".tar", ".tgz", ".tar.gz")) and not is_clutter(name)


class _Members:
    def __init__(self, ranges: Ranges, which: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        self.ranges, self.which, self.offsets, self.sizes = ranges, which, offsets, sizes

    def __len__(self) -> int:
        return len(self.offsets)

    def fetch(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.sizes[indices]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data = np.empty(bounds[-1], np.uint8)
        self.ranges.gather(self.which[indices], self.offsets[indices], sizes, data)
        return data, bounds

    def place(self, index: int) -> tuple[str, str | None]:
        """Names are not kept, so this walks the shard again."""
        file = self.ranges.files[self.which[index]]
        name = next(name for name, offset, _, _ in members(file) if offset == self.offsets[index])
        return file.path, f"member {name.decode(errors='replace')}"


class _Gzipped(Source):
    """Says which samples share a span of a gzip stream, for the cache and for shuffling by blocks."""

    costly = True
    chunk_bytes = SPAN_BYTES

    def __init__(self, inner: Source, found: _Members) -> None:
        self._inner, self.count, self.shape, self.dtype = inner, inner.count, inner.shape, inner.dtype
        self.method, self.encoding = f"gzip inflated in memory, {inner.method}", inner.encoding
        changes = (np.diff(found.which) != 0) | (np.diff(found.offsets // SPAN_BYTES) != 0)
        self._starts = np.concatenate([[0], np.flatnonzero(changes) + 1])

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._inner.read(indices, out)

    def encoded(self, indices: np.ndarray) -> list[np.ndarray]:
        return self._inner.encoded(indices)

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


def _ranges(shards: list[str], ours: dict[str, Any] | None) -> Ranges:
    files = [File.at(shard) for shard in shards]
    if not ours:
        return GzipRanges(files) if is_gzip(shards[0]) else MappedFiles(files)
    listed = {entry["name"]: entry for entry in ours["shards"]}
    entries = [listed[os.path.basename(shard)] for shard in shards]
    for file, entry in zip(files, entries, strict=True):
        if file.size != entry["size"]:
            problem = f"the shard has {file.size:,} bytes, but the manifest says {entry['size']:,}. Copy it again."
            raise data_error(file.path, None, problem)
    regions = [Region(file, 0, file.size, entry["crc32"]) for file, entry in zip(files, entries, strict=True)]
    return CheckedFiles(regions, ours["block_bytes"])


def _open_alike(shards: list[str], ours: dict[str, Any] | None, options: Options) -> Part | None:
    ranges = _ranges(shards, ours)

    def verifier(number: int) -> Any:
        return lambda: ranges.verify_file(number) if isinstance(ranges, CheckedFiles) else None

    facts, folder = manifest.facts_of(ours), os.path.dirname(shards[0])
    known = shipped(folder, ours) if ours else {}
    indexes = [
        known.get(os.path.basename(file.path)) or index_of(file, verifier(n)) for n, file in enumerate(ranges.files)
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
    found = _Members(ranges, np.repeat(np.arange(len(shards), dtype=np.int32), counts), offsets, sizes)
    headers = {index["npy"].tobytes() for _, index in filled}
    stored: Source
    if len(headers) == 1 and b"" not in headers:
        header = image.npy_header(headers.pop())
        stored = RowTable(ranges, found.which, offsets + header.size, 1, (len(found), *header.shape), header.dtype)
    else:
        stored = Encoded(found)
    convention = Convention.of(shards[0], options, facts)
    layout = layout_of(
        shards[0], stored.shape, options, convention, True if stored.encoding else False if facts else None
    )
    checks = "checksums from the manifest, each verified once" if ours else "no manifest, so no checksums"
    return Part(
        folder if len(shards) > 1 else shards[0],
        _Gzipped(stored, found) if isinstance(ranges, GzipRanges) else stored,
        layout,
        convention.labels(labels, found.place) if len(labels) else None,
        convention,
        facts.classes if facts else None,
        notes=[f"{len(shards)} shard{'s' * (len(shards) > 1)} of {stored.encoding or 'npy'} members", checks],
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
