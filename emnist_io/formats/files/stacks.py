""".npy files that each hold many images."""

import os
from contextlib import suppress

from ...base.errors import DataError
from ...storage.paths import isfile
from ...table.field import LABEL
from .. import label_tables, npy
from ..bundles import find_roles
from ..labels import from_names_of_all
from ..parts import Convention, Options, Part
from ..readings import names
from ..readings.axes import square_side
from ..readings.choices import NO_LABELS, NONE_FOUND, choice, doubt, undecided
from ..readings.folders import are_classes
from ..readings.stacks import are_stacks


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
    are_words = len({*map(names.without_numbers, stems)}) == len(stems) > 1
    if len(set(tops)) > 1 and "" not in tops and are_classes(set(tops)):
        classes, where = tops, "folders"
    elif is_given or (are_words and not (names.are_subsets(stems) or all(map(names.says_images, stems)))):
        classes, where = stems, "files"
    else:
        if len(stems) > 1 and all(stem.isdecimal() for stem in stems):
            listed = choice("if each file is a class", classes=sorted(stems, key=int))
            parts[0].doubts.append(doubt(parts[0].path, NONE_FOUND, [listed, NO_LABELS]))
        return
    how = from_names_of_all(
        parts, [name for name, part in zip(classes, parts, strict=True) for _ in range(part.count or 0)]
    )
    for part in parts:
        part.notes[-1] = f"labels from the names of the {where}, which {how}"


def open_stacks(folder: str, found: list[bytes], has_cls: bool, whole: bool, options: Options) -> list[Part] | None:
    """A part for each file, or None unless the files are stacks of images.

    ``whole`` says that the folder itself was opened, and not a list of its files.
    """
    if not all(name.lower().endswith(b".npy") for name in found):
        return None
    relative = [os.fsdecode(name) for name in found]
    paths, stems = [os.path.join(folder, name) for name in relative], [names.last_step(name)[:-4] for name in relative]
    tops = [name.partition("/")[0] if "/" in name else "" for name in relative]
    has_table = len(found) > 1 and str(options.labels_name or getattr(options.labels, "name", "")).lower().endswith(
        label_tables.SUFFIXES
    )
    has_classes = has_cls or has_table or (len(set(tops)) > 1 and are_classes(set(tops)))
    shapes = [npy.header_of(paths[0], npy.NUMBERS).shape]
    with suppress(DataError):  # If it is a sample, its damage is reported when it is read.
        shapes.append(npy.header_of(paths[-1]).shape)
    if not are_stacks(paths[0], shapes, stems, options, has_classes):
        return None
    if whole and names.are_subsets(relative):
        raise undecided(folder, "holds several parts of a dataset.", [choice(path=path) for path in paths])
    shared = next(filter(isfile, (os.path.join(folder, name) for name in ("labels.npy", "y.npy"))), None)
    if whole and shared and shared not in paths and len(paths) > 1 and LABEL in options.roles:
        problem = f"has {os.path.basename(shared)} beside several stacks, which are then not its classes."
        raise undecided(folder, problem, [*(choice(path=path, labels=shared) for path in paths), NO_LABELS])
    parts = [Part(path, Convention.of(path, options)) for path in paths]
    for part in parts:
        array = npy.open_array(part.path)
        part.rows = array.count
        find_roles(part, {"": array}, options, has_rows=len(array.shape) != 4)
    if LABEL in options.roles and options.label != "none" and all(part.labels is None for part in parts):
        _label_by_name(parts, stems, tops, options)
    return parts
