"""List a folder's samples."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs import image
from ...emnist import splits
from ...storage.paths import commonpath, exists, expect, isdir, relpath
from ...storage.small_files import SmallFiles
from ...table.column import Names
from ...table.field import IMAGE, LABEL
from ...table.table import typed
from .. import idx, label_tables, manifest, unread
from ..member_fields import arrays_in, extension, image_layout, spread
from ..parts import Convention, Layered, Options, Part, is_clutter
from ..readings.axes import layout_of
from .labelling import TableInside, cls_labels, find_labels
from .partners import PICTURES, Partners, stem, walk, with_suffix, without_partners
from .rows import RowFiles
from .stacks import open_stacks, without_labels

_UNSUPPORTED = (b".gif", b".pgm", b".ppm")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")


def _open_rows(part: Part, files: SmallFiles, ours: dict[str, Any] | None, options: Options) -> None:
    """One-row CSV files, which may hold their labels too."""
    if ours:
        label, pixels = "first" if ours["labelled"] else "none", ours["dtype"] == "uint8"
        rows = RowFiles(
            files, replace(options, shape=tuple(ours["shape"]), label=label, pixels=pixels), part.convention
        )
        part.layout = layout_of(part.path, tuple(ours["shape"]), options, part.convention, channels_last=False)
    else:
        rows = RowFiles(files, options, part.convention)
        part.layout = rows.chosen.layout(part.path, options, part.convention)
    part.images, part.pixels = typed(rows), rows.dtype == np.uint8
    if LABEL in options.roles and rows.labels is not None:
        part.labels, part.notes = part.convention.labels(rows.labels, files.place), [rows.chosen.why]


def _open(
    own: Partners, cls: set[bytes], ours: dict[str, Any] | None, options: Options, tables: Sequence[str] = ()
) -> Part:
    """``cls`` are the .cls files, and ``tables`` the paths of files that may be a table of labels."""
    folder, names, described = own.folder, own.samples, manifest.description_of(ours)
    of_rows = names[0].lower().endswith(b".csv")
    files = SmallFiles(folder, names, limits.LINE_BYTES if of_rows else limits.IMAGE_BYTES)
    inside = TableInside([] if of_rows or ours else list(tables), own, options)
    part = Part(
        folder, Convention.of(folder, options, described), Layered(own, inside), rows=len(names), ours=bool(ours)
    )
    part.keys, part.keys_are_paths = functools.partial(Names, len(names), files.name), True
    part.classes, part.shape = (described.classes, described.shape) if described else (None, ())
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


def _under(names: list[bytes], subfolder: str) -> list[bytes]:
    start = os.fsencode(subfolder) + b"/"
    return [name[len(start) :] for name in names if name.startswith(start)]


def _side_by_side(folder: str, names: list[bytes], options: Options) -> tuple[str, list[str]]:
    """The subfolder that holds the images, or "" for the folder itself, and the subfolders that hold other fields."""
    fields = [name for name in options.claimed if not os.path.isabs(name) and isdir(os.path.join(folder, name))]
    if options.images and isdir(os.path.join(folder, options.images)):
        images = options.images.strip("/")
    elif isdir(os.path.join(folder, "images")):
        images = "images"
    else:
        if not fields:
            return "", []
        starts = tuple(os.fsencode(name) + b"/" for name in fields)
        rest = {x.rpartition(b"/")[0] for x in names if x.lower().endswith(PICTURES) and not x.startswith(starts)}
        return os.fsdecode(min(rest)) if len(rest) == 1 else "", fields

    def stems(subfolder: str) -> set[bytes]:
        return {stem(name) for name in _under(names, subfolder) if name.lower().endswith(PICTURES)}

    # A folder with the same names as the images is another field of theirs. Class folders may be numbered alike too,
    # so that takes a name that says so, or an argument.
    others = sorted({os.fsdecode(name.partition(b"/")[0]) for name in names if b"/" in name} - {images})
    others = [name for name in others if stems(name) and not any(x.startswith(f"{name}/") for x in (images, *fields))]
    alike = [name for name in others if name not in fields and stems(name) & stems(images)]
    evident = (fields or {*alike} & {*_MASK_FOLDERS}) and {*others} <= {*fields, *alike}
    return (images, fields + alike) if options.images or evident else ("", fields)


def open_folder(root: str, options: Options) -> list[Part]:
    ours, listed = manifest.read(root), list(walk(os.fsencode(root)))
    inner, fields = _side_by_side(root, listed, options)
    at_top = [os.fsdecode(name) for name in listed if b"/" not in name and not name.lower().endswith(PICTURES)]
    folder, starts = os.path.join(root, inner).rstrip("/"), tuple(os.fsencode(name) + b"/" for name in fields)
    if inner or fields:
        listed = [name for name in listed if not name.startswith(starts)]
        listed = _under(listed, inner) if inner else listed
        options = replace(options, split=options.split or splits.split_of(root))
    images, tables, cls = [], [], set()
    for name in listed:
        lower = name.lower()
        if lower.endswith(PICTURES):
            images.append(name)
        elif lower.endswith(b".csv"):
            tables.append(name)
        elif name.endswith(b".cls"):
            cls.add(name)
        elif lower.endswith(_UNSUPPORTED):
            problem = "only PNG, JPEG, WebP, BMP, TIFF and .npy images are read. Convert it, or move it away."
            raise data_error(os.path.join(folder, os.fsdecode(name)), None, problem)
    if options.images and not inner:
        images = with_suffix(root, images, options.images)
    names = (images if ours else without_labels(folder, without_partners(images, options))) or tables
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
    stems = set(map(stem, names)) if at_top else ()  # 0.txt beside 0.png is a caption.
    beside = [
        x
        for x in sorted(at_top)
        if x.lower().endswith(label_tables.SUFFIXES) and os.fsencode(x.rpartition(".")[0]) not in stems
    ]
    own = Partners(folder, names, {name: os.path.join(root, name) for name in fields}, True)
    part = _open(own, cls, ours, options, [os.path.join(root, name) for name in beside])
    if inner and part.keys:
        keys, part.path, part.bound[IMAGE] = part.keys, root, inner
        part.keys = lambda: keys().under(inner)
    if images and tables and not part.bound.get(LABEL):
        part.notes.append(f"{len(tables)} CSV files beside the images give no labels")
    return [part]


def open_listed(paths: list[str], options: Options) -> list[Part]:
    """Files named one by one, or by a glob. If there is a label for each, each is a sample, whatever its name."""
    are_all_samples = np.shape(options.labels)[:1] == (len(paths),) and not options.images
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
    return stacks or [_open(Partners(folder, names, {}, whole=False), cls, ours, options)]


def row_faults(folder: str, options: Options) -> Iterator[str]:
    """Each faulty one-row CSV file, where opening the folder stops at the first."""
    ours, names = manifest.read(folder), sorted(walk(os.fsencode(folder)))
    if any(name.lower().endswith(PICTURES) for name in names):
        return
    tables = [name for name in names if name.lower().endswith(b".csv")]

    def fault(some: list[bytes]) -> str | None:
        try:
            _open(Partners(folder, some, {}, whole=False), set(), ours, options)
        except DataError as error:
            return str(error)
        return None

    # The first file sets the columns, so it must be a sound one: one that agrees with its neighbour.
    sound = next((list(pair[:1]) for pair in itertools.pairwise(tables[:100]) if not fault(list(pair))), [])

    def among(some: list[bytes]) -> Iterator[str]:
        if found := fault(sound + some):
            if len(some) == 1:
                yield found
            else:
                yield from among(some[: len(some) // 2])
                yield from among(some[len(some) // 2 :])

    if tables:
        yield from among(tables)
