"""Many shards as one part of a dataset."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from ...base.errors import NotImages, data_error
from ...base.threads import ordered_map
from ...storage.checked import CheckedStore, Region
from ...storage.files import File
from ...storage.gzip_ranges import GzipStore
from ...storage.inflate import is_gzip
from ...storage.opening import fetch_starts, open_store
from ...storage.paths import expect, isdir, isfile, listdir
from ...storage.remote.names import is_url
from ...storage.remote.store import RemoteStore
from ...storage.store import Store
from ...table.field import IMAGE, LABEL, MASK, listing
from .. import json_labels, manifest
from ..encoding import SUFFIX
from ..label_tables import SUFFIXES
from ..labels import from_names_of_all
from ..member_fields import image_layout
from ..parts import Convention, Options, Part, is_clutter
from ..readings import names
from ..readings.choices import NO_LABELS, NONE_FOUND, doubt
from ..readings.folders import BY_PARENT, are_classes
from .catalog import Catalog
from .grouping import each_name, group
from .index import Index, index_of
from .published import published
from .scanned import ScannedCatalog
from .shipped import ShippedCatalog, has_index

_REMOTE_SCANS = 4  # at a time, so that one is fetched while another is walked
_NO_IMAGES = "no member is an image (a picture or .npy)"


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
                        File.at(shard)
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
    files = [File.at(shard) for shard in shards]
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


def _scanned(store: Store, ours: dict[str, Any] | None, options: Options) -> ScannedCatalog:
    may_be_published = not ours and isinstance(store, RemoteStore)
    store, found = (may_be_published and published(store.files)) or (store, _indexes(store))
    # Whoever asks for a suffix with a dot in it, such as "0.jpg", means WebDataset's rule.
    wanted = {os.fsencode(name.lower()) for name in (*options.claimed, options.images or "") if "." in name}
    # A last shard of one sample shows too little, so it follows the others.
    insist = ours or any(index["has_fields"] for index in found)
    for number, index in enumerate(found):
        if not index["first_dot"] and (wanted or insist):
            regrouped = group(index["names"], first_dot=True)
            found[number] = index | regrouped if insist or wanted & set(each_name(regrouped["suffixes"])) else index
    return ScannedCatalog(store, found, ours.get("fields", {}) if ours else None)


def _pick_images(part: Part, catalog: Catalog, ours: dict[str, Any] | None, options: Options) -> None:
    if options.images:
        suffixes = [each for each in catalog.pictures if each == catalog.resolve(options.images).lower()]
    elif ours is None and isinstance(catalog, ScannedCatalog):
        suffixes = catalog.image_suffixes(options)
    else:
        suffixes = [SUFFIX[ours["encoding"]]] if ours and ours["shape"] else []
    if not suffixes:
        problem = f"has no pictures or arrays under {options.images!r}" if options.images else _NO_IMAGES
        has = f"There is {listing(catalog.on_offer(None))}, for images= or fields=."
        raise data_error(part.path, None, f"{problem}. {has}", NotImages)
    remedy = f"Pass images= with one of {', '.join(map(repr, suffixes[:8]))}."
    part.images = catalog.column(catalog.pick(suffixes, "image", remedy), suffixes[0], colours=True)
    part.layout = image_layout(part.path, part.images, options, part.convention, part.ours)
    part.bound |= {IMAGE: suffixes[0]} if len(suffixes) == 1 else {}


def _open_alike(shards: list[str], ours: dict[str, Any] | None, options: Options) -> Part | None:
    store, described = _store(shards, ours), manifest.description_of(ours)
    shipped = ours is not None and has_index(os.path.dirname(shards[0]))
    catalog = ShippedCatalog(store, ours) if ours and shipped else _scanned(store, ours, options)
    if not catalog.count:
        return None
    path = os.path.dirname(shards[0]) if len(shards) > 1 else shards[0]
    convention, classes = Convention.of(shards[0], options, described), described.classes if described else None
    part = Part(path, convention, catalog, classes=classes, keys=catalog.keys, rows=catalog.count, ours=bool(ours))
    part.shape = described.shape if described else ()
    if masks := next((name for name in ("/masks", "masks") if name in (ours or {}).get("fields", ())), None):
        part.bound[MASK] = masks
    if IMAGE in options.roles:
        _pick_images(part, catalog, ours, options)
    if LABEL in options.roles and (suffixes := catalog.label_suffixes(options)):
        picked = catalog.pick(
            suffixes, "label (.cls)", f"Pass labels= with one of {', '.join(map(repr, suffixes[:8]))}."
        )
        part.labels = convention.labels(catalog.labels(picked), picked.place)
        part.bound |= {LABEL: suffixes[0]} if len(suffixes) == 1 else {}
    elif LABEL in options.roles and not ours:
        json_labels.find_labels(part, catalog, options)
    kind = f" of {part.bound.get(IMAGE, 'picture')} members" if part.images else ""
    checks = "checksums from the manifest, each verified once" if ours else "no manifest, so no checksums"
    checks = "indexes and checksums published beside them" if catalog.store is not store else checks
    part.notes[:0] = [f"{len(shards)} shard{'s' * (len(shards) > 1)}{kind}", checks]
    return part


def _label_by_folder(parts: list[Part], options: Options) -> None:
    """For a packed tree of class folders. In shards with further members, folders often only group the samples."""
    catalogs = [part.own for part in parts if isinstance(part.own, ScannedCatalog)]
    parts[0].notes.append("no labels")
    if tables := [suffix for suffix in catalogs[0].strays() if f".{suffix}" in SUFFIXES and suffix != "txt"]:
        problem = f"{NONE_FOUND} But it holds a .{tables[0]} file, which may have them."
        parts[0].doubts.append(
            doubt(parts[0].path, problem, ["labels= with that file, once it is unpacked", NO_LABELS])
        )
    if not all(catalog.has_folders for catalog in catalogs):
        return
    folders = [os.path.dirname(key) for x in catalogs for key in x.keys().take(np.arange(x.count)).tolist()]
    shared = len(os.path.commonprefix([folder.split("/") for folder in set(folders)]))
    tops = ["".join(folder.split("/")[shared : shared + 1]) for folder in folders]
    if not 1 < len(set(tops)) < len(tops) and not {*tops} <= {*(options.classes or ())}:
        return
    has_pictures_alone = all(catalog.pictures == catalog.all_suffixes() for catalog in catalogs)
    is_one_for_each_shard = len(set(tops)) == sum(len(catalog.store.files) for catalog in catalogs)
    are_buckets = is_one_for_each_shard or all(top.isdecimal() and len(top) > 2 for top in set(tops))
    if "" not in tops and are_classes(set(tops)) and has_pictures_alone and not are_buckets:
        parts[0].notes[-1] = f"labels {from_names_of_all(parts, tops)}, from the folders in the shards"
    elif not names.are_pieces(set(tops)):
        problem = f"{NONE_FOUND} But the members lie in several folders."
        parts[0].doubts.append(doubt(parts[0].path, problem, [BY_PARENT, NO_LABELS]))


def open_shards(paths: list[str], options: Options) -> list[Part]:
    """Open shards and folders of shards. Neighbours that are read alike become one part, which one gather serves."""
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
            way = folder if ours else (is_url(shard), is_gzip(shard), Convention.of(shard, options))
            if not runs or runs[-1][0] != way:
                runs.append((way, ours, []))
            runs[-1][2].append(shard)
    parts = [part for _, ours, shards in runs if (part := _open_alike(shards, ours, options))]
    if not parts:
        raise data_error(paths[0], None, f"{_NO_IMAGES}, or any other sample.")
    if LABEL in options.roles and all(part.labels is None and not part.ours for part in parts):
        _label_by_folder(parts, options)
    return parts
