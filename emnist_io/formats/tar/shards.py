"""Many shards as one catalog of members."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...base.errors import data_error
from ...base.threads import ordered_map
from ...storage.checked import CheckedStore, Region
from ...storage.gzip_ranges import GzipStore
from ...storage.inflate import is_gzip
from ...storage.lookup import file_at
from ...storage.paths import expect, isdir, isfile, listdir
from ...storage.remote.store import RemoteStore
from ...storage.store import Store
from ...storage.store_choice import fetch_starts, open_store
from ...storage.urls.names import is_url
from .. import manifest
from ..content import Description
from ..listing import is_clutter
from .catalog import Catalog
from .grouping import each_name, group
from .index import Index, index_of
from .published import published
from .scanned import ScannedCatalog
from .shipped import ShippedCatalog, has_index

_REMOTE_SCANS = 4  # at a time, so that one is fetched while another is walked


def is_shard_name(name: str) -> bool:
    return name.lower().endswith((".tar", ".tgz", ".tar.gz")) and not is_clutter(name)


def _shards_in(folder: str, ours: dict[str, Any] | None) -> list[str]:
    if ours:
        shards = [os.path.join(folder, entry["name"]) for entry in ours["shards"]]
        expect(shards)
        for shard in shards:
            if not isfile(shard):
                if is_url(shard):  # Access may be denied instead, which this raises.
                    with suppress(FileNotFoundError):
                        file_at(shard)
                raise data_error(shard, None, "the shard is missing, but the manifest lists it. Copy it again.")
        return shards
    found = sorted(filter(is_shard_name, listdir(folder)))
    if not found:
        raise data_error(folder, None, "the folder has no shards (.tar, .tgz or .tar.gz).")
    fetch_starts(shards := [os.path.join(folder, name) for name in found])
    return shards


def foreign_shards(path: str) -> list[str]:
    """A shard, or those of a folder, unless we wrote them."""
    if (ours := manifest.read(path if isdir(path) else os.path.dirname(path))) and manifest.kind_of(ours) == "tar":
        raise data_error(path, None, "was written by emnist-io. Upload manifest.json and index.npz with the shards.")
    return _shards_in(path, None) if isdir(path) else [path]


def _store(shards: list[str], ours: dict[str, Any] | None) -> Store:
    files = [file_at(shard) for shard in shards]
    if not ours:
        return GzipStore(files) if is_gzip(shards[0]) else open_store(files)
    listed = {entry["name"]: entry for entry in ours["shards"]}
    entries = [listed[os.path.basename(shard)] for shard in shards]
    for file, entry in zip(files, entries, strict=True):
        if file.size != entry["size"]:
            problem = f"the shard has {file.size:,} bytes, but the manifest says {entry['size']:,}. Copy it again."
            raise data_error(file.path, None, problem)
    regions = [Region(file, 0, file.size, entry["crc32"]) for file, entry in zip(files, entries, strict=True)]
    return CheckedStore(regions, ours["block_bytes"])


def _indexes(store: Store) -> list[Index]:
    def of_shard(number: int) -> Index:
        return index_of(
            store.files[number], lambda: store.verify_file(number) if isinstance(store, CheckedStore) else None
        )

    return list(ordered_map(of_shard, range(len(store.files)), _REMOTE_SCANS * is_url(store.files[0].path)))


def _scanned(store: Store, ours: dict[str, Any] | None, asked: Collection[str]) -> ScannedCatalog:
    may_be_published = not ours and isinstance(store, RemoteStore)
    with_indexes = published(store.files) if may_be_published else None
    store, found = with_indexes or (store, _indexes(store))
    # Whoever asks for a suffix with a dot in it, such as "0.jpg", means WebDataset's rule.
    wanted = {os.fsencode(name.lower()) for name in asked if "." in name}
    # A last shard of one sample shows too little, so it follows the others.
    insist = ours or any(index["has_fields"] for index in found)
    for number, index in enumerate(found):
        if not index["first_dot"] and (wanted or insist):
            regrouped = group(index["names"], first_dot=True)
            found[number] = index | regrouped if insist or wanted & set(each_name(regrouped["suffixes"])) else index
    catalog = ScannedCatalog(store, found, ours.get("fields", {}) if ours else None)
    catalog.is_published = with_indexes is not None
    return catalog


@dataclass(frozen=True)
class Shards:
    """Neighboring shards that are read alike, so that one gather serves them."""

    paths: list[str]
    catalog: Catalog
    manifest: dict[str, Any] | None  # if we wrote them
    checks: str  # how damage is found, in words

    @property
    def described(self) -> Description | None:
        return manifest.description_of(self.manifest)


@dataclass(frozen=True)
class ShardSet:
    """All shards of one dataset."""

    path: str  # of the first
    groups: list[Shards]


def _open_alike(shards: list[str], ours: dict[str, Any] | None, asked: Collection[str]) -> Shards:
    store = _store(shards, ours)
    shipped = ours is not None and has_index(os.path.dirname(shards[0]))
    catalog = ShippedCatalog(store, ours) if ours and shipped else _scanned(store, ours, asked)
    checks = "checksums from the manifest, each verified once" if ours else "no manifest, so no checksums"
    checks = "indexes and checksums published beside them" if catalog.store is not store else checks
    return Shards(shards, catalog, ours, checks)


def open_shards(paths: list[str], asked: Collection[str]) -> ShardSet:
    """Open shards and folders of shards, leaving out empty ones. ``asked`` are the suffixes that the user has named."""
    manifests: dict[str, dict[str, Any] | None] = {}
    listed: set[str] = set()
    runs: list[tuple[object, dict[str, Any] | None, list[str]]] = []
    for path in paths:
        folder = path if isdir(path) else os.path.dirname(path)
        if folder not in manifests:
            found = manifest.read(folder)
            manifests[folder] = found = found if found and manifest.kind_of(found) == "tar" else None
            listed.update(os.path.join(folder, entry["name"]) for entry in (found["shards"] if found else ()))
        for shard in _shards_in(folder, manifests[folder]) if path == folder else [path]:
            ours = manifests[folder] if shard in listed else None
            way = folder if ours else (is_url(shard), is_gzip(shard))
            if not runs or runs[-1][0] != way:
                runs.append((way, ours, []))
            runs[-1][2].append(shard)
    opened = [_open_alike(shards, ours, asked) for _, ours, shards in runs]
    return ShardSet(paths[0], [shards for shards in opened if shards.catalog.count])
