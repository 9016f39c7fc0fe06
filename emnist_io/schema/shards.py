"""Which members of shards are the images and the labels."""

import os
from dataclasses import replace

import numpy as np

from ..base.errors import NotImages, data_error
from ..codecs import suffixes as image_suffixes
from ..formats import text_tables
from ..formats.encoding import suffix_of
from ..formats.member_fields import extension
from ..formats.tar import Shards, ShardSet
from ..formats.tar.scanned import ScannedCatalog
from ..table.field import listing
from . import json_labels, mask_files, names
from .axes import image_layout
from .folders import BY_PARENT, are_classes, paired_folders
from .labels import from_folders
from .options import Options
from .part import Images, Labels, MissingLabels, Part

_NO_IMAGES = "no member is an image (an image file or .npy)"
_UNPACK = "For images and masks, unpack it and pass masks=."


def _image_suffixes(shards: Shards, options: Options) -> list[str]:
    """Return the suffixes of the images: each sample's only image, or else the one with a plain suffix."""
    catalog = shards.catalog
    if options.images_name:
        return [
            suffix for suffix in catalog.suffixes_of_images if suffix == catalog.resolve(options.images_name).lower()
        ]
    if shards.manifest:
        if not shards.manifest["shape"]:
            return []
        return [suffix_of(shards.manifest["encoding"])]
    assert isinstance(catalog, ScannedCatalog)
    suffixes = [suffix for suffix in catalog.suffixes_of_images if suffix not in options.taken]
    if not catalog.share_a_sample(suffixes):
        return suffixes
    suffixes = [suffix for suffix in suffixes if extension(suffix) in image_suffixes.COMMON] or suffixes
    suffixes = [suffix for suffix in suffixes if "." not in suffix] or suffixes
    return [suffix for suffix in suffixes if suffix not in options.claimed] or suffixes


def _one_of(suffixes: list[str]) -> str:
    return ", ".join(map(repr, suffixes[:8]))


def _find_images(part: Part, shards: Shards, options: Options) -> Images:
    catalog = shards.catalog
    suffixes = _image_suffixes(shards, options)
    if not suffixes:
        problem = _NO_IMAGES
        if options.images_name:
            problem = f"has no images or arrays under {options.images_name!r}"
        remedy = f"There is {listing(catalog.on_offer(None))}, for images= or fields=."
        raise data_error(part.path, None, f"{problem}. {remedy}", NotImages)
    members = catalog.pick(suffixes, "image", f"Pass images= with one of {_one_of(suffixes)}, or masks=.")
    opened = catalog.column(members, suffixes[0], colors=True)
    layout = image_layout(part.path, opened, options.shape, part.convention, part.is_ours)
    return Images(*opened, layout, suffixes[0] if len(suffixes) == 1 else None)


def _find_labels(part: Part, shards: Shards, options: Options) -> Labels | MissingLabels:
    catalog = shards.catalog
    suffixes = [suffix for suffix in catalog.number_suffixes if suffix not in options.claimed]
    suffixes = suffixes or catalog.number_suffixes
    if not suffixes:
        if part.is_ours:
            return MissingLabels()
        return json_labels.find_labels(part, catalog, options)
    members = catalog.pick(suffixes, "label (.cls)", f"Pass labels= with one of {_one_of(suffixes)}.")
    values = part.convention.labels(catalog.numbers(members), members.place)
    return Labels(values, part.listed_classes, suffixes[0] if len(suffixes) == 1 else None)


def _refuse_masks_as_samples(path: str, catalog: ScannedCatalog, options: Options) -> None:
    if not catalog.has_name_like(mask_files.MASK_NAME) and not catalog.has_name_like(mask_files.MAY_HOLD_MASKS):
        return
    samples = [os.fsencode(key) + b".png" for key in _keys(catalog)]
    if folder := mask_files.mask_folder_among(samples, options):
        problem = f"the images in {folder!r} may be masks, and so no samples."
        raise data_error(path, None, f"{problem} {_UNPACK} If that is a class, list them all in classes=.")
    pair = next(mask_files.masks_among(samples), None)
    if pair:
        image, mask = pair
        problem = f"{os.fsdecode(mask[:-4])!r} may be the mask of {os.fsdecode(image[:-4])!r}, and so no sample."
        raise data_error(path, None, f"{problem} {_UNPACK}")


def _part_of(shards: Shards, options: Options) -> Part:
    count = len(shards.paths)
    path = shards.paths[0]
    note = "1 shard"
    if count > 1:
        path = os.path.dirname(path)
        note = f"{count} shards"
    written = (shards.manifest or {}).get("fields", ())
    part = replace(
        Part.of(shards.paths[0], options, shards.catalog, shards.described),
        path=path,
        rows=shards.catalog.count,
        keys=shards.catalog.keys,
        mask_name=next((name for name in ("/masks", "masks") if name in written), None),
    )
    if options.needs_images:
        if isinstance(shards.catalog, ScannedCatalog) and not part.is_ours:
            _refuse_masks_as_samples(part.path, shards.catalog, options)
        images = _find_images(part, shards, options)
        part = replace(part, images=images)
        note += f" of {images.name or 'image'} members"
    if options.needs_labels:
        part = replace(part, labels=_find_labels(part, shards, options))
    return part.with_note(note).with_note(shards.checks)


def _keys(catalog: ScannedCatalog) -> list[str]:
    return list(catalog.keys().take(np.arange(catalog.count)))


def _only_group_samples(folders: set[str], catalogs: list[ScannedCatalog]) -> bool:
    """Whether the folders are probably no classes, as in shards with extra members, or with a folder each."""
    has_other_members = any(catalog.suffixes_of_images != catalog.all_suffixes() for catalog in catalogs)
    is_one_for_each_shard = len(folders) == sum(len(catalog.store.files) for catalog in catalogs)
    are_long_numbers = all(folder.isdecimal() and len(folder) > 2 for folder in folders)
    return has_other_members or is_one_for_each_shard or are_long_numbers


def _with_table_hint(missing: MissingLabels, catalog: ScannedCatalog) -> MissingLabels:
    for suffix in catalog.strays():
        if f".{suffix}" in text_tables.SUFFIXES and suffix != "txt":
            missing = replace(missing, hint=f"It holds a .{suffix} file, which labels= can name once it is unpacked.")
    return missing


def _top_folders(keys: list[str]) -> tuple[list[str], int]:
    """Return each key's first folder below those that all share, or "", and the number of the shared ones."""
    depth = len(os.path.commonprefix([folder.split("/") for folder in set(map(os.path.dirname, keys))]))
    tops = []
    for key in keys:
        folders = key.split("/")[:-1]
        tops.append(folders[depth] if len(folders) > depth else "")
    return tops, depth


def _refuse_paired_folders(path: str, keys: list[str], depth: int) -> None:
    if pair := paired_folders(key.split("/", depth)[-1] for key in keys):
        problem = f"the files in {pair[0]!r} and {pair[1]!r} pair up by name, so those folders are not classes."
        raise data_error(path, None, f"{problem} {_UNPACK} If they are classes, list them in classes=.")


def _unlabeled(parts: list[Part], missing: MissingLabels) -> list[Part]:
    return [replace(parts[0], labels=missing), *parts[1:]]


def _labeled_by_folder(parts: list[Part], missing: MissingLabels, options: Options) -> list[Part]:
    """Take the labels from the members' folders, if the shards are a packed tree of class folders."""
    catalogs = [part.fields for part in parts if isinstance(part.fields, ScannedCatalog)]
    missing = _with_table_hint(missing, catalogs[0])
    if not all(catalog.has_folders for catalog in catalogs):
        return _unlabeled(parts, missing)

    keys = [key for catalog in catalogs for key in _keys(catalog)]
    tops, depth = _top_folders(keys)
    distinct = set(tops)
    are_listed = distinct <= set(options.classes or ())
    if not are_listed:
        if not 1 < len(distinct) < len(tops):
            return _unlabeled(parts, missing)
        _refuse_paired_folders(parts[0].path, keys, depth)
    if "" in distinct:
        hint = f"{keys[tops.index('')]!r} lies outside the class folders. Pack them without it, or open the folder."
        return _unlabeled(parts, replace(missing, hint=hint))
    if are_listed or (are_classes(distinct) and not _only_group_samples(distinct, catalogs)):
        labels = from_folders(parts, tops, "the folders in the shards", options)
        return [replace(part, labels=of_part) for part, of_part in zip(parts, labels, strict=True)]
    if names.are_pieces(distinct):
        return _unlabeled(parts, missing)
    return _unlabeled(parts, missing.with_choices(BY_PARENT))


def parts_of(source: ShardSet, options: Options) -> list[Part]:
    parts = [_part_of(shards, options) for shards in source.groups]
    if not parts:
        raise data_error(source.path, None, f"{_NO_IMAGES}, or any other sample.")
    lack_labels = all(isinstance(part.labels, MissingLabels) and not part.is_ours for part in parts)
    if options.needs_labels and lack_labels and isinstance(parts[0].labels, MissingLabels):
        return _labeled_by_folder(parts, parts[0].labels, options)
    return parts


def with_label_check(part: Part) -> Part:
    """Add a check to labels from a published index (as numbers or through the members' names), which may be stale."""
    catalog = part.fields
    if not isinstance(catalog, ScannedCatalog) or not catalog.is_published or not isinstance(part.labels, Labels):
        return part
    suffixes = catalog.number_suffixes
    if part.labels.name in suffixes:
        suffixes = [part.labels.name]
    check = catalog.header_check(suffixes or catalog.suffixes_of_images)
    return replace(part, labels=replace(part.labels, check=check))
