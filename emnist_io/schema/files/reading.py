"""List a folder's samples."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs import image
from ...formats import manifest, tables, unread
from ...formats.files import PICTURES, Partners, walk
from ...formats.listing import Layered, is_clutter
from ...formats.member_fields import arrays_in, extension, spread
from ...storage.paths import commonpath, exists, expect, isdir, relpath
from ...storage.small_files import SmallFiles
from ...table.column import Names
from ...table.field import IMAGE, LABEL, MASK
from ...table.table import typed
from ..arrays import idx
from ..axes import image_layout, layout_of
from ..choices import choice
from ..csv.row_files import RowFiles
from ..folders import BY_PARENT
from ..label_tables import TableInside
from ..names import words
from ..options import Options
from ..part import Part
from .labelling import cls_labels, find_labels
from .samples import named_alike, refuse_pairs, side_by_side, under, with_suffix, without_partners
from .stacks import open_stacks, without_labels


def _open_rows(part: Part, files: SmallFiles, ours: dict[str, Any] | None, options: Options) -> None:
    """One-row CSV files, which may hold their labels too."""
    if ours:
        label, pixels = "first" if ours["labelled"] else "none", ours["dtype"] == "uint8"
        described = replace(options, shape=tuple(ours["shape"]), label=label, pixels=pixels)
        rows = RowFiles(files, described, part.convention, is_ours=True)
        part.layout = layout_of(part.path, tuple(ours["shape"]), options, part.convention, channels_last=False)
    else:
        rows = RowFiles(files, options, part.convention, is_ours=False)
        part.convention = rows.convention
        part.layout = rows.chosen.layout(part.path, options, part.convention)
    part.images, part.values = typed(rows), rows.values
    part.label_choices += rows.chosen.label_choices
    if LABEL in options.roles and rows.labels is not None:
        part.labels, part.notes = part.convention.labels(rows.labels, files.place), [rows.chosen.why]


def _open(
    own: Partners, cls: set[bytes], ours: dict[str, Any] | None, options: Options, beside: Sequence[str] = ()
) -> Part:
    """``cls`` are the .cls files, and ``beside`` the paths of files that may be a table of labels."""
    folder, names, described = own.folder, own.samples, manifest.description_of(ours)
    of_rows = names[0].lower().endswith(b".csv")
    files = SmallFiles(folder, names, limits.LINE_BYTES if of_rows else limits.IMAGE_BYTES)
    inside = TableInside([] if of_rows or ours else list(beside), own.paths, options)
    part = Part.of(folder, options, Layered(own, inside), described)
    part.rows, part.sample_paths, part.companions = len(names), own.paths, inside.passed_over
    part.keys = functools.partial(Names, len(names), files.name)
    if of_rows and options.roles:
        _open_rows(part, files, ours, options)
    elif IMAGE in options.roles:
        part.images = arrays_in(files, spread(len(files)), colours=True)
        part.layout = image_layout(folder, part.images, options, part.convention, part.ours)
        part.notes.append(f"{image.SUFFIXES.get(extension(files.name(0)), 'image')} files")
    if LABEL in options.roles and part.labels is None:
        if cls and not of_rows:
            part.labels, part.bound[LABEL] = part.convention.labels(cls_labels(folder, names, cls), files.place), "cls"
            part.notes.append("labels from .cls files")
        else:
            find_labels(part, own, files, inside, options)
    return part


def _open_folder(root: str, options: Options) -> list[Part]:
    ours, listed = manifest.read(root), list(walk(os.fsencode(root)))
    every = listed
    inner, fields = side_by_side(root, listed, options)
    at_top = [os.fsdecode(name) for name in listed if b"/" not in name and not name.lower().endswith(PICTURES)]
    folder, starts = os.path.join(root, inner).rstrip("/"), tuple(os.fsencode(name) + b"/" for name in fields)
    if inner or fields:
        listed = [name for name in listed if not name.startswith(starts)]
        listed = under(listed, inner) if inner else listed
    images, rows, cls = [], [], set()
    for name in listed:
        lower = name.lower()
        if lower.endswith(PICTURES):
            images.append(name)
        elif lower.endswith(b".csv"):
            rows.append(name)
        elif name.endswith(b".cls"):
            cls.add(name)
    if options.images and not inner:
        images = with_suffix(root, images, options.images)
    names = (images if ours else without_labels(folder, without_partners(images, options))) or rows
    if not names:
        unread.refuse_folder(root)
        idx.refuse_folder(folder, map(os.fsdecode, listed))
        problem = (
            "the folder has no pictures, nor .npy, .npz, .csv, .tar, .h5 or .parquet files. Pass other files by name."
        )
        raise data_error(folder, None, problem)
    names.sort(key=(lambda name: name.rpartition(b"/")[2]) if ours else None)
    if ours and len(names) != ours["count"]:
        raise data_error(
            folder, None, f"has {len(names):,} samples, but its manifest says {ours['count']:,}. Copy it again."
        )
    if not ours and (stacks := open_stacks(folder, names, bool(cls) or bool(fields), True, options)):
        return stacks
    if not ours and not inner:
        refuse_pairs(folder, names, options)
    # 0.txt or 0.gt.txt beside 0.png is its text.
    stems = {name.partition(b".")[0] for name in names if b"/" not in name} if at_top else ()
    beside = [
        x
        for x in sorted(at_top)
        if x.lower().endswith(tables.SUFFIXES) and os.fsencode(x.partition(".")[0]) not in stems
    ]
    own = Partners(folder, names, {name: os.path.join(root, name) for name in fields}, listed)
    part = _open(own, cls, ours, options, [os.path.join(root, name) for name in beside])
    tables_passed_over, start = part.companions, os.fsencode(os.path.join(inner, ""))
    part.companions = lambda: [*fields, *named_alike(every, [start + x for x in names]), *tables_passed_over()]
    if inner and part.keys:
        keys, part.path, part.bound[IMAGE] = part.keys, root, inner
        part.keys = lambda: keys().under(inner)
    if images and rows and not part.bound.get(LABEL):
        part.notes.append(f"{len(rows)} CSV files beside the images give no labels")
    if coco := [name for name in at_top if name.endswith(".json") and words(name) & {"coco", "instances"}]:
        part.label_hint = str(unread.coco_error(coco[0]))
    elif fields:
        part.label_choices.insert(0, choice("for images and masks", masks=fields[0], fields=(IMAGE, MASK)))
    return [part]


def _length(given: Any) -> int | None:
    return len(given) if isinstance(given, list | tuple) else (getattr(given, "shape", None) or [None])[0]


def _open_listed(paths: list[str], options: Options) -> list[Part]:
    """Files named one by one, or by a glob. If there is a label for each, each is a sample, whatever its name."""
    are_all_samples = not options.images and any(
        _length(each) == len(paths) for each in (options.labels, options.masks)
    )
    if not are_all_samples:
        paths = [path for path in paths if not is_clutter(path)] or paths
    folder = commonpath([os.path.dirname(path) for path in paths])
    if not folder:
        raise ValueError("Files that are each a sample must all be local, or all lie on one server.")
    ours = manifest.read(folder)
    if ours is None and (ours := manifest.read(os.path.dirname(folder))):  # one class folder of ours
        folder = os.path.dirname(folder) if manifest.kind_of(ours) == "files" else folder
    ours = ours if ours and manifest.kind_of(ours) == "files" else None
    names = [os.fsencode(relpath(path, folder)) for path in paths]
    if not are_all_samples:
        names = without_partners(with_suffix(folder, names, options.images) if options.images else names, options)
    if not names:
        raise data_error(folder, None, "all of these files are masks. Pass the images, with masks= for these.")
    beside = {x: os.path.join(folder, os.fsdecode(x)) for x in (name.rpartition(b".")[0] + b".cls" for name in names)}
    expect(beside.values())
    cls = {name for name, path in beside.items() if exists(path)}
    names = names if ours or are_all_samples else without_labels(folder, names)
    stacks = None if ours else open_stacks(folder, names, bool(cls), False, options)
    return stacks or [_open(Partners(folder, names, {}, listed=None), cls, ours, options)]


def read(paths: list[str], options: Options) -> list[Part]:
    if not all(map(isdir, paths)):
        return _open_listed(paths, options)
    parts = [part for path in paths for part in _open_folder(path, options)]
    if len(paths) > 1:
        parts[0].label_hint = "If these are class folders, you may also open the folder above."
        parts[0].label_choices.append(BY_PARENT)
    return parts


def row_faults(folder: str, options: Options) -> Iterator[str]:
    """Each faulty one-row CSV file, where opening the folder stops at the first."""
    ours, names = manifest.read(folder), sorted(walk(os.fsencode(folder)))
    if any(name.lower().endswith(PICTURES) for name in names):
        return
    rows = [name for name in names if name.lower().endswith(b".csv")]

    def fault(some: list[bytes]) -> str | None:
        try:
            _open(Partners(folder, some, {}, listed=None), set(), ours, options)
        except DataError as error:
            return str(error)
        return None

    # The first file sets the columns, so it must be a sound one: one that agrees with its neighbour.
    sound = next((list(pair[:1]) for pair in itertools.pairwise(rows[:100]) if not fault(list(pair))), [])

    def among(some: list[bytes]) -> Iterator[str]:
        if found := fault(sound + some):
            if len(some) == 1:
                yield found
            else:
                yield from among(some[: len(some) // 2])
                yield from among(some[len(some) // 2 :])

    if rows:
        yield from among(rows)
