"""Which members of shards are the images and the labels."""

import os

import numpy as np

from ..base.errors import NotImages, data_error
from ..codecs import image
from ..formats import tables
from ..formats.encoding import SUFFIX
from ..formats.member_fields import extension
from ..formats.tar import Shards, open_shards
from ..formats.tar.scanned import ScannedCatalog
from ..table.field import IMAGE, LABEL, MASK, listing
from . import json_labels, names
from .axes import image_layout
from .folders import BY_PARENT, are_classes, paired_folders
from .labels import from_folders
from .options import Options
from .part import Part

_NO_IMAGES = "no member is an image (a picture or .npy)"


def _image_suffixes(shards: Shards, options: Options) -> list[str]:
    """Each sample's only picture, or else the one with a plain suffix."""
    catalog = shards.catalog
    if options.images:
        return [suffix for suffix in catalog.pictures if suffix == catalog.resolve(options.images).lower()]
    if shards.manifest or not isinstance(catalog, ScannedCatalog):
        return [SUFFIX[shards.manifest["encoding"]]] if shards.manifest and shards.manifest["shape"] else []
    found = [suffix for suffix in catalog.pictures if suffix not in options.taken]
    if not catalog.share_a_sample(found):
        return found
    found = [suffix for suffix in found if extension(suffix) not in image.RARER_SUFFIXES] or found
    found = [suffix for suffix in found if "." not in suffix] or found
    return [suffix for suffix in found if suffix not in options.claimed] or found


def _pick_images(part: Part, shards: Shards, options: Options) -> None:
    catalog = shards.catalog
    if not (suffixes := _image_suffixes(shards, options)):
        problem = f"has no pictures or arrays under {options.images!r}" if options.images else _NO_IMAGES
        has = f"There is {listing(catalog.on_offer(None))}, for images= or fields=."
        raise data_error(part.path, None, f"{problem}. {has}", NotImages)
    remedy = f"Pass images= with one of {', '.join(map(repr, suffixes[:8]))}."
    part.images = catalog.column(catalog.pick(suffixes, "image", remedy), suffixes[0], colours=True)
    part.layout = image_layout(part.path, part.images, options, part.convention, part.ours)
    part.bound |= {IMAGE: suffixes[0]} if len(suffixes) == 1 else {}


def _pick_labels(part: Part, shards: Shards, options: Options) -> None:
    catalog = shards.catalog
    numbers = catalog.number_suffixes
    if suffixes := [suffix for suffix in numbers if suffix not in options.claimed] or numbers:
        remedy = f"Pass labels= with one of {', '.join(map(repr, suffixes[:8]))}."
        picked = catalog.pick(suffixes, "label (.cls)", remedy)
        part.labels = part.convention.labels(catalog.numbers(picked), picked.place)
        part.bound |= {LABEL: suffixes[0]} if len(suffixes) == 1 else {}
    elif not part.ours:
        json_labels.find_labels(part, catalog, options)


def _part_of(shards: Shards, options: Options) -> Part:
    count = len(shards.paths)
    part = Part.of(shards.paths[0], options, shards.catalog, shards.described)
    part.path = os.path.dirname(part.path) if count > 1 else part.path
    part.keys, part.rows = shards.catalog.keys, shards.catalog.count
    written = (shards.manifest or {}).get("fields", ())
    if masks := next((name for name in ("/masks", "masks") if name in written), None):
        part.bound[MASK] = masks
    if IMAGE in options.roles:
        _pick_images(part, shards, options)
    if LABEL in options.roles:
        _pick_labels(part, shards, options)
    kind = f" of {part.bound.get(IMAGE, 'picture')} members" if part.images else ""
    part.notes[:0] = [f"{count} shard{'s' * (count > 1)}{kind}", shards.checks]
    return part


def _label_by_folder(parts: list[Part], options: Options) -> None:
    """For a packed tree of class folders. In shards with further members, folders often only group the samples."""
    catalogs, first = [part.own for part in parts if isinstance(part.own, ScannedCatalog)], parts[0]
    if strays := [suffix for suffix in catalogs[0].strays() if f".{suffix}" in tables.SUFFIXES and suffix != "txt"]:
        first.label_hint = f"It holds a .{strays[0]} file, which labels= can name once it is unpacked."
    if not all(catalog.has_folders for catalog in catalogs):
        return
    keys = [key for catalog in catalogs for key in catalog.keys().take(np.arange(catalog.count)).tolist()]
    shared = len(os.path.commonprefix([folder.split("/") for folder in set(map(os.path.dirname, keys))]))
    tops = ["".join(key.split("/")[:-1][shared : shared + 1]) for key in keys]
    distinct = set(tops)
    are_listed = distinct <= set(options.classes or ())
    if not 1 < len(distinct) < len(tops) and not are_listed:
        return
    if not are_listed and (pair := paired_folders(key.split("/", shared)[-1] for key in keys)):
        problem = f"the files in {pair[0]!r} and {pair[1]!r} pair up by name, so those folders are not classes."
        remedy = "For images and masks, unpack it and pass masks=. If they are classes, list them in classes=."
        raise data_error(first.path, None, f"{problem} {remedy}")
    has_pictures_alone = all(catalog.pictures == catalog.all_suffixes() for catalog in catalogs)
    is_one_for_each_shard = len(distinct) == sum(len(catalog.store.files) for catalog in catalogs)
    are_buckets = is_one_for_each_shard or all(top.isdecimal() and len(top) > 2 for top in distinct)
    if "" not in distinct and (are_listed or (are_classes(distinct) and has_pictures_alone and not are_buckets)):
        first.notes.append(f"labels {from_folders(parts, tops, options)}, from the folders in the shards")
    elif not names.are_pieces(distinct):
        first.label_choices.append(BY_PARENT)


def read(paths: list[str], options: Options) -> list[Part]:
    parts = [_part_of(shards, options) for shards in open_shards(paths, (*options.claimed, options.images or ""))]
    if not parts:
        raise data_error(paths[0], None, f"{_NO_IMAGES}, or any other sample.")
    if LABEL in options.roles and all(part.labels is None and not part.ours for part in parts):
        _label_by_folder(parts, options)
    return parts
