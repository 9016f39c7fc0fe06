"""Many shards as one catalog of members."""

import os
from collections.abc import Collection, Iterator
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
    """List a folder's shards. Here and below, ``ours`` is the manifest if we wrote the shards, and else None."""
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
    names = sorted(filter(is_shard_name, listdir(folder)))
    if not names:
        raise data_error(folder, None, "the folder has no shards (.tar, .tgz or .tar.gz).")
    shards = [os.path.join(folder, name) for name in names]
    fetch_starts(shards)
    return shards


def _tar_manifest(folder: str) -> dict[str, Any] | None:
    """Return a folder's manifest if we wrote shards there."""
    ours = manifest.read(folder)
    if ours and manifest.kind_of(ours) == "tar":
        return ours
    return None


def _folder_of(path: str) -> str:
    return path if isdir(path) else os.path.dirname(path)


def foreign_shards(path: str) -> list[str]:
    """List the shards that a path names, which is one shard or a folder of them. Raise if we wrote them."""
    if _tar_manifest(_folder_of(path)):
        raise data_error(path, None, "was written by emnist-io. Upload manifest.json and index.npz with the shards.")
    if isdir(path):
        return _shards_in(path, None)
    return [path]


def _store(shards: list[str], ours: dict[str, Any] | None) -> Store:
    files = [file_at(shard) for shard in shards]
    if not ours:
        if is_gzip(shards[0]):
            return GzipStore(files)
        return open_store(files)
    listed = {entry["name"]: entry for entry in ours["shards"]}
    entries = [listed[os.path.basename(shard)] for shard in shards]
    for file, entry in zip(files, entries, strict=True):
        if file.size != entry["size"]:
            problem = f"the shard has {file.size:,} bytes, but the manifest says {entry['size']:,}. Copy it again."
            raise data_error(file.path, None, problem)
    regions = [Region(file, 0, file.size, entry["crc32"]) for file, entry in zip(files, entries, strict=True)]
    return CheckedStore(regions, ours["block_bytes"])


def _indexes(store: Store) -> list[Index]:
    def verify(number: int) -> None:
        if isinstance(store, CheckedStore):
            store.verify_file(number)

    def of_shard(number: int) -> Index:
        return index_of(store.files[number], lambda: verify(number))

    threads = _REMOTE_SCANS if is_url(store.files[0].path) else 0
    return list(ordered_map(of_shard, range(len(store.files)), threads))


def _regroup(indexes: list[Index], are_ours: bool, asked: Collection[str]) -> None:
    """Regroup shards by WebDataset's rule, in place, where more than their own names shows that it applies."""
    # Whoever asks for a suffix with a dot in it, such as "0.jpg", means WebDataset's rule.
    wanted = {os.fsencode(name.lower()) for name in asked if "." in name}
    # A last shard of one sample shows too little, so it follows the others.
    applies_to_all = are_ours or any(index["has_fields"] for index in indexes)
    if not wanted and not applies_to_all:
        return
    for number, index in enumerate(indexes):
        if index["first_dot"]:
            continue
        regrouped = group(index["names"], first_dot=True)
        if applies_to_all or wanted & set(each_name(regrouped["suffixes"])):
            indexes[number] = index | regrouped


def _scanned(store: Store, ours: dict[str, Any] | None, asked: Collection[str]) -> ScannedCatalog:
    """Return the catalog of shards that lack our index.npz, from their published indexes or else by scanning them."""
    with_indexes = None
    if not ours and isinstance(store, RemoteStore):
        with_indexes = published(store.files)
    if with_indexes is None:
        indexes = _indexes(store)
    else:
        store, indexes = with_indexes
    _regroup(indexes, bool(ours), asked)
    renamed = ours.get("fields", {}) if ours else None
    catalog = ScannedCatalog(store, indexes, renamed)
    catalog.is_published = with_indexes is not None
    return catalog


@dataclass(frozen=True)
class Shards:
    """Neighboring shards that are read alike, so that one gather serves them."""

    paths: list[str]
    catalog: Catalog
    manifest: dict[str, Any] | None  # if we wrote them
    checks: str  # how corruption is detected, in words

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
    catalog: Catalog
    if ours and has_index(os.path.dirname(shards[0])):
        catalog = ShippedCatalog(store, ours)
    else:
        catalog = _scanned(store, ours, asked)
    if catalog.store is not store:
        checks = "indexes and checksums published beside them"
    elif ours:
        checks = "checksums from the manifest, each verified once"
    else:
        checks = "no manifest, so no checksums"
    return Shards(shards, catalog, ours, checks)


def _with_manifests(paths: list[str]) -> Iterator[tuple[str, str, dict[str, Any] | None]]:
    """Yield each shard that ``paths`` name, with its folder, and with our manifest if that lists it."""
    manifests: dict[str, dict[str, Any] | None] = {}
    listed: set[str] = set()
    for path in paths:
        folder = _folder_of(path)
        if folder not in manifests:
            ours = _tar_manifest(folder)
            manifests[folder] = ours
            if ours:
                listed.update(os.path.join(folder, entry["name"]) for entry in ours["shards"])
        ours = manifests[folder]
        shards = _shards_in(folder, ours) if path == folder else [path]
        for shard in shards:
            if shard in listed:
                yield shard, folder, ours
            else:
                yield shard, folder, None


def open_shards(paths: list[str], asked: Collection[str]) -> ShardSet:
    """Open shards and folders of shards, leaving out empty ones. ``asked`` are the suffixes that the user has named."""
    runs: list[tuple[dict[str, Any] | None, list[str]]] = []  # neighbors that can share a store, with their manifest
    last_store_key = None
    for shard, folder, ours in _with_manifests(paths):
        store_key = folder if ours else (is_url(shard), is_gzip(shard))
        if store_key != last_store_key:
            runs.append((ours, []))
            last_store_key = store_key
        runs[-1][1].append(shard)
    opened = [_open_alike(shards, ours, asked) for ours, shards in runs]
    return ShardSet(paths[0], [shards for shards in opened if shards.catalog.count])
