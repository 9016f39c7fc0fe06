""".npy and TIFF files that each hold many images."""

import os
from contextlib import suppress

from ...base.errors import DataError
from ...formats import npy, tables, tiff
from ...formats.registry import open_arrays
from ...formats.series import without_numbers
from ...storage.paths import isfile
from ...table.field import LABEL
from .. import names
from ..arrays.finding import find_roles
from ..arrays.stacks import are_stacks
from ..axes import square_side
from ..choices import NO_LABELS, choice, undecided
from ..folders import are_classes
from ..labels import from_folders
from ..options import Options
from ..part import Part


def _holds_labels(path: str) -> bool:
    try:
        shape = npy.header_of(path).shape
    except DataError:
        return True
    return len(shape) < 2 or (len(shape) == 2 and not (shape[1] >= 16 and square_side(shape[1])))


def without_labels(folder: str, found: list[bytes]) -> list[bytes]:
    """Without files such as y.npy that lie among the images."""
    suspects = [name for name in found if b"/" not in name and name.lower().endswith(b".npy")]
    suspects = [name for name in suspects if not name[:1].isdigit() and names.mentions_labels(os.fsdecode(name))]
    others = {name for name in suspects[:16] if _holds_labels(os.path.join(folder, os.fsdecode(name)))}
    others |= {b"masks.npy"} & {*found} if b"images.npy" in found else set()
    return [name for name in found if name not in others] or found if others else found


def _label_by_name(parts: list[Part], stems: list[str], tops: list[str], options: Options) -> None:
    is_given = set(stems) <= set(options.classes or ())
    are_words = len({*map(without_numbers, stems)}) == len(stems) > 1
    if len(set(tops)) > 1 and "" not in tops and are_classes(set(tops)):
        classes, where = tops, "folders"
    elif is_given or (are_words and not (names.are_subsets(stems) or all(map(names.says_images, stems)))):
        classes, where = stems, "files"
    else:
        if len(stems) > 1 and all(stem.isdecimal() for stem in stems):
            listed = choice("if each file is a class", classes=sorted(stems, key=int))
            parts[0].label_choices.append(listed)
        return
    of_samples = [name for name, part in zip(classes, parts, strict=True) for _ in range(part.count or 0)]
    parts[0].notes.append(f"labels from the names of the {where}, which {from_folders(parts, of_samples, options)}")


def _read_stack(path: str, options: Options) -> Part:
    with open_arrays(path) as file:
        array = file.arrays[""]
        part = Part.of(path, options, file.fields)
        part.rows = array.count
        find_roles(part, {"": array}, options, has_rows=file.has_rows or len(array.shape) != 4)
    return part


def _are_stacks(paths: list[str], stems: list[str], options: Options, has_classes: bool) -> bool:
    if not paths[0].lower().endswith(".npy"):
        with suppress(DataError):  # If it is a sample, its damage is reported when it is read.
            return not has_classes and tiff.is_stack(paths[0])
        return False
    shapes = [npy.header_of(paths[0], npy.NUMBERS).shape]
    with suppress(DataError):  # If it is a sample, its damage is reported when it is read.
        shapes.append(npy.header_of(paths[-1]).shape)
    return are_stacks(paths[0], shapes, stems, options, has_classes)


def open_stacks(folder: str, found: list[bytes], has_cls: bool, whole: bool, options: Options) -> list[Part] | None:
    """A part for each file, or None unless the files are stacks of images.

    ``whole`` says that the folder itself was opened, and not a list of its files.
    """
    if not any(all(name.lower().endswith(kind) for name in found) for kind in (b".npy", (b".tif", b".tiff"))):
        return None
    relative = [os.fsdecode(name) for name in found]
    paths = [os.path.join(folder, name) for name in relative]
    stems = [names.last_step(name).rpartition(".")[0] for name in relative]
    tops = [name.partition("/")[0] if "/" in name else "" for name in relative]
    has_table = len(found) > 1 and str(options.labels_name or getattr(options.labels, "name", "")).lower().endswith(
        tables.SUFFIXES
    )
    has_classes = has_cls or has_table or (len(set(tops)) > 1 and are_classes(set(tops)))
    if not _are_stacks(paths, stems, options, has_classes):
        return None
    if whole and names.are_subsets(relative):
        raise undecided(folder, "holds several parts of a dataset.", [choice(path=path) for path in paths])
    shared = next(filter(isfile, (os.path.join(folder, name) for name in ("labels.npy", "y.npy"))), None)
    if whole and shared and shared not in paths and len(paths) > 1 and LABEL in options.roles:
        problem = f"has {os.path.basename(shared)} beside several stacks, which are then not its classes."
        raise undecided(folder, problem, [*(choice(path=path, labels=shared) for path in paths), NO_LABELS])
    parts = [_read_stack(path, options) for path in paths]
    if options.finds_labels and all(part.labels is None for part in parts):
        _label_by_name(parts, stems, tops, options)
    if shared and shared not in paths and len(paths) == 1:
        parts[0].label_choices.append(choice(labels=shared))
    return parts
