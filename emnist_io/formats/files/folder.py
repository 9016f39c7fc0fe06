"""List a folder's samples and find their labels."""

import functools
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...base import limits
from ...base.errors import DataError, DataWarning, data_error
from ...codecs import image
from ...emnist import splits
from ...storage.small_files import SmallFiles
from ...table.column import Names
from ...table.field import IMAGE, LABEL
from ...table.table import typed
from .. import manifest
from ..member_fields import arrays_in, extension, image_layout, labels_in, spread
from ..parts import Convention, Options, Part, is_clutter, layout_of
from .partners import PICTURES, Partners, stem, walk, with_suffix, without_partners
from .rows import RowFiles

_UNSUPPORTED = (b".bmp", b".gif", b".tif", b".tiff", b".webp", b".pgm", b".ppm")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")
_LARGEST_NUMBERED_CLASS = 9999


def _cls_labels(folder: str, names: list[bytes], present: set[bytes]) -> np.ndarray:
    wanted = [name.rpartition(b".")[0] + b".cls" for name in names]
    for name, label in zip(names, wanted, strict=True):
        if label not in present:
            raise data_error(
                os.path.join(folder, os.fsdecode(name)), None, "has no .cls file of its own, unlike others."
            )
        present.remove(label)
    if present:
        raise data_error(os.path.join(folder, os.fsdecode(min(present))), None, "has no image beside it.")
    return labels_in(SmallFiles(folder, wanted, limits.LABEL_BYTES))


def _folder_labels(
    folder: str, names: list[bytes], convention: Convention, ours: bool
) -> tuple[np.ndarray | None, list[str] | None, str]:
    """Labels as stored, class names, and a note."""
    parents = sorted({name.rpartition(b"/")[0] for name in names})
    if parents == [b""]:
        return None, None, "no labels: there are no class folders and no .cls files"
    classes = [os.fsdecode(parent) for parent in parents]
    if parents[0] == b"":
        outside = os.fsdecode(next(name for name in names if b"/" not in name))
        raise data_error(
            os.path.join(folder, outside), None, "lies outside the class folders, so it has no label. Move it."
        )
    if nested := next((name for name in classes if "/" in name), None):
        problem = "class folders must lie directly in the folder given. Open the folder above this one."
        raise data_error(os.path.join(folder, nested), None, problem)
    if "masks" in classes and len(classes) > 1:
        advice = 'If it holds masks, pass masks="masks". If it is a class, give it another name.'
        warnings.warn(f"{folder}: the subfolder 'masks' is read as a class. {advice}", DataWarning, stacklevel=2)
    known = list(splits.SPLITS[convention.split].classes) if convention.split else []
    numbers = [int(name) for name in classes if re.fullmatch(r"-?[0-9]{1,16}", name)]
    named: list[str] | None = None
    if len(set(numbers)) == len(classes) and (ours or 0 <= min(numbers) <= max(numbers) <= _LARGEST_NUMBERED_CLASS):
        note = "labels are the numbers that name the folders"
        if not ours:
            spelled = dict(zip(numbers, classes, strict=True))
            named = [spelled.get(number, str(number)) for number in range(max(numbers) + 1)]
    elif known:
        spellings = [name.upper() if convention.split == "letters" else name for name in classes]
        if unknown := next((name for name in spellings if name not in known), None):
            raise data_error(os.path.join(folder, unknown), None, f"is not a class of EMNIST {convention.split}.")
        numbers, note = [known.index(name) + convention.first_label for name in spellings], "folders named by class"
    else:
        numbers, named, note = list(range(len(classes))), classes, "labels count the class folders in sorted order"
    label_of = dict(zip(parents, numbers, strict=True))
    return np.fromiter((label_of[name.rpartition(b"/")[0]] for name in names), np.int64, len(names)), named, note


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
        part.labels, part.notes = rows.labels, [rows.chosen.why]


def _open(own: Partners, cls: set[bytes], ours: dict[str, Any] | None, options: Options) -> Part:
    folder, names, described = own.folder, own.samples, manifest.description_of(ours)
    of_rows = names[0].lower().endswith(b".csv")
    files = SmallFiles(folder, names, limits.LINE_BYTES if of_rows else limits.IMAGE_BYTES)
    part = Part(folder, Convention.of(folder, options, described), own, rows=len(names), ours=bool(ours))
    part.keys, part.keys_are_paths = functools.partial(Names, len(names), files.name), True
    part.classes = described.classes if described else None
    if of_rows and options.roles:
        _open_rows(part, files, ours, options)
    elif IMAGE in options.roles:
        part.images = arrays_in(files, spread(len(files)), colours=True)
        part.layout = image_layout(folder, part.images, options, part.convention, part.ours)
        part.notes.append(f"{image.SUFFIXES.get(extension(files.name(0)), 'image')} files")
    if LABEL in options.roles and part.labels is None:
        if cls and not of_rows:
            part.labels, note, part.bound[LABEL] = _cls_labels(folder, names, cls), "labels from .cls files", "cls"
        else:
            part.labels, named, note = _folder_labels(folder, names, part.convention, part.ours)
            part.classes = part.classes or named
        part.notes.append(note)
    if part.labels is not None:
        part.labels = part.convention.labels(part.labels, files.place)
    return part


def _under(names: list[bytes], subfolder: str) -> list[bytes]:
    start = os.fsencode(subfolder) + b"/"
    return [name[len(start) :] for name in names if name.startswith(start)]


def _side_by_side(folder: str, names: list[bytes], options: Options) -> tuple[str, list[str]]:
    """The subfolder that holds the images, or "" for the folder itself, and the subfolders that hold other fields."""
    fields = [name for name in options.claimed if not os.path.isabs(name) and os.path.isdir(os.path.join(folder, name))]
    if options.images and os.path.isdir(os.path.join(folder, options.images)):
        images = options.images.strip("/")
    elif os.path.isdir(os.path.join(folder, "images")):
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


def open_folder(root: str, options: Options) -> Part:
    ours, listed = manifest.read(root), list(walk(os.fsencode(root)))
    inner, fields = _side_by_side(root, listed, options)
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
            problem = "only PNG, JPEG and .npy images are read. Convert it, or move it away."
            raise data_error(os.path.join(folder, os.fsdecode(name)), None, problem)
    if options.images and not inner:
        images = with_suffix(root, images, options.images)
    names = (images if ours else without_partners(images, options)) or tables
    if not names:
        problem = 'the folder has no .png, .jpg, .npy, .csv or .tar files. For other files pass one, or a glob: "*.h5".'
        raise data_error(folder, None, problem)
    names.sort(key=(lambda name: name.rpartition(b"/")[2]) if ours else None)
    if ours and len(names) != ours["count"]:
        raise data_error(
            folder, None, f"has {len(names):,} samples, but its manifest says {ours['count']:,}. Copy it again."
        )
    part = _open(Partners(folder, names, {name: os.path.join(root, name) for name in fields}, True), cls, ours, options)
    if inner and part.keys:
        keys, part.path, part.bound[IMAGE] = part.keys, root, inner
        part.keys = lambda: keys().under(inner)
    if images and tables:
        part.notes.append(f"{len(tables)} CSV files beside the images are passed over")
    return part


def open_listed(paths: list[str], options: Options) -> Part:
    """Files named one by one, or by a glob."""
    paths = [path for path in paths if not is_clutter(path)] or paths
    folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    ours = manifest.read(folder)
    if ours is None and (ours := manifest.read(os.path.dirname(folder))):  # one class folder of ours
        folder = os.path.dirname(folder) if manifest.kind_of(ours) == "files" else folder
    ours = ours if ours and manifest.kind_of(ours) == "files" else None
    names = [os.fsencode(os.path.relpath(path, folder)) for path in paths]
    if not (
        names := without_partners(with_suffix(folder, names, options.images) if options.images else names, options)
    ):
        raise data_error(folder, None, "all of these files are masks. Pass the images, with masks= for these.")
    beside = (name.rpartition(b".")[0] + b".cls" for name in names)
    cls = {name for name in beside if os.path.exists(os.path.join(os.fsencode(folder), name))}
    return _open(Partners(folder, names, {}, whole=False), cls, ours, options)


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
