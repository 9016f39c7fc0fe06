"""List a folder's samples and find their labels."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...base import limits
from ...base.errors import DataError, data_error
from ...codecs import CodecError, image
from ...emnist import splits
from ...storage.small_files import SmallFiles
from ...table.members import DecodedMembers
from .. import manifest
from ..label_text import parse_label
from ..parts import Convention, Options, Part, is_clutter, layout_of
from .rows import RowFiles

_IMAGES = tuple(f".{suffix}".encode() for suffix in image.SUFFIXES)
_UNSUPPORTED = (b".bmp", b".gif", b".tif", b".tiff", b".webp", b".pgm", b".ppm")
_LARGEST_NUMBERED_CLASS = 9999


def _walk(root: bytes, prefix: bytes = b"", above: tuple[bytes, ...] = ()) -> Iterator[bytes]:
    folder = os.path.realpath(os.path.join(root, prefix))
    if folder in above:  # a link back to a folder further up
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] in b"._Rr" and is_clutter(os.fsdecode(entry.name)):
                continue
            if entry.is_dir():
                yield from _walk(root, prefix + entry.name + b"/", (*above, folder))
            else:
                yield prefix + entry.name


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
    files, labels = SmallFiles(folder, wanted, limits.LABEL_BYTES), np.empty(len(names), np.int64)
    for start in range(0, len(names), 4096):
        data, bounds = files.fetch(np.arange(start, min(start + 4096, len(names))))
        for index, content in enumerate(np.split(data, bounds[1:-1]), start):
            try:
                labels[index] = parse_label(content.tobytes(), len(content))
            except CodecError as error:
                raise data_error(files.path(index), None, str(error)) from None
    return labels


def _folder_labels(
    folder: str, names: list[bytes], convention: Convention, ours: bool
) -> tuple[np.ndarray | None, list[str] | None, str]:
    """Labels as stored, class names, and a note."""
    parents = sorted({name.rpartition(b"/")[0] for name in names})
    if parents == [b""]:
        return None, None, "no labels: there are no class folders and no .cls files"
    classes = [os.fsdecode(parent) for parent in parents]
    if parents[0] == b"":
        stray = os.fsdecode(next(name for name in names if b"/" not in name))
        raise data_error(
            os.path.join(folder, stray), None, "lies outside the class folders, so it has no label. Move it."
        )
    if nested := next((name for name in classes if "/" in name), None):
        problem = "class folders must lie directly in the folder given. Open the folder above this one."
        raise data_error(os.path.join(folder, nested), None, problem)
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


def _open(folder: str, names: list[bytes], cls: set[bytes], ours: dict[str, Any] | None, options: Options) -> Part:
    described = manifest.description_of(ours)
    convention = Convention.of(folder, options, described)
    classes = described.classes if described else None
    if not names[0].lower().endswith(b".csv"):
        files = SmallFiles(folder, names)
        raw = DecodedMembers(files)
        channels_last = True if raw.encoding else False if described else None
        layout = layout_of(folder, raw.shape, options, convention, channels_last)
        if cls:
            labels, note = _cls_labels(folder, names, cls), "labels from .cls files"
        else:
            labels, named, note = _folder_labels(folder, names, convention, ours is not None)  # type: ignore[assignment]
            classes = classes or named
        part = Part(folder, raw, layout, labels, convention, classes, notes=[f"{raw.kind} files", note])
    else:
        files = SmallFiles(folder, names, limits.LINE_BYTES)
        if ours and described:
            label, pixels = "first" if ours["labelled"] else "none", ours["dtype"] == "uint8"
            rows = RowFiles(files, replace(options, shape=described.shape, label=label, pixels=pixels), convention)
            layout = layout_of(folder, described.shape, options, convention, channels_last=False)
        else:
            rows = RowFiles(files, options, convention)
            layout = rows.chosen.layout(folder, options, convention)
        part = Part(folder, rows, layout, rows.labels, convention, classes, rows.dtype == np.uint8, [rows.chosen.why])
        if rows.labels is None:
            part.labels, named, note = _folder_labels(folder, names, convention, ours is not None)
            part.classes, part.notes = classes or named, [note]
    if part.labels is not None:
        part.labels = convention.labels(part.labels, files.place)
    return part


def open_folder(folder: str, options: Options) -> Part:
    ours = manifest.read(folder)
    images, tables, cls = [], [], set()
    for name in _walk(os.fsencode(folder)):
        lower = name.lower()
        if lower.endswith(_IMAGES):
            images.append(name)
        elif lower.endswith(b".csv"):
            tables.append(name)
        elif name.endswith(b".cls"):
            cls.add(name)
        elif lower.endswith(_UNSUPPORTED):
            problem = "only PNG, JPEG and .npy images are read. Convert it, or move it away."
            raise data_error(os.path.join(folder, os.fsdecode(name)), None, problem)
    names = images or tables
    if not names:
        problem = 'the folder has no .png, .jpg, .npy, .csv or .tar files. For other files pass one, or a glob: "*.h5".'
        raise data_error(folder, None, problem)
    names.sort(key=(lambda name: name.rpartition(b"/")[2]) if ours else None)
    if ours and len(names) != ours["count"]:
        raise data_error(
            folder, None, f"has {len(names):,} samples, but its manifest says {ours['count']:,}. Copy it again."
        )
    part = _open(folder, names, cls, ours, options)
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
    beside = (name.rpartition(b".")[0] + b".cls" for name in names)
    cls = {name for name in beside if os.path.exists(os.path.join(os.fsencode(folder), name))}
    return _open(folder, names, cls, ours, options)


def row_faults(folder: str, options: Options) -> Iterator[str]:
    """Each faulty one-row CSV file, where opening the folder stops at the first."""
    ours, names = manifest.read(folder), sorted(_walk(os.fsencode(folder)))
    if any(name.lower().endswith(_IMAGES) for name in names):
        return
    tables = [name for name in names if name.lower().endswith(b".csv")]

    def fault(some: list[bytes]) -> str | None:
        try:
            _open(folder, some, set(), ours, options)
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
