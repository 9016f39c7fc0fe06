""".npy and TIFF files that each hold many images."""

import os
from contextlib import suppress
from dataclasses import replace

from ...base.errors import DataError
from ...formats import npy, text_tables, tiff
from ...formats.registry import open_arrays
from ...formats.series import without_numbers
from ...storage.paths import isfile
from .. import names
from ..arrays.finding import with_roles
from ..arrays.one_or_many import Evidence, is_one_image
from ..axes import square_side
from ..choices import NO_LABELS, choice, undecided
from ..folders import are_classes
from ..labels import from_folders
from ..options import Options
from ..part import MissingLabels, Part
from ..scans import MOST_COLORS, Shape


def _holds_labels(path: str) -> bool:
    try:
        shape = npy.header_of(path).shape
    except DataError:
        return True
    return len(shape) < 2 or (len(shape) == 2 and not (shape[1] >= 16 and square_side(shape[1])))


def without_labels(folder: str, files: list[bytes]) -> list[bytes]:
    """Drop files such as y.npy that lie among the images."""
    suspects = [name for name in files if b"/" not in name and name.lower().endswith(b".npy")]
    suspects = [name for name in suspects if not name[:1].isdigit() and names.mentions_labels(os.fsdecode(name))]
    others = {name for name in suspects[:16] if _holds_labels(os.path.join(folder, os.fsdecode(name)))}
    if b"images.npy" in files and b"masks.npy" in files:
        others.add(b"masks.npy")
    if not others:
        return files
    return [name for name in files if name not in others] or files


def _with_label_choice(parts: list[Part], offered: str) -> list[Part]:
    first = parts[0]
    if isinstance(first.labels, MissingLabels):
        first = replace(first, labels=first.labels.with_choices(offered))
    return [first, *parts[1:]]


def _stems_are_classes(stems: list[str], options: Options) -> bool:
    if set(stems) <= set(options.classes or ()):
        return True
    are_words = len({*map(without_numbers, stems)}) == len(stems) > 1
    return are_words and not names.are_subsets(stems) and not all(map(names.says_images, stems))


def _labeled_by_name(parts: list[Part], stems: list[str], tops: list[str], options: Options) -> list[Part]:
    if len(set(tops)) > 1 and "" not in tops and are_classes(set(tops)):
        classes = tops
        source = "the names of the folders"
    elif _stems_are_classes(stems, options):
        classes = stems
        source = "the names of the files"
    elif len(stems) > 1 and all(stem.isdecimal() for stem in stems):
        return _with_label_choice(parts, choice("if each file is a class", classes=sorted(stems, key=int)))
    else:
        return parts
    of_samples = [name for name, part in zip(classes, parts, strict=True) for _ in range(part.count or 0)]
    labels = from_folders(parts, of_samples, source, options)
    return [replace(part, labels=of_part) for part, of_part in zip(parts, labels, strict=True)]


def _read_stack(path: str, options: Options) -> Part:
    with open_arrays(path) as file:
        array = file.arrays[""]
        part = replace(Part.of(path, options, file.fields), rows=array.count)
        return with_roles(part, {"": array}, options, has_rows=file.has_rows or len(array.shape) != 4)


def _evidence(shapes: list[Shape], stems: list[str], has_classes: bool, options: Options) -> Evidence:
    """Return what says whether each file is one image. ``shapes`` are those of the first and the last file."""
    first = shapes[0]
    last = shapes[-1]
    if len(first) == 3 and first[0] != last[0] and first[1:] == last[1:] and first[2] > MOST_COLORS:
        return Evidence.ROWS  # Images do not differ in their number of channels.
    if has_classes:
        return Evidence.FILE
    if len(stems) > 1:
        are_numbered = any(letter.isdigit() for stem in stems for letter in stem)
        return Evidence.FILE if are_numbered else Evidence.NAME
    if options.has_given_labels and first[:1] != (1,):
        return Evidence.ROWS
    return Evidence.NAME if stems[0].isdecimal() else Evidence.NONE


def _are_stacks(paths: list[str], stems: list[str], has_classes: bool, options: Options) -> bool:
    if not paths[0].lower().endswith(".npy"):
        with suppress(DataError):  # A corrupt sample is reported when it is read.
            return not has_classes and tiff.is_stack(paths[0])
        return False
    shapes = [npy.header_of(paths[0], npy.NUMBERS).shape]
    if len(shapes[0]) not in (2, 3):
        return len(shapes[0]) == 4
    with suppress(DataError):  # A corrupt sample is reported when it is read.
        shapes.append(npy.header_of(paths[-1]).shape or (1,))
    evidence = _evidence(shapes, stems, has_classes, options)
    return not is_one_image(paths[0], None, shapes[0], options.shape, evidence)


def _is_table(labels: object) -> bool:
    return isinstance(labels, str | os.PathLike) and os.fspath(labels).lower().endswith(text_tables.SUFFIXES)


def _label_file_beside(folder: str, paths: list[str]) -> str | None:
    for name in ("labels.npy", "y.npy"):
        path = os.path.join(folder, name)
        if isfile(path) and path not in paths:
            return path
    return None


def _all_end_with(files: list[bytes], *endings: bytes) -> bool:
    return all(name.lower().endswith(endings) for name in files)


def open_stacks(folder: str, files: list[bytes], has_cls: bool, is_whole: bool, options: Options) -> list[Part] | None:
    """Return a part for each file, or None unless the files are stacks of images.

    ``is_whole`` says that the folder itself was opened, and not a list of its files.
    """
    if not (_all_end_with(files, b".npy") or _all_end_with(files, b".tif", b".tiff")):
        return None
    relative = [os.fsdecode(name) for name in files]
    paths = [os.path.join(folder, name) for name in relative]
    stems = [names.basename(name).rpartition(".")[0] for name in relative]
    tops = [name.partition("/")[0] if "/" in name else "" for name in relative]
    has_table = len(files) > 1 and _is_table(options.labels)
    has_class_folders = len(set(tops)) > 1 and are_classes(set(tops))
    if not _are_stacks(paths, stems, has_cls or has_table or has_class_folders, options):
        return None

    if is_whole and names.are_subsets(relative):
        raise undecided(folder, "holds several parts of a dataset.", [choice(path=path) for path in paths])
    label_file = _label_file_beside(folder, paths)
    if is_whole and label_file and len(paths) > 1 and options.needs_labels:
        problem = f"has {os.path.basename(label_file)} beside several stacks, which are then not its classes."
        raise undecided(folder, problem, [*(choice(path=path, labels=label_file) for path in paths), NO_LABELS])
    parts = [_read_stack(path, options) for path in paths]
    if options.looks_for_labels and all(isinstance(part.labels, MissingLabels) for part in parts):
        parts = _labeled_by_name(parts, stems, tops, options)
    if label_file and len(paths) == 1:
        return _with_label_choice(parts, choice(labels=label_file))
    return parts
